"""Sums by group whose rounding error does not grow with the number of terms."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.floats import unit_scale
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import masked, scatter, segment_sum, take
from jsparse._kernels.runtime.table import INDEX, Arrays, LinearMap, Shaped, Type, expect
from jsparse._kernels.structure.index import expand
from jsparse._kernels.structure.move import Gather, Tidy

# Fixed point keeps this many bits of each term, from the top of its group's largest.
_FIXED_POINT_BITS = 56
# More terms than this would leave too few bits of an int32 for each digit.
_FIXED_POINT_TERM_LIMIT = 2**24 - 1


def _sums_in_fixed_point(values: jax.Array, ids: jax.Array, count: int) -> jax.Array:
    """Sums of float32 as accurate as float64 would make them, from digits that add exactly in int32."""
    if len(values) > _FIXED_POINT_TERM_LIMIT:
        halves = zip(jnp.array_split(values, 2), jnp.array_split(ids, 2), strict=True)
        first, second = (_sums_in_fixed_point(*half, count) for half in halves)
        return first + second
    width = min(31 - len(values).bit_length(), 24)
    base = 2.0**width
    places = -(-_FIXED_POINT_BITS // width)

    is_finite = jnp.isfinite(values)
    terms = jnp.where(is_finite, values, 0)
    zeros = jnp.zeros((count, *values.shape[1:]), values.dtype)
    scales = unit_scale(scatter(zeros, ids, abs(terms), "max"))
    scaled = terms * take(scales, ids)  # Below 4.
    shifts = np.float32(base ** np.arange(1, places + 1) / 4)
    shifted = scaled[..., None] * np.expand_dims(shifts, tuple(range(values.ndim)))
    digits = (shifted - jnp.trunc(shifted / base) * base).astype(jnp.int32)
    digit_sums = segment_sum(digits, ids, count)

    # Carrying to the nearest multiple leaves no large digits that cancel.
    fraction, carry = zeros, zeros.astype(jnp.int32)
    for place in reversed(range(places)):
        digit = digit_sums[..., place] + carry
        carry = (digit + (1 << (width - 1))) >> width
        fraction = (fraction + (digit - (carry << width)).astype(jnp.float32)) / base
    finite_sums = 4 * (carry.astype(jnp.float32) + fraction) / scales
    other_sums = segment_sum(jnp.where(is_finite, 0, values), ids, count)
    return jnp.where(other_sums == 0, finite_sums, other_sums)


@dataclasses.dataclass(frozen=True)
class Sums(LinearMap, name="sums"):
    """`(groups, values, ok)` to the sum of each of `count` groups.

    `groups` has each value's group, out of range for none; or with `runs` it is an `indptr`.
    """

    count: int
    runs: bool = False
    shards = True

    def results(self, groups: Type, values: Type, ok: Type) -> Type:
        expect("values", values, [None, *values.shape[1:]], *cpu.INEXACT)
        expect("groups", groups, [self.count + 1 if self.runs else values.shape[0]], *INDEX)
        expect("ok", ok, [], bool)
        return Type((self.count, *values.shape[1:]), values.dtype)

    def _group_of_each(self, groups: jax.Array, values: Shaped) -> jax.Array:
        return expand(groups, values.shape[0]) if self.runs else groups

    def reference(self, groups: jax.Array, values: jax.Array, ok: jax.Array) -> jax.Array:
        if jnp.iscomplexobj(values):
            return jax.lax.complex(self(groups, values.real, ok), self(groups, values.imag, ok))
        ids = self._group_of_each(groups, values)

        def add_up(terms: jax.Array) -> jax.Array:
            return segment_sum(terms, ids, self.count)

        if values.dtype == jnp.float32:
            with jax.enable_x64(True):
                sums = add_up(values.astype(jnp.float64)).astype(jnp.float32)
            return poison(sums, ok)
        # Rounded to the spacing of a larger number, the terms add up exactly. What is left is tiny.
        large = take(4 * add_up(abs(values)), ids)
        coarse = jnp.where(jnp.isfinite(2 * large), (values + large) - large, 0)
        return poison(add_up(coarse) + add_up(values - coarse), ok)

    @Form("accelerator")
    def on_accelerator(
        self, groups: jax.Array, values: jax.Array, ok: jax.Array
    ) -> jax.Array | None:
        """A TPU has no float64, and on most GPUs it is slow."""
        if values.dtype != jnp.float32:
            return None
        ids = self._group_of_each(groups, values)
        return poison(_sums_in_fixed_point(values, ids, self.count), ok)

    @Form("cpu")
    def on_cpu(self, groups: jax.Array, values: jax.Array, ok: jax.Array) -> Arrays | None:
        if not (values.size and self.count):
            return None
        kernel = "sum_runs" if self.runs else "sum_groups"
        return cpu.call(kernel, [self.types(groups, values, ok)], groups, values, ok=ok)

    def transpose(
        self, cotangent: jax.Array, groups: jax.Array, values: Type, ok: jax.Array
    ) -> jax.Array:
        return Gather(distinct=False)(self._group_of_each(groups, values), (cotangent,), ok)


@dataclasses.dataclass(frozen=True)
class Total(LinearMap, name="total"):
    """`(values, nnz, ok)` to the sum of the first `nnz` values."""

    shards = True

    def results(self, values: Type, nnz: Type, ok: Type) -> Type:
        expect("values", values, [None], *cpu.REAL)
        expect("nnz", nnz, [], *INDEX)
        expect("ok", ok, [], bool)
        return Type((), values.dtype)

    def reference(self, values: jax.Array, nnz: jax.Array, ok: jax.Array) -> jax.Array:
        stored = jnp.arange(len(values), dtype=nnz.dtype) < nnz
        return poison(masked(stored, values).sum(), ok)

    @Form("cpu")
    def on_cpu(self, values: jax.Array, nnz: jax.Array, ok: jax.Array) -> Arrays:
        return cpu.call("total", [self.types(values, nnz, ok)], values, nnz, ok=ok)

    def transpose(
        self, cotangent: jax.Array, values: Type, nnz: jax.Array, ok: jax.Array
    ) -> jax.Array:
        return Tidy()(jnp.broadcast_to(cotangent, values.shape), nnz, ok)


@dataclasses.dataclass(frozen=True)
class Spread(LinearMap, name="spread"):
    """`(groups, totals)` to the total of each value's group, or 0. Its gradient adds up as `Sums` does."""

    shards = True

    def results(self, groups: Type, totals: Type) -> Type:
        expect("groups", groups, [None], *INDEX)
        expect("totals", totals, [None, *totals.shape[1:]], *cpu.INEXACT)
        return Type(groups.shape + totals.shape[1:], totals.dtype)

    def reference(self, groups: jax.Array, totals: jax.Array) -> jax.Array:
        return take(totals, groups)

    def transpose(self, cotangent: jax.Array, groups: jax.Array, totals: Type) -> jax.Array:
        return Sums(totals.shape[0])(groups, cotangent, True)


