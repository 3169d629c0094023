"""`broadcast_to`."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Shape, as_shape, broadcast_shapes, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.axes import with_batch_shape
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import resize
from jsparse._core.coordinates import unravel
from jsparse._core.entries import draft_entries
from jsparse._core.restructure import Draft, restructure
from jsparse._core.values import revalue


def _stretched(old: Shape, new: Shape) -> list[int]:
    """The axes of `new` that broadcasting adds to `old` or stretches."""
    extra = len(new) - len(old)
    return [axis for axis, size in enumerate(new) if axis < extra or old[axis - extra] != size]


def copies(x: SparseArray, sparse_shape: Shape) -> int:
    """How many entries each of `x` becomes when its sparse axes are broadcast."""
    return math.prod(sparse_shape[axis] for axis in _stretched(x._sparse_shape, sparse_shape))


def _draft_broadcast(x: SparseArray, *, shape: Shape, format: str) -> Draft:
    extra = len(shape) - x.sparse_ndim
    axes, count = _stretched(x._sparse_shape, shape), copies(x, shape)
    kept = [axis + extra for axis in x._order if axis + extra not in axes]
    # Listing the copies in the result's own order spares a sort.
    inner = bool(kept) and axes[0] > kept[0]
    grid = (x.capacity, count) if inner else (count, x.capacity)
    copy_axis, slot_axis = (1, 0) if inner else (0, 1)

    def repeated(array: jax.Array, along: int) -> jax.Array:
        rest = array.shape[1:]
        array = jnp.broadcast_to(jnp.expand_dims(array, along), grid + rest)
        return array.reshape(math.prod(grid), *rest)

    coords = {axis + extra: repeated(c, copy_axis) for axis, c in enumerate(x._coords())}
    numbers = jnp.arange(count, dtype=index_dtype([count], x.indices))
    places = unravel(numbers, tuple(shape[axis] for axis in axes))
    coords |= {axis: repeated(c, slot_axis) for axis, c in zip(axes, places, strict=True)}
    return draft_entries(
        [coords[axis] for axis in range(len(shape))],
        repeated(x.values, copy_axis),
        shape,
        format,
        x.status,
        keep=repeated(x._mask(), copy_axis),
        order=kept + axes if inner else axes + kept,
    )


def _broadcast_dense(x: SparseArray, *, shape: Shape) -> jax.Array:
    return jnp.broadcast_to(x.values, (x.capacity, *shape))


def broadcast_member(
    op: str, x: SparseArray, shape: Shape, capacity: int | None = None
) -> SparseArray:
    """`x` with each member of its batch broadcast to `shape`. New axes are sparse."""
    cut = len(shape) - len(x._dense_shape)
    if shape[cut:] != x._dense_shape:
        x = revalue(_broadcast_dense, x, shape=shape[cut:])
    if shape == x._shape:
        return resize(op, x, capacity)
    bound = x.capacity * copies(x, shape[:cut])
    return restructure(
        op,
        _draft_broadcast,
        [x],
        capacity=capacity,
        bound=bound,
        shape=shape[:cut],
        format=x.format,
    )


def broadcast(op: str, x: SparseArray, shape: Shape, capacity: int | None = None) -> SparseArray:
    """`broadcast_to`, for a shape that has been checked."""
    rank = len(shape) - len(x._shape) if x.batch_shape else 0
    return with_batch_shape(broadcast_member(op, x, shape[rank:], capacity), shape[:rank])


def broadcast_to(
    x: SparseArray, shape: int | Sequence[int], *, capacity: int | None = None
) -> SparseArray:
    """Repeat the entries along new axes and axes of size 1.

    Args:
      x: A sparse array.
      shape: The result's shape. New axes are batch axes if `x` has some, and otherwise sparse.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete and
        `x.capacity` times the number of copies if it is traced.

    Returns:
      An array of `shape`, in the format of `x` if that can hold it, and otherwise COO.

    Raises:
      ValueError: `x` does not broadcast to `shape`.
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.broadcast_to(js.asarray([0, 5]), (2, 2)).todense()
      Array([[0, 5],
             [0, 5]], dtype=int32)
    """
    x, shape = as_sparse("broadcast_to", x), as_shape("broadcast_to", shape)
    if broadcast_shapes("broadcast_to", x.shape, shape) != shape:
        raise ValueError(f"broadcast_to: shape {x.shape} does not broadcast to {shape}.")
    return broadcast("broadcast_to", x, shape, capacity)
