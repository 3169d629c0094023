"""Random subsets of ranges."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import INDEX, Arrays, Kernel, Type, expect


@dataclasses.dataclass(frozen=True)
class Subsets(Kernel, name="subsets"):
    """`(sizes, a row of random bits for each)` to as many distinct numbers below each size, rising.

    A size with too few numbers gives them all, then -1. It is Floyd's algorithm.
    """

    def results(self, sizes: Type, bits: Type) -> Type:
        expect("sizes", sizes, [None], *INDEX)
        expect("the bits", bits, [sizes.size, None], "uint32")
        return Type(bits.shape, sizes.dtype)

    def reference(self, sizes: jax.Array, bits: jax.Array) -> jax.Array:
        count = bits.shape[1]
        steps = jnp.arange(count, dtype=sizes.dtype)

        def draw(chosen: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            k, bits = step
            last = jnp.maximum(sizes - count + k, 0)
            pick = (bits % (last + 1).astype(bits.dtype)).astype(last.dtype)
            is_taken = (chosen == pick[:, None]).any(1)
            return chosen.at[:, k].set(jnp.where(is_taken, last, pick)), None

        chosen = jnp.full(bits.shape, -1, sizes.dtype)
        if count:
            chosen, _ = jax.lax.scan(draw, chosen, (steps, bits.T))
        every = jnp.where(steps[None] < sizes[:, None], steps[None], -1)
        return jnp.where(sizes[:, None] <= count, every, jnp.sort(chosen, 1))

    @Form("cpu")
    def on_cpu(self, sizes: jax.Array, bits: jax.Array) -> Arrays:
        return cpu.call("subsets", [self.types(sizes, bits)], sizes, bits)
