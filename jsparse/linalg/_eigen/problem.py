"""Choosing and running a method for a few eigenpairs, and judging what it finds."""

import dataclasses
import enum
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jsparse._core.arguments import INT32_MAX
from jsparse._core.batching import batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.vectors.dense import dot, length, pseudorandom, safe_divide
from jsparse._kernels.vectors.lanczos import Lanczos, RunLanczos, by_merit
from jsparse._kernels.vectors.restarts import basis_size
from jsparse.linalg._eigen import inverses, ritz
from jsparse.linalg._eigen.derivatives import Aids, Pairs, eigenpairs
from jsparse.linalg._eigen.lobpcg import block_size, lobpcg
from jsparse.linalg._operator import Function, Identity, Operator, gain_of, is_hermitian


class Outcome(enum.IntEnum):
    FOUND = 0
    NOT_CONVERGED = 1
    INACCURATE = 2
    BROKE_DOWN = 3
    NOT_HERMITIAN = 4
    SENSITIVE = 5


@batched_jit
def is_found(outcome: jax.Array) -> jax.Array:
    return outcome == Outcome.FOUND


class Found(NamedTuple):
    w: jax.Array
    V: jax.Array
    outcome: jax.Array


Shot = tuple[Found, jax.Array]  # With how far below `sigma` the shift was.


def _typical_gain(A: Operator) -> jax.Array:
    """As `gain_of`, for a typical row: a geometric mean, which a few huge rows hardly move."""
    x = pseudorandom(A.shape[1], dtype=A.dtype)
    gains = safe_divide(abs(jax.lax.stop_gradient(A).times(x)), abs(x))
    logarithms = jnp.log(jnp.where(gains == 0, 1, gains))
    return jnp.exp(logarithms.sum() / jnp.maximum((gains != 0).sum(dtype=gains.dtype), 1))


def _in_turn(steps: list[Operator], x: jax.Array) -> jax.Array:
    """`x` multiplied by each of `steps`, from the first."""
    for step in steps:
        x = step.times(x)
    return x


def product_of(steps: list[Operator]) -> Operator:
    return Function.like(steps[0], Partial(_in_turn, steps))


