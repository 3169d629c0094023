"""`solve`, and the table of its methods."""

from typing import Literal, TypedDict, Unpack, overload

import jax
from jax.typing import ArrayLike

from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.vectors.dense import Linear
from jsparse.linalg._arguments import (
    OperatorLike,
    Vectors,
    as_choice,
    as_operator_for,
    as_tolerance,
    as_vectors,
)
from jsparse.linalg._direct.methods import DIRECT, method_name
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._krylov.methods import KRYLOV
from jsparse.linalg._operator import Operator
from jsparse.linalg._solve import Method, Options, Solution, SolveInfo, run, solve_columns

METHODS: dict[str, Method] = {**DIRECT, **KRYLOV}


class _Keywords(TypedDict, total=False):
    method: str | None
    plan: Plan | None
    rtol: ArrayLike
    atol: ArrayLike
    maxiter: int | None
    restart: int | None
    x0: Vectors | None
    preconditioner: str | Linear | None


@overload
def solve(
    A: OperatorLike, b: Vectors, *, full_output: Literal[False] = ..., **_: Unpack[_Keywords]
) -> jax.Array: ...
@overload
def solve(
    A: OperatorLike, b: Vectors, *, full_output: Literal[True], **_: Unpack[_Keywords]
) -> tuple[jax.Array, SolveInfo]: ...
@overload
def solve(
    A: OperatorLike, b: Vectors, *, full_output: bool, **_: Unpack[_Keywords]
) -> jax.Array | tuple[jax.Array, SolveInfo]: ...
def solve(
    A: OperatorLike,
    b: Vectors,
    *,
    method: str | None = None,
    plan: Plan | None = None,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 0,
    maxiter: int | None = None,
    restart: int | None = None,
    x0: Vectors | None = None,
    preconditioner: str | Linear | None = None,
    full_output: bool = False,
) -> jax.Array | tuple[jax.Array, SolveInfo]:
    """Solve `A x = b`, and check the solution that is returned.

    An iterative method meets `norm(b - A @ x) <= max(rtol * norm(b), atol)` for each column.
    For a direct method `rtol` bounds the backward error, and counts as `eps ** (2 / 3)` if it is less.

    Args:
      A: A square matrix, or a batch of them. The iterative methods also take a `ShardedCSR`, or a
        linear function of a vector, with derivatives in what it closes over.
      b: A vector, or a matrix with a right-hand side in each column. A sparse one is made dense.
      method: These factorise: `"lu"`, `"ldl"` for Hermitian `A`, and `"cholesky"` for one that is positive
        definite too. These iterate: `"cg"` for the last kind, `"minres"` for Hermitian `A`, `"bicgstab"` and
        `"gmres"`. With no plan, `"lu"` cannot be exported, and `"ldl"` and `"cholesky"` need a concrete
        pattern. By default, the plan's kind or `"lu"`.
      plan: From `analyze`.
      rtol: The relative tolerance, which the solves for derivatives meet too.
      atol: The absolute tolerance of the iterative methods.
      maxiter: The most iterations, or for GMRES cycles. By default, 40 for each unknown.
      restart: The steps in a cycle of GMRES, 20 by default. It keeps a vector for each.
      x0: Where to start iterating.
      preconditioner: A kind or a result of `js.linalg.preconditioner`, or a linear JAX function of a
        vector that is close to `A`'s inverse.
      full_output: Return a record too, and no error if the solve fails. `x` is then the last iterate,
        or NaN for a matrix that is singular or not definite.

    Returns:
      `x`, of the shape of `b` with the batch axes of both, in their common float dtype. With
      `full_output`, `(x, info)`, where `info` is a `SolveInfo`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or the arguments are concrete, and `factorize` would
        refuse `A`, a solve missed the tolerance or the solution does not fit its dtype. If they are
        traced, that solution or derivative is NaN.
      ValueError: `method` is unknown, an option does not suit it, a tolerance is negative, or `b` or
        `x0` has the wrong number of rows.
      TypeError: A method that factorises is given a function or a `ShardedCSR`, or `"ldl"` or
        `"cholesky"` a traced pattern and no plan.

    Examples:
      >>> js.linalg.solve(js.diags([2., 4.]), jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
    """
    op = "solve"
    name = method_name(method, plan)
    chosen = as_choice(op, "method", name, METHODS)
    rtol, atol = as_tolerance(op, "rtol", rtol), as_tolerance(op, "atol", atol)
    b = as_vectors(op, "b", b)
    operator = as_operator_for(op, A, b)
    options = Options(
        operator.dtype, plan, rtol, atol, maxiter, restart, x0, preconditioner, full_output
    )

    def by_method(A: Operator, b: jax.Array) -> Solution:
        solver = chosen.set_up(op, A, options._replace(is_traced=not is_concrete((A, b))))
        return solve_columns(solver, b, strict=not full_output)

    x, info = run(op, by_method, operator, b, exact=name in DIRECT, full_output=full_output)
    return x if info is None else (x, info)
