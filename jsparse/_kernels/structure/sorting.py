"""A stable sort by several keys."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import INDEX, Kernel, Shape, Type, expect


@dataclasses.dataclass(frozen=True)
class Argsort(Kernel, name="argsort"):
    """Index arrays, the slowest first, to the stable order of the positions that they give."""

    largest: Shape  # Each key runs from 0 to this, inclusive.

    def results(self, keys: Sequence[Type]) -> Type:
        for key, _ in zip(keys, self.largest, strict=True):
            expect("a key", key, [keys[0].size], *INDEX)
        return keys[0]

    def reference(self, keys: Sequence[jax.Array]) -> jax.Array:
        order = jnp.arange(len(keys[0]), dtype=keys[0].dtype)
        return jax.lax.sort([*keys, order], num_keys=len(keys))[-1]

    @Form("accelerator")
    def on_accelerator(self, keys: Sequence[jax.Array]) -> jax.Array:
        """XLA has a radix sort for one key alone, so this sorts by each word, the fastest first."""
        order = jnp.arange(len(keys[0]), dtype=keys[0].dtype)
        fastest, *slower = self._words(keys)
        _, order = jax.lax.sort([fastest, order], num_keys=1)
        for word in slower:
            _, order = jax.lax.sort([take(word, order), order], num_keys=1)
        return order

    def _words(self, keys: Sequence[jax.Array]) -> list[jax.Array]:
        """The keys packed into as few unsigned integers as hold each whole."""
        width = 8 * keys[0].dtype.itemsize
        words = []
        used = width  # Bits of the last word. As if that were full, the first key starts one.
        for key, largest in zip(keys[::-1], self.largest[::-1], strict=True):
            unsigned = key.astype(f"uint{width}")
            bits = max(largest.bit_length(), 1)
            if used + bits > width:
                words.append(unsigned)
                used = bits
            else:
                words[-1] |= unsigned << used
                used += bits
        return words