@dataclasses.dataclass(frozen=True)
class Problem:
    """A Hermitian eigenproblem, and the steps that any other shares. Nothing in it has a derivative."""

    hermitian: ClassVar[bool] = True
    A: Operator
    M: Operator
    start: jax.Array  # Of length 1 or 0.
    preconditioner: Operator | None
    prepared: inverses.Shifted | None
    k: int
    which: str
    tol: ArrayLike
    budget: jax.Array
    least_gain: jax.Array  # No row of `A` counts as smaller.
    scale: jax.Array  # Of a typical eigenvalue.
    is_local: bool

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.start.dtype).eps)

    def _is_small(self) -> bool:
        """Whether the matrix is no larger than an iteration's basis would be."""
        blocks = 0 if self.preconditioner is None else 3 * block_size(self.k)
        return len(self.start) <= max(basis_size(self.k) + 1, blocks)

    def _wanted(self, ascending: jax.Array, V: jax.Array) -> jax.Array:
        return V[:, by_merit(ascending, len(ascending), self.which)[: self.k]]

    def _lanczos(self, steps: list[Operator], noise: ArrayLike = 0) -> tuple[jax.Array, ...]:
        """For the product of `steps`. If that is an inverse, `noise` is the error in what it inverts."""
        operator = product_of(steps)
        gain = gain_of(operator)
        if self.is_local and isinstance(self.M, Identity):
            tol, blur = (jnp.asarray(x, gain.dtype) for x in (self.tol, noise * gain))
            kernel, times = RunLanczos(self.k, self.which), Partial(Function.times, operator)
            V, converged, values = kernel(times, gain, self.start, tol, blur, self.budget)
        else:
            unit, mass = operator.divided_by(gain), self.M.divided_by(gain_of(self.M))
            method = Lanczos(unit, mass, self.start, self.k, self.which, self.tol, noise * gain)
            V, converged, values = method.run(self.budget)
        return V, converged, gain * values

    def inverse_below(self, sigma: jax.Array, offset: jax.Array) -> Operator:
        aids = self.prepared, self.preconditioner
        return inverses.invert(self.A, self.M, sigma, offset, *aids, hermitian=self.hermitian)

    def _inverse_of_mass(self) -> Operator:
        if isinstance(self.M, Identity):
            return self.M
        M, zero = self.M, 0 * self.scale
        return inverses.invert(
            M, Identity.of(M), zero, zero, self.prepared, None, hermitian=self.hermitian
        )

    def _regular_inverse(self, sigma: jax.Array, offset: jax.Array) -> tuple[Operator, jax.Array]:
        """The inverse and its offset, which is made a little larger if the matrix is singular."""
        inverse = self.inverse_below(sigma, offset)
        further = offset + self.eps**0.5 * self.scale
        return jax.lax.cond(
            inverses.is_inverse(inverse, self.A, self.M, sigma - offset.astype(sigma.dtype)),
            lambda: (inverse, offset),
            lambda: (self.inverse_below(sigma, further), further),
        )

    def _judged(self, pairs: ritz.Pairs, converged: ArrayLike, is_resolved: ArrayLike) -> Found:
        # The methods judge by estimates, which rounding or a wrong input could mislead.
        errors = pairs.backward_errors()
        is_accurate = is_resolved & (errors <= 10 * self.tol + 30 * self.eps**0.5).all()
        outcome = jnp.select(
            [jnp.isnan(errors).any(), ~jnp.asarray(converged), ~is_accurate],
            [Outcome.BROKE_DOWN, Outcome.NOT_CONVERGED, Outcome.INACCURATE],
        )
        return Found(pairs.w, pairs.V, outcome.astype(jnp.int32))

    def at_the_ends(self) -> Found:
        """The eigenpairs that `which` names."""
        A, M, start = self.A, self.M, self.start
        if self._is_small():
            V = self._wanted(*ritz.in_span(A, M, jnp.eye(len(start), dtype=start.dtype)))
            return self._judged(ritz.pairs_from(A, M, V, self.least_gain), True, True)
        if self.preconditioner is not None:
            options = start, self.k, self.tol, self.budget
            unit, mass = (x.divided_by(gain_of(x)) for x in (A, M))
            V, converged = lobpcg(unit, mass, self.preconditioner.times, *options)
        elif isinstance(M, Identity):
            V, converged, _ = self._lanczos([A])
        else:
            V, converged, _ = self._lanczos([A, self._inverse_of_mass()])
        pairs = ritz.pairs_from(A, M, V, self.least_gain)
        return self._judged(pairs, converged, self._are_above_rounding(pairs.w).all())

    def _are_above_rounding(self, w: jax.Array) -> jax.Array:
        """An iteration cannot tell apart eigenvalues that differ only by the rounding of the largest."""
        unevenness = gain_of(self.A) / self.least_gain
        resolution = 1000 * self.eps * unevenness * self.scale
        return resolution <= jnp.maximum(abs(w), self.scale / 100)

    def _by_inverting(self, sigma: jax.Array, offset: jax.Array) -> Shot:
        """The eigenpairs near a shift that is at least `offset` below `sigma`, and how far below it is."""
        A, M = self.A, self.M
        inverse, offset = self._regular_inverse(sigma, offset)
        shift = sigma - offset
        if self._is_small():
            values, V = ritz.from_dense_inverse(M, inverse, self.start)
            V, converged = self._wanted(values, V), jnp.bool_(True)
        else:
            V, converged, values = self._lanczos([M, inverse], noise=32 * self.eps * self.scale)
        pairs = ritz.pairs_from(A, M, ritz.purified(A, M, inverse, V), self.least_gain)
        bounds = ritz.error_bounds(pairs, M, inverse, shift)
        meets_tol = bounds <= 100 * self.tol * abs(pairs.w - sigma)
        is_resolved = meets_tol | ritz.are_resolved(pairs, bounds, spectrum=shift + 1 / values)
        return self._judged(pairs, converged, is_resolved.all()), offset

    def near(self, sigma: jax.Array) -> Shot:
        """The eigenpairs near `sigma`, and how far below it the shift was.

        A shift that had to be lowered may be too near an eigenvalue for the far ones to be accurate,
        or so low that it prefers those below. Then it is set again, by how far they turned out to be.
        """

        def better_offset(found: Found) -> jax.Array:
            return self.eps ** (1 / 3) * abs(found.w - sigma.astype(found.w.dtype)).max()

        def wants_another(attempts: jax.Array, state: Shot) -> jax.Array:
            found, offset = state
            better = better_offset(found)
            is_too_near = (found.outcome == Outcome.INACCURATE) & (offset < better)
            is_too_low = (offset > 2 * better) & (found.w.real < sigma.real - offset / 100).any()
            return (attempts == 0) | ((attempts == 1) & (is_too_near | is_too_low))

        def attempt(attempts: jax.Array, state: Shot) -> Shot:
            return self._by_inverting(sigma, jnp.where(attempts == 0, 0, better_offset(state[0])))

        dtype = (
            self.start.dtype if self.hermitian else np.result_type(self.start.dtype, np.complex64)
        )
        w = jnp.zeros(self.k, sigma.dtype if self.hermitian else dtype)
        vectors = self.A.placed(jnp.zeros((len(self.start), self.k), dtype))
        nothing = Found(w, vectors, jnp.int32(0)), jnp.zeros_like(sigma.real)
        return counted_loop(wants_another, attempt, nothing, self.start)[1]

    def with_derivatives(
        self,
        pencil: tuple[Operator, Operator],
        pairs: Pairs,
        shift: tuple[jax.Array, jax.Array] | None,
    ) -> Pairs:
        """`pairs` as functions of `pencil`. `shift` has `sigma`, and how far below it the search was."""
        aids = Aids(self.scale, self.tol, self.preconditioner or Identity.of(self.A))
        if shift is not None:
            sigma, offset = shift
            aids = aids._replace(inverse=self.inverse_below(sigma, offset), shift=sigma - offset)
        return eigenpairs(pencil, *pairs, aids)


