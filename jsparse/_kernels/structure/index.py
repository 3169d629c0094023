"""Kernels between row numbers and `indptr`."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import segment_sum
from jsparse._kernels.runtime.table import INDEX, Arrays, Kernel, Type, expect


@dataclasses.dataclass(frozen=True)
class Expand(Kernel, name="expand"):
    """`(indptr, columns or None)` to the row of each slot, or to its (row, column) pair."""

    capacity: int

    def results(self, indptr: Type, columns: Type | None) -> Type:
        expect("indptr", indptr, [max(indptr.size, 1)], *INDEX)
        if columns is None:
            return Type((self.capacity,), indptr.dtype)
        expect("indices", columns, [self.capacity], indptr.dtype)
        return Type((self.capacity, 2), indptr.dtype)

    def reference(self, indptr: jax.Array, columns: jax.Array | None) -> jax.Array:
        ends = indptr[1:]
        rows_ending_here = segment_sum(jnp.ones_like(ends), ends, self.capacity)
        rows = jnp.cumsum(rows_ending_here, dtype=ends.dtype)
        return rows if columns is None else jnp.stack([rows, columns], 1)

    @Form("cpu")
    def on_cpu(self, indptr: jax.Array, columns: jax.Array | None) -> Arrays:
        arrays = [indptr] if columns is None else [indptr, columns]
        return cpu.call("expand", [self.types(indptr, columns)], *arrays)


@dataclasses.dataclass(frozen=True)
class Compress(Kernel, name="compress"):
    """A column of sorted rows to `[indptr]`, or (row, column) pairs to `[indptr, columns]`."""

    rows: int

    def results(self, entries: Type) -> list[Type]:
        width = 1 if entries.shape[-1:] == (1,) else 2
        expect("indices", entries, [None, width], *INDEX)
        indptr = Type((self.rows + 1,), entries.dtype)
        columns = Type(entries.shape[:1], entries.dtype)
        return [indptr] if width == 1 else [indptr, columns]

    def reference(self, entries: jax.Array) -> list[jax.Array]:
        rows, *columns = entries.T
        lengths = segment_sum(jnp.ones_like(rows), rows, self.rows)
        return [jnp.cumulative_sum(lengths, dtype=rows.dtype, include_initial=True), *columns]

    @Form("cpu")
    def on_cpu(self, entries: jax.Array) -> Arrays:
        return cpu.call("compress", self.types(entries), entries)


def expand(indptr: jax.Array, capacity: int) -> jax.Array:
    """The row of each of `capacity` slots. Those past `indptr[-1]` get the row count."""
    return Expand(capacity)(indptr, None)


def compress(rows: jax.Array, count: int) -> jax.Array:
    """The `indptr` of `count` rows, from sorted row numbers whose padding is `count` or more."""
    return Compress(count)(rows[:, None])[0]
