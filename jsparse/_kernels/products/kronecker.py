"""The Kronecker product of compressed matrices."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.numpy_too import elementwise
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import Type, expect
from jsparse._kernels.structure.index import expand
from jsparse._kernels.structure.move import Gather
from jsparse._kernels.structure.pattern import Pattern, pattern_type
from jsparse._kernels.structure.structural import NewPattern, Structural, Values, ValueTypes

Pair = tuple[Pattern, Pattern]


@dataclasses.dataclass(frozen=True)
class Kronecker(Structural[Pair], name="kronecker"):
    """The structure is the patterns of two compressed matrices. There is a map into each."""

    takes_several = True

    def pattern_type(self, pair: Pair) -> Pattern:
        a, b = pair
        a.check_compressed()
        b.check_compressed(a)
        if a.capacity * b.capacity > np.iinfo(a.dtype).max:
            raise TypeError(f"{a.dtype} cannot count {a.capacity} times {b.capacity} entries.")
        shape = (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1])
        return pattern_type(shape, self.capacity, a.dtype, compressed=True)

    def maps_type(self, pair: Pair, pattern: Pattern) -> tuple[Type, ...]:
        return (pattern.leaves[1],) * 2

    def values_type(self, pair: Pair, values: ValueTypes) -> Type:
        expect("values", values[0], [None])
        return super().values_type(pair, values)

    def move(
        self, structure: Pair, maps: tuple[jax.Array, jax.Array], values: Values, ok: ArrayLike
    ) -> jax.Array:
        gather = Gather(distinct=False)
        x, y = (gather(source, (part,), ok) for source, part in zip(maps, values, strict=True))
        return elementwise("multiply", x, y)

    def plan_reference(self, pair: Pair) -> NewPattern:
        a, b = pair
        (a_indptr, a_columns), (b_indptr, b_columns) = a.leaves, b.leaves
        rows, columns = self.result_shape(pair)
        a_lengths, b_lengths = jnp.diff(a_indptr), jnp.diff(b_indptr)
        count = a.nnz() * b.nnz()
        starts = a_indptr[:-1, None] * b.nnz() + a_lengths[:, None] * b_indptr[None, :-1]
        indptr = jnp.minimum(jnp.append(starts.ravel(), count), self.capacity)

        row = expand(indptr, self.capacity)
        a_row, b_row = jnp.divmod(row, max(b.shape[0], 1))
        place_in_row = jnp.arange(self.capacity, dtype=a.dtype) - take(indptr, row)
        a_place, b_place = jnp.divmod(place_in_row, take(b_lengths, b_row, 1))
        stored = row < rows
        from_a = jnp.where(stored, take(a_indptr, a_row) + a_place, -1)
        from_b = jnp.where(stored, take(b_indptr, b_row) + b_place, -1)
        column = take(a_columns, from_a) * b.shape[1] + take(b_columns, from_b)
        return NewPattern((indptr, jnp.where(stored, column, columns)), (from_a, from_b), count)

    @Form("cpu")
    def on_cpu(self, pair: Pair, values: Values | None, ok: jax.Array) -> NewPattern | None:
        a, b = pair
        if values and values[0].dtype not in cpu.INEXACT:
            return None
        arrays = (*a.leaves, *b.leaves, *(values or ()))
        types = self.types(pair, values, ok)
        options = [b.shape[1], 2, *self.result_shape(pair)]
        return self.run("kronecker", types, *arrays, options=options, ok=ok)
