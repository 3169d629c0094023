"""Between programs and Python: reading a result, and calling Python from a program."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike, DTypeLike


def to_numpy(x: object) -> np.ndarray:
    """A concrete array on the host. Read every result through this.

    NumPy's functions, `int`, `bool`, `tolist` and `jax.device_get` all wait where Ctrl-C is ignored,
    and hang or abort if the program ran out of memory.
    """
    if type(x) is np.ndarray:
        return x
    wait_for(jax.tree.leaves(x))
    return np.asarray(x)


def wait_for(leaves: Sequence[object]) -> None:
    """Return once those that JAX is computing are ready, or raise the error of their program."""
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer):
            leaf.block_until_ready()


def device_memory() -> int:
    """The bytes that the default device has in all."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit") or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def call_on_host(
    f: Callable[..., Any], types: Sequence[tuple[tuple[int, ...], np.dtype]], *arrays: jax.Array
) -> list[jax.Array]:
    """`jax.pure_callback` on 32-bit words, since its thread does not see a `jax.enable_x64` block.

    `types` has the shape and dtype of each result.
    """
    dtypes = [x.dtype for x in arrays]

    def on_words(*words: jax.Array) -> list[np.ndarray]:
        operands = [_view(x, dtype) for x, dtype in zip(words, dtypes, strict=True)]
        return [_view(x, np.uint32) for x in f(*operands)]

    word_types = [
        jax.ShapeDtypeStruct((*shape[:-1], shape[-1] * dtype.itemsize // 4), np.uint32)
        for shape, dtype in types
    ]
    words = [x.view(np.uint32) for x in arrays]
    results = jax.pure_callback(on_words, word_types, *words, vmap_method="expand_dims")
    return [x.view(dtype) for x, (_, dtype) in zip(results, types, strict=True)]


def _view(x: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    return np.ascontiguousarray(to_numpy(x)).view(dtype)
