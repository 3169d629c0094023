"""Four operators with the arguments and errors they have in MindSpore and Paddle."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import arguments
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.formats import COO, CSR
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._ops.elementwise.binary import add
from jsparse._ops.manipulation.concatenate import concatenate
from jsparse._ops.manipulation.split import array_split
from jsparse.nn import embedding

# The shape, batch pointers, indptr, indices and values.
_BatchOfCSR = tuple[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array]


def sparse_concat(sp_input: Sequence[SparseArray], concat_dim: int = 0) -> SparseArray:
    """`js.concatenate` of two or more arrays of one dtype, with MindSpore's error types.

    Args:
      sp_input: Sparse arrays whose shapes differ only along `concat_dim`.
      concat_dim: The axis along which to join them. A negative one counts from the end.

    Returns:
      The joined array, with the format and capacity that `js.concatenate` gives it.

    Raises:
      TypeError: An item is not sparse, the dtypes differ, or `concat_dim` is no integer.
      ValueError: There are fewer than two arrays.
      IndexError: `concat_dim` is out of range.
      RuntimeError: The shapes differ along another axis.

    Examples:
      >>> js.compat.sparse_concat([js.eye(2), js.eye(2)], 1)
      COO(float32[2,4], nnz=4, capacity=4)
    """
    op = "sparse_concat"
    axis = arguments.as_int(op, "concat_dim", concat_dim)
    arrays = [expect_sparse(op, x, "each of sp_input") for x in sp_input]
    if len(arrays) < 2:
        raise ValueError(f"{op}: sp_input needs 2 or more arrays, got {len(arrays)}.")
    if not -arrays[0].ndim <= axis < arrays[0].ndim:
        raise IndexError(f"{op}: concat_dim={axis} is out of range for {arrays[0].ndim} axes.")
    if len({x.dtype for x in arrays}) > 1:
        raise TypeError(
            f"{op}: the dtypes must be equal, got {[str(x.dtype) for x in arrays]}. Use astype."
        )
    axis %= arrays[0].ndim
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in arrays}) > 1:
        raise RuntimeError(
            f"{op}: shapes may differ only along axis {axis}, got {[x.shape for x in arrays]}."
        )
    return concatenate(arrays, axis)


def sparse_split(
    split_dim: int, indices: Any, values: Any, shape: Sequence[int], num_split: int
) -> tuple[jax.Array, ...]:
    """`js.array_split` of a COO that is given, and returned, as raw arrays.

    Args:
      split_dim: The axis to cut. A negative one counts from the end.
      indices: The entries' positions, of shape `(entries, len(shape))`, in any order.
      values: A value for each entry. Those at one position are summed.
      shape: The shape of the whole.
      num_split: The number of pieces. If it does not divide the axis, the first are one longer.

    Returns:
      `3 * num_split` arrays: every piece's indices, then their values, then their shapes. With traced
      indices each piece is padded, and the padding's indices are its shape.

    Raises:
      IndexError: A concrete index is outside `shape`. With a traced one, float values are NaN.
      TypeError: `indices`, `split_dim` or `num_split` are not integers.
      ValueError: The shapes do not agree, `split_dim` is out of range, or `num_split` is not from 1 to
        the size of that axis.

    Examples:
      >>> [x.tolist() for x in js.compat.sparse_split(1, [[0, 0], [1, 1]], [1, 2], (2, 2), 2)]
      [[[0, 0]], [[1, 0]], [1], [2], [2, 1], [2, 1]]
    """
    op = "sparse_split"
    x = COO(indices, values, shape)
    axis = arguments.as_axis(op, split_dim, x.ndim)
    if not 1 <= arguments.as_int(op, "num_split", num_split) <= x.shape[axis]:
        raise ValueError(
            f"{op}: num_split must be from 1 to the axis size {x.shape[axis]}, got {num_split}."
        )
    pieces = array_split(x, num_split, axis)
    all_indices = [piece.indices for piece in pieces]
    all_values = [piece.values for piece in pieces]
    all_shapes = [jnp.array(piece.shape, x.indices.dtype) for piece in pieces]
    return (*all_indices, *all_values, *all_shapes)


@constant_folded
@batched_jit
def _end_to_end(pointers: jax.Array, indptr: jax.Array, *, rows: int) -> jax.Array:
    """One indptr for a batch's rows, one below the other. It is invalid if the two disagree."""
    members = indptr.reshape(len(pointers) - 1, rows + 1)
    counts = jnp.diff(pointers).astype(indptr.dtype)
    agree = (members[:, 0] == 0).all() & (members[:, -1] == counts).all()
    starts = members[:, :-1] + pointers[:-1, None].astype(indptr.dtype)
    return jnp.where(agree, jnp.append(starts, pointers[-1].astype(indptr.dtype)), -1)


