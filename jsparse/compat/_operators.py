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
from jsparse._kernels.jax_compat import is_concrete
from jsparse._ops.elementwise.binary import add
from jsparse._ops.manipulation.concatenate import concatenate
from jsparse._ops.manipulation.split import array_split
from jsparse.nn import embedding


def sparse_concat(sp_input: Sequence[SparseArray], concat_dim: int = 0) -> SparseArray:
    """`js.concatenate` of two or more arrays of one dtype, with MindSpore's error types.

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
    """`js.array_split` on raw arrays: every piece's indices, then their values, then their shapes.

    With traced indices each piece is padded, and the padding's indices are its shape.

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
    shapes = [jnp.array(piece.shape, x.indices.dtype) for piece in pieces]
    return (*(piece.indices for piece in pieces), *(piece.values for piece in pieces), *shapes)


@constant_folded
@batched_jit
def _end_to_end(pointers: jax.Array, indptr: jax.Array, *, rows: int) -> jax.Array:
    """One indptr for a batch's rows, one below the other. It is invalid if the two disagree."""
    members = indptr.reshape(len(pointers) - 1, rows + 1)
    agree = (members[:, 0] == 0).all() & (
        members[:, -1] == jnp.diff(pointers).astype(indptr.dtype)
    ).all()
    starts = members[:, :-1] + pointers[:-1, None].astype(indptr.dtype)
    return jnp.where(agree, jnp.append(starts, pointers[-1].astype(indptr.dtype)), -1)


def _stacked(
    name: str, shape: tuple[int, ...], pointers: Any, indptr: Any, indices: Any, values: Any
) -> CSR:
    op, count, (rows, columns) = "sparse_matrix_add", math.prod(shape[:-2]), shape[-2:]
    pointers = arguments.as_indices(op, f"{name}_batch_pointers", pointers)
    indptr = arguments.as_indices(op, f"{name}_indptr", indptr)
    if (pointers.shape, indptr.shape) != ((count + 1,), (count * (rows + 1),)):
        raise ValueError(
            f"{op}: shape {shape} needs {count + 1} {name}_batch_pointers and {count * (rows + 1)} "
            f"items in {name}_indptr, got shapes {pointers.shape} and {indptr.shape}."
        )
    joined = _end_to_end(pointers, indptr, rows=rows)
    if is_concrete(joined) and np.asarray(joined)[0] < 0:
        raise ValueError(
            f"{op}: each matrix's {name}_indptr must run from 0 to its count in {name}_batch_pointers."
        )
    return CSR(joined, indices, values, (count * rows, columns))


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
) -> tuple[jax.Array, ...]:
    """`alpha * a + beta * b` for CSR matrices, or batches of them, given and returned as five arrays.

    For B matrices, `batch_pointers` has B + 1 items, `indptr` restarts at 0 for each matrix, and
    the entries lie end to end. The shapes must be concrete, and `capacity` is for all the entries.
    A traced result that fails has NaN values and `batch_pointers` of -1.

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
    tops = np.arange(math.prod(shape[:-2]) + 1) * shape[-2]
    pointers = total.indptr[tops]
    indptr = total.indptr[tops[:-1, None] + np.arange(shape[-2] + 1)] - pointers[:-1, None]
    return (
        jnp.array(shape, pointers.dtype),
        jnp.where(total.ok, pointers, -1),
        indptr.ravel(),
        total.indices,
        total.values,
    )


def lookup_table_v2(w: Any, ids: Any, padding_idx: int = -1) -> jax.Array:
    """`js.nn.embedding`, where `padding_idx=-1` means that there is none.

    Examples:
      >>> js.compat.lookup_table_v2(jnp.array([[1.], [2.]]), [1])
      Array([[2.]], dtype=float32)
    """
    return embedding(w, ids, padding_idx=None if padding_idx == -1 else padding_idx)
