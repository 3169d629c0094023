"""Backward error, condition and the rule for "singular", by measures that units do not change.

SuperLU's factors are judged on the host and a plan's inside the program, so this runs on NumPy's
arrays and on JAX's. pivoting/diagnostics.cc is its form in C++.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime.floats import Array, scrambled
from jsparse._kernels.runtime.loops import batch_max, counted_loop

State = TypeVar("State")

# A backward error of this many `eps` is rounding alone.
ROUNDING_ALONE = 16
# From this condition number on, a factorisation's own rounding decides the answer.
_SINGULAR_CONDITION = 0.5 / float(np.finfo(np.float64).eps)
# An entry may have been rounded several times, as a sum is.
_ROUNDINGS = 4
# How many ways of rounding the entries are tried.
_TRIALS = 8


class Fault(enum.IntEnum):
    """Why a factorisation failed. The numbers are a stored format."""

    DAMAGED = -1
    NONE = 0
    FAILED_ARRAY = 1
    OFF_PATTERN = 2
    NOT_HERMITIAN = 3
    NOT_DEFINITE = 4
    SINGULAR = 5
    UNSUITED_PLAN = 6

    @staticmethod
    def first(checks: dict["Fault", jax.Array]) -> jax.Array:
        """The fault of the first check that is false."""
        return jnp.select([~holds for holds in checks.values()], list(checks)).astype(jnp.int32)


def precision_of(given: np.dtype) -> int:
    """The bits that entries of this dtype were rounded to."""
    return jnp.finfo(given if jnp.issubdtype(given, jnp.inexact) else np.float64).nmant + 1


def rounding_of(given: np.dtype) -> float:
    """The relative error that entries of this dtype may have."""
    return _ROUNDINGS * 2.0 ** -precision_of(given)


def is_hermitian(
    entries: jax.Array, asymmetry: jax.Array, bounds: jax.Array, given: np.dtype
) -> jax.Array:
    """Whether rounding explains each entry's asymmetry. `bounds` has the root of its two diagonal entries."""
    rounding = float(jnp.finfo(jnp.result_type(given, 1.0)).eps) ** 0.75
    return (abs(asymmetry) <= rounding * jnp.maximum(bounds, abs(entries))).all()


def largest_of(sizes: Array) -> Array:
    """The largest magnitude along the first axis. NaN counts as infinite, or XLA could drop it."""
    xp = sizes.__array_namespace__()
    return xp.where(xp.isnan(sizes.sum(0)), xp.inf, sizes.max(0, initial=0))


def backward_error(residual: Array, terms: Array, b: Array) -> Array:
    """Each column's worst residual, relative to its row of `b` and the size of that row's `terms`."""
    limits = jnp.finfo(residual.dtype)
    # Terms near underflow have lost their precision already.
    floor = float(limits.tiny) / float(limits.eps)
    return largest_of(abs(residual) / (terms + abs(b) + floor))


def solution_error(
    row_sizes: jax.Array, b: jax.Array, size: jax.Array, residual: jax.Array
) -> jax.Array:
    """Each column's worst residual, beside the size of its row times the solution's `size`."""
    error = backward_error(residual, row_sizes[:, None] * size[None], b)
    # A derivative may underflow. A user's own solution that does is refused later.
    return jnp.select([size < jnp.finfo(b.dtype).tiny, jnp.isfinite(size)], [0, error], jnp.inf)


def sound_error(dtype: np.dtype) -> float:
    """The largest backward error of a result. Factors with the root of it give that when refined."""
    return float(jnp.finfo(dtype).eps) ** (2 / 3)


class Probe(NamedTuple, Generic[Array]):
    """The result of inverse iteration, which turns towards a null vector if there nearly is one."""

    x: Array
    error: Array  # Its backward error, which shows how stable the factorisation is.
    condition: Array  # An estimate, from the row whose terms cancel most.
    row: Array  # That row.


