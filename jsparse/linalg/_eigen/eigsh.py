"""`eigsh`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.typing import ArrayLike

from jsparse._core.arguments import as_dense, as_int, as_size
from jsparse._core.batching import batched_jit_of_trees
from jsparse._kernels.vectors.dense import Linear
from jsparse._kernels.vectors.lanczos import WHICH
from jsparse.linalg._arguments import OperatorLike, as_operator_for, as_tolerance, widened
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._eigen import inverses
from jsparse.linalg._eigen.problem import Outcome, find_eigenpairs, is_found
from jsparse.linalg._errors import check_gradients, raise_unless
from jsparse.linalg._operator import Identity, Operator, Whole, trace_function
from jsparse.linalg._precondition.preconditioner import Preconditioner, as_preconditioner

_CAUSES = {
    Outcome.NOT_CONVERGED: "the iteration did not converge. Raise maxiter or tol, or pass sigma for "
    "eigenvalues that lie close together",
    Outcome.INACCURATE: "rounding swamps an eigenvalue, which is tiny beside the entries of the "
    "matrix. Use float64, or a lower tol, or pass sigma near the small eigenvalues",
    Outcome.BROKE_DOWN: "the iteration broke down. Check that M is positive definite, or with sigma "
    "semidefinite of rank k or more, and that a plan suits A - sigma * M",
    Outcome.NOT_HERMITIAN: "the matrix is not symmetric, or Hermitian, or not finite",
}


_find_for_each = batched_jit_of_trees(find_eigenpairs)


def as_count(op: str, k: int, size: int) -> int:
    k = as_int(op, "k", k)
    if not 1 <= k <= size:
        raise ValueError(f"{op}: k must be from 1 to {size} for this matrix, got {k}.")
    return k


def _as_pencil(
    op: str, A: OperatorLike, M: OperatorLike | None, v0: jax.Array | None
) -> tuple[Operator, Operator, np.dtype]:
    """`A` and `M` in one dtype to work in, and the dtype of the eigenvectors."""
    if callable(A) and (v0 is None or v0.ndim != 1):
        raise ValueError(f"{op}: A is a function, so pass a vector v0 to give its size and dtype.")
    start = np.zeros(0) if v0 is None else v0
    operator = as_operator_for(op, A, start)
    n, dtype = operator.shape[-1], jnp.result_type(operator.dtype, 1.0)
    if v0 is not None and v0.shape != (n,):
        raise ValueError(f"{op}: v0 has shape {v0.shape}, but A has {n} rows.")
    if M is None:
        operator = widened(operator, dtype)
        return operator, Identity.of(operator), dtype
    mass = as_operator_for(op, M, jax.ShapeDtypeStruct((n,), dtype), "M")
    if mass.shape[-1] != n:
        raise ValueError(f"{op}: M has shape {mass.shape}, but A has {n} rows.")
    dtype = jnp.result_type(dtype, mass.dtype)
    if callable(A) and operator.dtype != dtype:
        operator = trace_function(op, A, n, dtype)
    return widened(operator, dtype), widened(mass, dtype), dtype


def eigsh(
    A: OperatorLike,
    k: int = 6,
    *,
    M: OperatorLike | None = None,
    sigma: ArrayLike | None = None,
    which: str = "LM",
    tol: ArrayLike | None = None,
    maxiter: int | None = None,
    v0: jax.Array | npt.ArrayLike | None = None,
    preconditioner: str | Linear | None = None,
    plan: Plan | None = None,
) -> tuple[jax.Array, jax.Array]:
    """A few eigenpairs of a Hermitian matrix: `A v = w M v`. Repeated ones come with their multiplicity.

    Args:
      A: A Hermitian matrix, a batch of them, a `ShardedCSR`, or a linear function of a vector.
      k: How many, up to all.
      M: A positive definite mass matrix, in any of those forms. By default, the identity. With `sigma`
        it may be semidefinite.
      sigma: Find the eigenvalues near this real number, by factorising `A - sigma * M`. `which` is then
        about `1 / (w - sigma)`. For a function or a `ShardedCSR`, MINRES takes the factors' place.
      which: The largest or smallest in magnitude (`"LM"`, `"SM"`) or in value (`"LA"`, `"SA"`), or half
        from each end (`"BE"`). For a sparse `A`, `"SM"` is `sigma=0`.
      tol: The residual relative to the eigenvalue. By default, `eps ** 0.75`.
      maxiter: The most restarts of Lanczos, or steps of LOBPCG. By default, 10 for each row.
      v0: A vector to start near. A function `A` needs it for its size and dtype.
      preconditioner: As for `solve`, and positive definite. With `which="SA"` it selects LOBPCG, and
        with `sigma` it selects MINRES.
      plan: From `analyze`, for `A - sigma * M`, or with no `sigma` for `M`. Without it a traced pattern
        is analysed in each call.

    Returns:
      `(w, V)`: the real eigenvalues in ascending order, of shape `(*batch, k)`, and the eigenvectors as
      columns, of shape `(*batch, n, k)` and orthonormal in `M`. Derivatives come from the equation, and
      within an eigenspace the basis is taken not to turn.

    Raises:
      numpy.linalg.LinAlgError: A matrix is not square. Or the arguments are concrete, and not Hermitian
        or not finite, or the iteration failed, or rounding swamps an eigenvalue. If they are traced, the
        results are NaN.
      ValueError: `k` is out of range, `which` is unknown, `sigma` is not a real number, `M` or `v0` has
        another size than `A`, a function `A` has no `v0`, or `preconditioner` or `plan` would go unused.

    Examples:
      >>> js.linalg.eigsh(js.diags([1., 5., 2., 5.]), 2)[0].round(4)
      Array([5., 5.], dtype=float32)
    """
    op = "eigsh"
    if which not in WHICH:
        raise ValueError(f"{op}: which must be one of {str(WHICH)[1:-1]}, got {which!r}.")
    start = None if v0 is None else as_dense(op, "v0", v0)
    operator, mass, dtype = _as_pencil(op, A, M, start)
    n, wide = operator.shape[-1], operator.dtype
    k = as_count(op, k, n)
    can_invert = isinstance(operator, Whole) or preconditioner is not None
    if which == "SM" and sigma is None and can_invert:
        sigma, which = 0, "LM"
    if preconditioner is not None and sigma is None and which != "SA":
        raise ValueError(f"{op}: a preconditioner needs which='SA' or 'SM', or sigma.")
    if sigma is not None and (jnp.ndim(sigma) or jnp.iscomplexobj(sigma)):
        raise ValueError(f"{op}: sigma must be a real number, got {sigma}.")
    shift = None if sigma is None else as_dense(op, "sigma", sigma).astype(jnp.finfo(wide).dtype)
    aid = as_preconditioner(op, operator, preconditioner)
    if callable(preconditioner) and not isinstance(preconditioner, Preconditioner):
        aid = trace_function(op, preconditioner, n, wide)

    prepared = None
    if aid is None and shift is not None:
        prepared = inverses.prepare(op, operator, mass, shift, plan, "ldl")
    elif aid is None:
        prepared = inverses.prepare(op, mass, Identity.of(mass), 0, plan, "cholesky")
    if plan is not None and prepared is None:
        raise ValueError(
            f"{op}: plan is for sparse matrices with sigma or M, and no preconditioner."
        )

    w, V, outcome = _find_for_each(
        *check_gradients(op, (operator, mass)),
        np.zeros(n, wide) if start is None else start.astype(wide),
        shift,
        None if tol is None else as_tolerance(op, "tol", tol),
        aid,
        prepared,
        k=k,
        which=which,
        is_local=isinstance(operator, Whole) and aid is None,
        maxiter=None if maxiter is None else as_size(op, "maxiter", maxiter),
    )
    raise_unless(
        op, is_found(outcome), (operator, mass), lambda worst: _CAUSES[worst.max()], outcome
    )
    return w.astype(jnp.finfo(dtype).dtype), V.astype(dtype)
