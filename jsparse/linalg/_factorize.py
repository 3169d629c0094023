"""`factorize` and `slogdet`."""

from typing import Any, Literal, overload

import jax

from jsparse._core.array import SparseArray
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse.linalg import _cholesky, _planned_lu
from jsparse.linalg._plan import Plan, as_rows, plan_for
from jsparse.linalg._planned import Fault
from jsparse.linalg._superlu import Factorization, by_superlu  # Pickles find the class here.


def with_plan(
    op: str, A: Any, method: str, plan: Plan | None
) -> _planned_lu.PlannedLU | _cholesky.Cholesky:
    """The factorisation, unchecked."""
    matrix = as_rows(op, A)
    plan = plan_for(op, matrix, method, plan)
    if method == "lu":
        factors = _planned_lu.factor(matrix, plan, given=A.dtype)
        return _planned_lu.PlannedLU(matrix, plan, factors, A.format)
    return _cholesky.Cholesky(matrix, plan, _cholesky.factor(matrix, plan, given=A.dtype), A.format)


@overload
def factorize(
    A: SparseArray, *, method: Literal["cholesky"], plan: Plan | None = ...
) -> _cholesky.Cholesky: ...
@overload
def factorize(
    A: SparseArray, *, method: Literal["lu"] = ..., plan: Plan | None = ...
) -> Factorization | _planned_lu.PlannedLU: ...
@overload
def factorize(
    A: SparseArray, *, method: str, plan: Plan | None = ...
) -> Factorization | _planned_lu.PlannedLU | _cholesky.Cholesky: ...
def factorize(
    A: SparseArray, *, method: str = "lu", plan: Plan | None = None
) -> Factorization | _planned_lu.PlannedLU | _cholesky.Cholesky:
    """Factorise a square matrix once, for many solves and for its determinant.

    Args:
      A: A matrix, or a batch on one pattern. Its values may be traced, and with a plan its pattern too.
      method: `"lu"`, or `"cholesky"` for a Hermitian positive definite matrix, given whole. Its
        derivatives are those of a function of `(A + A^H) / 2`.
      plan: From `analyze`, of the same kind. By default one is made, but one concrete matrix goes
        to SuperLU for `"lu"`.

    Returns:
      A pytree with the methods `solve(b, *, transpose=False)` and `slogdet()`. For `"cholesky"` it also has
      `selected_inverse()`, the inverse's entries on `A`'s pattern, and `sample(key, shape=())`, which
      draws from `N(0, A^-1)`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or it is concrete, and not finite, singular, not on
        the plan's pattern or, for `"cholesky"`, not Hermitian or not positive definite. If it is traced,
        all results are NaN.
      TypeError: The pattern is traced, and there is no plan.
      ValueError: `method` is unknown, or is not the plan's kind.
      MemoryError: A plan is made, and its factor would not fit the device's memory.

    Examples:
      >>> lu = js.linalg.factorize(js.diags([2., 4.]))
      >>> jax.jit(lambda lu, b: lu.solve(b))(lu, jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
      >>> js.linalg.factorize(js.diags([1., 4.]), method="cholesky").selected_inverse().values
      Array([1.  , 0.25], dtype=float32)
    """
    op = "factorize"
    if method == "lu" and plan is None and is_concrete(A) and len(getattr(A, "shape", ())) <= 2:
        return by_superlu(op, A)
    factorization = with_plan(op, A, method, plan)
    factorization._check(op)
    return factorization


def slogdet(
    A: SparseArray, *, method: str = "lu", plan: Plan | None = None
) -> tuple[jax.Array, jax.Array]:
    """The sign of the determinant, and the logarithm of its size.

    The gradient takes about twice the time of the factorisation. `"lu"` has no second derivative.

    Args:
      A: A square matrix, or a batch on one pattern. With a plan, its pattern may be traced.
      method: `"lu"`, or `"cholesky"` for a Hermitian positive definite matrix, given whole.
      plan: From `analyze`, of the same kind. By default one is made.

    Returns:
      `(sign, logabsdet)`, as from `jax.numpy.linalg.slogdet`. For `"lu"` they are 0 and `-inf` if a
      pivot is exactly zero.

    Raises:
      numpy.linalg.LinAlgError: As for `factorize`, but that `"lu"` takes a singular matrix.
      TypeError: The pattern is traced, and there is no plan.
      ValueError: `method` is unknown, or is not the plan's kind.
      MemoryError: A plan is made, and its factor would not fit the device's memory.

    Examples:
      >>> sign, logabsdet = js.linalg.slogdet(js.asarray([[0., 2.], [3., 1.]]))
      >>> (sign * jnp.exp(logabsdet)).round(4)
      Array(-6., dtype=float32)
    """
    factorization = with_plan("slogdet", A, method, plan)
    factorization._check("slogdet", Fault.SINGULAR)
    return factorization.slogdet()
