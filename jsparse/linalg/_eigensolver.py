"""Choosing and running a method for a few eigenpairs, and judging what it finds."""

import dataclasses
import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparse._core.arguments import INT32_MAX
from jsparse._core.values import nan_unless
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse.linalg import _inverses, _ritz
from jsparse.linalg._eigenpairs import Aids, eigenpairs
from jsparse.linalg._lanczos import Lanczos, basis_size, by_merit
from jsparse.linalg._linear import (
    Linear,
    dot,
    gain_of,
    is_hermitian,
    length,
    placed_for,
    pseudorandom,
    safe_divide,
    times,
    typical_gain,
    while_loop,
)
from jsparse.linalg._lobpcg import block_size, lobpcg
from jsparse.linalg._plan import Plan


class Outcome(enum.IntEnum):
    FOUND = 0
    NOT_CONVERGED = 1
    INACCURATE = 2
    BROKE_DOWN = 3
    NOT_HERMITIAN = 4


class _Found(NamedTuple):
    w: jax.Array
    V: jax.Array
    outcome: jax.Array


def _scaled(A: Any, gain: jax.Array) -> Linear:
    """The product with `A / gain`. None is the identity."""
    if A is None:
        return lambda x: x
    return lambda x: times(A, x) / gain.astype(x.dtype)


def _in_turn(steps: list[Any], x: jax.Array) -> jax.Array:
    """`x` multiplied by each of `steps`, from the first."""
    for step in steps:
        x = times(step, x)
    return x


@dataclasses.dataclass(frozen=True)
class _Problem:
    """Nothing in it has a derivative."""

    A: Any
    M: Any
    start: jax.Array  # Of length 1 or 0.
    preconditioner: Any
    prepared: _inverses.Shifted
    k: int
    which: str
    tol: jax.Array | float
    budget: jax.Array
    least_gain: jax.Array  # No row of `A` counts as smaller.
    scale: jax.Array  # Of a typical eigenvalue.

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.start.dtype).eps)

    def _is_small(self) -> bool:
        """Whether the matrix is no larger than an iteration's basis would be."""
        blocks = 0 if self.preconditioner is None else 3 * block_size(self.k)
        return len(self.start) <= max(basis_size(self.k) + 1, blocks)

    def _gain(self, operator: Any) -> jax.Array:
        return gain_of(operator, len(self.start), self.start.dtype)

    def _wanted(self, ascending: jax.Array, V: jax.Array) -> jax.Array:
        return V[:, by_merit(ascending, len(ascending), self.which)[: self.k]]

    def _lanczos(self, steps: list[Any], noise: Any = 0) -> tuple[jax.Array, ...]:
        """For the product of `steps`. If that is an inverse, `noise` is the error in what it inverts."""
        operator = jax.tree_util.Partial(_in_turn, steps)
        gain = self._gain(operator)
        unit, mass = _scaled(operator, gain), _scaled(self.M, self._gain(self.M))
        method = Lanczos(unit, mass, self.start, self.k, self.which, self.tol, noise * gain)
        V, converged, values = method.run(self.budget)
        return V, converged, gain * values

    def inverse_below(self, sigma: jax.Array, offset: jax.Array) -> Any:
        return _inverses.invert(self.A, self.M, sigma, offset, self.prepared, self.preconditioner)

    def _regular_inverse(self, sigma: jax.Array, offset: jax.Array) -> tuple[Any, jax.Array]:
        """The inverse and its offset, which is made a little larger if the matrix is singular."""
        inverse = self.inverse_below(sigma, offset)
        further = offset + self.eps**0.5 * self.scale
        return jax.lax.cond(
            _inverses.is_inverse(inverse, self.A, self.M, sigma - offset, self.start),
            lambda: (inverse, offset),
            lambda: (self.inverse_below(sigma, further), further),
        )

    def _judged(self, pairs: _ritz.Pairs, converged: Any, is_resolved: Any) -> _Found:
        # The methods judge by estimates, which rounding or a wrong input could mislead.
        errors = pairs.backward_errors()
        is_accurate = is_resolved & (errors <= 10 * self.tol + 30 * self.eps**0.5).all()
        outcome = jnp.select(
            [jnp.isnan(errors).any(), ~jnp.asarray(converged), ~is_accurate],
            [Outcome.BROKE_DOWN, Outcome.NOT_CONVERGED, Outcome.INACCURATE],
        )
        return _Found(pairs.w, pairs.V, outcome.astype(jnp.int32))

    def at_the_ends(self) -> _Found:
        """The eigenpairs that `which` names."""
        A, M, start = self.A, self.M, self.start
        if self._is_small():
            V = self._wanted(*_ritz.in_span(A, M, jnp.eye(len(start), dtype=start.dtype)))
            return self._judged(_ritz.pairs_from(A, M, V, self.least_gain), True, True)
        if self.preconditioner is not None:
            precondition = functools.partial(times, self.preconditioner)
            options = start, self.k, self.tol, self.budget
            unit, mass = (_scaled(x, self._gain(x)) for x in (A, M))
            V, converged = lobpcg(unit, mass, precondition, *options)
        elif M is None:
            V, converged, _ = self._lanczos([A])
        else:
            zero = 0 * self.scale
            inverse = _inverses.invert(M, None, zero, zero, self.prepared, None)
            V, converged, _ = self._lanczos([A, inverse])
        pairs = _ritz.pairs_from(A, M, V, self.least_gain)
        # An iteration cannot tell apart eigenvalues that differ only by the rounding of the largest.
        unevenness = self._gain(A) / self.least_gain
        resolution = 1000 * self.eps * unevenness * self.scale
        is_resolved = resolution <= jnp.maximum(abs(pairs.w), self.scale / 100)
        return self._judged(pairs, converged, is_resolved.all())

    def _by_inverting(self, sigma: jax.Array, offset: jax.Array) -> tuple[_Found, jax.Array]:
        """The eigenpairs near a shift that is at least `offset` below `sigma`, and how far below it is."""
        A, M = self.A, self.M
        inverse, offset = self._regular_inverse(sigma, offset)
        shift = sigma - offset
        if self._is_small():
            values, V = _ritz.from_dense_inverse(M, inverse, self.start)
            V, converged = self._wanted(values, V), jnp.bool_(True)
        else:
            V, converged, values = self._lanczos([M, inverse], noise=32 * self.eps * self.scale)
        pairs = _ritz.pairs_from(A, M, _ritz.purified(A, M, inverse, V), self.least_gain)
        bounds = _ritz.error_bounds(pairs, M, inverse, shift)
        meets_tol = bounds <= 100 * self.tol * abs(pairs.w - sigma)
        is_resolved = meets_tol | _ritz.are_resolved(pairs, bounds, spectrum=shift + 1 / values)
        return self._judged(pairs, converged, is_resolved.all()), offset

    def near(self, sigma: jax.Array) -> tuple[_Found, jax.Array]:
        """The eigenpairs near `sigma`, and how far below it the shift was.

        A shift that had to be lowered may be too near an eigenvalue for the far ones to be accurate,
        or so low that it prefers those below. Then it is set again, by how far they turned out to be.
        """

        def better_offset(found: _Found) -> jax.Array:
            return self.eps ** (1 / 3) * abs(found.w - sigma).max()

        def wants_another(state: tuple[jax.Array, _Found, jax.Array]) -> jax.Array:
            attempts, found, offset = state
            better = better_offset(found)
            is_too_near = (found.outcome == Outcome.INACCURATE) & (offset < better)
            is_too_low = (offset > 2 * better) & (found.w < sigma - offset / 100).any()
            return (attempts == 0) | ((attempts == 1) & (is_too_near | is_too_low))

        def attempt(state: tuple[jax.Array, _Found, jax.Array]) -> Any:
            attempts, found, _ = state
            offset = jnp.where(attempts == 0, 0, better_offset(found))
            return attempts + 1, *self._by_inverting(sigma, offset)

        vectors = jnp.zeros((len(self.start), self.k), self.start.dtype)
        nothing = _Found(jnp.zeros(self.k, sigma.dtype), placed_for(self.A, vectors), jnp.int32(0))
        first = jnp.int32(0), nothing, jnp.zeros_like(sigma)
        _, found, offset = while_loop(wants_another, attempt, first, self.start)
        return found, offset


