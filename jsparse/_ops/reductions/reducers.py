"""Reductions over groups of entries, in which the absent cells count as zeros."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import index_dtype
from jsparse._kernels.reductions.sums import Spread, Sums
from jsparse._kernels.runtime.segments import (
    accumulator,
    masked,
    rowwise,
    scatter,
    segment_sum,
    take,
    worst,
)
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._kernels.structure.assemble import Assemble


@dataclasses.dataclass(frozen=True)
class Groups:
    """Which of `count` groups each entry is in. Padding has an id out of range.

    Attributes:
      cells: How many cells, stored or absent, each group has.
      places: Where each entry is among its group's cells, for the reductions that need to know.
      indptr: Where each group starts, if they follow each other.
    """

    ids: jax.Array
    count: int
    cells: int
    places: Any = None
    indptr: Any = None

    @property
    def mask(self) -> jax.Array:
        return (self.ids >= 0) & (self.ids < self.count)

    def sum(self, values: jax.Array) -> jax.Array:
        if self.count == 1:  # A plain sum is faster and rounds less.
            total = masked(self.mask, values).sum(0, accumulator(values.dtype), keepdims=True)
            return total.astype(values.dtype)
        if not jnp.issubdtype(values.dtype, jnp.inexact):
            return segment_sum(values, self.ids, self.count)
        return self.float_sum(values)

    def float_sum(self, values: jax.Array, ok: Any = True) -> jax.Array:
        """The sums of inexact values, whose padding may hold anything. They are NaN unless `ok`."""
        runs, wide = self.indptr is not None, values.astype(accumulator(values.dtype))
        sums = Sums(self.count, runs)(self.indptr if runs else self.ids, wide, ok)
        return sums.astype(values.dtype)

    def spread(self, totals: jax.Array) -> jax.Array:
        return take(totals, self.ids)

    def float_spread(self, totals: jax.Array) -> jax.Array:
        """`spread` for floats of single precision or more, with a gradient as accurate as `sum`."""
        return Spread()(self.ids, totals)

    def sizes(self, like: jax.Array) -> jax.Array:
        if self.indptr is not None:
            return rowwise(jnp.diff(self.indptr), like)
        return rowwise(self.sum(jnp.ones_like(self.ids)), like)

    def has_gaps(self, like: jax.Array) -> jax.Array:
        return self.sizes(like) < min(self.cells, np.iinfo(self.ids.dtype).max)

    def gaps(self, like: jax.Array) -> jax.Array:
        """The number of absent cells in each group, in the real dtype of `like`."""
        real, sizes = jnp.finfo(accumulator(like.dtype)).dtype, self.sizes(like)
        if self.cells <= np.iinfo(sizes.dtype).max:
            return (self.cells - sizes).astype(real)
        return float(self.cells) - sizes.astype(real)

    def extreme(self, values: jax.Array, how: str) -> jax.Array:
        """The `"max"` or `"min"` of the stored values alone, with no derivative."""
        values = jax.lax.stop_gradient(values)
        start = jnp.full((self.count, *values.shape[1:]), worst(values.dtype, how))
        return scatter(start, self.ids, values, how)

    def in_order(self, values: jax.Array) -> tuple["Groups", jax.Array]:
        """The groups and values with each group's entries together, in the order of their places."""
        places, length = self.places, self.cells
        if places is None:
            places, length = jnp.arange(len(self.ids), dtype=self.ids.dtype), len(self.ids)
        shape = (self.count, length)
        dtype = index_dtype(shape, places)
        assemble = Assemble(
            shape, compressed=False, unsorted=2, repeats=False, capacity=len(places)
        )
        (pairs,), source, _ = assemble.plan([self.ids.astype(dtype), places.astype(dtype)])
        groups = dataclasses.replace(self, ids=pairs[:, 0], places=pairs[:, 1], indptr=None)
        return groups, take(values, source)


def _sum_dtype(values: jax.Array, dtype: Any) -> Any:
    return jnp.sum(values[:0], dtype=dtype).dtype


def _inexact(values: jax.Array, dtype: Any = None) -> tuple[jax.Array, Any]:
    """The values in the dtype in which to average them, and the dtype of their mean."""
    result = jnp.mean(values[:0], dtype=dtype).dtype
    return values.astype(accumulator(result)), result


def total(groups: Groups, values: jax.Array, *, dtype: Any = None) -> jax.Array:
    return groups.sum(values.astype(_sum_dtype(values, dtype)))


def count_nonzero(groups: Groups, values: jax.Array) -> jax.Array:
    return total(groups, values.astype(bool))


def mean(groups: Groups, values: jax.Array, *, dtype: Any = None) -> jax.Array:
    values, result = _inexact(values, dtype)
    return (groups.sum(values) / float(groups.cells)).astype(result)


