"""The non-zeros of a dense matrix."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import cpu
from jsparse._kernels.pattern import Leaves, Pattern, from_coords, pattern_type
from jsparse._kernels.poison import guard, poison
from jsparse._kernels.segments import scatter, take
from jsparse._kernels.structural import NewPattern, Structural, Values
from jsparse._kernels.table import INDEX, Type, expect


@dataclasses.dataclass(frozen=True)
class FromDense(Structural, name="from_dense"):
    """The structure is a matrix, and the values are it again, or blocks that are non-zero where it is.

    The result is compressed. Its maps are each slot's row and column.
    """

    index_dtype: np.dtype = INDEX[0]

    def sized(self, x: Any, capacity: int, index_dtype: np.dtype) -> tuple[Self, Any]:
        return type(self)(index_dtype, capacity=capacity), x

    def pattern_type(self, x: Type) -> Pattern:
        expect("the matrix", x, [None, None])
        return pattern_type(x.shape, self.capacity, self.index_dtype, compressed=True)

    def maps_type(self, x: Type, pattern: Pattern) -> Any:
        return (pattern.leaves[1],) * 2

    def values_type(self, x: Type, values: Values) -> Type:
        (blocks,) = values
        expect("values", blocks, x.shape + blocks.shape[2:])
        return Type((self.capacity, *blocks.shape[2:]), blocks.dtype)

    def move(self, structure: Any, maps: Leaves, values: Values, ok: Any) -> jax.Array:
        return poison(take(guard(values[0], ok), maps), ok)

    def plan_reference(self, x: jax.Array) -> NewPattern:
        flags, dtype = x.astype(bool), self.index_dtype
        lengths = flags.sum(1, dtype=dtype)
        starts = jnp.cumsum(lengths, dtype=dtype) - lengths
        slots = jnp.where(flags, starts[:, None] + jnp.cumsum(flags, 1, dtype=dtype) - 1, -1)
        coords = tuple(
            scatter(
                jnp.full(self.capacity, size, dtype),
                slots,
                jax.lax.broadcasted_iota(dtype, x.shape, axis),
            )
            for axis, size in enumerate(x.shape)
        )
        return NewPattern(
            from_coords(coords, x.shape, compressed=True).leaves, coords, lengths.sum(dtype=dtype)
        )

    def on_cpu(self, x: jax.Array, values: Values | None, ok: Any) -> NewPattern | None:
        if values and (values[0].ndim > 2 or values[0].dtype not in cpu.NUMBERS):
            return None
        x = values[0] if values else x if x.dtype in cpu.NUMBERS else x.astype(bool)
        made = self.run("from_dense", self.types(x, (x,), ok), x, options=[], ok=ok)
        return (
            made if values else made._replace(payload=tuple(Pattern(made.leaves, x.shape).coords()))
        )
