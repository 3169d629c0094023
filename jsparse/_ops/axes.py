"""Ops that reorder or regroup axes. They keep every entry, and so the capacity."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Axes, Shape, as_axes, as_ints
from jsparse._core.array import BSR, SparseArray, expect_sparse
from jsparse._core.bsr import as_sparse, blocks_of, from_blocks, without_blocks
from jsparse._core.convert import (
    fold_batches,
    in_format,
    map_leaves,
    reordered,
    sparsify,
    suits_compression,
    swap_matrix_axes,
)
from jsparse._core.coordinates import reshape_coords
from jsparse._core.draft import Draft, moved
from jsparse._core.restructure import restructure
from jsparse._core.values import revalue, todense
from jsparse._kernels.unstable import is_concrete


def _describe_transposed(x: SparseArray, *, axes: Shape) -> Draft:
    if suits_compression(x):
        return reordered(x, x._sparse_shape[::-1], "coo")
    coords, shape = x._coords(), tuple(x._shape[axis] for axis in axes)
    return moved(
        x, [coords[axis] for axis in axes], shape, order=[axes.index(axis) for axis in x._order]
    )


def _transpose_dense(x: SparseArray, *, axes: Shape) -> jax.Array:
    return x.values.transpose(0, *(1 + axis for axis in axes))


def _is_closed(axes: Shape, count: int) -> bool:
    """Whether the first `count` axes are only reordered among themselves."""
    return sorted(axes[:count]) == list(range(count))


def _moves(axes: Shape) -> bool:
    return axes != tuple(sorted(axes))


def _noting_source(transposed: SparseArray, x: SparseArray) -> SparseArray:
    """A product can read traced `x` in place of its transpose, and XLA then drops the sort."""
    if not is_concrete(x._pattern()):
        vars(transposed)["_transposed"] = x
    return transposed


def _transpose_blocks(x: BSR, order: Shape) -> SparseArray:
    within = [axis + 2 for axis in order[-2:]]
    result = from_blocks(in_format(transpose(blocks_of(x), (*order, *within)), "csr"))
    return _noting_source(result, x) if _moves(order[-2:]) and not _moves(order[:-2]) else result


def transpose(x: SparseArray, axes: Sequence[int] | None = None) -> SparseArray:
    """Reorder the axes; by default, reverse them. CSR and CSC swap, over the same leaves.

    Batch or dense axes that move among the sparse ones become sparse.

    Examples:
      >>> js.transpose(js.eye(2, 3, format="csr"))
      CSC(float32[3,2], nnz=2, capacity=2)
    """
    ndim = expect_sparse("transpose", x).ndim
    order = tuple(reversed(range(ndim))) if axes is None else as_axes("transpose", axes, ndim)
    if len(order) != ndim:
        raise ValueError(f"transpose: axes must name each of {ndim} axes once, got {axes}.")
    if isinstance(x, BSR) and _is_closed(order, len(x.batch_shape)):
        return _transpose_blocks(x, order)
    x = without_blocks(x)
    if not _is_closed(order, len(x.batch_shape)):
        x = fold_batches(x)
    rank = len(x.batch_shape)
    if _moves(leading := order[:rank]):
        x = map_leaves(lambda leaf: leaf.transpose(*leading, *range(rank, leaf.ndim)), x)
    order = tuple(axis - rank for axis in order[rank:])
    x = sparsify(x, next(n for n in range(x.sparse_ndim, len(order) + 1) if _is_closed(order, n)))
    sparse, dense = order[: x.sparse_ndim], order[x.sparse_ndim :]
    if _moves(dense):
        x = revalue(_transpose_dense, x, axes=tuple(axis - len(sparse) for axis in dense))
    if not _moves(sparse):
        return x
    if x.format != "coo":
        return swap_matrix_axes(x)
    result = restructure(
        "transpose", _describe_transposed, [x], capacity=x.capacity, bound=None, axes=sparse
    )
    return _noting_source(result, x) if len(x._shape) == 2 else result


def matrix_transpose(x: SparseArray) -> SparseArray:
    """The array with its last two axes swapped."""
    if x.ndim < 2:
        raise ValueError(f"mT needs 2 or more axes, got shape {x.shape}.")
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def move_axes(x: Any, source: Sequence[int], start: int) -> Any:
    """Sparse or dense `x` with the axes `source` moved to `start` and on."""
    rest = [axis for axis in range(x.ndim) if axis not in source]
    order = (*rest[:start], *source, *rest[start:])
    return transpose(x, order) if isinstance(x, SparseArray) else x.transpose(order)


def _describe_reshaped(x: SparseArray, *, shape: Shape, format: str) -> Draft:
    coords = reshape_coords(x._coords(), x._sparse_shape, shape)
    return moved(
        x, coords, shape, order=() if x.format == "csc" else range(len(shape)), format=format
    )


def _reshape_dense(x: SparseArray, *, shape: Shape) -> jax.Array:
    return x.values.reshape(x.capacity, *shape)


def _complete(shape: Shape, old: Shape) -> Shape:
    size, known = math.prod(old), math.prod(n for n in shape if n != -1)
    full = tuple(size // known if n == -1 and known > 0 else n for n in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != size:
        raise ValueError(f"reshape: shape {old} has {size} cells, which do not fill shape {shape}.")
    return full


def reshape(x: SparseArray, shape: int | Sequence[int]) -> Any:
    """The same cells, in row-major order, in another shape. One size may be -1.

    Batch axes stay if the new shape starts with them, and dense axes if it does not cut them.
    The shape `()` gives a dense scalar.

    Examples:
      >>> js.reshape(js.eye(2), -1).todense()
      Array([1., 0., 0., 1.], dtype=float32)
    """
    x = as_sparse("reshape", x)
    shape = _complete(as_ints("reshape", "shape", shape), x.shape)
    if shape == x.shape:
        return x
    if not shape:
        return todense(x).reshape(())
    format, rank = x.format, len(x.batch_shape)
    if shape[:rank] != x.batch_shape or len(shape) == rank or x.size == 0:
        x, rank = fold_batches(x), 0
    shape = shape[rank:]
    cuts = (
        (old, new)
        for old in range(x.sparse_ndim, len(x._shape))
        for new in range(1, len(shape))
        if x.size and math.prod(x._shape[:old]) == math.prod(shape[:new])
    )
    old, new = next(cuts, (len(x._shape), len(shape)))
    x = sparsify(x, old)
    if x._dense_shape != shape[new:]:
        x = revalue(_reshape_dense, x, shape=shape[new:])
    if x._sparse_shape == shape[:new]:
        return in_format(x, format)
    return restructure(
        "reshape",
        _describe_reshaped,
        [x],
        capacity=x.capacity,
        bound=None,
        shape=shape[:new],
        format=format,
    )


def reshape_any(x: Any, shape: Shape) -> Any:
    return reshape(x, shape) if isinstance(x, SparseArray) else jnp.reshape(x, shape)


def squeeze(x: SparseArray, axis: Axes = None) -> Any:
    """Remove axes of size 1: those named, or all. With none left the result is a dense scalar.

    Examples:
      >>> js.squeeze(js.eye(1, 3)).shape
      (3,)
    """
    shape = expect_sparse("squeeze", x).shape
    axes = [i for i in as_axes("squeeze", axis, x.ndim) if axis is not None or shape[i] == 1]
    if any(shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {shape} must have size 1.")
    return reshape(x, [size for i, size in enumerate(shape) if i not in axes])


def expand_dims(x: SparseArray, axis: int | Sequence[int]) -> SparseArray:
    """Insert axes of size 1, at the given places in the result.

    Examples:
      >>> js.expand_dims(js.eye(2), 0).shape
      (1, 2, 2)
    """
    ndim = expect_sparse("expand_dims", x).ndim + len(as_ints("expand_dims", "axis", axis))
    axes, sizes = as_axes("expand_dims", axis, ndim), iter(x.shape)
    return reshape(x, [1 if i in axes else next(sizes) for i in range(ndim)])