@dataclasses.dataclass(frozen=True)
class CutRows:
    """Sorted row numbers, cut every so many slots, so that a plain scatter adds up no long row.

    Where a row goes on past a cut, its slots up to the next cut get a spare row of their own.

    Attributes:
      targets: Each slot's row or spare row, or -1 for padding.
      owners: The row that each spare row is a part of.
    """

    targets: jax.Array
    owners: jax.Array

    @classmethod
    def of(cls, rows: jax.Array, count: int, every: int) -> Self:
        """For `count` rows, which the spare rows follow. Padding has the row `count`."""
        pieces = jnp.arange(len(rows), dtype=rows.dtype) // every
        owners = jnp.insert(rows[every - 1 : -1 : every], 0, -1)
        targets = jnp.where(rows == take(owners, pieces), count + pieces, rows)
        return cls(jnp.where(rows < count, targets, -1), owners)

    def joined(self, sums: jax.Array) -> jax.Array:
        """`sums` with its spare rows added to their owners."""
        spare = len(self.owners)
        whole, parts = jnp.split(sums, [len(sums) - spare])
        numbers = jnp.arange(spare, dtype=self.owners.dtype)
        is_first = self.owners != jnp.roll(self.owners, 1)
        firsts = jax.lax.cummax(jnp.where(is_first, numbers, 0))
        return scatter(whole, self.owners, Sums(spare)(firsts, parts, True), "add")
