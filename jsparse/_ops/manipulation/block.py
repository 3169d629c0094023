"""`block` and `block_diag`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jsparse._core.arguments import Shape, as_shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches, sparsify, with_batch_shape
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, resize
from jsparse._core.eager import assembled_on_host
from jsparse._core.entries import draft_moved
from jsparse._core.restructure import Draft, restructure
from jsparse._ops.creation.matrices import zeros
from jsparse._ops.manipulation.concatenate import as_sparse_list, concatenate, place
from jsparse._ops.manipulation.reshape import expand_dims


def _depth(blocks: Any) -> int:
    return 1 + max(map(_depth, blocks), default=0) if isinstance(blocks, list) else 0


def _flatten(blocks: Any) -> list[Any]:
    return [x for item in blocks for x in _flatten(item)] if isinstance(blocks, list) else [blocks]


def _fill_gaps(rows: list[list[Any]], model: SparseArray) -> list[list[Any]]:
    """A grid of blocks with zeros for each None, sized by its row and column."""
    if len({len(row) for row in rows}) > 1:
        raise ValueError(
            "block: with None among the blocks, every row needs the same number of them."
        )
    columns = list(zip(*rows, strict=True))
    try:
        heights = [next(x.shape[-2] for x in row if x is not None) for row in rows]
        widths = [next(x.shape[-1] for x in column if x is not None) for column in columns]
    except (StopIteration, IndexError):
        raise ValueError("block: every row and column needs a matrix to give it a size.") from None

    def gap(height: int, width: int) -> SparseArray:
        empty = zeros((*model._shape[:-2], height, width), dtype=model.dtype)
        return with_batch_shape(empty, model.batch_shape)

    return [
        [gap(height, width) if x is None else x for x, width in zip(row, widths, strict=True)]
        for row, height in zip(rows, heights, strict=True)
    ]


def block(arrays: list[Any], *, capacity: int | None = None) -> SparseArray:
    """Assemble an array from nested lists of blocks, as `numpy.block` does.

    Args:
      arrays: Lists of sparse arrays, nested equally deep. In a list of lists, None stands for a
        block of zeros.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the sum
        of the capacities if they are traced.

    Returns:
      An array in the first block's format, with the promoted dtype.

    Raises:
      ValueError: The blocks do not line up, or a row or column of them is all None.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.block([[js.eye(1), None], [js.eye(1), 2 * js.eye(1)]]).todense()
      Array([[1., 0.],
             [1., 2.]], dtype=float32)
    """
    depth = _depth(arrays)
    given = as_sparse_list("block", [x for x in _flatten(arrays) if x is not None or depth != 2])
    if len(given) < len(_flatten(arrays)):
        arrays = _fill_gaps(arrays, given[0])
    ndim = max(depth, *(x.ndim for x in given))

    def join(blocks: Any, level: int, capacity: int | None) -> SparseArray:
        if isinstance(blocks, list) != (level > 0):
            raise ValueError("block: the lists must be nested equally deep.")
        if level == 0:
            return resize("block", expand_dims(blocks, range(ndim - blocks.ndim)), capacity)
        return concatenate(
            [join(item, level - 1, None) for item in blocks], -level, capacity=capacity
        )

    return in_format(join(arrays, depth, capacity), given[0].format)


def _draft_diagonal_of_batch(x: SparseArray, *, shape: Shape, format: str) -> Draft:
    member, rows, columns = x._indexed_by(index_dtype(shape, x.indices))._coords()
    coords = [member * x._shape[1] + rows, member * x._shape[2] + columns]
    return draft_moved(x, coords, shape, order=(0, 1), format=format)


def _diagonal_shape(shape: Any, natural: Shape, dense_shape: Shape) -> Shape:
    """The rows and columns of the result."""
    sizes = natural if shape is None else as_shape("block_diag", shape)
    if sizes[2:] not in ((), dense_shape):
        raise ValueError(
            f"block_diag: shape={sizes} does not end in the blocks' dense axes, {dense_shape}. "
            "Pass the rows and columns alone."
        )
    if len(sizes) < 2 or sizes[0] < natural[0] or sizes[1] < natural[1]:
        raise ValueError(
            f"block_diag: the blocks need a shape of at least {natural}, got shape={sizes}."
        )
    return sizes[:2]


def _diagonal_of_batch(x: SparseArray, shape: Any, capacity: int | None) -> SparseArray:
    op, format = "block_diag", x.format
    x = sparsify(fold_batches(x), min(3, x.ndim))
    if x.sparse_ndim != 3:
        raise ValueError(
            f"{op} needs a list of matrices or one array of 3 axes, got shape {x.shape}."
        )
    count, m, n = x._sparse_shape
    shape = _diagonal_shape(shape, (count * m, count * n), x._dense_shape)
    options = {"shape": shape, "format": format}
    return restructure(
        op, _draft_diagonal_of_batch, [x], capacity=capacity, bound=x.capacity, **options
    )


def block_diag(
    arrays: Iterable[SparseArray],
    *,
    shape: Sequence[int] | None = None,
    capacity: int | None = None,
) -> SparseArray:
    """Place matrices along the diagonal of a larger one, as for a batch of graphs.

    Args:
      arrays: Arrays with two sparse axes, or one array whose first axis runs over the matrices.
      shape: The result's rows and columns, if it is to be larger than the blocks need. The
        blocks' dense axes may follow.
      capacity: As for `concatenate`.

    Returns:
      A matrix in the first block's format, with the promoted dtype.

    Raises:
      ValueError: A block is not a matrix, or `shape` is too small or has other dense axes.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.block_diag([js.eye(1), 2 * js.eye(1)], shape=(2, 3)).todense()
      Array([[1., 0., 0.],
             [0., 2., 0.]], dtype=float32)
    """
    arrays = without_blocks(arrays)
    if isinstance(arrays, SparseArray):
        return _diagonal_of_batch(arrays, shape, capacity)
    blocks = [sparsify(x, min(2, len(x._shape))) for x in as_sparse_list("block_diag", arrays)]
    if any(x.sparse_ndim != 2 or x._dense_shape != blocks[0]._dense_shape for x in blocks):
        raise ValueError(
            f"block_diag: each block needs 2 sparse axes and the same dense axes, got {blocks}."
        )
    ends = np.cumsum([(0, 0), *(x._sparse_shape for x in blocks)], axis=0, dtype=object)
    *corners, natural = map(tuple, ends.tolist())
    shape = _diagonal_shape(shape, natural, blocks[0]._dense_shape)
    return assembled_on_host(place)(
        "block_diag", blocks, corners, shape, blocks[0].format, capacity
    )