def _with_fixed_signs(V: jax.Array) -> jax.Array:
    """Each column turned towards one fixed vector, so that it changes smoothly with the matrix."""
    along = dot(1 + pseudorandom(len(V), dtype=V.dtype), V)
    along = jnp.where(along == 0, 1, along)
    return V * (along.conj() / abs(along).astype(V.dtype))[None]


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
    normwise: bool = False,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Under `batched_jit`, `w`, `V` and an `Outcome`. The last three arrays are a `Shifted`'s.

    With `normwise`, an eigenvalue need only be accurate beside the largest.
    """
    A, M, start, sigma, preconditioner = vary_together(A, M, start, sigma, preconditioner)
    given = A, M
    n, dtype, eps = len(start), start.dtype, jnp.finfo(start.dtype).eps
    prepared = _inverses.Shifted(shifted, mass, plan)
    A, M, start, sigma, tol, preconditioner, prepared = jax.lax.stop_gradient(
        (A, M, placed_for(A, start), sigma, tol, preconditioner, prepared)
    )
    tol = eps**0.75 if tol is None else tol.astype(start.real.dtype)
    is_symmetric = is_hermitian(A, n, dtype) & is_hermitian(M, n, dtype)
    maxiter = 10 * n if maxiter is None else maxiter
    budget = jnp.where(is_symmetric, min(maxiter, INT32_MAX), 0)
    least_gain = (gain_of if normwise else typical_gain)(A, n, dtype)
    scale = least_gain / typical_gain(M, n, dtype)
    start = safe_divide(start, length(start))
    problem = _Problem(
        A, M, start, preconditioner, prepared, k, which, tol, budget, least_gain, scale
    )
    aids = Aids(scale, tol, preconditioner)
    if sigma is None:
        w, V, outcome = problem.at_the_ends()
    else:
        (w, V, outcome), offset = problem.near(sigma)
        aids = aids._replace(inverse=problem.inverse_below(sigma, offset), shift=sigma - offset)

    outcome = jnp.where(is_symmetric, outcome, Outcome.NOT_HERMITIAN)
    w, V = nan_unless(outcome == Outcome.FOUND, lambda pair: eigenpairs(pair, w, V, aids), given)
    return w, _with_fixed_signs(V), outcome
