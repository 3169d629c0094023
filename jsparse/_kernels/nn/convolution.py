"""Convolution on sparse grids, given the table of the entries that meet."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.products.trilinear import Trilinear
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.segments import masked, scatter, take
from jsparse._kernels.runtime.table import INDEX, Arrays, Shape, Type, expect

WEIGHT, OUTPUT, INPUT = range(3)


@dataclasses.dataclass(frozen=True)
class Convolution(Trilinear[jax.Array], name="convolution"):
    """The sum of `input[table[k, o]] @ weight[k] . output[o]`, over the table's entries in range.

    No row of the table names an input twice. If it is `depthwise`, each `weight[k]` is a single row,
    which stands for a diagonal matrix.
    """

    inputs: int  # The rows of the input.
    channels: Shape  # Of the input and of the output.
    precision: jax.lax.PrecisionLike = jax.lax.Precision.HIGHEST
    depthwise: bool = False

    def shapes(self, table: Type, v: Type) -> list[Shape]:
        expect("the table", table, [None, None], *INDEX)
        offsets, outputs = table.shape
        depth, width = self.channels
        if self.depthwise and depth != width:
            raise ValueError(f"a depthwise convolution cannot take {depth} channels to {width}.")
        return [
            (offsets, 1 if self.depthwise else depth, width),
            (outputs, width),
            (self.inputs, depth),
        ]

    # An offset at a time, each one large dense product, so that no temporary has the window's size.
    def product(
        self, table: jax.Array, u: jax.Array, v: jax.Array, shape: Shape, *, parallel: bool
    ) -> jax.Array:
        def times(rows: jax.Array, weight: jax.Array, *, transposed: bool) -> jax.Array:
            if self.depthwise:
                return rows * weight
            return jnp.matmul(rows, weight.T if transposed else weight, precision=self.precision)

        def weight_at(sources: jax.Array) -> jax.Array:
            inputs, outputs = take(v, sources), masked(sources >= 0, u)
            if self.depthwise:
                return (inputs * outputs).sum(0, keepdims=True)
            return jnp.matmul(inputs.T, outputs, precision=self.precision)

        def add_offset(
            total: jax.Array, offset: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, None]:
            sources, weight = offset
            if self.wanted == OUTPUT:
                terms = times(take(v, sources), weight, transposed=False)
                return total + masked(sources >= 0, terms), None
            terms = times(v, weight, transposed=True)
            return scatter(total, sources, terms, "add", unique_indices=True), None

        if self.wanted == WEIGHT:
            return jax.lax.map(weight_at, table)
        return jax.lax.scan(add_offset, jnp.zeros(shape, u.dtype), (table, u))[0]

    def call_cpu(
        self, table: jax.Array, u: jax.Array, v: jax.Array, ok: jax.Array, result: Type
    ) -> Arrays | None:
        if u.dtype not in cpu.REAL:
            return None
        kernel = ("convolution_weights", "convolution", "convolution_transposed")[self.wanted]
        return cpu.call(kernel, [result], table, u, v, options=[self.depthwise], ok=ok)
