"""A file's numbers to an array, with nothing lost on the way."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.casting import Cast
from jsparse._core.create import from_entries


def named_dtype(name: str) -> np.dtype:
    scalar = getattr(jnp, name, None)
    if not isinstance(scalar, type(jnp.float32)):
        raise ValueError(f"{name!r} is not a dtype that JAX has.")
    return np.dtype(scalar)


def build(
    indices: np.ndarray,
    values: np.ndarray,
    shape: Shape,
    format: str | None,
    dtype: Any,
    capacity: int | None,
) -> SparseArray:
    """An array from indices that are known to be in range."""
    format = format or ("csr" if len(shape) == 2 else "coo")
    if format != "coo" and len(shape) != 2:
        raise ValueError(
            f'{format.upper()} holds matrices, but the shape is {shape}. Use format="coo".'
        )
    indices, cast = indices.astype(index_dtype(shape), copy=False), Cast(dtype, strict=True)
    return from_entries("read", indices, values, shape, format, capacity, cast=cast)
