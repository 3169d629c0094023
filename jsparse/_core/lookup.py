"""Looking up the slots of positions, and values at a pattern's slots."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.coordinates import in_range
from jsparse._core.values import nan_unless
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.structure.search import Locate


def slots_of(x: SparseArray, coords: Sequence[jax.Array]) -> jax.Array:
    """Under `batched_jit`, the slot of each of `coords`, or the capacity where there is none."""
    coords = jnp.broadcast_arrays(*coords)
    dtype = index_dtype([], x.indices, *coords)
    queries = [coords[axis].ravel().astype(dtype) for axis in x._order]
    slots = Locate()(x._indexed_by(dtype)._kernel_pattern, queries)
    return jnp.where(in_range(coords, x._sparse_shape), slots.reshape(coords[0].shape), x.capacity)


def broadcast_coords(shape: Shape, coords: Sequence[jax.Array]) -> list[jax.Array]:
    """`coords` as indices into `shape`, whose axes of size 1 broadcast, and which may be shorter."""
    pairs = zip(shape, coords[len(coords) - len(shape) :], strict=True)
    return [jnp.zeros_like(c) if size == 1 else c for size, c in pairs]


def read_dense(dense: Any, pattern: SparseArray, fill: Any = 0) -> jax.Array:
    """Under `batched_jit`, `dense` at the slots of `pattern`, broadcastable against its values."""
    if jnp.ndim(dense) == 0:
        return dense
    dense = jnp.expand_dims(dense, range(len(pattern._shape) - dense.ndim))
    axes = [axis for axis in range(pattern.sparse_ndim) if dense.shape[axis] != 1]
    dense = dense.squeeze([axis for axis in range(pattern.sparse_ndim) if axis not in axes])
    coords = pattern._coords()
    return take(dense, tuple(coords[axis] for axis in axes), fill) if axes else dense[None]


@batched_jit
def read_points(x: SparseArray, *coords: jax.Array) -> jax.Array:
    """`x` at an index array per sparse axis, as a dense array. It is NaN where one is out of range."""
    values = nan_unless(x._ok(), lambda x: take(x.values, slots_of(x, coords)), x)
    return poison(values, in_range(jnp.broadcast_arrays(*coords), x._sparse_shape))
