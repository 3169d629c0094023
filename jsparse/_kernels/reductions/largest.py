"""Choosing the largest magnitudes or values."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import accumulator, scatter, take
from jsparse._kernels.runtime.table import INDEX, Arrays, Kernel, Type, expect
from jsparse._kernels.structure.index import compress, expand
from jsparse._kernels.structure.structural import compact


def magnitude_keys(values: jax.Array) -> jax.Array:
    """Unsigned integers in the order of the magnitudes. NaN is the largest."""
    sizes = jnp.abs(jax.lax.stop_gradient(values))
    if jnp.issubdtype(sizes.dtype, jnp.floating):
        sizes = sizes.astype(accumulator(sizes.dtype))
    # As bits, the magnitude of the lowest integer is right too.
    bits = sizes if sizes.dtype == bool else sizes.view(f"uint{8 * sizes.dtype.itemsize}")
    return bits.astype(f"uint{max(32, 8 * sizes.dtype.itemsize)}")


def value_keys(values: jax.Array) -> jax.Array:
    """Unsigned integers in the order of real values. NaN is the largest."""
    values = jax.lax.stop_gradient(values)
    width = max(32, 8 * values.dtype.itemsize)
    unsigned = np.dtype(f"uint{width}")
    sign = unsigned.type(1 << (width - 1))
    if jnp.issubdtype(values.dtype, jnp.signedinteger):
        return values.astype(f"int{width}").view(unsigned) ^ sign
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values.astype(unsigned)
    values = values.astype(f"float{width}")
    bits = values.view(unsigned)
    return jnp.where(
        jnp.isnan(values), ~unsigned.type(0), jnp.where(values < 0, ~bits, bits | sign)
    )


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


@dataclasses.dataclass(frozen=True)
class LargestInRows(Kernel, name="largest_in_rows"):
    """A matrix of keys to the columns of the `k` largest in each row, rising. Earlier ones win a tie."""

    k: int
    dtype: np.dtype  # Of the result. It can count all the keys.

    def results(self, keys: Type) -> Type:
        expect("keys", keys, [None, None], "uint32", "uint64")
        if self.k > keys.shape[1]:
            raise ValueError(f"rows of {keys.shape[1]} keys do not have {self.k} largest.")
        return Type((keys.shape[0], self.k), self.dtype)

    def reference(self, keys: jax.Array) -> jax.Array:
        rows, length = keys.shape
        indptr = jnp.arange(rows + 1, dtype=self.dtype) * length
        flags = Largest()(indptr, keys.ravel(), jnp.asarray(self.k, self.dtype))
        return compact(flags, rows * self.k, self.dtype)[0].reshape(rows, self.k) % length

    @Form("cpu")
    def on_cpu(self, keys: jax.Array) -> Arrays:
        return cpu.call("largest_in_rows", [self.types(keys)], keys)


def keep_largest(
    tables: Sequence[jax.Array], rows: jax.Array, keys: jax.Array, items: Sequence[jax.Array]
) -> list[jax.Array]:
    """`tables`, in each of whose sorted `rows` the items with the largest keys come first, in order.

    There is an array of items for each table. An entry is left out if its first item is negative.
    """
    dtype, k = rows.dtype, tables[0].shape[1]
    runs = jnp.cumsum(jnp.diff(rows, prepend=rows[:1]) != 0, dtype=dtype)
    indptr = compress(runs, len(runs))
    flags = Largest()(indptr, keys, jnp.asarray(k, dtype)) & (items[0] >= 0)
    before = jnp.cumsum(flags, dtype=dtype) - flags.astype(dtype)
    places = jnp.where(flags, before - take(before, take(indptr, runs)), -1)
    return [scatter(table, (rows, places), x) for table, x in zip(tables, items, strict=True)]
