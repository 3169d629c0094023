"""Choosing the largest magnitudes."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import accumulator, scatter, take
from jsparse._kernels.runtime.table import INDEX, Arrays, Kernel, Type, expect
from jsparse._kernels.structure.index import expand


def magnitude_keys(values: jax.Array) -> jax.Array:
    """Unsigned integers in the order of the magnitudes. NaN is the largest."""
    sizes = jnp.abs(jax.lax.stop_gradient(values))
    if jnp.issubdtype(sizes.dtype, jnp.floating):
        sizes = sizes.astype(accumulator(sizes.dtype))
    # As bits, the magnitude of the lowest integer is right too.
    bits = sizes if sizes.dtype == bool else sizes.view(f"uint{8 * sizes.dtype.itemsize}")
    return bits.astype(f"uint{max(32, 8 * sizes.dtype.itemsize)}")


@dataclasses.dataclass(frozen=True)
class Largest(Kernel, name="largest"):
    """`(indptr, keys, k)` to flags at the `k` largest keys of each run. Earlier ones win a tie."""

    def results(self, indptr: Type, keys: Type, k: Type) -> Type:
        expect("indptr", indptr, [max(indptr.size, 1)], *INDEX)
        expect("keys", keys, [None], "uint32", "uint64")
        expect("k", k, [], indptr.dtype)
        return Type(keys.shape, bool)

    def reference(self, indptr: jax.Array, keys: jax.Array, k: jax.Array) -> jax.Array:
        runs = expand(indptr, len(keys))
        places = jnp.arange(len(keys), dtype=indptr.dtype)
        # Two stable sorts, by falling key and then by run: XLA's radix sort takes one key alone.
        _, order = jax.lax.sort([~keys, places], num_keys=1)
        _, order = jax.lax.sort([take(runs, order), order], num_keys=1)
        chosen = (places - take(indptr, runs) < k) & (places < indptr[-1])
        return scatter(jnp.zeros(len(keys), bool), order, chosen)

    @Form("cpu")
    def on_cpu(self, indptr: jax.Array, keys: jax.Array, k: jax.Array) -> Arrays:
        return cpu.call("largest", [self.types(indptr, keys, k)], indptr, keys, k)
