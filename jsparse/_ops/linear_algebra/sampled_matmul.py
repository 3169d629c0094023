"""`sampled_matmul`."""

from typing import Any

import jax

from jsparse._core.arguments import broadcast_shapes
from jsparse._core.array import S, SparseArray, expect_sparse
from jsparse._core.axes import fold_batches, with_member_ndim, without_dense_axes
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.bsr import by_entries, without_blocks
from jsparse._core.convert import row_major
from jsparse._core.formats import BSR
from jsparse._core.from_dense import store_every_cell
from jsparse._core.sharded import MaybeSharded, Sharded
from jsparse._core.values import inherit_failure, revalue
from jsparse._kernels.products.dense_product import VALUES
from jsparse._kernels.products.sparse_product import LEFT, PRODUCT
from jsparse._ops.indexing.sample import sample
from jsparse._ops.linear_algebra.arguments import as_precision, check_inner_sizes
from jsparse._ops.linear_algebra.matmul import as_factor
from jsparse._ops.linear_algebra.times_dense import block_product, sampled_dense
from jsparse._ops.linear_algebra.times_sparse import masked_product
from jsparse._ops.manipulation.broadcast import broadcast_member
from jsparse._ops.manipulation.transpose import matrix_transpose


@batched_jit
def _sampled_dense(pattern: SparseArray, a: jax.Array, b: jax.Array) -> jax.Array:
    return sampled_dense(pattern, a, b.mT)


@batched_jit
def _sampled_blocks(pattern: BSR, a: jax.Array, b: jax.Array, *, precision: Any) -> jax.Array:
    return block_product(pattern, VALUES, a, b.T, precision)


def _sampled_sparse(
    pattern: SparseArray, a: SparseArray, b: SparseArray, *, dense_left: bool
) -> jax.Array:
    # With a dense `a`, the terms to visit are the pattern's entries times the columns of `b`.
    if dense_left:
        return masked_product(pattern, b, a, wanted=LEFT)
    return masked_product(a, b, pattern, wanted=PRODUCT)


def _sample_with_sparse(a: Any, b: Any, pattern: S) -> S:
    if not isinstance(b, SparseArray):
        flipped = _sample_with_sparse(
            b.swapaxes(-1, -2), matrix_transpose(a), matrix_transpose(pattern)
        )
        return sample(matrix_transpose(flipped), pattern)
    ndim, dense_left = len(pattern._shape), not isinstance(a, SparseArray)

    def prepared(x: SparseArray) -> SparseArray:
        x = with_member_ndim(x, ndim)
        x = without_dense_axes(x)
        return row_major(broadcast_member("sampled_matmul", x, pattern._shape[:-2] + x._shape[-2:]))

    if dense_left:
        a, b = store_every_cell(a, min(a.ndim, ndim), "csr"), matrix_transpose(b)
    a, b, ordered = prepared(a), prepared(b), row_major(pattern)
    result = revalue(
        _sampled_sparse, inherit_failure(ordered._pattern(), a, b), a, b, dense_left=dense_left
    )
    return result if ordered is pattern else sample(result, pattern)  # type: ignore[return-value]


def sampled_matmul(a: Any, b: Any, pattern: MaybeSharded, *, precision: Any = None) -> MaybeSharded:
    """`a @ b` at the slots of `pattern`, whose own values play no part. The product is never formed.

    Args:
      a: A sparse or dense matrix, or a stack of them.
      b: Likewise.
      pattern: It has the product's shape. The result has its format, slots and capacity.
      precision: As for `matmul`.

    Returns:
      `pattern` with those values, in the promoted dtype of `a` and `b`.

    Raises:
      ValueError: The shapes do not multiply, or the product's is not that of `pattern`.

    Examples:
      >>> x = jnp.array([[1., 2.], [3., 4.]])
      >>> js.sampled_matmul(x, x.T, js.eye(2)).values
      Array([ 5., 25.], dtype=float32)
    """
    op = "sampled_matmul"
    if isinstance(pattern, Sharded):
        return pattern._sampled(a, b)
    a, b = without_blocks(as_factor(op, "a", a)), without_blocks(as_factor(op, "b", b))
    shape = expect_sparse(op, pattern, "pattern").shape
    check_inner_sizes(op, a, b, 2)
    precision = as_precision(precision)
    stack = broadcast_shapes(op, a.shape[:-2], b.shape[:-2], shape[:-2])
    if (*stack, a.shape[-2], b.shape[-1]) != shape:
        raise ValueError(
            f"{op}: the product of shapes {a.shape} and {b.shape} does not have the pattern's shape {shape}."
        )
    if isinstance(pattern, BSR):
        if isinstance(a, SparseArray) or isinstance(b, SparseArray):
            return by_entries(lambda entries: sampled_matmul(a, b, entries), pattern)
        factors = Batched(a, 2), Batched(b, 2)
        return pattern._with_raw_values(
            _sampled_blocks(pattern._pattern(), *factors, precision=precision)
        )
    if len(pattern._shape) < 2:
        return sample(sampled_matmul(a, b, fold_batches(pattern)), pattern)
    if pattern._dense_shape:
        return sample(sampled_matmul(a, b, without_dense_axes(pattern)), pattern)
    if isinstance(a, SparseArray) or isinstance(b, SparseArray):
        return _sample_with_sparse(a, b, pattern)
    ndim = len(pattern._shape)
    return pattern._with_raw_values(
        _sampled_dense(pattern._pattern(), Batched(a, ndim), Batched(b, ndim))
    )
