"""`batch` and `unbatch`."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, as_shape, as_size, index_dtype, pad_widths
from jsparse._core.array import S, SparseArray, expect_sparse, on_device, wrap
from jsparse._core.axes import map_leaves
from jsparse._core.batching import batched_jit, runs_on_numpy
from jsparse._core.bsr import as_blocksize, without_blocks
from jsparse._core.convert import in_format, resize
from jsparse._core.formats import BSR
from jsparse._core.values import astype
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, without_explicit_sharding


def _fit(leaf: Any, axis: int, size: int, **padding: Any) -> Any:
    """`leaf` cut or padded along `axis`, on the host if possible, so that no size compiles anything."""
    xp: Any = np if is_concrete(leaf) else jnp
    leaf = to_numpy(leaf) if xp is np else leaf
    leaf = leaf[(slice(None),) * axis + (slice(size),)]
    return xp.pad(leaf, pad_widths(leaf, axis, size), **padding)


def _enlarged(x: SparseArray, shape: Shape, capacity: int, dtype: np.dtype) -> SparseArray:
    """`x` in a larger shape, at another capacity and with indices of `dtype`."""
    rank = len(x.batch_shape)
    xp: Any = np if is_concrete(x._index_leaves) else jnp
    *indptr, indices = x._index_leaves
    indptr = [
        _fit(leaf, rank, shape[x._order[0]] + 1, mode="edge").astype(dtype) for leaf in indptr
    ]
    indices = _fit(indices, rank, capacity, constant_values=-1).astype(dtype)
    old, new = (
        np.array(x._padding_index(sizes), dtype, ndmin=indices.ndim) for sizes in (x._shape, shape)
    )
    indices = xp.where((indices < 0) | (indices >= old), new, indices)
    return wrap(x.format, (*indptr, indices), _fit(x.values, rank, capacity), x.status, shape)


def _stack(*leaves: Any) -> Any:
    if is_concrete(leaves):
        return on_device(np.stack([to_numpy(leaf) for leaf in leaves]))
    return without_explicit_sharding(jnp.stack)(leaves)


def _shape_in_blocks(shape: Sequence[int], blocksize: Shape) -> Shape:
    sizes = as_shape("batch", shape)
    if len(sizes) != 2:
        raise ValueError(f"batch: shape={sizes} must be the rows and columns of each BSR member.")
    m, n = sizes
    height, width = as_blocksize("batch", blocksize, (m, n))
    return (m // height, n // width, height, width)


def _common_shape(members: Sequence[SparseArray], given: Sequence[int] | None) -> Shape:
    layouts = {(x.batch_shape, x.sparse_ndim, x._dense_shape) for x in members}
    if len(layouts) != 1:
        raise ValueError(
            "batch needs one or more arrays with the same batch axes, number of sparse axes and "
            f"dense axes, got {sorted(layouts)}."
        )
    ((_, sparse_ndim, dense_shape),) = layouts
    largest = tuple(map(max, zip(*(x._shape for x in members), strict=True)))
    shape = largest if given is None else as_shape("batch", given)
    if len(shape) == sparse_ndim:
        shape += dense_shape
    same_axes = len(shape) == len(largest) and shape[sparse_ndim:] == dense_shape
    if not same_axes or any(np.less(shape, largest)):
        raise ValueError(
            f"batch: shape={shape} must be at least {largest}, with the same dense axes or none."
        )
    return shape


def _common_capacity(members: Sequence[SparseArray], given: int | None) -> int:
    if given is None:
        return max(x.capacity for x in members)
    capacity = as_size("batch", "capacity", given)
    known = [x for x in members if x.capacity > capacity and x._has_concrete_pattern]
    needed = max((int(to_numpy(x.nnz).max(initial=0)) for x in known), default=0)
    if needed > capacity:
        raise statuses.too_small("batch", needed, capacity)
    return capacity


def batch(
    arrays: Iterable[SparseArray],
    *,
    shape: Sequence[int] | None = None,
    capacity: int | None = None,
) -> SparseArray:
    """Pad arrays to one shape and capacity, and stack their leaves along a new batch axis.

    Args:
      arrays: Sparse arrays that differ at most in format, dtype, capacity and the sizes of their
        sparse axes. The result has the format of the first.
      shape: Each member's shape, with or without its dense axes. By default, the largest size along
        each axis.
      capacity: Each member's slots. By default, the largest capacity.

    Returns:
      An array with one more batch axis, which comes first, and the promoted dtype.

    Raises:
      ValueError: There are no arrays, their kinds of axes differ, or `shape` is smaller than one of
        them.
      CapacityError: A concrete member does not fit. A traced one has `ok` false instead.

    Examples:
      >>> both = js.batch([js.eye(2), js.eye(3)])
      >>> both
      COO(float32[2,3,3], batch_shape=(2,), nnz=[2,3], capacity=3)
      >>> jax.vmap(js.sum)(both)
      Array([2., 3.], dtype=float32)
    """
    members = [expect_sparse("batch", x, "each of arrays") for x in arrays]
    blocksizes = {x.blocksize if isinstance(x, BSR) else None for x in members}
    if len(blocksizes) == 1 and (blocksize := blocksizes.pop()):
        shape = None if shape is None else _shape_in_blocks(shape, blocksize)
        return BSR._from_blocks(
            batch([x._as_blocks() for x in members], shape=shape, capacity=capacity)
        )
    members = [without_blocks(x) for x in members]
    shape, capacity = _common_shape(members, shape), _common_capacity(members, capacity)
    dtype = jnp.result_type(*(x.dtype for x in members))
    index = index_dtype((*shape, capacity), *(x.indices for x in members))
    members = [astype(in_format(x, members[0].format), dtype) for x in members]
    members = [resize("batch", x, min(x.capacity, capacity)) for x in members]
    return jax.tree.map(_stack, *(_enlarged(x, shape, capacity, index) for x in members))


@batched_jit
@runs_on_numpy
def _at(leaf: jax.Array, index: jax.Array) -> jax.Array:
    return leaf[index]


def member(x: S, index: int) -> S:
    return map_leaves(lambda leaf: _at(leaf, index), x)


def unbatch(x: S) -> list[S]:
    """Split a batch into its members.

    Args:
      x: A sparse array with a batch axis.

    Returns:
      The members along the first axis, each at the batch's shape and capacity.

    Raises:
      ValueError: `x` has no batch axis.

    Examples:
      >>> js.unbatch(js.batch([js.eye(2), js.eye(3)]))[0]
      COO(float32[3,3], nnz=2, capacity=3)
    """
    if not expect_sparse("unbatch", x).batch_shape:
        raise ValueError(f"unbatch: {x!r} has no batch axis. Index it, or use js.split.")
    return [member(x, i) for i in range(len(x))]