def _stacked(
    name: str, shape: tuple[int, ...], pointers: Any, indptr: Any, indices: Any, values: Any
) -> CSR:
    """The matrices of a batch, one below the other."""
    op = "sparse_matrix_add"
    count = math.prod(shape[:-2])
    rows, columns = shape[-2:]
    pointers = arguments.as_indices(op, f"{name}_batch_pointers", pointers)
    indptr = arguments.as_indices(op, f"{name}_indptr", indptr)
    if (pointers.shape, indptr.shape) != ((count + 1,), (count * (rows + 1),)):
        raise ValueError(
            f"{op}: shape {shape} needs {count + 1} {name}_batch_pointers and {count * (rows + 1)} "
            f"items in {name}_indptr, got shapes {pointers.shape} and {indptr.shape}."
        )
    joined = _end_to_end(pointers, indptr, rows=rows)
    if is_concrete(joined) and to_numpy(joined)[0] < 0:
        raise ValueError(
            f"{op}: each matrix's {name}_indptr must run from 0 to its count in {name}_batch_pointers."
        )
    return CSR(joined, indices, values, (count * rows, columns))


def _unstacked(x: Any, shape: tuple[int, ...]) -> _BatchOfCSR:
    """The reverse of `_stacked`."""
    count = math.prod(shape[:-2])
    rows = shape[-2]
    first_rows = np.arange(count + 1) * rows
    pointers = x.indptr[first_rows]
    indptr = x.indptr[first_rows[:-1, None] + np.arange(rows + 1)] - pointers[:-1, None]
    sizes = jnp.array(shape, pointers.dtype)
    return sizes, jnp.where(x.ok, pointers, -1), indptr.ravel(), x.indices, x.values


def sparse_matrix_add(
    a_shape: Any,
    a_batch_pointers: Any,
    a_indptr: Any,
    a_indices: Any,
    a_values: Any,
    b_shape: Any,
    b_batch_pointers: Any,
    b_indptr: Any,
    b_indices: Any,
    b_values: Any,
    alpha: Any,
    beta: Any,
    *,
    capacity: int | None = None,
) -> _BatchOfCSR:
    """`alpha * a + beta * b` for CSR matrices, or batches of them, given and returned as five arrays.

    Args:
      a_shape: `(rows, columns)` or `(B, rows, columns)`. It must be concrete.
      a_batch_pointers: Where each matrix's entries start, and then their total: `B + 1` items, or 2.
      a_indptr: `rows + 1` items for each matrix, end to end. Each matrix's start at 0.
      a_indices: The column of each entry, with the matrices end to end.
      a_values: The value of each entry.
      b_shape: Equal to `a_shape`.
      b_batch_pointers: As `a_batch_pointers`, for `b`.
      b_indptr: As `a_indptr`, for `b`.
      b_indices: As `a_indices`, for `b`.
      b_values: As `a_values`, for `b`.
      alpha: The factor of `a`: a scalar, or a vector of one item.
      beta: Likewise, the factor of `b`.
      capacity: Slots for all the entries of the result. By default, their number if the patterns are
        concrete, and at most that of both operands if they are traced.

    Returns:
      The shape, batch pointers, indptr, indices and values of the sum, laid out as the operands are.
      A traced result that fails has NaN values and batch pointers of -1.

    Raises:
      ValueError: The shapes differ, an array has the wrong length, or concrete pointers are invalid.
      IndexError: A concrete column is out of range.
      CapacityError: The patterns are concrete and the sum does not fit.

    Examples:
      >>> a = ((2, 6), [0, 2], [0, 1, 2], [0, 1], [1., 2.])
      >>> [x.tolist() for x in js.compat.sparse_matrix_add(*a, *a, 1, 1)]
      [[2, 6], [0, 2], [0, 1, 2], [0, 1], [2.0, 4.0]]
    """
    shape, other = (arguments.as_shape("sparse_matrix_add", s) for s in (a_shape, b_shape))
    if shape != other or len(shape) not in (2, 3):
        raise ValueError(
            f"sparse_matrix_add: the shapes must be equal, with 2 or 3 sizes, got {shape} and {other}."
        )
    a = _stacked("a", shape, a_batch_pointers, a_indptr, a_indices, a_values)
    b = _stacked("b", shape, b_batch_pointers, b_indptr, b_indices, b_values)
    alpha, beta = (jnp.reshape(s, ()) if np.shape(s) == (1,) else s for s in (alpha, beta))
    total = add(a, b, alpha=alpha, beta=beta, capacity=capacity)
    return _unstacked(total, shape)


def lookup_table_v2(w: Any, ids: Any, padding_idx: int = -1) -> jax.Array:
    """`js.nn.embedding`, where `padding_idx=-1` means that there is none.

    Args:
      w: The table, with a row for each id.
      ids: Row numbers from 0, of any shape.
      padding_idx: An id that gives zeros and whose row gets no gradient, or -1.

    Returns:
      A dense array of shape `(*ids.shape, *w.shape[1:])` and the dtype of `w`.

    Raises:
      IndexError: `padding_idx` is out of range, or a concrete id is negative or too large. A traced
        one gives a row of NaN, if `w` holds floats.
      TypeError: `ids` are not integers.
      ValueError: `w` is a scalar.

    Examples:
      >>> js.compat.lookup_table_v2(jnp.array([[1.], [2.]]), [1])
      Array([[2.]], dtype=float32)
    """
    return embedding(w, ids, padding_idx=None if padding_idx == -1 else padding_idx)
