"""Entries in any order to canonical order: the kernel for a pattern that no other one makes."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import INDEX, Arrays, Shape, Type, expect
from jsparse._kernels.structure.move import Gather, Scatter
from jsparse._kernels.structure.pattern import Pattern, from_coords, key_bits, pattern_type
from jsparse._kernels.structure.sorting import Argsort
from jsparse._kernels.structure.structural import NewPattern, Structural, Values, compact


@dataclasses.dataclass(frozen=True)
class Assemble(Structural[Arrays], name="assemble"):
    """The structure is an index array per axis. An entry whose first is out of range is dropped.

    With `repeats`, the values at one position are summed, and the map gives each entry's slot.
    """

    shape: Shape
    compressed: bool
    unsorted: int  # A stable sort by this many leading axes puts the entries in order.
    repeats: bool  # Whether a position may come more than once.

    def pattern_type(self, coords: Sequence[Type]) -> Pattern:
        if len(coords) != len(self.shape):
            raise ValueError(f"{len(coords)} index arrays do not suit shape {self.shape}.")
        expect("an index array", coords[0], [None], *INDEX)
        for index in coords:
            expect("an index array", index, coords[0].shape, coords[0].dtype)
        return pattern_type(self.shape, self.capacity, coords[0].dtype, compressed=self.compressed)

    def slots(self, coords: Sequence[Type]) -> list[int]:
        return [coords[0].size]

    def maps_type(self, coords: Sequence[Type], pattern: Pattern) -> Type:
        return coords[0] if self.repeats else Type((self.capacity,), pattern.dtype)

    def move(self, structure: Arrays, maps: jax.Array, values: Values, ok: ArrayLike) -> jax.Array:
        if self.repeats:
            add_up = Scatter((self.capacity,), distinct=False, exact=True)
            return add_up(maps, *values, ok)[0]
        return Gather()(maps, values, ok)

    def plan_reference(self, coords: Sequence[jax.Array]) -> NewPattern:
        dtype, capacity = coords[0].dtype, self.capacity
        source, coords = self._sort(coords)
        kept = coords[0] < self.shape[0]
        if self.repeats:
            is_first = kept & _starts_a_run(coords)
            chosen, count = compact(is_first, capacity, dtype)
            slots = jnp.where(kept, jnp.cumsum(is_first, dtype=dtype) - 1, capacity)
            mapping = scatter(jnp.full_like(source, capacity), source, slots)
        else:
            chosen, count = compact(kept, capacity, dtype)
            mapping = take(source, chosen, -1)
        coords = [take(c, chosen, size) for c, size in zip(coords, self.shape, strict=True)]
        pattern = from_coords(coords, self.shape, compressed=self.compressed)
        return NewPattern(pattern.leaves, mapping, count)

    def _sort(self, coords: Sequence[jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
        """The order of the entries, and their coordinates in it. Those dropped become padding."""
        order = jnp.arange(len(coords[0]), dtype=coords[0].dtype)
        inside = (coords[0] >= 0) & (coords[0] < self.shape[0])
        padded = [jnp.where(inside, c, size) for c, size in zip(coords, self.shape, strict=True)]
        # Padding must not come between the repeats of a position, and one key sends it to the end.
        keys = max(self.unsorted, 1) if self.repeats else self.unsorted
        if keys == 0:
            return order, padded
        order = Argsort(self.shape[:keys])(padded[:keys])
        return order, [take(c, order) for c in padded]

    @Form("cpu")
    def on_cpu(
        self, coords: Sequence[jax.Array], values: Values | None, ok: jax.Array
    ) -> NewPattern | None:
        if key_bits(self.shape) >= 128:
            return None
        if values and (values[0].ndim > 1 or values[0].dtype not in cpu.NUMBERS):
            return None
        types = self.types(coords, values, ok)
        # For a compressed result the C++ gives each slot's row, in place of `indptr`.
        indices = types.leaves[-1]
        leaves = [indices, indices] if self.compressed else [indices]
        results = [*leaves, types.payload, types.count]
        payload = values[0] if values else np.zeros((), coords[0].dtype)
        options = [self.unsorted, self.repeats, *self.shape]
        *leaves, payload, count = cpu.call(
            "assemble", results, *coords, payload, options=options, ok=ok
        )
        if not self.compressed:
            return NewPattern(tuple(leaves), payload, count)
        return NewPattern(from_coords(leaves, self.shape, compressed=True).leaves, payload, count)


def _starts_a_run(coords: Sequence[jax.Array]) -> jax.Array:
    """Whether each position differs from the one before it."""
    differs = jnp.stack([c != jnp.roll(c, 1) for c in coords])
    return jnp.any(differs, 0).at[:1].set(True)
