"""`random`."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_shape, as_size, as_value_dtype, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.construct import from_entries
from jsparse._core.coordinates import unravel
from jsparse._kernels.assemble import Assemble
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import scatter, take
from jsparse._kernels.selection import Retain


@constant_folded
@batched_jit
def _draw(
    key: jax.Array, *, shape: Shape, nnz: int, dtype: np.dtype
) -> tuple[jax.Array, jax.Array]:
    keys = jax.random.split(key, 1 + len(shape))
    size, index = math.prod(shape), index_dtype((*shape, 4 * nnz + 256))
    if size <= 4 * nnz + 256:
        coords = unravel(
            jax.random.permutation(keys[1], jnp.arange(size, dtype=index))[:nnz], shape
        )
    else:
        # The first `nnz` distinct draws are a uniform sample. Too few is far less likely than
        # 2^-64, and would leave indices of -1, which fail.
        draws = jnp.arange(2 * nnz + 64, dtype=index)
        # One generator for all axes, since each takes XLA long to compile.
        along = jax.vmap(lambda key, n: jax.random.randint(key, draws.shape, 0, n, index))
        coords = list(along(keys[1:], np.array(shape, index)))
        _, slots, _ = Assemble(shape, False, len(shape), repeats=True, capacity=len(draws)).plan(
            coords
        )
        first = take(scatter(jnp.full_like(draws, len(draws)), slots, draws, "min"), slots) == draws
        numbered = Pattern((draws[:, None],), draws.shape)
        chosen = Retain(capacity=len(draws)).plan((numbered, first)).payload[:nnz]
        coords = [take(c, chosen, -1) for c in coords]
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = jax.lax.complex(*jax.random.uniform(keys[0], (2, nnz), jnp.finfo(dtype).dtype))
    elif jnp.issubdtype(dtype, jnp.floating):
        values = jax.random.uniform(keys[0], (nnz,), dtype)
    else:
        values = jax.random.randint(keys[0], (nnz,), 1, 100).astype(dtype)
    return jnp.stack(coords, 1), values


def random(
    key: jax.Array,
    shape: int | Sequence[int],
    nnz: int,
    *,
    format: str = "coo",
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """An array with exactly `nnz` entries, at positions drawn uniformly.

    Floats, and both parts of complex values, are uniform on [0, 1). Integers run from 1 to 99.

    Examples:
      >>> js.random(jax.random.key(0), (10**6, 10**6), 5)
      COO(float32[1000000,1000000], nnz=5, capacity=5)
    """
    shape, nnz = as_shape("random", shape), as_size("random", "nnz", nnz)
    if nnz > math.prod(shape):
        raise ValueError(f"random: nnz={nnz}, but shape {shape} has only {math.prod(shape)} cells.")
    indices, values = _draw(key, shape=shape, nnz=nnz, dtype=as_value_dtype(dtype))
    return from_entries("random", indices, values, shape, format, capacity)
