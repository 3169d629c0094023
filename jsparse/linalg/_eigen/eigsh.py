"""`eigsh`."""

import jax
import jax.numpy as jnp
import numpy.typing as npt
from jax.typing import ArrayLike

from jsparse._core.arguments import as_dense
from jsparse._kernels.vectors.dense import Linear
from jsparse._kernels.vectors.lanczos import WHICH
from jsparse.linalg._arguments import OperatorLike
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._eigen import inverses
from jsparse.linalg._eigen.arguments import as_count, as_pencil, check_which, find_or_raise
from jsparse.linalg._eigen.problem import Problem
from jsparse.linalg._operator import Identity, Whole, trace_function
from jsparse.linalg._precondition.preconditioner import Preconditioner, as_preconditioner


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
    check_which(op, which, WHICH)
    start = None if v0 is None else as_dense(op, "v0", v0)
    operator, mass, dtype = as_pencil(op, A, M, start)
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

    w, V = find_or_raise(
        op, Problem, operator, mass, start, shift, tol, aid, prepared, k, which, maxiter
    )
    return w.astype(jnp.finfo(dtype).dtype), V.astype(dtype)
