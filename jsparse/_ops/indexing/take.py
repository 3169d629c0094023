"""`take`, and picking by arrays of indices for `x[...]`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import (
    Shape,
    as_axis,
    as_indices,
    broadcast_shapes,
    check_range,
    index_dtype,
)
from jsparse._core.array import SparseArray
from jsparse._core.axes import make_axes_sparse
from jsparse._core.batching import batched_jit, constant_folded, runs_on_numpy
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import in_format, resize, row_major, suits_compression
from jsparse._core.coordinates import Numbering, in_range, padded, unravel
from jsparse._core.lookup import read_points
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._core.values import revalue
from jsparse._kernels.runtime import segments
from jsparse._kernels.structure.pattern import Leaves, Pattern
from jsparse._kernels.structure.take import TakeColumns, TakeRows
from jsparse._ops.manipulation.reshape import reshape
from jsparse._ops.manipulation.transpose import move_axes


@constant_folded
@batched_jit
def _from_start(index: jax.Array, *, size: int) -> jax.Array:
    index = index.astype(index_dtype([size], index))
    return jnp.where(index < 0, index + size, index)


def as_positions(op: str, index: Any, axis: int, size: int) -> Any:
    """Checked indices along an axis, with negative ones counted from its end."""
    index = as_indices(op, "indices", index)
    check_range(op, f"the index for axis {axis}", index, size, lowest=-size)
    if isinstance(index, np.ndarray):
        index = index.astype(index_dtype([size], index))
        return np.where(index < 0, index + size, index)
    return _from_start(index, size=size)


@runs_on_numpy
def _draft_along(x: SparseArray, index: jax.Array, *, axis: int) -> Draft:
    """`axis` is the one that changes slowest along the slots, or the other of a matrix."""
    status = statuses.unless(in_range([index], (x._shape[axis],)), statuses.BAD_INDEX)
    return Draft.of_kernel(
        TakeRows() if axis == x._order[0] else TakeColumns(),
        (x._kernel_pattern, index),
        (x.values,),
        (*x._sparse_shape[:axis], len(index), *x._sparse_shape[axis + 1 :]),
        x.format,
        statuses.combine(x.status, status),
    )


def _draft_leading(x: SparseArray, *indices: jax.Array) -> Draft:
    """`indices` are for the leading axes of `x`, which is in row-major order."""
    n, new = len(indices), jnp.broadcast_shapes(*(index.shape for index in indices))
    wanted = [jnp.broadcast_to(index, new).ravel() for index in indices]
    rest = x._sparse_shape[n:]
    valid = in_range(wanted, x._shape[:n])
    if n == 1:
        pattern, chosen = x._kernel_pattern, wanted[0]
    else:
        coords = x._coords()
        rows = Numbering(x._shape[:n], (coords[:n], x._mask()), (wanted, valid))
        numbers, chosen = rows.numbers
        shape = (rows.size, *rest)
        others = [c.astype(numbers.dtype) for c in coords[n:]]
        pattern = Pattern((padded([numbers, *others], shape, x._mask()),), shape)
    status = statuses.combine(x.status, statuses.unless(valid, statuses.BAD_INDEX))
    draft = Draft.of_kernel(
        TakeRows(), (pattern, chosen), (x.values,), (len(chosen), *rest), x.format, status
    )

    def indices_of(leaves: Leaves) -> jax.Array:
        taken = Pattern(leaves, draft.shape)
        places, *others = taken.coords()
        return padded([*unravel(places, new), *others], new + rest, taken.mask())

    return draft.as_coo(new + rest, indices_of)


@constant_folded
@batched_jit
def _status_with(x: SparseArray, *indices: jax.Array, sizes: Shape) -> jax.Array:
    valid = in_range(jnp.broadcast_arrays(*indices), sizes)
    return statuses.combine(x.status, statuses.unless(valid, statuses.BAD_INDEX))


def _take_dense(x: SparseArray, *indices: jax.Array, axes: Shape) -> jax.Array:
    values = move_axes(x.values, [1 + axis for axis in axes], 0)
    picked = segments.take(values, tuple(jnp.broadcast_arrays(*indices)))
    return jnp.moveaxis(picked, max(index.ndim for index in indices), 0)


def _bound(x: SparseArray, count: int, slice_shape: Shape) -> int | None:
    """Slots that always hold `count` slices of `x`, if there is a useful number."""
    if count <= 1:
        return at_most(x.capacity, slice_shape)
    # Several indices may all pick the fullest slice.
    return None if slice_shape else count


def gather(
    op: str, x: SparseArray, indices: dict[int, jax.Array], capacity: int | None = None
) -> tuple[Any, int]:
    """`x` at `indices`, an array for each of some axes; and where their broadcast axes now start.

    The other axes keep their order. The result is dense if it picks single entries.
    """
    axes, arrays = list(indices), list(indices.values())
    new = broadcast_shapes(op, *(index.shape for index in arrays))
    first_dense = x.ndim - len(x._dense_shape)
    if min(axes) >= first_dense:
        status = _status_with(x._pattern(), *arrays, sizes=tuple(x.shape[axis] for axis in axes))
        dense_axes = tuple(axis - first_dense for axis in axes)
        x = revalue(_take_dense, x._replace(status=status), *arrays, axes=dense_axes)
        return resize(op, x, capacity), first_dense
    x, rank = make_axes_sparse(x, axes)
    if len(axes) == x.sparse_ndim and (len(axes) > 1 or not new):
        return read_points(x, *arrays), rank
    rest = tuple(size for axis, size in enumerate(x._sparse_shape, rank) if axis not in axes)
    bound = _bound(x, math.prod(new), rest)
    if len(axes) == len(new) == 1 and (axes[0] - rank == x._order[0] or suits_compression(x)):
        result = restructure(
            op, _draft_along, [x, *arrays], capacity=capacity, bound=bound, axis=axes[0] - rank
        )
        return result, axes[0]
    x = row_major(move_axes(x, axes, rank))
    return restructure(op, _draft_leading, [x, *arrays], capacity=capacity, bound=bound), rank


def take(
    x: SparseArray, indices: Any, axis: int | None = None, *, capacity: int | None = None
) -> SparseArray | Any:
    """The slices at `indices` along an axis.

    Args:
      x: A sparse array. CSR gives rows, and CSC columns, in time that follows the result alone.
      indices: Integers of any shape, which may repeat. Negative ones count from the end.
      axis: By default, `x` is flattened first.
      capacity: Slots in the result. By default, its `nnz`. A traced pattern or traced indices
        need it, or `auto_jit`.

    Returns:
      A sparse array with the axes of `indices` in place of `axis`, in the format of `x` if that can
      hold it. A single cell is a dense scalar.

    Raises:
      IndexError: A concrete index is out of range. A traced one makes `ok` false instead.
      TypeError: The pattern or the indices are traced, and there is no `capacity`.
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.take(js.asarray([[1, 0], [0, 2]]), [1, 1], axis=0).todense()
      Array([[0, 2],
             [0, 2]], dtype=int32)
    """
    x = as_sparse("take", x)
    format = x.format
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = as_axis("take", axis, x.ndim)
    index = as_positions("take", indices, axis, x.shape[axis])
    result, start = gather("take", x, {axis: index}, capacity)
    result = move_axes(result, range(start, start + index.ndim), axis)
    return in_format(result, format) if isinstance(result, SparseArray) else result