def _with_fixed_signs(V: jax.Array) -> jax.Array:
    """Each column turned towards one fixed vector, so that it changes smoothly with the matrix."""
    along = dot(1 + pseudorandom(len(V), dtype=V.dtype), V)
    along = jnp.where(along == 0, 1, along)
    return V * (along.conj() / abs(along).astype(V.dtype))[None]


def find_eigenpairs(
    A: Operator,
    M: Operator,
    start: jax.Array,
    sigma: jax.Array | None = None,
    tol: jax.Array | None = None,
    preconditioner: Operator | None = None,
    prepared: inverses.Shifted | None = None,
    *,
    k: int,
    which: str,
    maxiter: int | None,
    is_local: bool,
    normwise: bool = False,
    kind: type[Problem] = Problem,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For one member of a batch, `w`, `V` and an `Outcome`.

    With `normwise`, an eigenvalue need only be accurate beside the largest. `is_local` says that the
    products call no function of a user's, and need no other device.
    """
    A, M, start, sigma, preconditioner = vary_together(A, M, start, sigma, preconditioner)
    given = A, M
    n, eps = len(start), jnp.finfo(start.dtype).eps
    A, M, start, sigma, tol, preconditioner, prepared = jax.lax.stop_gradient(
        (A, M, A.placed(start), sigma, tol, preconditioner, prepared)
    )
    tolerance = eps**0.75 if tol is None else tol.astype(start.real.dtype)
    is_of_its_kind = is_hermitian(A) & is_hermitian(M) if kind.hermitian else True
    maxiter = 10 * n if maxiter is None else maxiter
    budget = jnp.where(is_of_its_kind, np.int32(min(maxiter, INT32_MAX)), np.int32(0))
    least_gain = gain_of(A) if normwise else _typical_gain(A)
    scale = least_gain / _typical_gain(M)
    start = safe_divide(start, length(start))
    if sigma is None or prepared is None:  # No factors will take the place of products.
        A, M = A.for_loop(), M.for_loop()
        preconditioner = preconditioner and preconditioner.for_loop()
    problem = kind(
        A,
        M,
        start,
        preconditioner,
        prepared,
        k,
        which,
        tolerance,
        budget,
        least_gain,
        scale,
        is_local,
    )
    if sigma is None:
        (w, V, outcome), shift = problem.at_the_ends(), None
    else:
        (w, V, outcome), offset = problem.near(sigma)
        shift = sigma, offset
    outcome = jnp.where(is_of_its_kind, outcome, Outcome.NOT_HERMITIAN)
    w, V = nan_unless(
        outcome == Outcome.FOUND,
        lambda pencil: problem.with_derivatives(pencil, (w, V), shift),
        given,
    )
    return w, _with_fixed_signs(V), outcome
