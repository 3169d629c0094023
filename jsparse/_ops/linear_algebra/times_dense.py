"""Products of a sparse matrix with dense ones."""

import math
from typing import Any

import jax

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.coordinates import padded, ravel
from jsparse._core.formats import BSR
from jsparse._core.lookup import broadcast_coords
from jsparse._kernels.products.block_product import BlockProduct
from jsparse._kernels.products.dense_product import BY_COLUMN, BY_ROW, VALUES, DenseProduct
from jsparse._kernels.structure.pattern import Pattern


def is_matrix(x: SparseArray) -> bool:
    return x.sparse_ndim == len(x._shape) == 2


def times_dense(
    x: SparseArray,
    dense: jax.Array,
    *,
    transposed: bool = False,
    column_major: bool = False,
    values: Any = None,
) -> jax.Array:
    """Under `batched_jit`, `x @ dense` or `x.T @ dense` for a matrix `x`, perhaps with other values.

    With `column_major`, `dense` and the result are transposed.
    """
    kernel = DenseProduct(
        BY_COLUMN if transposed != x._by_columns else BY_ROW, column_major=column_major
    )
    return kernel.promoting(
        x._kernel_pattern, x.values if values is None else values, dense, x._ok()
    )


def block_product(x: BSR, wanted: int, u: jax.Array, v: jax.Array, precision: Any) -> jax.Array:
    """Under `batched_jit`, `BlockProduct` on the pattern of `x`."""
    return BlockProduct(wanted, x.blocksize, precision).promoting(x._kernel_pattern, u, v, x._ok())


@batched_jit
def matrix_times(
    x: SparseArray, dense: jax.Array, *, on_left: bool, transposed: bool, precision: Any
) -> jax.Array:
    column_major = on_left and dense.ndim > 1
    if not isinstance(x, BSR):
        return times_dense(x, dense, transposed=transposed, column_major=column_major)

    def times(columns: jax.Array) -> jax.Array:
        return block_product(x, BY_COLUMN if transposed else BY_ROW, x.values, columns, precision)

    if dense.ndim == 1:
        return times(dense[:, None])[:, 0]
    return times(dense.T).T if column_major else times(dense)


def matrix_product(x: SparseArray, dense: Any, *, on_left: bool, precision: Any) -> jax.Array:
    """`x @ dense`, or `dense @ x` if `on_left`, for a batch of matrices `x`."""
    source = vars(x).get("_transposed", x)
    transposed = on_left != (source is not x)
    return matrix_times(
        source, Batched(dense, 2), on_left=on_left, transposed=transposed, precision=precision
    )


def sampled_dense(pattern: SparseArray, left: jax.Array, right: jax.Array) -> jax.Array:
    """Under `batched_jit`, `left @ right.mT` at the slots of `pattern`, which has no dense axes."""
    ok = pattern._ok()
    if is_matrix(pattern):
        left, right = pattern._in_order([left, right])
        return DenseProduct(VALUES).promoting(pattern._kernel_pattern, left, right, ok)
    *leading, rows, columns = pattern._coords()
    pairs = [
        ravel([*broadcast_coords(x.shape[:-2], leading), index], x.shape[:-1], index)
        for x, index in [(left, rows), (right, columns)]
    ]
    left, right = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (left, right))
    shape = (len(left), len(right))
    matrix = Pattern((padded(pairs, shape, pattern._mask()),), shape)
    return DenseProduct(VALUES, in_order=False).promoting(matrix, left, right, ok)
