"""`eigs`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.typing import ArrayLike

from jsparse._core.arguments import as_dense
from jsparse._kernels.vectors.schur import WHICH
from jsparse.linalg._arguments import OperatorLike
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._eigen import inverses
from jsparse.linalg._eigen.arguments import as_count, as_pencil, check_which, find_or_raise
from jsparse.linalg._eigen.unsymmetric import UnsymmetricProblem
from jsparse.linalg._operator import Identity, Whole


def eigs(
    A: OperatorLike,
    k: int = 6,
    *,
    M: OperatorLike | None = None,
    sigma: ArrayLike | None = None,
    which: str = "LM",
    tol: ArrayLike | None = None,
    maxiter: int | None = None,
    v0: jax.Array | npt.ArrayLike | None = None,
    plan: Plan | None = None,
) -> tuple[jax.Array, jax.Array]:
    """A few eigenpairs of any square matrix: `A v = w M v`. Repeated ones come with their multiplicity.

    Its small dense problems are solved on the host, so it cannot be exported.

    Args:
      A: A real or complex matrix, a batch of them, a `ShardedCSR`, or a linear function of a vector.
      k: How many, up to all.
      M: A regular matrix, in any of those forms. By default, the identity. With `sigma` it may be singular.
      sigma: Find the eigenvalues near this real or complex number, by factorising `A - sigma * M`. `which`
        is then about `1 / (w - sigma)`. For a function or a `ShardedCSR`, GMRES takes the factors' place.
      which: The largest or smallest in magnitude (`"LM"`, `"SM"`), real part (`"LR"`, `"SR"`) or imaginary
        part (`"LI"`, `"SI"`), whose sign does not count if all is real. For a sparse `A`, `"SM"` is `sigma=0`.
      tol: The residual relative to the eigenvalue. By default, `eps ** 0.75`.
      maxiter: The most restarts. By default, 10 for each row.
      v0: A vector to start near. A function `A` needs it for its size and dtype.
      plan: From `analyze`, for `A - sigma * M`, or with no `sigma` for `M`. Without it a traced pattern
        is analysed in each call.

    Returns:
      `(w, V)`, both complex: the eigenvalues with the most wanted first, of shape `(*batch, k)`, and the
      eigenvectors as columns of length 1, of shape `(*batch, n, k)`. Of two conjugates, the one with the
      positive imaginary part comes first. Simple eigenvalues and their vectors have derivatives.

    Raises:
      numpy.linalg.LinAlgError: A matrix is not square. Or the arguments are concrete, and not finite, or
        the iteration failed, or an eigenvalue is too sensitive to rounding to be trusted, as those of a
        defective or strongly non-normal matrix are. If they are traced, the results are NaN.
      ValueError: `k` is out of range, `which` is unknown, `sigma` is no number, `M` or `v0` has another
        size than `A`, a function `A` has no `v0`, or `plan` would go unused.

    Examples:
      >>> w, V = js.linalg.eigs(js.asarray([[0., -2., 0.], [2., 0., 0.], [0., 1., 1.]]), 2)
      >>> w.imag.round(4)
      Array([ 2., -2.], dtype=float32)
    """
    op = "eigs"
    check_which(op, which, WHICH)
    if sigma is not None and np.ndim(sigma):
        raise ValueError(f"{op}: sigma must be a number, got {sigma}.")
    start = None if v0 is None else as_dense(op, "v0", v0)
    is_complex = jnp.iscomplexobj(sigma) or jnp.iscomplexobj(start)
    operator, mass, _ = as_pencil(op, A, M, start, is_complex=is_complex)
    k = as_count(op, k, operator.shape[-1])
    if which == "SM" and sigma is None and isinstance(operator, Whole):
        sigma, which = 0, "LM"
    if sigma is None:
        shift = None
        prepared = inverses.prepare(op, mass, Identity.of(mass), 0, plan, "lu")
    else:
        shift = as_dense(op, "sigma", sigma).astype(operator.dtype)
        prepared = inverses.prepare(op, operator, mass, shift, plan, "lu")
    if plan is not None and prepared is None:
        raise ValueError(f"{op}: plan is for sparse matrices with sigma or M.")
    return find_or_raise(
        op, UnsymmetricProblem, operator, mass, start, shift, tol, None, prepared, k, which, maxiter
    )
