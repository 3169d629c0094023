"""Kernels that move values along a map, in which a number out of range stands for no slot.

Several arrays of values count as one, end to end. Float results and gradients are NaN unless `ok`.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import masked, rowwise, scatter, segment_sum, take, take_last
from jsparse._kernels.runtime.table import (
    INDEX,
    Arrays,
    Kernel,
    LinearMap,
    Shaped,
    Tangent,
    Type,
    expect,
)


def _can_move(x: Shaped) -> bool:
    """Whether the C++ can copy the values of `x`, and there are some."""
    return x.dtype in cpu.MOVABLE and bool(x.size)


@dataclasses.dataclass(frozen=True)
class Gather(Kernel, name="gather"):
    """`(source, arrays, ok)` to the value that each slot's `source` names, or 0."""

    distinct: bool = True  # Whether no number comes twice in the map.

    def results(self, source: Type, arrays: tuple[Type, ...], ok: Type) -> Type:
        expect("the map", source, [None], *INDEX)
        expect("ok", ok, [], bool)
        for values in arrays:
            expect("values", values, [None, *arrays[0].shape[1:]], arrays[0].dtype)
        return Type(source.shape + arrays[0].shape[1:], arrays[0].dtype)

    def reference(self, source: jax.Array, arrays: Arrays, ok: jax.Array) -> jax.Array:
        return poison(take(jnp.concatenate(arrays), source), ok)

    @Form("cpu")
    def on_cpu(self, source: jax.Array, arrays: Arrays, ok: jax.Array) -> Arrays | None:
        result = self.types(source, arrays, ok)
        if not _can_move(result):
            return None
        return cpu.call("gather", [result], source, *arrays, ok=ok)

    def jvp(
        self,
        operands: tuple[jax.Array, Arrays, jax.Array],
        tangents: tuple[None, Sequence[Tangent], None],
    ) -> tuple[jax.Array, jax.Array]:
        source, arrays, ok = operands
        _, changes, _ = tangents
        pairs = zip(arrays, changes, strict=True)
        changes = tuple(jnp.zeros_like(x) if change is None else change for x, change in pairs)
        return self(*operands), self(source, changes, ok)

    def transpose(
        self, cotangent: jax.Array, source: jax.Array, arrays: Sequence[Shaped], ok: jax.Array
    ) -> Arrays:
        sizes = tuple(x.shape[0] for x in arrays)
        parts = Scatter(sizes, distinct=self.distinct)(source, cotangent, ok)
        return [part for part, x in zip(parts, arrays, strict=True) if isinstance(x, Type)]


@dataclasses.dataclass(frozen=True)
class Scatter(Kernel, name="scatter"):
    """`(slots, values, ok)` to arrays of `sizes`, with the sum of the values that go to each slot."""

    sizes: tuple[int, ...]
    distinct: bool = True  # Whether no slot comes twice in the map.
    # Whether a lone value must keep every bit. A sum loses -0.0 and subnormals.
    exact: bool = False

    def results(self, slots: Type, values: Type, ok: Type) -> tuple[Type, ...]:
        expect("the map", slots, [None], *INDEX)
        expect("values", values, slots.shape + values.shape[1:])
        expect("ok", ok, [], bool)
        return tuple(Type((size, *values.shape[1:]), values.dtype) for size in self.sizes)

    def reference(self, slots: jax.Array, values: jax.Array, ok: jax.Array) -> Arrays:
        *cuts, size = itertools.accumulate(self.sizes)
        if self.distinct:
            out = scatter(jnp.zeros((size, *values.shape[1:]), values.dtype), slots, values)
        else:
            out = segment_sum(values, slots, size)
        if self.exact and jnp.issubdtype(values.dtype, jnp.inexact):
            counts = segment_sum(jnp.ones_like(slots), slots, size)
            out = jnp.where(rowwise(counts == 1, out), take_last(values, slots, size), out)
        return jnp.split(poison(out, ok), cuts)

    @Form("cpu")
    def on_cpu(self, slots: jax.Array, values: jax.Array, ok: jax.Array) -> Arrays | None:
        can_add = values.dtype in cpu.INEXACT and len(self.sizes) == 1
        if not _can_move(values) or not (self.distinct or can_add):
            return None
        kernel = "scatter" if self.distinct else "scatter_add"
        return cpu.call(kernel, self.types(slots, values, ok), slots, values, ok=ok)

    def jvp(
        self,
        operands: tuple[jax.Array, jax.Array, jax.Array],
        tangents: tuple[None, jax.Array, None],
    ) -> tuple[Arrays, Arrays]:
        slots, _, ok = operands
        _, change, _ = tangents
        linear = dataclasses.replace(self, exact=False)
        return self(*operands), linear(slots, change, ok)

    def transpose(
        self, cotangents: Arrays, slots: jax.Array, values: Type, ok: jax.Array
    ) -> jax.Array:
        return Gather(distinct=self.distinct)(slots, cotangents, ok)


@dataclasses.dataclass(frozen=True)
class Tidy(LinearMap, name="tidy"):
    """`(values, nnz, ok)` to the values with zeros from slot `nnz` on. Gradients ignore `ok`."""

    shards = True

    def results(self, values: Type, nnz: Type, ok: Type) -> Type:
        expect("values", values, [None, *values.shape[1:]])
        expect("nnz", nnz, [], *INDEX)
        expect("ok", ok, [], bool)
        return values

    def reference(self, values: jax.Array, nnz: jax.Array, ok: jax.Array) -> jax.Array:
        stored = jnp.arange(len(values), dtype=nnz.dtype) < nnz
        return poison(masked(stored, values), ok)

    # This touches the padding alone, and leaves XLA a loop with no scalar in it to vectorise.
    @Form("cpu")
    def on_cpu(self, values: jax.Array, nnz: jax.Array, ok: jax.Array) -> Arrays | None:
        if values.dtype not in cpu.INEXACT:
            return None
        return cpu.call("tidy", [self.types(values, nnz, ok)], values, nnz, ok=ok, in_place=1)

    def transpose(
        self, cotangent: jax.Array, values: Type, nnz: jax.Array, ok: jax.Array
    ) -> jax.Array:
        return self(cotangent, nnz, True)
