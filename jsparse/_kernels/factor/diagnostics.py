"""Backward error, condition and the rule for "singular", by measures that units do not change.

SuperLU's factors are judged on the host and a plan's inside the program, so this runs on NumPy's
arrays and on JAX's.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

Array = TypeVar("Array", np.ndarray, jax.Array)
State = TypeVar("State")

# From this condition number on, a factorisation's own rounding decides the answer.
_SINGULAR_CONDITION = 0.5 / float(np.finfo(np.float64).eps)
# An entry may have been rounded several times, as a sum is.
_ROUNDINGS = 4
# How many ways of rounding the entries are tried.
_TRIALS = 8


def scrambled(keys: Array, seed: Array | int, dtype: np.dtype) -> Array:
    """For each uint32 key, a fixed number that is as good as uniform on [-1, 1)."""
    for _ in range(3):
        keys = (keys ^ keys >> 15) * np.uint32(0x9E3779B1) + seed
    return (keys >> 8).astype(dtype) / 2**23 - 1


def _largest(sizes: Array) -> Array:
    """Along the first axis, with NaN as infinite, since XLA's maximum can drop it."""
    xp = sizes.__array_namespace__()
    return xp.where(xp.isnan(sizes), xp.inf, sizes).max(0, initial=0)


def backward_error(residual: Array, terms: Array, b: Array) -> Array:
    """Each column's worst residual, relative to its row of `b` and the size of that row's `terms`."""
    limits = jnp.finfo(residual.dtype)
    # Terms near underflow have lost their precision already.
    floor = float(limits.tiny) / float(limits.eps)
    return _largest(abs(residual) / (terms + abs(b) + floor))


class Probe(NamedTuple, Generic[Array]):
    """The result of inverse iteration, which turns towards a null vector if there nearly is one."""

    x: Array
    error: Array  # Its backward error, which shows how stable the factorisation is.
    condition: Array  # An estimate, from the row whose terms cancel most.
    row: Array  # That row.


class Repeat(Protocol):
    def __call__(self, count: ArrayLike, step: Callable[[State], State], state: State, /) -> State:
        """`step` applied `count` times."""


@dataclasses.dataclass(frozen=True)
class Factored(Generic[Array]):
    """A square matrix, as its entries, with a factorisation that is to be judged."""

    size: int
    values: Array
    coords: Callable[[], Sequence[Array]]  # The row and the column of each value.
    times: Callable[[Array, Array], Array]  # From other values and a vector to their product.
    solve: Callable[[Array, bool], Array]  # For a vector, and whether to use the transpose.
    repeat: Repeat

    def probe(self) -> Probe[Array]:
        """Two steps of inverse iteration. The first finds the units of the unknowns."""
        xp, sizes = self.values.__array_namespace__(), abs(self.values)
        keys = xp.arange(1, self.size + 1, dtype=np.uint32)
        weights = (3 + scrambled(keys, 0, sizes.dtype)) / 4

        def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            b, _, terms = state
            # The root of the growth so far is taken out, or the next solution could overflow.
            scale = xp.sqrt(_largest(terms / abs(b)))
            b = (terms / scale * weights).astype(b.dtype)
            x = self.solve(b, False)
            return b, x, self.times(sizes, abs(x))

        row_sizes = self.times(sizes, xp.ones_like(weights))
        start = row_sizes.astype(self.values.dtype)
        b, x, terms = self.repeat(2, step, (start, start, row_sizes))
        growth = terms / abs(b)
        error = backward_error(b - self.times(self.values, x), terms, b)
        return Probe(x, error, _largest(growth), growth.argmax())

    def judge(
        self, estimate: Array, probe: Callable[[], Probe[Array]], given: np.dtype
    ) -> tuple[Array, Array]:
        """The condition number, and whether the matrix is singular for entries of dtype `given`.

        It is singular if rounding them could account for all of a solution. A low `estimate` of the
        condition rules that out. For a higher one, which may be far too low, the `probe` is followed up.
        """
        bits = jnp.finfo(given if jnp.issubdtype(given, jnp.inexact) else np.float64).nmant + 1
        rounding = _ROUNDINGS * 2.0**-bits

        def look_closer(_: object) -> tuple[Array, Array]:
            effects = self._effects(probe())
            condition = self.values.__array_namespace__().maximum(estimate, abs(effects).sum())
            is_resolved = rounding * self._typical_sum(effects, bits) < 1
            return condition, ~(is_resolved & (condition < _SINGULAR_CONDITION))

        is_hopeless = ~(estimate < _SINGULAR_CONDITION)
        is_doubtful = ~is_hopeless & (estimate * rounding >= min(0.01, rounding ** (1 / 3)))
        return self.repeat(is_doubtful, look_closer, (estimate, is_hopeless))

    def _effects(self, found: Probe[Array]) -> Array:
        """How much one large unknown moves with each entry, both relatively."""
        xp, x = self.values.__array_namespace__(), found.x
        rows, columns = self.coords()
        terms = self.values * x[columns]
        unknown = columns[xp.where(rows == found.row, abs(terms), -1).argmax()]
        unit = (xp.arange(self.size, dtype=unknown.dtype) == unknown).astype(x.dtype)
        return self.solve(unit, True)[rows] * (terms / x[unknown])

    def _typical_sum(self, effects: Array, bits: int) -> Array:
        """The size of their sum when the entries are rounded to `bits`, each by about one unit."""
        xp = self.values.__array_namespace__()
        # Entries with one mantissa were rounded alike, and those with a short one not at all.
        mantissas = abs(xp.frexp(xp.stack([self.values.real, self.values.imag]))[0])
        is_rounded = (mantissas * 2.0 ** (bits // 2) % 1 != 0).any(0)
        effects = xp.where(is_rounded, effects, 0)
        keys = (mantissas * 2.0**31).astype(np.uint32).sum(0, dtype=np.uint32)
        sums = [(effects * scrambled(keys, seed, effects.dtype)).sum() for seed in range(_TRIALS)]
        return xp.linalg.norm(xp.stack(sums)) * (3 / _TRIALS) ** 0.5  # A trial has variance 1/3.