def _variance(groups: Groups, values: jax.Array, ddof: float) -> tuple[jax.Array, Any]:
    def square(x: jax.Array) -> jax.Array:
        return (x * jnp.conj(x)).real

    values, result = _inexact(values)
    centre = mean(groups, values)
    of_stored = groups.sum(square(values - groups.spread(centre)))
    of_absent = groups.gaps(values) * square(centre)
    divisor = float(groups.cells - ddof) if groups.cells > ddof else np.nan
    return (of_stored + of_absent) / divisor, jnp.finfo(result).dtype


def var(groups: Groups, values: jax.Array, *, ddof: float) -> jax.Array:
    variance, dtype = _variance(groups, values, ddof)
    return variance.astype(dtype)


def std(groups: Groups, values: jax.Array, *, ddof: float) -> jax.Array:
    variance, dtype = _variance(groups, values, ddof)
    return jnp.sqrt(variance).astype(dtype)


def root_of_powers(groups: Groups, sizes: jax.Array, *, p: float) -> jax.Array:
    """The `p`-norm of values that are not negative."""
    # In units of the size that counts most, no power overflows or underflows.
    unit = groups.extreme(sizes, "max" if p > 0 else "min")
    vanishes = (unit == 0) | (groups.has_gaps(sizes) & (p < 0)) | (groups.sizes(sizes) == 0)
    unit = jnp.where(vanishes | jnp.isinf(unit), 1, unit)
    scaled = sizes / masked(groups.mask, groups.spread(unit), 1)
    sums = groups.sum(masked(groups.mask, scaled, 1) ** p)
    # The root has no derivative at 0, where an empty row must not turn the others' into NaN.
    vanishes &= ~jnp.isnan(sums)
    return jnp.where(vanishes, 0, unit * jnp.where(vanishes, 1, sums) ** (1 / p))


def any_true(groups: Groups, values: jax.Array) -> jax.Array:
    return groups.sum(values.astype(bool))


def all_true(groups: Groups, values: jax.Array) -> jax.Array:
    return ~groups.has_gaps(values) & ~groups.sum(~values.astype(bool))


def prod(groups: Groups, values: jax.Array, *, dtype: Any = None) -> jax.Array:
    # A scan, since a multiplying scatter has no derivative.
    def step(left: Any, right: Any) -> Any:
        (left_id, left_product), (right_id, right_product) = left, right
        same_group = rowwise(left_id == right_id, right_product)
        return right_id, jnp.where(same_group, left_product * right_product, right_product)

    result = _sum_dtype(values, dtype)
    groups, values = groups.in_order(values.astype(accumulator(result)))
    running = jax.lax.associative_scan(step, (groups.ids, values))[1]
    last = groups.extreme(jnp.arange(len(values), dtype=groups.ids.dtype), "max")
    products = take(running, last, 1)
    return jnp.where(groups.has_gaps(values), jnp.zeros_like(products), products).astype(result)


def _extreme_or_zero(groups: Groups, values: jax.Array, how: str) -> jax.Array:
    best = groups.extreme(values, how)
    better = jnp.maximum if how == "max" else jnp.minimum
    return jnp.where(groups.has_gaps(values), better(best, jnp.zeros_like(best)), best)


def extreme(groups: Groups, values: jax.Array, *, how: str) -> jax.Array:
    best = _extreme_or_zero(groups, values, how)
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return best
    # As for a dense array, the cells that tie share the derivative, absent ones too.
    hits = values == groups.spread(best)
    gaps = jnp.where(best == 0, groups.gaps(values), 0)
    ties = jnp.maximum(groups.sum(hits.astype(gaps.dtype)) + gaps, 1)
    mean_of_ties = groups.sum(jnp.where(hits, values, 0)) / ties.astype(values.dtype)
    return with_derivative_of(best, mean_of_ties)


def place_of_extreme(groups: Groups, values: jax.Array, *, how: str) -> jax.Array:
    groups, values = groups.in_order(jax.lax.stop_gradient(values))
    best, places = _extreme_or_zero(groups, values, how), groups.places
    hits = (values == groups.spread(best)) | jnp.isnan(values)
    first = groups.extreme(jnp.where(hits, rowwise(places, values), groups.cells), "min")
    # The entries before a group's first gap are those whose place is their rank.
    slots = jnp.arange(len(places), dtype=places.dtype)
    ranks = slots - groups.spread(groups.extreme(slots, "min"))
    gap = rowwise(groups.sum((places == ranks).astype(places.dtype)), values)
    return jnp.where(best == jnp.zeros_like(best), jnp.minimum(first, gap), first).astype(int)
