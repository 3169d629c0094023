"""Message passing: each row reduces the features of its neighbours."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import row_major
from jsparse._core.sharded import Sharded
from jsparse._kernels.nn.filters import FilterProduct
from jsparse._kernels.products.dense_product import BY_ROW
from jsparse._kernels.products.extremes import Extremes
from jsparse._kernels.runtime.segments import accumulator
from jsparse._ops.linear_algebra.copies import Copies
from jsparse._ops.linear_algebra.prepared import Prepared
from jsparse._ops.reductions.lines import lines_along, weighted_sums


def _reduce_rows(A: SparseArray, values: jax.Array, x: jax.Array, how: str) -> jax.Array:
    """`aggregate` for one head. The pattern `A` must be row-major."""
    if how == "sum":
        return weighted_sums(A, values, x)
    dtype = jnp.result_type(values, x, 1.0) if how == "mean" else jnp.result_type(values, x)
    values, x = values.astype(accumulator(dtype)), x.astype(accumulator(dtype))
    rows = A._kernel_pattern.in_layout(compressed=True)
    if how == "mean":
        indptr = rows.leaves[0]
        counts = jnp.maximum(jnp.diff(indptr), 1).astype(x.dtype)
        return (weighted_sums(A, values, x) / counts[:, None]).astype(dtype)
    return Extremes(how)(rows, values, x, A._ok())[0].astype(dtype)


def _filtered(A: SparseArray, filters: jax.Array, x: jax.Array, how: str) -> jax.Array:
    """The sum or mean of floats, with a weight for each edge and channel."""
    dtype = jnp.result_type(filters, x)
    wide = accumulator(dtype)
    rows = A._kernel_pattern.in_layout(compressed=True)
    out = FilterProduct(BY_ROW)(rows, filters.astype(wide), x.astype(wide), A._ok())
    if how == "mean":
        out /= jnp.maximum(jnp.diff(rows.leaves[0]), 1).astype(wide)[:, None]
    return out.astype(dtype)


@batched_jit
def _aggregate(A: SparseArray, x: jax.Array, *, how: str) -> jax.Array:
    def one_head(values: jax.Array, features: jax.Array) -> jax.Array:
        return _reduce_rows(A._pattern(), values, features, how)

    heads = math.prod(A._dense_shape)
    width = math.prod(x.shape[1 + len(A._dense_shape) :])
    values = A.values.reshape(A.capacity, heads)
    features = x.reshape(len(x), heads, width)
    is_float = jnp.issubdtype(jnp.result_type(values, x), jnp.floating)
    if heads > 1 and width == 1 and is_float and how in ("sum", "mean"):
        out = _filtered(A._pattern(), values, features[..., 0], how)
    else:
        out = jax.vmap(one_head, in_axes=1, out_axes=1)(values, features)
    return out.reshape(len(out), *x.shape[1:])


@batched_jit
def _aggregate_prepared(A: SparseArray, copies: Copies, x: jax.Array, *, how: str) -> jax.Array:
    features = x.reshape(len(x), math.prod(x.shape[1:]))
    if how == "sum":
        out = copies.times(A, features, careful=True)
    else:
        dtype = jnp.result_type(A.dtype, x, 1.0)
        sums = copies.times(A, features.astype(accumulator(dtype)), careful=True)
        counts = jnp.maximum(lines_along(A, 1).sizes(sums), 1)
        out = (sums / counts.astype(sums.dtype)).astype(dtype)
    return out.reshape(len(out), *x.shape[1:])


# One function for each reduction, so that a sharded matrix compiles it once.
_OF_BLOCK = {how: functools.partial(_aggregate, how=how) for how in ("sum", "mean", "max", "min")}


def aggregate(A: SparseArray | Sharded | Prepared, x: Any, *, reduce: str = "sum") -> jax.Array:
    """Row `i` reduces `A[i, j] * x[j]` over its stored `j`. An empty row gives 0.

    Args:
      A: A matrix, or a batch of them. Its dense axes, for heads, are also axes of `x`: values of
        shape `(E, H)` or `(E, H, F)` go with `x` of shape `(N, H, F)`. It may be a `ShardedCSR`,
        or prepared, which speeds up sums and means.
      x: Features with a row for each column of `A`, after the batch axes of `A`.
      reduce: `"sum"`, `"mean"`, `"max"` or `"min"`. In a tie, the first entry gets the gradient.

    Returns:
      A dense array shaped as `x`, but with a row for each row of `A`. Its dtype is that of the
      products, or a float for a mean. Floats are NaN if `A` has failed.

    Raises:
      TypeError: `A` is not sparse.
      ValueError: `A` is no matrix, the shapes do not agree, or `reduce` is none of those.

    Examples:
      >>> js.nn.aggregate(js.asarray([[1., 1.], [0., 0.]]), jnp.array([2., 4.]), reduce="mean")
      Array([3., 0.], dtype=float32)
    """
    op = "aggregate"
    if reduce not in ("sum", "mean", "max", "min"):
        raise ValueError(f"{op}: reduce must be 'sum', 'mean', 'max' or 'min', got {reduce!r}.")
    if isinstance(A, Sharded):
        return A._reduce_neighbours(op, _OF_BLOCK[reduce], x)
    copies = A._copies if isinstance(A, Prepared) else None
    A = A._entries() if isinstance(A, Prepared) else as_sparse(op, A, "A")
    if A.sparse_ndim != 2:
        raise ValueError(f"{op}: A must have 2 sparse axes, got {A!r}.")
    x = as_dense(op, "x", x)
    start = (*A.batch_shape, *A._shape[1:])
    if x.shape[: len(start)] != start:
        raise ValueError(
            f"{op}: for A of shape {A.shape}, the shape of x must start with {start}, got {x.shape}."
        )
    features = Batched(x, x.ndim - len(A.batch_shape))
    if copies and reduce in ("sum", "mean"):
        return _aggregate_prepared(A, copies, features, how=reduce)
    return _aggregate(row_major(A), features, how=reduce)
