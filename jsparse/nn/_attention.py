"""Attention under a sparse mask, and the usual masks."""

import math
from collections.abc import Sequence
from typing import Any, cast, overload

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_dense, as_size, broadcast_shapes, index_dtype
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import as_matrix_batch
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.bsr import as_blocksize
from jsparse._core.construct import from_compressed
from jsparse._core.convert import to_format
from jsparse._core.formats import BSR, CSR
from jsparse._core.values import with_values
from jsparse._kernels.nn.block_softmax import BlockSoftmax
from jsparse._kernels.products.block_product import MaskedBlockProduct
from jsparse._kernels.products.dense_product import BY_ROW, VALUES
from jsparse._kernels.runtime.segments import accumulator
from jsparse._ops.linear_algebra.arguments import as_precision
from jsparse._ops.linear_algebra.times_dense import sampled_dense
from jsparse._ops.reductions.lines import weighted_sums
from jsparse.nn._softmax import softmax_values


@batched_jit
def _attend(mask: SparseArray, q: jax.Array, k: jax.Array, v: jax.Array, bias: Any) -> jax.Array:
    scores = sampled_dense(mask, q, k)
    if bias is not None:
        scores = scores + bias
    weights = softmax_values(mask._with_raw_values(scores), axis=1, log=False)
    return weighted_sums(mask, weights, v)


@batched_jit
def _attend_blocks(mask: BSR, q: jax.Array, k: jax.Array, v: jax.Array, bias: Any) -> jax.Array:
    allowed = mask.values.astype(bool)

    def product(wanted: int, left: jax.Array, right: jax.Array) -> jax.Array:
        kernel = MaskedBlockProduct(wanted, mask.blocksize, as_precision(None))
        return kernel((mask._kernel_pattern, allowed), left, right, mask._ok())

    scores = product(VALUES, q, k)
    if bias is not None:
        scores = scores + bias
    return product(BY_ROW, BlockSoftmax()(mask.indptr, scores, allowed), v)


def _as_matrices(mask: SparseArray) -> SparseArray:
    """`mask` as a batch of matrices that are compressed by rows."""
    if isinstance(mask, BSR):
        return mask
    return to_format(as_matrix_batch(mask), "csr")


def _bias_by_head(mask: SparseArray, bias: jax.Array, heads: int) -> Batched:
    """`bias` in the slots of `_as_matrices(mask)`, after axes that broadcast to (batch, heads)."""
    slots = mask.values.shape
    if bias.shape not in (slots, (*slots, heads)):
        raise ValueError(
            f"attention: bias needs a value for each slot of the mask, or each slot and head, so shape "
            f"{slots} or {(*slots, heads)}, got {bias.shape}."
        )
    if bias.shape == slots:
        bias = bias[..., None]
    if mask.ndim == mask.sparse_ndim == 2 and not mask._by_columns:
        return Batched(jnp.moveaxis(bias, -1, 0), len(slots))
    # Number the slots, to see where `_as_matrices` moves each.
    count = math.prod(slots)
    numbers = jnp.arange(count, dtype=index_dtype([count])).reshape(slots)
    moved = _as_matrices(with_values(mask, numbers))
    ndim = moved.values.ndim - len(moved.batch_shape)
    head = np.arange(bias.shape[-1]).reshape(-1, *[1] * ndim)
    by_slot = bias.reshape(count, bias.shape[-1])
    return Batched(by_slot[moved.values, head], ndim)


def _check_shapes(q: jax.Array, k: jax.Array, v: jax.Array, mask: SparseArray) -> None:
    op = "attention"
    agree = (
        q.ndim in (3, 4)
        and q.ndim == k.ndim
        and k.shape[:-1] == v.shape[:-1]
        and q.shape[:-3] == k.shape[:-3]
        and q.shape[-1] == k.shape[-1]
        and q.shape[-2] % k.shape[-2] == 0
    )
    if not agree:
        raise ValueError(
            f"{op}: q, k and v must have shapes (batch, length, heads, width) that agree, "
            f"got {q.shape}, {k.shape} and {v.shape}."
        )
    expect_sparse(op, mask, "mask")
    pairs = (q.shape[-3], k.shape[-3])
    leading = (*q.shape[:-3], q.shape[-2])
    if mask.shape[-2:] != pairs or broadcast_shapes(op, mask.shape[:-2], leading) != leading:
        raise ValueError(
            f"{op}: mask must have shape {pairs}, after any axes that broadcast to {leading}, got {mask.shape}."
        )


