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
from jsparse._core.coordinates import true_places, unravel
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.structure.assemble import Assemble


def _distinct_positions(keys: jax.Array, shape: Shape, count: int) -> list[jax.Array]:
    """A uniform sample of positions, given a key for each axis."""
    size, index = math.prod(shape), index_dtype((*shape, 4 * count + 256))
    if size <= 4 * count + 256:
        shuffled = jax.random.permutation(keys[0], jnp.arange(size, dtype=index))
        return unravel(shuffled[:count], shape)
    # The first `count` distinct draws are a uniform sample. Too few is far less likely than
    # 2^-64, and would leave indices of -1, which fail.
    draws = jnp.arange(2 * count + 64, dtype=index)
    # One generator for all axes, since each takes XLA long to compile.
    along = jax.vmap(lambda key, n: jax.random.randint(key, draws.shape, 0, n, index))
    coords = list(along(keys, np.array(shape, index)))
    assemble = Assemble(
        shape, compressed=False, unsorted=len(shape), repeats=True, capacity=len(draws)
    )
    slots = assemble.plan(coords).payload
    first_draws = scatter(jnp.full_like(draws, len(draws)), slots, draws, "min")
    chosen = true_places(take(first_draws, slots) == draws, len(draws), index)[:count]
    return [take(c, chosen, -1) for c in coords]


def _random_values(key: jax.Array, count: int, dtype: np.dtype) -> jax.Array:
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return jax.lax.complex(*jax.random.uniform(key, (2, count), jnp.finfo(dtype).dtype))
    if jnp.issubdtype(dtype, jnp.floating):
        return jax.random.uniform(key, (count,), dtype)
    return jax.random.randint(key, (count,), 1, 100).astype(dtype)


@constant_folded
@batched_jit
def _draw(
    key: jax.Array, *, shape: Shape, nnz: int, dtype: np.dtype
) -> tuple[jax.Array, jax.Array]:
    keys = jax.random.split(key, 1 + len(shape))
    return jnp.stack(_distinct_positions(keys[1:], shape, nnz), 1), _random_values(
        keys[0], nnz, dtype
    )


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

    Args:
      key: A random key, which may be traced.
      shape: The size of each axis. Time and memory do not depend on it.
      nnz: The number of entries.
      format: `"coo"`, `"csr"` or `"csc"`.
      dtype: By default, JAX's default float.
      capacity: Slots in the result. By default, `nnz`.

    Returns:
      An array whose floats, and both parts of whose complex values, are uniform on [0, 1). Integers
      run from 1 to 99.

    Raises:
      ValueError: `shape` has fewer than `nnz` cells.
      CapacityError: The key is concrete and the result does not fit. A traced result has `ok` false
        instead.

    Examples:
      >>> js.random(jax.random.key(0), (10**6, 10**6), 5)
      COO(float32[1000000,1000000], nnz=5, capacity=5)
    """
    shape, nnz = as_shape("random", shape), as_size("random", "nnz", nnz)
    if nnz > math.prod(shape):
        raise ValueError(f"random: nnz={nnz}, but shape {shape} has only {math.prod(shape)} cells.")
    indices, values = _draw(key, shape=shape, nnz=nnz, dtype=as_value_dtype(dtype))
    return from_entries("random", indices, values, shape, format, capacity)
