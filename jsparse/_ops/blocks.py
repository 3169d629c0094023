"""Block matrices and the Kronecker product."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from jsparse._core.arguments import Shape, as_shape, index_dtype
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import (
    fold_batches,
    in_format,
    resize,
    sparsify,
    with_batch_shape,
)
from jsparse._core.create import eye, zeros
from jsparse._core.draft import Draft, entries, moved, status_of
from jsparse._core.restructure import restructure
from jsparse._core.scipy_operands import from_scipy
from jsparse._ops.axes import expand_dims
from jsparse._ops.broadcasting import line_up_batches
from jsparse._ops.joining import concatenate, listed, place, sparse_operand
from jsparse._ops.merging import all_pairs, union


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
    try:
        heights = [next(x.shape[-2] for x in row if x is not None) for row in rows]
        widths = [
            next(x.shape[-1] for x in column if x is not None) for column in zip(*rows, strict=True)
        ]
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

    In a list of lists, None stands for a block of zeros.

    Examples:
      >>> js.block([[js.eye(1), None], [js.eye(1), 2 * js.eye(1)]]).todense()
      Array([[1., 0.],
             [1., 2.]], dtype=float32)
    """
    depth = _depth(arrays)
    given = listed("block", [x for x in _flatten(arrays) if x is not None or depth != 2])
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


def _describe_diagonal_of_batch(x: SparseArray, *, shape: Shape, format: str) -> Draft:
    member, rows, columns = x._indexed_by(index_dtype(shape, x.indices))._coords()
    coords = [member * x._shape[1] + rows, member * x._shape[2] + columns]
    return moved(x, coords, shape, order=(0, 1), format=format)


def _diagonal_shape(shape: Any, natural: Shape) -> Shape:
    sizes = natural if shape is None else as_shape("block_diag", shape)
    if len(sizes) != 2 or sizes[0] < natural[0] or sizes[1] < natural[1]:
        raise ValueError(
            f"block_diag: the blocks need a shape of at least {natural}, got shape={sizes}."
        )
    return sizes


def block_diag(
    arrays: Iterable[SparseArray],
    *,
    shape: Sequence[int] | None = None,
    capacity: int | None = None,
) -> SparseArray:
    """Place matrices along the diagonal of a larger one, as for a batch of graphs.

    Args:
      arrays: Arrays with two sparse axes, or one array whose first axis runs over the matrices.
      shape: The result's rows and columns, if it is to be larger than the blocks need.
      capacity: As for `concatenate`.

    Examples:
      >>> js.block_diag([js.eye(1), 2 * js.eye(1)], shape=(2, 3)).todense()
      Array([[1., 0., 0.],
             [0., 2., 0.]], dtype=float32)
    """
    arrays = without_blocks(arrays)
    if isinstance(arrays, SparseArray):
        x = sparsify(fold_batches(arrays), min(3, arrays.ndim))
        if x.sparse_ndim != 3:
            raise ValueError(
                f"block_diag needs a list of matrices or one array of 3 axes, got shape {x.shape}."
            )
        count, m, n = x._sparse_shape
        options = {"shape": _diagonal_shape(shape, (count * m, count * n)), "format": arrays.format}
        return restructure(
            "block_diag",
            _describe_diagonal_of_batch,
            [x],
            capacity=capacity,
            bound=x.capacity,
            **options,
        )
    blocks = [sparsify(x, min(2, len(x._shape))) for x in listed("block_diag", arrays)]
    if any(x.sparse_ndim != 2 or x._dense_shape != blocks[0]._dense_shape for x in blocks):
        raise ValueError(
            f"block_diag: each block needs 2 sparse axes and the same dense axes, got {blocks}."
        )
    *corners, natural = itertools.accumulate(
        (x._sparse_shape for x in blocks), lambda a, b: (a[0] + b[0], a[1] + b[1]), initial=(0, 0)
    )
    return place(
        "block_diag", blocks, corners, _diagonal_shape(shape, natural), blocks[0].format, capacity
    )


def _describe_kron(a: SparseArray, b: SparseArray, *, format: str) -> Draft:
    ndim = max(a.sparse_ndim, b.sparse_ndim)
    outer, inner = ((1,) * (ndim - x.sparse_ndim) + x._shape for x in (a, b))
    shape = tuple(m * n for m, n in zip(outer, inner, strict=True))
    index = index_dtype(shape, a.indices, b.indices)
    left, right, values, keep = all_pairs(a._indexed_by(index), b._indexed_by(index))
    coords = [i * size + j for i, j, size in zip(left, right, inner, strict=True)]
    # Pairs that agree along all axes but one are in order along that one.
    last = 0 if format == "csc" and ndim == 2 else ndim - 1
    return entries(coords, values, shape, format, status_of(a, b), keep=keep, order=[last])


def kron(a: Any, b: Any, *, capacity: int | None = None) -> SparseArray:
    """The Kronecker product, for each member of a batch. A dense operand has every cell stored.

    A traced result's default capacity is the product of the operands' capacities.

    Examples:
      >>> js.kron(js.asarray([1, 0]), js.asarray([2, 3])).todense()
      Array([2, 3, 0, 0], dtype=int32)
    """
    a, b = (without_blocks(from_scipy(x)) for x in (a, b))
    format = expect_sparse("kron", a if isinstance(a, SparseArray) else b, "a or b").format
    operands = [sparse_operand("kron", x) for x in (a, b)]
    operands = line_up_batches(*(sparsify(x, len(x._shape)) for x in operands))
    bound = math.prod(x.capacity for x in operands)
    return restructure(
        "kron", _describe_kron, operands, capacity=capacity, bound=bound, format=format
    )


def kronsum(a: Any, b: Any, *, capacity: int | None = None) -> SparseArray:
    """The Kronecker sum `kron(eye(n), a) + kron(b, eye(m))`, as for the Laplacian of a grid.

    Args:
      a: An `m` by `m` matrix, or a batch of them. A dense operand has every cell stored.
      b: Likewise, `n` by `n`.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and
        `n * a.capacity + m * b.capacity` if they are traced.

    Returns:
      An `m * n` by `m * n` matrix in the first sparse operand's format.

    Raises:
      ValueError: An operand is not a square matrix.
      CapacityError: The patterns are concrete and the result does not fit.

    Examples:
      >>> js.kronsum(js.asarray([[0, 1], [1, 0]]), js.asarray([[5]])).todense()
      Array([[5, 1],
             [1, 5]], dtype=int32)
    """
    a, b = (without_blocks(from_scipy(x)) for x in (a, b))
    format = expect_sparse("kronsum", a if isinstance(a, SparseArray) else b, "a or b").format
    a, b = (sparse_operand("kronsum", x) for x in (a, b))
    for name, x in (("a", a), ("b", b)):
        if len(x._shape) != 2 or x.shape[-2] != x.shape[-1]:
            raise ValueError(
                f"kronsum: {name} has shape {x.shape}. Pass a square matrix, or a js.batch of them."
            )
    within = kron(eye(b.shape[-1], format=format, dtype=a.dtype), a)
    across = kron(b, eye(a.shape[-1], dtype=b.dtype))
    return union("add", within, across, capacity)