@dataclasses.dataclass(frozen=True)
class Factored(Generic[Array]):
    """A square matrix, as its entries, with a factorisation that is to be judged."""

    size: int
    values: Array
    coords: Callable[[], Sequence[Array]]  # The row and the column of each value.
    times: Callable[[Array, Array], Array]  # From other values and a vector to their product.
    solve: Callable[[Array, bool], Array]  # For a vector, and whether to use the transpose.

    def _repeat(self, count: int, step: Callable[..., State], state: State) -> State:
        """`step(number, state)`, so many times."""
        if isinstance(self.values, np.ndarray):
            return functools.reduce(lambda state, i: step(np.int32(i), state), range(count), state)
        return counted_loop(lambda done, _: done < count, step, state, self.values)[1]

    def _when(self, needed: Array, f: Callable[[], State], otherwise: State) -> State:
        """`f()`, which runs only if it is `needed`."""
        if isinstance(needed, np.generic | np.ndarray):
            return f() if needed else otherwise
        found = jax.lax.cond(batch_max(needed.astype(np.int32)) > 0, f, lambda: otherwise)
        return jax.tree.map(functools.partial(jnp.where, needed), found, otherwise)

    def probe(self) -> Probe[Array]:
        """Two steps of inverse iteration. The first finds the units of the unknowns."""
        xp, sizes = self.values.__array_namespace__(), abs(self.values)
        keys = xp.arange(1, self.size + 1, dtype=np.uint32)
        weights = (3 + scrambled(keys, 0, sizes.dtype)) / 4

        def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            b, x, terms = state
            # The root of the growth so far is taken out, or the next solution could overflow.
            scale = xp.sqrt(largest_of(terms / abs(b)))
            b = (terms / scale * weights).astype(b.dtype)
            x = self.solve(b, False)
            return b, x, self.times(sizes, abs(x))

        row_sizes = self.times(sizes, xp.ones_like(weights))
        start = row_sizes.astype(self.values.dtype)
        b, x, terms = self._repeat(2, step, (start, start, row_sizes))
        growth = terms / abs(b)
        error = backward_error(b - self.times(self.values, x), terms, b)
        return Probe(x, error, largest_of(growth), growth.argmax())

    def judge(
        self, estimate: Array, probe: Callable[[], Probe[Array]], given: np.dtype
    ) -> tuple[Array, Array]:
        """The condition number, and whether the matrix is singular for entries of dtype `given`.

        It is singular if rounding them could account for all of a solution. A low `estimate` of the
        condition rules that out. For a higher one, which may be far too low, the `probe` is followed up.
        """
        bits, rounding = precision_of(given), rounding_of(given)

        def look_closer() -> tuple[Array, Array]:
            effects = self._effects(probe())
            condition = self.values.__array_namespace__().maximum(estimate, abs(effects).sum())
            is_resolved = rounding * self._typical_sum(effects, bits) < 1
            return condition, ~(is_resolved & (condition < _SINGULAR_CONDITION))

        is_hopeless = ~(estimate < _SINGULAR_CONDITION)
        if not self.values.size:
            return estimate, is_hopeless
        is_doubtful = ~is_hopeless & (estimate * rounding >= min(0.01, rounding ** (1 / 3)))
        return self._when(is_doubtful, look_closer, (estimate, is_hopeless))

    def _effects(self, found: Probe[Array]) -> Array:
        """How much one large unknown moves with each entry, both relatively."""
        xp, x = self.values.__array_namespace__(), found.x
        rows, columns = self.coords()
        terms = self.values * x[columns]
        unknown = columns[xp.where(rows == found.row.astype(rows.dtype), abs(terms), -1).argmax()]
        unit = (xp.arange(self.size, dtype=unknown.dtype) == unknown).astype(x.dtype)
        return self.solve(unit, True)[rows] * (terms / x[unknown])

    def _typical_sum(self, effects: Array, bits: int) -> Array:
        """The size of their sum when the entries are rounded to `bits`, each by about one unit."""
        xp = self.values.__array_namespace__()
        # Entries with one mantissa were rounded alike, and those with a short one not at all.
        mantissas = _mantissas(self.values.real) | _mantissas(self.values.imag)
        effects = xp.where(mantissas << (bits // 2 - 1) != 0, effects, 0)
        keys = (mantissas >> (8 * mantissas.itemsize - 32)).astype(np.uint32)

        def add_trial(number: Array, squares: Array) -> Array:
            errors = scrambled(keys, number.astype(np.uint32), effects.dtype)
            return squares + abs((effects * errors).sum()) ** 2

        squares = self._repeat(_TRIALS, add_trial, xp.zeros((), effects.real.dtype))
        return xp.sqrt(squares * 3 / _TRIALS)  # Each trial's errors have variance 1/3.


def _mantissas(x: Array) -> Array:
    """The bits after the leading one, at the top of an unsigned integer."""
    limits = jnp.finfo(x.dtype)
    return x.view(f"uint{limits.bits}") << (1 + limits.nexp)
