"""An elementwise function of two arrays, over the union or the intersection of their patterns."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.numpy_too import elementwise
from jsparse._kernels.runtime.segments import scatter, segment_sum, take
from jsparse._kernels.runtime.table import Type
from jsparse._kernels.structure.move import Gather
from jsparse._kernels.structure.pattern import Pattern, from_coords, key_bits, pattern_type
from jsparse._kernels.structure.search import Search
from jsparse._kernels.structure.structural import (
    NewPattern,
    Structural,
    Values,
    ValueTypes,
    compact,
)

# The order of `Op` in merge.cc.
_ARITHMETIC = ("add", "subtract", "multiply")
_COMPARISONS = ("not_equal", "less", "greater")
_OPS = ("unite", "intersect", *_ARITHMETIC, "maximum", "minimum", *_COMPARISONS)
# The functions that the C++ computes while it merges, by the dtype of the values.
_IN_ONE_PASS = {np.dtype("float32"): _OPS, np.dtype("float64"): _ARITHMETIC}
_INTERSECTIONS = ("multiply", "bitwise_and")

Pair = tuple[Pattern, Pattern]


@dataclasses.dataclass(frozen=True)
class Merge(Structural[Pair], name="merge"):
    """The structure is two patterns of one shape and layout. There is a map into each."""

    function: str  # One of `jax.numpy`'s that gives 0 for two zeros.
    takes_several = True

    def pattern_type(self, pair: Pair) -> Pattern:
        a, b = pair
        a.check()
        b.check(a)
        if a.shape != b.shape:
            raise ValueError(f"the shapes {a.shape} and {b.shape} differ.")
        return pattern_type(a.shape, self.capacity, a.dtype, compressed=a.is_compressed)

    def maps_type(self, pair: Pair, pattern: Pattern) -> tuple[Type, ...]:
        return (Type((self.capacity,), pattern.dtype),) * 2

    def values_type(self, pair: Pair, values: ValueTypes) -> Type:
        # Blocks may broadcast, as in a product with one number for each.
        for x, pattern in zip(values, pair, strict=True):
            super().values_type(pattern, (x,))
        x, y = values
        if x.ndim != y.ndim or x.dtype != y.dtype:
            raise TypeError(f"the values {x} and {y} differ in rank or dtype.")
        blocks = jnp.broadcast_shapes(x.shape[1:], y.shape[1:])
        dtype = bool if self.function in _COMPARISONS else x.dtype
        return Type((self.capacity, *blocks), dtype)

    def move(
        self, structure: Pair, maps: tuple[jax.Array, jax.Array], values: Values, ok: ArrayLike
    ) -> jax.Array:
        x, y = (Gather()(source, (part,), ok) for source, part in zip(maps, values, strict=True))
        return elementwise(self.function, x, y)

    def plan_reference(self, pair: Pair) -> NewPattern:
        a, b = pair
        place_in_a, found = Search()(a, b.coords())
        shared = found & b.mask()
        if self.function in _INTERSECTIONS:
            from_b, count = compact(shared, self.capacity, a.dtype)
            from_a = take(place_in_a, from_b, -1)
        else:
            from_a, from_b, count = self._union(a, b, place_in_a, shared)
        coords = [
            jnp.where(from_a < 0, take(in_b, from_b, size), take(in_a, from_a))
            for in_a, in_b, size in zip(a.coords(), b.coords(), a.shape, strict=True)
        ]
        merged = from_coords(coords, a.shape, compressed=a.is_compressed)
        return NewPattern(merged.leaves, (from_a, from_b), count)

    def _union(
        self, a: Pattern, b: Pattern, place_in_a: jax.Array, shared: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The union's maps into `a` and `b`, and its count of entries."""
        # An entry's slot is the count of those before it in `a`, and of those in `b` alone.
        only_in_b = (b.mask() & ~shared).astype(a.dtype)
        shifts = jnp.cumsum(segment_sum(only_in_b, place_in_a, a.capacity), dtype=a.dtype)
        from_a = self._map_into(a, jnp.arange(a.capacity, dtype=a.dtype) + shifts)
        from_b = self._map_into(b, place_in_a + jnp.cumsum(only_in_b, dtype=a.dtype) - only_in_b)
        return from_a, from_b, a.nnz() + only_in_b.sum(dtype=a.dtype)

    def _map_into(self, a: Pattern, slots: jax.Array) -> jax.Array:
        """The map into `a`, whose entries go to `slots`."""
        empty = jnp.full(self.capacity, -1, a.dtype)
        numbers = jnp.arange(a.capacity, dtype=a.dtype)
        return scatter(empty, jnp.where(a.mask(), slots, -1), numbers)

    @Form("cpu")
    def on_cpu(self, pair: Pair, values: Values | None, ok: jax.Array) -> NewPattern | None:
        a, b = pair
        if max(a.capacity, b.capacity) >= 2**31:
            return None
        if not a.is_compressed and key_bits(a.shape) > 62:
            return None
        if values:
            op = self.function
            first = values[0]
            in_one_pass = op in _IN_ONE_PASS.get(first.dtype, ())
            if a.dtype != np.int32 or first.ndim != 1 or not in_one_pass:
                return None
        else:
            op = "intersect" if self.function in _INTERSECTIONS else "unite"
        x, y = values or [np.zeros(0, a.dtype)] * 2
        arrays = (*a.for_cpu(), x, *b.for_cpu(), y)
        options = [len(a.shape), *a.shape, _OPS.index(op)]
        return self.run("merge", self.types(pair, values, ok), *arrays, options=options, ok=ok)
