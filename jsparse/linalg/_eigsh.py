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
from jsparse._kernels.jax_compat import vary_together
from jsparse.linalg import _inverses
from jsparse.linalg._eigenpairs import Aids, eigenpairs
from jsparse.linalg._lanczos import Lanczos, basis_size, by_merit
from jsparse.linalg._linear import (
    Linear,
    as_matrix,
    dot,
    gain_of,
    is_hermitian,
    length,
    placed_for,
    pseudorandom,
    safe_divide,
    times,
    trace_function,
)
from jsparse.linalg._lobpcg import block_size, lobpcg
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


def _dense_eigenvectors(
    A: Any, M: Any, sigma: Any, like: jax.Array, k: int, which: str
) -> jax.Array:
    """For a matrix that is no larger than an iteration's basis would be."""
    identity = jnp.eye(len(like), dtype=like.dtype)
    root = jnp.linalg.cholesky(times(M, identity))
    whitening = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
    whitened = dot(dot(whitening, times(A, identity)), whitening.conj().T)
    w, V = jnp.linalg.eigh(whitened)
    if sigma is not None:
        w = 1 / (w - sigma)
    ascending = jnp.argsort(w)
    wanted = ascending[by_merit(w[ascending], len(w), which)[:k]]
    return dot(whitening.conj().T, V[:, wanted])


def _scaled(A: Any, gain: jax.Array, dtype: Any) -> Linear:
    """The product with `A / gain`. None is the identity."""
    if A is None:
        return lambda x: x
    return lambda x: times(A, x) / gain.astype(dtype)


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
    """Under `batched_jit`, `w`, `V` and an `Outcome`. The last three arrays are a `Shifted`'s."""
    A, M, start, sigma, preconditioner = vary_together(A, M, start, sigma, preconditioner)
    given = A, M
    n, dtype, eps = len(start), start.dtype, jnp.finfo(start.dtype).eps
    prepared = _inverses.Shifted(shifted, mass, plan)
    A, M, start, sigma, tol, preconditioner, prepared = jax.lax.stop_gradient(
        (A, M, placed_for(A, start), sigma, tol, preconditioner, prepared)
    )
    tol = eps**0.75 if tol is None else tol.astype(start.real.dtype)
    gain, mass_gain = gain_of(A, n, dtype), gain_of(M, n, dtype)
    start = safe_divide(start, length(start))
    is_symmetric = is_hermitian(A, n, dtype) & is_hermitian(M, n, dtype)
    maxiter = 10 * n if maxiter is None else maxiter
    budget = jnp.where(is_symmetric, min(maxiter, INT32_MAX), 0)
    aids = Aids(gain / mass_gain, tol, preconditioner)
    unit_mass = _scaled(M, mass_gain, dtype)

    largest_dense = basis_size(k) + 1
    if preconditioner is not None:
        largest_dense = max(largest_dense, 3 * block_size(k))
    if n <= largest_dense:
        V = _dense_eigenvectors(A, M, sigma, start, k, which)
        converged = jnp.bool_(True)
    elif sigma is None and preconditioner is not None:
        precondition = functools.partial(times, preconditioner)
        unit = _scaled(A, gain, dtype)
        V, converged = lobpcg(unit, unit_mass, precondition, start, k, tol, budget)
    else:
        steps = [A]
        if sigma is not None:
            nudge = eps**0.5 * aids.scale
            inverse, shift = _inverses.invert(A, M, sigma, nudge, prepared, preconditioner, start)
            steps = [M, inverse]
            aids = aids._replace(inverse=inverse, shift=shift)
        elif M is not None:
            inverse, _ = _inverses.invert(M, None, 0 * gain, None, prepared, None, start)
            steps = [A, inverse]
        operator = jax.tree_util.Partial(_in_turn, steps)
        unit = _scaled(operator, gain_of(operator, n, dtype), dtype)
        V, converged = Lanczos(unit, unit_mass, start, k, which, tol).run(budget)

    w, V, errors = _rayleigh_quotients(A, M, V, gain)
    # The methods judge by estimates, which a wrong input could mislead.
    is_accurate = (errors <= 10 * tol + 30 * eps**0.5).all()
    broke_down = jnp.isnan(errors).any() | (converged & ~is_accurate)
    outcome = jnp.select(
        [~is_symmetric, broke_down, ~converged],
        [Outcome.NOT_HERMITIAN, Outcome.BROKE_DOWN, Outcome.NOT_CONVERGED],
    )
    w, V = nan_unless(outcome == Outcome.FOUND, lambda pair: eigenpairs(pair, w, V, aids), given)
    return w, _with_fixed_signs(V), outcome


def _in_turn(steps: list[Any], x: jax.Array) -> jax.Array:
    """`x` multiplied by each of `steps`, from the first."""
    for step in steps:
        x = times(step, x)
    return x


def _rayleigh_quotients(A: Any, M: Any, V: jax.Array, gain: jax.Array) -> Any:
    """The eigenvalues in order, their vectors of length 1 in `M`, and their backward errors."""
    squares = (V.conj() * times(M, V)).sum(0, keepdims=True).real
    V = V / jnp.sqrt(squares).astype(V.dtype)
    AV = times(A, V)
    w = (V.conj() * AV).sum(0).real
    weighted = times(M, V) * w[None].astype(V.dtype)
    errors = length(AV - weighted) / (gain * length(V) + length(weighted))
    order = jnp.argsort(w)
    return w[order], V[:, order], errors


def _with_fixed_signs(V: jax.Array) -> jax.Array:
    """Each column turned towards one fixed vector, so that it changes smoothly with the matrix."""
    along = dot(1 + pseudorandom(len(V), dtype=V.dtype), V)
    along = jnp.where(along == 0, 1, along)
    return V * (along.conj() / abs(along).astype(V.dtype))[None]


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
      `(w, V)`: the real eigenvalues in ascending order, of shape `(*batch, k)`, and the eigenvectors as
      columns, of shape `(*batch, n, k)` and orthonormal in `M`. Derivatives come from the equation, and
      within an eigenspace the basis is taken not to turn.

    Raises:
      numpy.linalg.LinAlgError: A matrix is not square. Or the arguments are concrete, and not Hermitian
        or not finite, or the iteration failed. If they are traced, the results are NaN.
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
