"""Which entries of a sparse grid meet in a convolution."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Arrays, Kernel, Shape, Type
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.search import Locate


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

    def input_shape(self, shape: Shape) -> Shape:
        """The least whose `output_shape` is `shape`."""
        return tuple(
            (size - 1) * stride - 2 * padding + dilation * (window - 1) + 1
            for size, window, stride, padding, dilation in zip(shape, *self, strict=True)
        )

    def cells_read(self, outputs: Sequence[jax.Array]) -> list[jax.Array]:
        """For each axis, the input's coordinate at each offset of the window and each of `outputs`."""
        offsets = np.indices(self.window, outputs[0].dtype).reshape(len(outputs), -1, 1)
        axes = zip(outputs, offsets, self.stride, self.padding, self.dilation, strict=True)
        return [
            (output * stride - padding)[None] + offset * dilation
            for output, offset, stride, padding, dilation in axes
        ]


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
        wanted = self.geometry.cells_read(outputs.coords())
        slots = Locate()(inputs, [index.ravel() for index in wanted]).reshape(wanted[0].shape)
        return jnp.where(outputs.mask()[None] & (slots < inputs.capacity), slots, -1)

    @Form("cpu")
    def on_cpu(self, inputs: Pattern, outputs: Pattern) -> Arrays | None:
        geometry = self.geometry
        padded = [n + 2 * p for n, p in zip(inputs.shape, geometry.padding, strict=True)]
        if math.prod(padded) >= 2**62:
            return None
        result = self.types(inputs, outputs)
        options = [
            *inputs.shape,
            *geometry.window,
            *geometry.stride,
            *geometry.padding,
            *geometry.dilation,
        ]
        return cpu.call("neighbors", [result], *inputs.leaves, *outputs.leaves, options=options)
