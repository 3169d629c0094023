"""Calling Python from a program."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np


def call_on_host(
    f: Callable[..., Any], types: Sequence[Any], *arrays: jax.Array
) -> list[jax.Array]:
    """`jax.pure_callback` on 32-bit words, since its thread does not see a `jax.enable_x64` block."""
    dtypes = [x.dtype for x in arrays]

    def on_words(*words: Any) -> list[np.ndarray]:
        results = f(
            *(np.ascontiguousarray(x).view(dtype) for x, dtype in zip(words, dtypes, strict=True))
        )
        return [np.ascontiguousarray(x).view(np.uint32) for x in results]

    shapes = [
        jax.ShapeDtypeStruct((*shape[:-1], shape[-1] * dtype.itemsize // 4), np.uint32)
        for shape, dtype in types
    ]
    words = jax.pure_callback(
        on_words, shapes, *(x.view(np.uint32) for x in arrays), vmap_method="expand_dims"
    )
    return [x.view(dtype) for x, (_, dtype) in zip(words, types, strict=True)]
