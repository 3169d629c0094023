"""Products of a sparse matrix with dense ones."""

import math
from typing import Any

import jax

from jsparse._core.array import SparseArray
from jsparse._core.coordinates import padded, ravel
from jsparse._core.staging import Batched, staged
from jsparse._kernels.dense_product import BY_COLUMN, BY_ROW, VALUES, DenseProduct
from jsparse._ops.pattern import facing


def is_matrix(x: SparseArray) -> bool:
    return x.sparse_ndim == len(x._shape) == 2


def times_dense(
    x: SparseArray, dense: jax.Array, *, transposed: bool = False, values: Any = None
) -> jax.Array:
    """In a staged function, `x @ dense` or `x.T @ dense` for two matrices, perhaps with other values."""
    shape = (x._shape[transposed], dense.shape[1])
    wanted = BY_COLUMN if transposed != (x.format == "csc") else BY_ROW
    return DenseProduct()(
        wanted, shape, x._leaves, x.values if values is None else values, dense, x._ok()
    )


@staged
def _product(x: SparseArray, dense: jax.Array, *, on_left: bool, transposed: bool) -> jax.Array:
    if dense.ndim == 1:
        return times_dense(x, dense[:, None], transposed=transposed)[:, 0]
    return (
        times_dense(x, dense.T, transposed=transposed).T
        if on_left
        else times_dense(x, dense, transposed=transposed)
    )


def matrix_product(x: SparseArray, dense: Any, *, on_left: bool) -> jax.Array:
    """`x @ dense`, or `dense @ x` if `on_left`, for a batch of matrices `x`."""
    source = vars(x).get("_transposed", x)
    return _product(
        source, Batched(dense, 2), on_left=on_left, transposed=on_left != (source is not x)
    )


def sampled_dense(pattern: SparseArray, left: jax.Array, right: jax.Array) -> jax.Array:
    """In a staged function, `left @ right.mT` at the slots of `pattern`, which has no dense axes."""
    shape, ok = (pattern.capacity,), pattern._ok()
    if is_matrix(pattern):
        left, right = (right, left) if pattern.format == "csc" else (left, right)
        return DenseProduct()(VALUES, shape, pattern._leaves, left, right, ok)
    *leading, rows, columns = pattern._coords()
    pairs = [
        ravel([*facing(x.shape[:-2], leading), index], x.shape[:-1], index)
        for x, index in [(left, rows), (right, columns)]
    ]
    left, right = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (left, right))
    pattern_2d = [padded(pairs, (len(left), len(right)), pattern._mask())]
    return DenseProduct(in_order=False)(VALUES, shape, pattern_2d, left, right, ok)
