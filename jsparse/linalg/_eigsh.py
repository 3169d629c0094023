"""`eigsh`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense, as_int, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse.linalg import _inverses
from jsparse.linalg._eigensolver import Outcome, find_eigenpairs
from jsparse.linalg._linear import (
    as_matrix,
    trace_function,
)
from jsparse.linalg._plan import Plan
from jsparse.linalg._preconditioners import Preconditioner, as_preconditioner
from jsparse.linalg._system import (
    as_tolerance,
    check_gradients,
    in_dtype,
    raise_unless,
    working_dtype,
)

_WHICH = ("LM", "SM", "LA", "SA", "BE")


_CAUSES = {
    Outcome.NOT_CONVERGED: "the iteration did not converge. Raise maxiter or tol, or pass sigma for "
    "eigenvalues that lie close together",
    Outcome.INACCURATE: "rounding swamps an eigenvalue, which is tiny beside the entries of the "
    "matrix. Use float64, or a lower tol, or pass sigma near the small eigenvalues",
    Outcome.BROKE_DOWN: "the iteration broke down. Check that M is positive definite, or with sigma "
    "semidefinite of rank k or more, and that a plan suits A - sigma * M",
    Outcome.NOT_HERMITIAN: "the matrix is not symmetric, or Hermitian, or not finite",
}


_find_for_each = batched_jit(find_eigenpairs)


def _cause(outcomes: np.ndarray) -> str:
    return _CAUSES[outcomes.max()]


def as_count(op: str, k: Any, most: int) -> int:
    k = as_int(op, "k", k)
    if not 1 <= k <= most:
        raise ValueError(f"{op}: k must be from 1 to {most} for this matrix, got {k}.")
    return k


def _as_problem(op: str, A: Any, M: Any, v0: Any) -> tuple[Any, Any, Any, np.dtype]:
    """`A`, `M` and a start vector in one dtype to work in, and the dtype of the eigenvectors."""
    v0 = None if v0 is None else as_dense(op, "v0", v0)
    if callable(A) and (v0 is None or v0.ndim != 1):
        raise ValueError(f"{op}: A is a function, so pass a vector v0 to give its size and dtype.")
    if not callable(A):
        A = as_matrix(op, A, square=True)
    if M is not None and not callable(M):
        M = as_matrix(op, M, "M", square=True)

    model = v0 if callable(A) else A
    n = model.shape[-1]
    if hasattr(M, "shape") and M.shape[-1:] != (n,):
        raise ValueError(f"{op}: M has shape {M.shape}, but A has {n} rows.")
    if v0 is not None and v0.shape != (n,):
        raise ValueError(f"{op}: v0 has shape {v0.shape}, but A has {n} rows.")

    dtype = jnp.result_type(1.0, *(x.dtype for x in (model, M) if hasattr(x, "dtype")))
    for f in filter(callable, (A, M)):
        dtype = jnp.result_type(dtype, trace_function(op, f, n, dtype).dtype)
    wide = working_dtype(dtype)
    A, M = (trace_function(op, x, n, wide) if callable(x) else in_dtype(x, wide) for x in (A, M))
    start = np.zeros(n, wide) if v0 is None else v0.astype(wide)
    return A, M, start, dtype


def eigsh(
    A: Any,
    k: int = 6,
    *,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    tol: Any = None,
    maxiter: int | None = None,
    v0: Any = None,
    preconditioner: Any = None,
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
        goes to SuperLU on the host.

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
    if which not in _WHICH:
        raise ValueError(
            f"{op}: which must be one of {', '.join(map(repr, _WHICH))}, got {which!r}."
        )
    A, M, start, dtype = _as_problem(op, A, M, v0)
    k = as_count(op, k, len(start))
    can_invert = isinstance(A, SparseArray) or preconditioner is not None
    if which == "SM" and sigma is None and can_invert:
        sigma, which = 0, "LM"
    if preconditioner is not None and sigma is None and which != "SA":
        raise ValueError(f"{op}: a preconditioner needs which='SA' or 'SM', or sigma.")
    if sigma is not None:
        if jnp.ndim(sigma) or jnp.iscomplexobj(sigma):
            raise ValueError(f"{op}: sigma must be a real number, got {sigma}.")
        sigma = as_dense(op, "sigma", sigma).astype(jnp.finfo(start.dtype).dtype)
    preconditioner = as_preconditioner(op, A, preconditioner)
    if callable(preconditioner) and not isinstance(preconditioner, Preconditioner):
        preconditioner = trace_function(op, preconditioner, len(start), start.dtype)

    prepared = _inverses.Shifted()
    if preconditioner is None and sigma is not None:
        prepared = _inverses.prepare(op, A, M, sigma, plan, "lu")
    elif preconditioner is None and M is not None:
        prepared = _inverses.prepare(op, M, None, 0, plan, "cholesky")
    if plan is not None and prepared.plan is None:
        raise ValueError(
            f"{op}: plan is for sparse matrices with sigma or M, and no preconditioner."
        )

    w, V, outcome = _find_for_each(
        *check_gradients(op, (A, M)),
        Batched(start, 1),
        sigma,
        None if tol is None else as_tolerance(op, "tol", tol),
        preconditioner,
        *prepared,
        k=k,
        which=which,
        maxiter=None if maxiter is None else as_size(op, "maxiter", maxiter),
    )
    raise_unless(op, outcome == Outcome.FOUND, (A, M), _cause, outcome)
    return w.astype(jnp.finfo(dtype).dtype), V.astype(dtype)
