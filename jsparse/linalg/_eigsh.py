"""`eigsh`."""

import enum
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import INT32_MAX, as_dense, as_int, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.values import nan_unless
from jsparse.linalg import _inverses
from jsparse.linalg._eigenpairs import Aids, eigenpairs
from jsparse.linalg._lanczos import Lanczos, basis_size, by_merit
from jsparse.linalg._linear import (
    as_matrix,
    dot,
    gain_of,
    is_hermitian,
    length,
    over,
    scrambled,
    times,
    trace_function,
    whole,
)
from jsparse.linalg._lobpcg import block_size, lobpcg
from jsparse.linalg._plan import Plan
from jsparse.linalg._preconditioners import Preconditioner, as_preconditioner
from jsparse.linalg._system import (
    as_tolerance,
    in_dtype,
    raise_unless,
    vary_together,
    with_alarm,
    working_dtype,
)

_WHICH = ("LM", "SM", "LA", "SA", "BE")


class Outcome(enum.IntEnum):
    FOUND = 0
    NOT_CONVERGED = 1
    BROKE_DOWN = 2
    NOT_HERMITIAN = 3


_CAUSES = {
    Outcome.NOT_CONVERGED: "the iteration did not converge. Raise maxiter or tol, or pass sigma for "
    "eigenvalues that lie close together",
    Outcome.BROKE_DOWN: "the iteration broke down. Check that M is positive definite, that a plan "
    "suits A - sigma * M, and that sigma is not all but an eigenvalue",
    Outcome.NOT_HERMITIAN: "the matrix is not symmetric, or Hermitian, or not finite",
}


def _densely(A: Any, M: Any, sigma: Any, like: jax.Array, k: int, which: str) -> jax.Array:
    identity = jnp.eye(len(like), dtype=like.dtype)
    root = jnp.linalg.cholesky(times(M, identity))
    whitening = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
    w, V = jnp.linalg.eigh(dot(dot(whitening, times(A, identity)), whitening.conj().T))
    w = w if sigma is None else 1 / (w - sigma)
    ascending = jnp.argsort(w)
    return dot(whitening.conj().T, V[:, ascending[by_merit(w[ascending], len(w), which)[:k]]])


