"""Picking slices by arrays of indices."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import (
    INT32_MAX,
    Shape,
    as_axis,
    as_indices,
    broadcast_shapes,
    check_range,
    index_dtype,
)
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.convert import expose, in_format, resize, row_major
from jsparse._core.coordinates import Numbering, in_range, unravel
from jsparse._core.draft import Draft, entries, sized
from jsparse._core.restructure import at_most, restructure
from jsparse._core.staging import settled
from jsparse._core.values import revalue
from jsparse._kernels import segments
from jsparse._kernels.index import compress, expand
from jsparse._ops.axes import move_axes, reshape
from jsparse._ops.pattern import read_points


@settled
def _wrap(index: jax.Array, *, size: int) -> jax.Array:
    index = index.astype(index_dtype([size], index))
    return jnp.where(index < 0, index + size, index)


def as_positions(op: str, index: Any, axis: int, size: int) -> jax.Array:
    """Checked indices along an axis, with negative ones counted from its end."""
    index = as_indices(op, "indices", index)
    check_range(op, f"the index for axis {axis}", index, size, lowest=-size)
    return _wrap(index, size=size)


def _describe(x: SparseArray, *indices: jax.Array, format: str) -> Draft:
    """`indices` are for the leading axes of `x`, which is in row-major order."""
    new, n = jnp.broadcast_shapes(*(index.shape for index in indices)), len(indices)
    x = x._indexed_by(index_dtype([math.prod(new)], x.indices, *indices))
    dtype, coords = x.indices.dtype, x._coords()
    wanted = [jnp.broadcast_to(index, new).ravel().astype(dtype) for index in indices]
    valid = in_range(wanted, x._shape[:n])
    if x.format == "csr" and n == 1:
        indptr, groups = x._leaves[0], wanted[0]
    else:
        numbering = Numbering(x._shape[:n], (coords[:n], x._mask()), (wanted, valid))
        indptr, groups = compress(numbering.numbers[0], numbering.size), numbering.numbers[1]
    starts = segments.take(indptr[:-1], groups)
    lengths = segments.take(indptr[1:], groups) - starts
    bounds = jnp.cumulative_sum(lengths, dtype=dtype, include_initial=True)
    # A sum that wraps round turns negative on the way.
    count = jnp.where(bounds.min() < 0, INT32_MAX, bounds[-1])
    shape, status = (
        new + x._sparse_shape[n:],
        statuses.combine(x.status, statuses.unless(valid, statuses.BAD_INDEX)),
    )

    def make(capacity: int) -> Draft:
        owner = expand(jnp.clip(bounds, 0, capacity), capacity)
        keep = owner < len(lengths)
        slots = jnp.where(
            keep, segments.take(starts - bounds[:-1], owner) + jnp.arange(capacity, dtype=dtype), -1
        )
        taken = [*unravel(owner, new), *(segments.take(c, slots) for c in coords[n:])]
        return entries(
            taken,
            segments.take(x.values, slots),
            shape,
            format,
            status,
            keep=keep,
            order=range(len(shape)),
        )

    draft = sized(make, count)
    if n == len(new) == 1 and format == x.format:
        return draft.or_kernel("take_rows", [x], x._shape[-1:], indices=wanted)
    return draft


@settled
def _status_with(x: SparseArray, *indices: jax.Array, sizes: Shape) -> jax.Array:
    return statuses.combine(
        x.status,
        statuses.unless(in_range(jnp.broadcast_arrays(*indices), sizes), statuses.BAD_INDEX),
    )


def _take_dense(x: SparseArray, *indices: jax.Array, axes: Shape) -> jax.Array:
    picked = segments.take(
        move_axes(x.values, [1 + axis for axis in axes], 0), tuple(jnp.broadcast_arrays(*indices))
    )
    return jnp.moveaxis(picked, max(index.ndim for index in indices), 0)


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
        x = revalue(
            _take_dense,
            x._replace(status=status),
            *arrays,
            axes=tuple(axis - first_dense for axis in axes),
        )
        return resize(op, x, capacity), first_dense
    format = "coo" if x.format == "coo" else "csr"
    x, rank = expose(x, axes)
    if len(axes) == x.sparse_ndim and (len(axes) > 1 or not new):
        return read_points(x, *arrays), rank
    x = row_major(move_axes(x, axes, rank))
    # One index picks each entry once at most. Several may repeat, which gives no useful bound.
    bound = at_most(x.capacity, x._sparse_shape[len(axes) :]) if math.prod(new) <= 1 else None
    if bound is None and len(axes) == x.sparse_ndim:
        bound = math.prod(new)
    return restructure(
        op, _describe, [x, *arrays], capacity=capacity, bound=bound, format=format
    ), rank


def take(
    x: SparseArray, indices: Any, axis: int | None = None, *, capacity: int | None = None
) -> Any:
    """The slices at `indices` along an axis, as a sparse array. A single cell is a dense scalar.

    Args:
      x: A sparse array. CSR gives rows, and CSC columns, in time that follows the result alone.
      indices: Integers of any shape, which may repeat. Negative ones count from the end.
      axis: By default, `x` is flattened first.
      capacity: Slots in the result. By default, its `nnz`. A traced pattern or traced indices
        need it, or `auto_jit`.

    Raises:
      IndexError: A concrete index is out of range. A traced one makes `ok` false instead.

    Examples:
      >>> js.take(js.asarray([[1, 0], [0, 2]]), [1, 1], axis=0).todense()
      Array([[0, 2],
             [0, 2]], dtype=int32)
    """
    format = expect_sparse("take", x).format
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = as_axis("take", axis, x.ndim)
    index = as_positions("take", indices, axis, x.shape[axis])
    result, start = gather("take", x, {axis: index}, capacity)
    result = move_axes(result, range(start, start + index.ndim), axis)
    return in_format(result, format) if isinstance(result, SparseArray) else result
