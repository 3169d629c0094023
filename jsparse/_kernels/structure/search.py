"""Kernels that find positions in a pattern."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import Arrays, Fusion, Kernel, Type, expect
from jsparse._kernels.structure.move import Gather
from jsparse._kernels.structure.pattern import Pattern


def _bisect(
    low: jax.Array,
    high: jax.Array,
    longest: int,
    before: Callable[[jax.Array], jax.Array],
    unroll: bool,
) -> jax.Array:
    """For each range, none longer than `longest`, the first slot where `before` is false."""

    def step(_: jax.Array, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = low + ((high - low) >> 1)
        right = (low < high) & before(middle)
        return jnp.where(right, middle + 1, low), jnp.where(right, high, middle)

    return jax.lax.fori_loop(0, longest.bit_length(), step, (low, high), unroll=unroll)[0]


def _precedes(left: Iterable[jax.Array], right: Iterable[jax.Array]) -> jax.Array:
    """Whether positions, given as an array per axis, come strictly before others."""
    less = jnp.zeros((), bool)
    for i, j in reversed(list(zip(left, right, strict=True))):
        less = (i < j) | ((i == j) & less)
    return less


def _search_compressed(
    pattern: Pattern, queries: Arrays, *, unroll: bool
) -> tuple[jax.Array, jax.Array]:
    indptr, indices = pattern.leaves
    rows, columns = queries

    def before(slots: jax.Array) -> jax.Array:
        return take(indices, slots) < columns

    start, end = take(indptr[:-1], rows), take(indptr[1:], rows)
    longest_row = min(pattern.capacity, pattern.shape[1])
    slot = _bisect(start, end, longest_row, before, unroll)
    return slot, (slot < end) & (take(indices, slot) == columns)


def _search_coo(pattern: Pattern, queries: Arrays, *, unroll: bool) -> tuple[jax.Array, jax.Array]:
    (indices,) = pattern.leaves
    capacity = pattern.capacity

    def before(slots: jax.Array) -> jax.Array:
        return _precedes(take(indices, slots).T, queries)

    start = jnp.zeros_like(queries[0])
    slot = _bisect(start, start + capacity, capacity, before, unroll)
    return slot, (slot < capacity) & (take(indices, slot) == jnp.stack(queries, 1)).all(1)


@dataclasses.dataclass(frozen=True)
class Search(Kernel, name="search"):
    """`(pattern, an index array per axis)` to the entries before each position, and if it is stored."""

    def results(self, pattern: Pattern, queries: Sequence[Type]) -> tuple[Type, Type]:
        pattern.check()
        if len(queries) != len(pattern.shape):
            raise ValueError(f"{len(queries)} index arrays do not suit shape {pattern.shape}.")
        for index in queries:
            expect("an index array", index, [queries[0].size], pattern.dtype)
        return queries[0], Type(queries[0].shape, bool)

    def reference(
        self, pattern: Pattern, queries: Arrays, *, unroll: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        if pattern.is_compressed:
            return _search_compressed(pattern, queries, unroll=unroll)
        return _search_coo(pattern, queries, unroll=unroll)

    @Form("accelerator")
    def on_accelerator(
        self, pattern: Pattern, queries: Sequence[jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        return self.reference(pattern, queries, unroll=True)


@dataclasses.dataclass(frozen=True)
class Locate(Kernel, name="locate"):
    """`(pattern, an index array per axis)` to each position's slot, or the capacity if it is absent."""

    def results(self, pattern: Pattern, queries: Sequence[Type]) -> Type:
        return Search().results(pattern, queries)[0]

    def reference(self, pattern: Pattern, queries: Sequence[jax.Array]) -> jax.Array:
        slot, found = Search()(pattern, queries)
        return jnp.where(found, slot, pattern.capacity)

    @Form("cpu")
    def on_cpu(self, pattern: Pattern, queries: Sequence[jax.Array]) -> Arrays:
        kernel = "locate_compressed" if pattern.is_compressed else "locate_coordinates"
        return cpu.call(kernel, [self.types(pattern, queries)], *pattern.leaves, *queries)


@dataclasses.dataclass(frozen=True)
class Diagonal(Fusion, name="diagonal"):
    """`(pattern, values, ok)` of a compressed matrix to its diagonal from `corner` on, dense."""

    corner: tuple[int, ...]

    def results(self, pattern: Pattern, values: Type, ok: Type) -> Type:
        pattern.check_compressed()
        expect("values", values, [pattern.capacity, *values.shape[1:]])
        expect("ok", ok, [], bool)
        length = min(size - start for size, start in zip(pattern.shape, self.corner, strict=True))
        if min(length, *self.corner) < 0:
            raise ValueError(f"the corner {self.corner} is outside shape {pattern.shape}.")
        return Type((length, *values.shape[1:]), values.dtype)

    def reference(self, pattern: Pattern, values: jax.Array, ok: jax.Array) -> jax.Array:
        length = self.types(pattern, values, ok).shape[0]
        steps = jnp.arange(length, dtype=pattern.dtype)
        slots = Locate()(pattern, [start + steps for start in self.corner])
        return Gather()(slots, (values,), ok)

    @Form("cpu")
    def on_cpu(self, pattern: Pattern, values: jax.Array, ok: jax.Array) -> Arrays | None:
        if values.ndim > 1 or values.dtype not in cpu.NUMBERS:
            return None
        result = self.types(pattern, values, ok)
        return cpu.call("diagonal", [result], *pattern.leaves, values, options=self.corner, ok=ok)
