"""`kron` and `kronsum`."""

from typing import Any

from jsparse._core import status as statuses
from jsparse._core.arguments import INT32_MAX, index_dtype
from jsparse._core.array import FORMATS, SparseArray, expect_sparse, format_for
from jsparse._core.axes import align_batch_axes, without_dense_axes
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, to_format
from jsparse._core.coordinates import is_modest
from jsparse._core.entries import draft_entries
from jsparse._core.foreign import from_scipy
from jsparse._core.restructure import Draft, apply_kernel, restructure
from jsparse._kernels.products.kronecker import Kronecker
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.elementwise.intersection import all_pairs
from jsparse._ops.manipulation.concatenate import sparse_operand


def _draft_kron(a: SparseArray, b: SparseArray, *, format: str) -> Draft:
    ndim = max(a.sparse_ndim, b.sparse_ndim)
    outer, inner = ((1,) * (ndim - x.sparse_ndim) + x._shape for x in (a, b))
    shape = tuple(m * n for m, n in zip(outer, inner, strict=True))
    index = index_dtype(shape, a.indices, b.indices)
    left, right, values, keep = all_pairs(a._indexed_by(index), b._indexed_by(index))
    coords = [i * size + j for i, j, size in zip(left, right, inner, strict=True)]
    # Pairs that agree along all axes but one are in order along that one.
    last = FORMATS[format_for(format, ndim)]._axis_order(ndim)[-1]
    return draft_entries(
        coords, values, shape, format, statuses.of_arrays(a, b), keep=keep, order=[last]
    )


def _suits_kernel(a: SparseArray, b: SparseArray, format: str) -> bool:
    """Whether both are matrices, and they and their product can be compressed at little cost."""
    slots = a.capacity * b.capacity
    if not (a.sparse_ndim == b.sparse_ndim == 2 and slots <= INT32_MAX):
        return False
    axis = FORMATS[format]._axis_order(2)[0]
    sizes = [(x._shape[axis], x.capacity) for x in (a, b)]
    sizes.append((a._shape[axis] * b._shape[axis], slots))
    return all(is_modest(lines, entries) for lines, entries in sizes)


def _of_matrices(a: SparseArray, b: SparseArray, format: str, capacity: int | None) -> SparseArray:
    pair = [to_format(x, "csc" if format == "csc" else "csr") for x in (a, b)]
    shape = (a._shape[0] * b._shape[0], a._shape[1] * b._shape[1])
    bound = a.capacity * b.capacity
    return apply_kernel("kron", Kronecker(), pair, capacity=capacity, bound=bound, shape=shape)


def _operands(op: str, a: Any, b: Any) -> tuple[SparseArray, SparseArray, str]:
    """Both as sparse arrays, and the format of the first that was one."""
    a, b = (without_blocks(from_scipy(x)) for x in (a, b))
    format = expect_sparse(op, a if isinstance(a, SparseArray) else b, "a or b").format
    return sparse_operand(op, a), sparse_operand(op, b), format


def kron(a: Any, b: Any, *, capacity: int | None = None) -> SparseArray:
    """The Kronecker product, for each member of a batch.

    Args:
      a: A sparse array. Either operand may be dense instead, and then has every cell stored.
      b: Likewise.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the
        product of the capacities if they are traced.

    Returns:
      An array whose sizes are the products of the operands', in the first sparse operand's format.

    Raises:
      TypeError: Neither operand is sparse.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.kron(js.asarray([1, 0]), js.asarray([2, 3])).todense()
      Array([2, 3, 0, 0], dtype=int32)
    """
    a, b, format = _operands("kron", a, b)
    a, b = align_batch_axes(without_dense_axes(a), without_dense_axes(b))
    if _suits_kernel(a, b, format):
        return in_format(_of_matrices(a, b, format, capacity), format)
    bound = a.capacity * b.capacity
    return restructure("kron", _draft_kron, [a, b], capacity=capacity, bound=bound, format=format)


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
    a, b, format = _operands("kronsum", a, b)
    for name, x in (("a", a), ("b", b)):
        if len(x._shape) != 2 or x.shape[-2] != x.shape[-1]:
            raise ValueError(
                f"kronsum: {name} has shape {x.shape}. Pass a square matrix, or a js.batch of them."
            )
    within = kron(eye(b.shape[-1], format=format, dtype=a.dtype), a)
    between = kron(b, eye(a.shape[-1], dtype=b.dtype))
    return add(within, between, capacity=capacity)
