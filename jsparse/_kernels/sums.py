"""Sums by group whose rounding error does not grow with the number of terms."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.index import expand
from jsparse._kernels.move import Gather
from jsparse._kernels.poison import poison
from jsparse._kernels.segments import segment_sum, take
from jsparse._kernels.table import INDEX, Kernel, Type, expect


@dataclasses.dataclass(frozen=True)
class Sums(Kernel, name="sums"):
    """`(groups, values, ok)` to the sum of each of `count` groups.

    `groups` has each value's group, out of range for none; or with `runs` it is an `indptr`.
    """

    count: int
    runs: bool = False
    shards = True

    def results(self, groups: Type, values: Type, ok: Type) -> Type:
        expect("values", values, [None, *values.shape[1:]], *cpu.INEXACT)
        expect("groups", groups, [self.count + 1 if self.runs else values.shape[0]], *INDEX)
        expect("ok", ok, [], bool)
        return Type((self.count, *values.shape[1:]), values.dtype)

    def _group_of_each(self, groups: jax.Array, values: Any) -> jax.Array:
        return expand(groups, values.shape[0]) if self.runs else groups

    def reference(self, groups: jax.Array, values: jax.Array, ok: jax.Array) -> jax.Array:
        if jnp.iscomplexobj(values):
            return jax.lax.complex(self(groups, values.real, ok), self(groups, values.imag, ok))
        ids = self._group_of_each(groups, values)

        def add_up(terms: jax.Array) -> jax.Array:
            return segment_sum(terms, ids, self.count)

        if values.dtype == jnp.float32:
            with jax.enable_x64(True):
                sums = add_up(values.astype(jnp.float64)).astype(jnp.float32)
            return poison(sums, ok)
        # Rounded to the spacing of a larger number, the terms add up exactly. What is left is tiny.
        large = take(4 * add_up(abs(values)), ids)
        coarse = jnp.where(jnp.isfinite(2 * large), (values + large) - large, 0)
        return poison(add_up(coarse) + add_up(values - coarse), ok)

    def on_cpu(self, groups: jax.Array, values: jax.Array, ok: jax.Array) -> Any:
        if not (values.size and self.count):
            return None
        kernel = "sum_runs" if self.runs else "sum_groups"
        return cpu.call(kernel, [self.types(groups, values, ok)], groups, values, ok=ok)

    def jvp(self, operands: Any, tangents: Any) -> tuple[Any, Any]:
        groups, _, ok = operands
        _, change, _ = tangents
        return self(*operands), self(groups, change, ok)

    def transpose(self, cotangent: jax.Array, groups: jax.Array, values: Type, ok: Any) -> Any:
        return Gather(distinct=False)(self._group_of_each(groups, values), (cotangent,), ok)
