"""An elementwise function of two arrays, over the union or the intersection of their patterns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.move import Gather
from jsparse._kernels.pattern import Pattern, from_coords, key_bits, pattern_type
from jsparse._kernels.search import Search
from jsparse._kernels.segments import scatter, segment_sum, take
from jsparse._kernels.structural import NewPattern, Structural, Values, compact
from jsparse._kernels.table import Type

# The order of `Op` in merge.cc.
_ARITHMETIC = ("add", "subtract", "multiply")
_COMPARISONS = ("not_equal", "less", "greater")
_OPS = ("unite", "intersect", *_ARITHMETIC, "maximum", "minimum", *_COMPARISONS)
_IN_ONE_PASS = {np.dtype("float32"): _OPS, np.dtype("float64"): _ARITHMETIC}
_INTERSECTIONS = ("multiply", "bitwise_and")

Pair = tuple[Pattern, Pattern]


@dataclasses.dataclass(frozen=True)
class Merge(Structural, name="merge"):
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

    def maps_type(self, pair: Pair, pattern: Pattern) -> Any:
        return (Type((self.capacity,), pattern.dtype),) * 2

    def values_type(self, pair: Pair, values: Values) -> Type:
        # Blocks may broadcast, as in a product with one number for each.
        for x, a in zip(values, pair, strict=True):
            super().values_type(a, (x,))
        if (values[0].ndim, values[0].dtype) != (values[1].ndim, values[1].dtype):
            raise TypeError(f"the values {values[0]} and {values[1]} differ in rank or dtype.")
        blocks = jnp.broadcast_shapes(*(x.shape[1:] for x in values))
        dtype = bool if self.function in _COMPARISONS else values[0].dtype
        return Type((self.capacity, *blocks), dtype)

    def move(self, structure: Any, maps: Any, values: Values, ok: Any) -> jax.Array:
        pairs = zip(maps, values, strict=True)
        return getattr(jnp, self.function)(*(Gather()(source, (x,), ok) for source, x in pairs))

    def plan_reference(self, pair: Pair) -> NewPattern:
        a, b = pair
        ahead, found = Search()(a, b.coords())
        shared = found & b.mask()
        if self.function in _INTERSECTIONS:
            right, count = compact(shared, self.capacity, a.dtype)
            left = take(ahead, right, -1)
        else:
            # An entry's slot is the count of those before it in `a`, and of those in `b` alone.
            extra = (b.mask() & ~shared).astype(a.dtype)
            before_a = jnp.cumsum(segment_sum(extra, ahead, a.capacity), dtype=a.dtype)
            left = self._sources(a, jnp.arange(a.capacity, dtype=a.dtype) + before_a)
            right = self._sources(b, ahead + jnp.cumsum(extra, dtype=a.dtype) - extra)
            count = a.nnz() + extra.sum(dtype=a.dtype)
        coords = [
            jnp.where(left < 0, take(j, right, size), take(i, left))
            for i, j, size in zip(a.coords(), b.coords(), a.shape, strict=True)
        ]
        return NewPattern(
            from_coords(coords, a.shape, compressed=a.is_compressed).leaves, (left, right), count
        )

    def _sources(self, a: Pattern, slots: jax.Array) -> jax.Array:
        """The map into `a`, whose entries go to `slots`."""
        empty, numbers = jnp.full(self.capacity, -1, a.dtype), jnp.arange(a.capacity, dtype=a.dtype)
        return scatter(empty, jnp.where(a.mask(), slots, -1), numbers)

    def on_cpu(self, pair: Pair, values: Values | None, ok: Any) -> NewPattern | None:
        a, b = pair
        if max(a.capacity, b.capacity) >= 2**31 or (not a.is_compressed and key_bits(a.shape) > 62):
            return None
        if not values:
            op = "intersect" if self.function in _INTERSECTIONS else "unite"
        elif (a.dtype, values[0].ndim) == (np.int32, 1):
            op = self.function
            if op not in _IN_ONE_PASS.get(values[0].dtype, ()):
                return None
        else:
            return None
        x, y = values or [np.zeros(0, a.dtype)] * 2
        arrays, options = (
            (*a.for_cpu(), x, *b.for_cpu(), y),
            [len(a.shape), *a.shape, _OPS.index(op)],
        )
        return self.run("merge", self.types(pair, values, ok), *arrays, options=options, ok=ok)
