"""The non-zeros of a dense matrix."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.poison import guard, poison
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import INDEX, Type, expect
from jsparse._kernels.structure.pattern import Pattern, from_coords, pattern_type
from jsparse._kernels.structure.structural import NewPattern, Structural, Values, ValueTypes


@dataclasses.dataclass(frozen=True)
class FromDense(Structural[jax.Array], name="from_dense"):
    """The structure is a matrix, and the values are it again, or blocks that are non-zero where it is.

    The result is compressed. Its maps are each slot's row and column.
    """

    index_dtype: np.dtype = INDEX[0]
    moves_on_numpy = False

    def sized(self, x: jax.Array, capacity: int, index_dtype: np.dtype) -> tuple[Self, jax.Array]:
        return type(self)(index_dtype, capacity=capacity), x

    def pattern_type(self, x: Type) -> Pattern:
        expect("the matrix", x, [None, None])
        return pattern_type(x.shape, self.capacity, self.index_dtype, compressed=True)

    def maps_type(self, x: Type, pattern: Pattern) -> tuple[Type, ...]:
        return (pattern.leaves[1],) * 2

    def values_type(self, x: Type, values: ValueTypes) -> Type:
        (blocks,) = values
        expect("values", blocks, x.shape + blocks.shape[2:])
        return Type((self.capacity, *blocks.shape[2:]), blocks.dtype)

    def move(
        self, structure: jax.Array, maps: tuple[jax.Array, jax.Array], values: Values, ok: ArrayLike
    ) -> jax.Array:
        return poison(take(guard(values[0], ok), maps), ok)

    def plan_reference(self, x: jax.Array) -> NewPattern:
        dtype = self.index_dtype
        flags = x.astype(bool)
        lengths = flags.sum(1, dtype=dtype)
        starts = jnp.cumsum(lengths, dtype=dtype) - lengths
        slots = jnp.where(flags, starts[:, None] + jnp.cumsum(flags, 1, dtype=dtype) - 1, -1)

        def coordinate(axis: int) -> jax.Array:
            padding = jnp.full(self.capacity, x.shape[axis], dtype)
            return scatter(padding, slots, jax.lax.broadcasted_iota(dtype, x.shape, axis))

        coords = (coordinate(0), coordinate(1))
        pattern = from_coords(coords, x.shape, compressed=True)
        return NewPattern(pattern.leaves, coords, lengths.sum(dtype=dtype))

    @Form("cpu")
    def on_cpu(self, x: jax.Array, values: Values | None, ok: jax.Array) -> NewPattern | None:
        if values:
            (x,) = values
            if x.ndim > 2 or x.dtype not in cpu.NUMBERS:
                return None
        elif x.dtype not in cpu.NUMBERS:
            x = x.astype(bool)
        new = self.run("from_dense", self.types(x, (x,), ok), x, options=[], ok=ok)
        if values:
            return new
        coords = Pattern(new.leaves, x.shape).coords()
        return new._replace(payload=tuple(coords))