def find_eigenpairs(
    A: Any,
    M: Any,
    start: jax.Array,
    sigma: Any = None,
    tol: Any = None,
    preconditioner: Any = None,
    shifted: Any = None,
    mass: Any = None,
    plan: Plan | None = None,
    *,
    k: int,
    which: str,
    maxiter: int | None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Under `batched_jit`, `w`, `V` and an `Outcome`. The last three arrays are `_inverses.prepare`'s."""
    A, M, start, sigma, preconditioner = vary_together(A, M, start, sigma, preconditioner)
    given, n, dtype, eps = (A, M), len(start), start.dtype, jnp.finfo(start.dtype).eps
    A, M, start, sigma, tol, preconditioner, *prepared = jax.lax.stop_gradient(
        (A, M, whole(A, start), sigma, tol, preconditioner, shifted, mass, plan)
    )
    tol = eps**0.75 if tol is None else tol.astype(start.real.dtype)
    size, weight, start = gain_of(A, n, dtype), gain_of(M, n, dtype), over(start, length(start))
    is_symmetric = is_hermitian(A, n, dtype) & is_hermitian(M, n, dtype)
    most = jnp.where(is_symmetric, min(10 * n if maxiter is None else maxiter, INT32_MAX), 0)
    aids = Aids(size / weight, tol, preconditioner)

    def scaled(A: Any, gain: jax.Array) -> Any:
        return (lambda x: x) if A is None else lambda x: times(A, x) / gain.astype(dtype)

    if n <= max(basis_size(k) + 1, 3 * block_size(k) * (preconditioner is not None)):
        V, converged = _densely(A, M, sigma, start, k, which), jnp.bool_(True)
    elif sigma is None and preconditioner is not None:
        operators = scaled(A, size), scaled(M, weight), functools.partial(times, preconditioner)
        V, converged = lobpcg(*operators, start, k, tol, most)
    else:
        steps = [A]
        if sigma is not None:
            nudge = eps**0.5 * aids.scale
            inverse, shift = _inverses.invert(A, M, sigma, nudge, prepared, preconditioner, start)
            steps, aids = [M, inverse], aids._replace(inverse=inverse, shift=shift)
        elif M is not None:
            steps.append(_inverses.invert(M, None, 0 * size, None, prepared, None, start)[0])
        operator = jax.tree_util.Partial(_in_turn, steps)
        unit = scaled(operator, gain_of(operator, n, dtype))
        V, converged = Lanczos(unit, scaled(M, weight), start, k, which, tol).run(most)

    w, V, errors = _rayleigh_quotients(A, M, V, size)
    # The methods judge by estimates, which a wrong input could mislead.
    is_true = (errors <= 10 * tol + 30 * eps**0.5).all()
    outcome = jnp.select(
        [~is_symmetric, jnp.isnan(errors).any() | (converged & ~is_true), ~converged],
        [Outcome.NOT_HERMITIAN, Outcome.BROKE_DOWN, Outcome.NOT_CONVERGED],
    )
    w, V = nan_unless(outcome == Outcome.FOUND, lambda pair: eigenpairs(*pair, w, V, aids), given)
    return w, _with_fixed_signs(V), outcome


def _in_turn(steps: list[Any], x: jax.Array) -> jax.Array:
    return functools.reduce(lambda x, step: times(step, x), steps, x)


def _rayleigh_quotients(A: Any, M: Any, V: jax.Array, size: jax.Array) -> Any:
    """The eigenvalues in order, their vectors of length 1 in `M`, and their backward errors."""
    V = V / jnp.sqrt((V.conj() * times(M, V)).sum(0, keepdims=True).real).astype(V.dtype)
    AV = times(A, V)
    w = (V.conj() * AV).sum(0).real
    weighted = times(M, V) * w[None].astype(V.dtype)
    errors = length(AV - weighted) / (size * length(V) + length(weighted))
    order = jnp.argsort(w)
    return w[order], V[:, order], errors


def _with_fixed_signs(V: jax.Array) -> jax.Array:
    """Each column turned towards one fixed vector, so that it changes smoothly with the matrix."""
    along = dot(1 + scrambled(len(V), dtype=V.dtype), V)
    along = jnp.where(along == 0, 1, along)
    return V * (along.conj() / abs(along).astype(V.dtype))[None]


_find_for_each = batched_jit(find_eigenpairs)


def as_count(op: str, k: Any, most: int) -> int:
    if not 1 <= (k := as_int(op, "k", k)) <= most:
        raise ValueError(f"{op}: k must be from 1 to {most} for this matrix, got {k}.")
    return k


def _as_problem(op: str, A: Any, M: Any, v0: Any) -> tuple[Any, Any, Any, np.dtype]:
    """`A`, `M` and a start vector in one dtype to work in, and the dtype of the eigenvectors."""
    v0 = None if v0 is None else as_dense(op, "v0", v0)
    if callable(A) and (v0 is None or v0.ndim != 1):
        raise ValueError(f"{op}: A is a function, so pass a vector v0 to give its size and dtype.")
    pair = [
        x if x is None or callable(x) else as_matrix(op, x, name, square=True)
        for name, x in [("A", A), ("M", M)]
    ]
    n = len(v0) if callable(A) else pair[0].shape[-1]
    for name, x in [("M", pair[1]), ("v0", v0)]:
        if hasattr(x, "shape") and (x.shape[-1:] != (n,) or (x is v0 and x.ndim != 1)):
            raise ValueError(f"{op}: {name} has shape {x.shape}, but A has {n} rows.")
    typed = [v0 if callable(A) else pair[0], pair[1]]
    dtype = jnp.result_type(1.0, *(x.dtype for x in typed if hasattr(x, "dtype")))
    for f in filter(callable, pair):
        dtype = jnp.result_type(dtype, trace_function(op, f, n, dtype).dtype)
    wide = working_dtype(dtype)
    A, M = (trace_function(op, x, n, wide) if callable(x) else in_dtype(x, wide) for x in pair)
    return A, M, np.zeros(n, wide) if v0 is None else v0.astype(wide), dtype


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
      M: A positive definite mass matrix, in any of those forms. By default, the identity.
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
      `(w, V)`: the eigenvalues in ascending order, and the eigenvectors as columns, orthonormal in `M`.
      Derivatives come from the equation, and within an eigenspace the basis is taken not to turn.

    Raises:
      numpy.linalg.LinAlgError: The arguments are concrete, and not Hermitian or not finite, or the
        iteration failed. If they are traced, the results are NaN.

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
    k, real = as_count(op, k, len(start)), jnp.finfo(start.dtype).dtype
    if (
        which == "SM"
        and sigma is None
        and (isinstance(A, SparseArray) or preconditioner is not None)
    ):
        sigma, which = 0, "LM"
    if preconditioner is not None and sigma is None and which != "SA":
        raise ValueError(f"{op}: a preconditioner needs which='SA' or 'SM', or sigma.")
    if sigma is not None and (jnp.ndim(sigma) or jnp.iscomplexobj(sigma)):
        raise ValueError(f"{op}: sigma must be a real number, got {sigma}.")
    sigma = None if sigma is None else as_dense(op, "sigma", sigma).astype(real)
    preconditioner = as_preconditioner(op, A, preconditioner)
    if callable(preconditioner) and not isinstance(preconditioner, Preconditioner):
        preconditioner = trace_function(op, preconditioner, len(start), start.dtype)
    prepared: Any = None, None, None
    if preconditioner is None and sigma is not None:
        prepared = _inverses.prepare(op, A, M, sigma, plan, "lu")
    elif preconditioner is None and M is not None:
        prepared = _inverses.prepare(op, M, None, 0, plan, "cholesky")
    if plan is not None and prepared[2] is None:
        raise ValueError(
            f"{op}: plan is for sparse matrices with sigma or M, and no preconditioner."
        )
    w, V, outcome = _find_for_each(
        *with_alarm(op, (A, M)),
        Batched(start, 1),
        sigma,
        None if tol is None else as_tolerance(op, "tol", tol),
        preconditioner,
        *prepared,
        k=k,
        which=which,
        maxiter=None if maxiter is None else as_size(op, "maxiter", maxiter),
    )
    raise_unless(op, outcome == Outcome.FOUND, (A, M), lambda worst: _CAUSES[worst.max()], outcome)
    return w.astype(jnp.finfo(dtype).dtype), V.astype(dtype)
