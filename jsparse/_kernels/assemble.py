"""Entries in any order to canonical order: the kernel behind every new pattern."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.choice import choose
from jsparse._kernels.index import compress, merge_order
from jsparse._kernels.segments import scatter, take

# `(indices,)` of COO, or `(indptr, indices)` of a compressed matrix.
Leaves = tuple[jax.Array, ...]


@dataclasses.dataclass(frozen=True)
class Assembly:
    """How to order entries. Those whose first coordinate is out of range are dropped."""

    shape: tuple[int, ...]
    compressed: bool
    unsorted: int  # A stable sort by this many leading axes puts the entries in order.
    repeats: bool  # Whether a position may come more than once.
    cut: int | None = None  # If set, the entries before it are in order, and so are the rest.

    @property
    def fits_native_key(self) -> bool:
        return sum((max(size, 1) - 1).bit_length() for size in self.shape) < 128

    def plan(
        self, coords: Sequence[jax.Array], capacity: int
    ) -> tuple[Leaves, jax.Array, jax.Array]:
        """The pattern, a map for the values, and the count of distinct positions.

        With `repeats` the map gives each entry's slot, and otherwise each slot's entry.
        It is out of range where there is none.
        """

        def native(*coords: jax.Array) -> Any:
            numbers = jnp.arange(len(coords[0]), dtype=coords[0].dtype)
            if self.repeats:
                return self._native(coords, numbers, capacity, slots=True)
            columns, source, count = self._native(coords, numbers + 1, capacity, slots=False)
            return columns, source - 1, count

        def portable(*coords: jax.Array) -> Any:
            return self._portable(coords, capacity)

        result = choose(portable, native, *coords) if self.fits_native_key else portable(*coords)
        return self._leaves(result[0]), result[1], result[2]

    def fused(
        self, coords: Sequence[jax.Array], values: jax.Array, capacity: int, ok: jax.Array
    ) -> tuple[Leaves, jax.Array, jax.Array]:
        """The pattern, the summed values and the count, from C++ alone."""
        columns, values, count = self._native(coords, values, capacity, slots=False, ok=ok)
        return self._leaves(columns), values, count

    def _leaves(self, columns: Sequence[jax.Array]) -> Leaves:
        return (
            (compress(columns[0], self.shape[0]), columns[1]) if self.compressed else (columns[0],)
        )

    def _native(
        self,
        coords: Sequence[jax.Array],
        values: jax.Array,
        capacity: int,
        slots: bool,
        ok: Any = True,
    ) -> Any:
        dtype = coords[0].dtype
        shapes = [(capacity,)] * 2 if self.compressed else [(capacity, len(coords))]
        moved = values.shape if slots else (capacity,)
        results = [*((shape, dtype) for shape in shapes), (moved, values.dtype), ((), dtype)]
        options = [self.unsorted, self.repeats, slots, *self.shape]
        *columns, values, count = cpu.call(
            "assemble", results, *coords, values, options=options, ok=ok
        )
        return columns, values, count

    def _portable(self, coords: Sequence[jax.Array], capacity: int) -> Any:
        dtype, rows = coords[0].dtype, self.shape[0]
        source = jnp.arange(len(coords[0]), dtype=dtype)
        coords = [jnp.where((coords[0] >= 0) & (coords[0] < rows), coords[0], rows), *coords[1:]]
        if self.cut is not None:
            source = merge_order(coords, self.cut)
            coords = [take(c, source) for c in coords]
        elif keys := max(self.unsorted, self.repeats):
            *first, source = jax.lax.sort([*coords[:keys], source], num_keys=keys)
            coords = [*first, *(take(c, source) for c in coords[keys:])]
        fresh = kept = coords[0] < rows
        if self.repeats:
            fresh &= jnp.any(jnp.stack([c != jnp.roll(c, 1) for c in coords]), 0).at[:1].set(True)
        slot = jnp.cumsum(fresh, dtype=dtype) - 1
        chosen = scatter(
            jnp.full(capacity, -1, dtype),
            jnp.where(fresh, slot, -1),
            jnp.arange(len(slot), dtype=dtype),
        )
        columns = [take(c, chosen, size) for c, size in zip(coords, self.shape, strict=True)]
        if self.repeats:
            mapping = scatter(
                jnp.full_like(source, capacity), source, jnp.where(kept, slot, capacity)
            )
        else:
            mapping = take(source, chosen, -1)
        return (
            columns if self.compressed else [jnp.stack(columns, 1)],
            mapping,
            fresh.sum(dtype=dtype),
        )