def attention(
    q: Any, k: Any, v: Any, mask: SparseArray, *, scale: Any = None, bias: Any = None
) -> jax.Array:
    """`jax.nn.dot_product_attention`, scoring only the pairs that `mask` stores.

    Time and memory follow the mask. A query with no stored pair gives zeros. NaN or infinity in a key
    or value reaches only the queries that see it.

    Args:
      q: Queries of shape `(batch, queries, heads, width)`. `batch` may be left out of all three.
      k: Keys of shape `(batch, keys, key_heads, width)`, where `key_heads` divides `heads`.
      v: Values, shaped as `k` but for their width.
      mask: Of shape `(queries, keys)`, after any axes that broadcast to `(batch, heads)`. Its
        values play no part, but for the zeros inside the blocks of a `BSR`, which are masked out.
      scale: What the scores are multiplied by; by default `1 / sqrt(width)`.
      bias: Added to the scaled scores. It has the shape of `mask.values`, or that and then `heads`.

    Returns:
      A dense array shaped as `q`, with the width of `v`, in the float dtype that the three promote
      to. It is NaN if `mask` has failed.

    Raises:
      TypeError: `mask` is not sparse.
      ValueError: The shapes do not agree.

    Examples:
      >>> x = jnp.array([[[1.]], [[2.]]])
      >>> js.nn.attention(x, x, x, js.eye(2, k=1)).ravel()
      Array([2., 0.], dtype=float32)
    """
    op = "attention"
    q, k, v = as_dense(op, "q", q), as_dense(op, "k", k), as_dense(op, "v", v)
    _check_shapes(q, k, v, mask)
    heads, width = q.shape[-2:]
    dtype = jnp.result_type(q, k, v, 1.0)
    if bias is not None:
        bias = jnp.asarray(as_dense(op, "bias", bias), accumulator(dtype))
        bias = _bias_by_head(mask, bias, heads)
    if scale is None:
        scale = 1 / math.sqrt(width)
    # The heads become a batch axis.
    q, k, v = (jnp.swapaxes(x, -2, -3).astype(accumulator(dtype)) for x in (q, k, v))
    k, v = (jnp.repeat(x, heads // x.shape[-3], -3) for x in (k, v))
    q = q * jnp.asarray(scale, q.dtype)
    attend = _attend_blocks if isinstance(mask, BSR) else _attend
    out = attend(_as_matrices(mask), Batched(q, 2), Batched(k, 2), Batched(v, 2), bias)
    return out.swapaxes(-2, -3).astype(dtype)


def _visible_blocks(
    length: int, window: int, causal: bool, global_tokens: int, blocksize: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """`indptr` and indices. Each row of blocks has the global columns, then one run of others."""
    height, width = blocksize
    # For each row of blocks: its queries, and the keys from `start` to `stop` that are near them.
    first = np.arange(0, length, height)
    last = first + height - 1
    end = last + 1 if causal else np.full_like(first, length)
    is_global = first < global_tokens
    start = np.where(is_global, 0, np.maximum(first - window, 0))
    stop = np.where(is_global, end, np.minimum(last + window + 1, end))
    # The same in blocks, rounded outwards.
    global_blocks = -(-np.minimum(global_tokens, end) // width)
    run_start = np.maximum(start // width, global_blocks)
    run_stop = -(-stop // width)
    counts = global_blocks + np.maximum(run_stop - run_start, 0)
    indptr = np.cumulative_sum(counts, include_initial=True)
    index_dtype([int(indptr[-1])])  # Refuse too many blocks before allocating them.
    place = np.arange(indptr[-1]) - np.repeat(indptr[:-1], counts)
    skipped = np.repeat(run_start - global_blocks, counts)
    return indptr, np.where(place < np.repeat(global_blocks, counts), place, place + skipped)


@overload
def attention_mask(
    length: int,
    *,
    window: int | None = None,
    causal: bool = False,
    global_tokens: int = 0,
    blocksize: None = None,
) -> CSR: ...
@overload
def attention_mask(
    length: int,
    *,
    window: int | None = None,
    causal: bool = False,
    global_tokens: int = 0,
    blocksize: int | Sequence[int],
) -> BSR: ...
def attention_mask(
    length: int,
    *,
    window: int | None = None,
    causal: bool = False,
    global_tokens: int = 0,
    blocksize: int | Sequence[int] | None = None,
) -> CSR | BSR:
    """A causal, sliding-window or global mask for `attention`.

    Args:
      length: The number of queries, and of keys.
      window: Query `i` sees key `j` when they are at most this far apart. By default, at any distance.
      causal: Whether a query sees no key after it.
      global_tokens: This many first tokens see and are seen at any distance.
      blocksize: The rows and columns of a block, or one size for both. Blocks are much the faster.

    Returns:
      A boolean CSR of shape `(length, length)`, or a `BSR` if `blocksize` is given, with no padding.

    Raises:
      TypeError: A number is not a concrete integer.
      ValueError: A number is negative, or the blocks do not divide `length`.

    Examples:
      >>> js.nn.attention_mask(3, window=1, causal=True).todense().astype(int).tolist()
      [[1, 0, 0], [1, 1, 0], [0, 1, 1]]
    """
    op = "attention_mask"
    length = as_size(op, "length", length)
    shape = (length, length)
    window = length if window is None else min(as_size(op, "window", window), length)
    global_tokens = min(as_size(op, "global_tokens", global_tokens), length)
    height, width = as_blocksize(op, 1 if blocksize is None else blocksize, shape)
    indptr, indices = _visible_blocks(length, window, causal, global_tokens, (height, width))
    dtype = index_dtype([length, len(indices)])
    indptr, indices = indptr.astype(dtype), indices.astype(dtype)
    if blocksize is None:
        flags = np.ones(len(indices), bool)
        return cast(CSR, from_compressed(op, "csr", indptr, indices, flags, shape, None))
    rows = np.repeat(np.arange(length // height), np.diff(indptr))
    query = rows[:, None, None] * height + np.arange(height)[:, None]
    key = indices[:, None, None] * width + np.arange(width)
    is_near = (query - window <= key) & (key <= query + window)
    sees = is_near | (query < global_tokens) | (key < global_tokens)
    if causal:
        sees &= key <= query
    return cast(BSR, from_compressed(op, "bsr", indptr, indices, sees, shape, None))
