"""Pooling rows of features. `slots[i]` lists the outputs whose windows hold input `i`.

A slot that is out of range stands for none.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparse._kernels.reductions.sums import Sums
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take, worst
from jsparse._kernels.runtime.table import INDEX, Arrays, Fusion, Kernel, Tangent, Type, expect


class Ties(NamedTuple):
    """With these, an input counts only in the channels where it equals its window's extreme."""

    inputs: jax.Array
    extremes: jax.Array


@dataclasses.dataclass(frozen=True)
class PoolSums(Kernel, name="pool_sums"):
    """`(slots, ties or None, inexact values)` to the sum of the inputs in each window.

    If `transposed`, the values are the windows', and each input gets the sum of those that hold it.
    """

    outputs: int
    transposed: bool = False

    def results(self, slots: Type, ties: Ties | None, values: Type) -> Type:
        expect("the slots", slots, [None, None], *INDEX)
        rows = (slots.shape[0], self.outputs)
        expect("values", values, [rows[self.transposed], None])
        for x, size in zip(ties or (), rows, strict=False):
            expect("the ties", x, [size, values.shape[1]], values.dtype)
        return Type((rows[not self.transposed], values.shape[1]), values.dtype)

    def reference(self, slots: jax.Array, ties: Ties | None, values: jax.Array) -> jax.Array:
        if self.transposed:
            terms = take(values, slots)
        else:
            terms = jnp.repeat(values[:, None], slots.shape[1], 1)
        if ties:
            terms = jnp.where(ties.inputs[:, None] == take(ties.extremes, slots), terms, 0)
        if self.transposed:
            return terms.sum(1)
        return Sums(self.outputs, False)(slots.ravel(), jax.lax.collapse(terms, 0, 2), True)

    @Form("cpu")
    def on_cpu(self, slots: jax.Array, ties: Ties | None, values: jax.Array) -> Arrays | None:
        if values.dtype not in cpu.REAL:
            return None
        results, arrays = [self.types(slots, ties, values)], [slots, values, *(ties or ())]
        if self.transposed:
            return cpu.call("pool_spread", results, *arrays)
        return cpu.call("pool_sums", results, *arrays, options=[False])

    def jvp(
        self,
        operands: tuple[jax.Array, Ties | None, jax.Array],
        tangents: tuple[None, object, Tangent],
    ) -> tuple[jax.Array, jax.Array]:
        slots, ties, _ = operands
        sums, change = self(*operands), tangents[-1]
        return sums, jnp.zeros_like(sums) if change is None else self(slots, ties, change)

    def transpose(
        self, cotangent: jax.Array, slots: jax.Array, ties: Ties | None, values: Type
    ) -> jax.Array:
        return PoolSums(self.outputs, not self.transposed)(slots, ties, cotangent)


@dataclasses.dataclass(frozen=True)
class PoolMeans(Fusion, name="pool_means"):
    """`(slots, inexact values)` to the mean of the inputs in each window, or 0 if none."""

    outputs: int

    def results(self, slots: Type, values: Type) -> Type:
        return PoolSums(self.outputs).results(slots, None, values)

    def reference(self, slots: jax.Array, values: jax.Array) -> jax.Array:
        add_up = PoolSums(self.outputs)
        counts = add_up(slots, None, jnp.ones((len(values), 1), values.real.dtype))
        return add_up(slots, None, values) / jnp.maximum(counts, 1).astype(values.dtype)

    @Form("cpu")
    def on_cpu(self, slots: jax.Array, values: jax.Array) -> Arrays | None:
        if values.dtype not in cpu.REAL:
            return None
        return cpu.call("pool_sums", [self.types(slots, values)], slots, values, options=[True])


@dataclasses.dataclass(frozen=True)
class PoolMaxima(Kernel, name="pool_maxima"):
    """`(slots, values)` to the largest input in each window, or 0 if none. Ties share the derivative."""

    outputs: int

    def results(self, slots: Type, values: Type) -> Type:
        return PoolSums(self.outputs).results(slots, None, values)

    def reference(self, slots: jax.Array, values: jax.Array) -> jax.Array:
        start = jnp.full((self.outputs, values.shape[1]), worst(values.dtype, "max"))
        is_used = scatter(jnp.zeros((self.outputs, 1), bool), slots, True)
        maxima = scatter(start, slots, values[:, None], "max")
        return jnp.where(is_used, maxima, jnp.zeros_like(maxima))

    @Form("cpu")
    def on_cpu(self, slots: jax.Array, values: jax.Array) -> Arrays | None:
        if values.dtype not in cpu.REAL:
            return None
        return cpu.call("pool_maxima", [self.types(slots, values)], slots, values)

    def jvp(
        self, operands: tuple[jax.Array, jax.Array], tangents: tuple[None, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        slots, values = operands
        maxima = self(slots, values)
        ties = jax.lax.stop_gradient(Ties(values, maxima))
        add_up = PoolSums(self.outputs)
        counts = jnp.maximum(add_up(slots, ties, jnp.ones_like(values)), 1)
        return maxima, add_up(slots, ties, tangents[1]) / counts
