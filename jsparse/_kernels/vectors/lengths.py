"""The 2-norms of vectors. XLA would compile half a dozen loops for each use."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Arrays, Fusion, Type, expect


def lengths(x: jax.Array) -> jax.Array:
    """Along the first axis, scaled so that no square overflows or underflows."""
    scale = abs(jax.lax.stop_gradient(x)).max(0, keepdims=True, initial=0)
    scaled = x / jnp.where(scale > 0, scale, 1).astype(x.dtype)
    return scale[0] * jnp.linalg.norm(scaled, axis=0)


@dataclasses.dataclass(frozen=True)
class Lengths(Fusion, name="lengths"):
    """`lengths` of a vector, or of each column. One that is not finite has length NaN."""

    shards = True

    def results(self, x: Type) -> Type:
        expect("x", x, [None, *x.shape[1:]], *cpu.INEXACT)
        return Type(x.shape[1:], jnp.finfo(x.dtype).dtype)

    def reference(self, x: jax.Array) -> jax.Array:
        return lengths(x)

    @Form("cpu")
    def on_cpu(self, x: jax.Array) -> Arrays | None:
        return cpu.call("lengths", [self.types(x)], x) if x.size else None
