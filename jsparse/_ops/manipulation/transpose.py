"""`transpose`, which keeps every entry, and so the capacity."""

from collections.abc import Sequence
from typing import Any

import jax

from jsparse._core.arguments import Shape, as_axes
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import fold_batches, map_leaves, sparsify
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, suits_compression, swap_matrix_axes
from jsparse._core.entries import draft_moved
from jsparse._core.formats import BSR
from jsparse._core.restructure import Draft, apply_kernel, restructure
from jsparse._core.values import revalue
from jsparse._kernels.structure.transpose import Transpose


def _draft_transposed(x: SparseArray, *, axes: Shape) -> Draft:
    coords = x._coords()
    shape = tuple(x._shape[axis] for axis in axes)
    order = [axes.index(axis) for axis in x._order]
    return draft_moved(x, [coords[axis] for axis in axes], shape, order=order)


def _transpose_dense(x: SparseArray, *, axes: Shape) -> jax.Array:
    return x.values.transpose(0, *(1 + axis for axis in axes))


def _is_closed(axes: Shape, count: int) -> bool:
    """Whether the first `count` axes are only reordered among themselves."""
    return sorted(axes[:count]) == list(range(count))


def _moves(axes: Shape) -> bool:
    return axes != tuple(sorted(axes))


def _noting_source(transposed: SparseArray, x: SparseArray) -> SparseArray:
    """A product can read traced `x` in place of its transpose, and XLA then drops the sort."""
    if not x._has_concrete_pattern:
        vars(transposed)["_transposed"] = x
    return transposed


def _transpose_blocks(x: BSR, order: Shape) -> SparseArray:
    within = [axis + 2 for axis in order[-2:]]
    result = BSR._from_blocks(in_format(transpose(x._as_blocks(), (*order, *within)), "csr"))
    return _noting_source(result, x) if _moves(order[-2:]) and not _moves(order[:-2]) else result


def transpose(x: SparseArray, axes: Sequence[int] | None = None) -> SparseArray:
    """Reorder the axes.

    Args:
      x: A sparse array. Batch or dense axes that move among the sparse ones become sparse.
      axes: The old place of each new axis. By default, the axes are reversed.

    Returns:
      An array with the same entries. CSR and CSC swap, over the same leaves and at no cost, while
      COO and BSR are sorted again. The capacity stays unless axes become sparse.

    Raises:
      ValueError: `axes` does not name each axis once.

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
    sparse_ndim = next(n for n in range(x.sparse_ndim, len(order) + 1) if _is_closed(order, n))
    x = sparsify(x, sparse_ndim)
    sparse, dense = order[: x.sparse_ndim], order[x.sparse_ndim :]
    if _moves(dense):
        x = revalue(_transpose_dense, x, axes=tuple(axis - len(sparse) for axis in dense))
    if not _moves(sparse):
        return x
    if x._compressed:
        return swap_matrix_axes(x)
    slots: dict[str, Any] = {"capacity": x.capacity, "bound": None}
    if suits_compression(x):
        shape = x._sparse_shape[::-1]
        result = apply_kernel("transpose", Transpose(compressed=False), [x], shape=shape, **slots)
    else:
        result = restructure("transpose", _draft_transposed, [x], axes=sparse, **slots)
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
