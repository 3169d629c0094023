"""Convolution on sparse grids: which entries meet, and the products of those that do."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import cpu
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.search import Locate
from jsparse._kernels.segments import masked, scatter, take
from jsparse._kernels.table import INDEX, Kernel, Shape, Type, expect
from jsparse._kernels.trilinear import Trilinear

WEIGHT, OUTPUT, INPUT = range(3)


class Geometry(NamedTuple):
    """Output `o` reads input `o * stride - padding + k * dilation` at offset `k` of the window."""

    window: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def output_shape(self, shape: Shape) -> Shape:
        sizes = []
        for size, window, stride, padding, dilation in zip(shape, *self, strict=True):
            reach = dilation * (window - 1) + 1
            sizes.append((size + 2 * padding - reach) // stride + 1)
        return tuple(sizes)


@dataclasses.dataclass(frozen=True)
class NeighborTable(Kernel, name="neighbor_table"):
    """Two COO patterns to the slot of the first that each offset and slot of the second reads, or -1."""

    geometry: Geometry

    def results(self, inputs: Pattern, outputs: Pattern) -> Type:
        if inputs.is_compressed or outputs.shape != self.geometry.output_shape(inputs.shape):
            raise ValueError(f"{self.geometry} does not take {inputs.shape} to {outputs.shape}.")
        inputs.check()
        outputs.check(inputs)
        return Type((math.prod(self.geometry.window), outputs.capacity), inputs.dtype)

    def reference(self, inputs: Pattern, outputs: Pattern) -> jax.Array:
        window, strides, paddings, dilations = self.geometry
        offsets = np.indices(window, inputs.dtype).reshape(len(inputs.shape), -1, 1)
        axes = zip(outputs.coords(), offsets, strides, paddings, dilations, strict=True)
        wanted = [
            (output * stride - padding)[None] + offset * dilation
            for output, offset, stride, padding, dilation in axes
        ]
        slots = Locate()(inputs, [index.ravel() for index in wanted]).reshape(wanted[0].shape)
        return jnp.where(outputs.mask()[None] & (slots < inputs.capacity), slots, -1)

    def on_cpu(self, inputs: Pattern, outputs: Pattern) -> Any:
        padded = [n + 2 * p for n, p in zip(inputs.shape, self.geometry.padding, strict=True)]
        if math.prod(padded) >= 2**62:
            return None
        result = self.types(inputs, outputs)
        options = list(itertools.chain(inputs.shape, *self.geometry))
        return cpu.call("neighbors", [result], *inputs.leaves, *outputs.leaves, options=options)


@dataclasses.dataclass(frozen=True)
class Convolution(Trilinear, name="convolution"):
    """The sum of `input[table[k, o]] @ weight[k] . output[o]`, over the table's entries in range.

    No row of the table names an input twice.
    """

    inputs: int  # The rows of the input.
    channels: Shape  # Of the input and of the output.
    precision: Any = jax.lax.Precision.HIGHEST

    def shapes(self, table: Type, v: Type) -> list[Shape]:
        expect("the table", table, [None, None], *INDEX)
        offsets, outputs = table.shape
        depth, width = self.channels
        return [(offsets, depth, width), (outputs, width), (self.inputs, depth)]

    # An offset at a time, each one large dense product, so that no temporary has the window's size.
    def product(self, table: Any, u: Any, v: Any, shape: Shape, *, parallel: bool) -> jax.Array:
        def times(a: jax.Array, b: jax.Array) -> jax.Array:
            return jnp.matmul(a, b, precision=self.precision)

        def weight_at(sources: jax.Array) -> jax.Array:
            return times(take(v, sources).T, masked(sources >= 0, u))

        def add_offset(total: jax.Array, offset: Any) -> tuple[jax.Array, None]:
            sources, weight = offset
            if self.wanted == OUTPUT:
                return total + masked(sources >= 0, times(take(v, sources), weight)), None
            return scatter(total, sources, times(v, weight.T), "add", unique_indices=True), None

        if self.wanted == WEIGHT:
            return jax.lax.map(weight_at, table)
        return jax.lax.scan(add_offset, jnp.zeros(shape, u.dtype), (table, u))[0]

    def call_cpu(self, table: Any, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        if u.dtype not in cpu.REAL:
            return None
        kernel = ("convolution_weights", "convolution", "convolution_transposed")[self.wanted]
        return cpu.call(kernel, [result], table, u, v, ok=ok)
