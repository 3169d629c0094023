"""Softmax over stored entries, and attention under a sparse mask."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_axis, as_dense, broadcast_shapes
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.convert import fold_batches, in_format, sparsify
from jsparse._core.coordinates import Numbering
from jsparse._core.staging import Batched, staged
from jsparse._core.values import S, revalue
from jsparse._kernels.segments import accumulator, masked
from jsparse._ops.dense_products import sampled_dense, times_dense
from jsparse._ops.pattern import sample, with_members_of
from jsparse._ops.reducers import Groups


def _normalise(x: SparseArray, *, axis: int, log: bool) -> jax.Array:
    dtype = jnp.exp(x.values[:0]).dtype
    scores = x._clean_values().astype(accumulator(dtype))
    if axis >= x.sparse_ndim:
        return (jax.nn.log_softmax if log else jax.nn.softmax)(
            scores, 1 + axis - x.sparse_ndim
        ).astype(dtype)
    coords, others = x._coords(), [i for i in range(x.sparse_ndim) if i != axis]
    numbering = Numbering(
        tuple(x._shape[i] for i in others), ([coords[i] for i in others], x._mask())
    )
    groups = Groups(numbering.numbers[0], numbering.size, x._shape[axis])
    shifted = scores - groups.spread(groups.extreme(scores, "max"))
    weights = jnp.exp(shifted)
    totals = masked(groups.mask, groups.spread(groups.sum(weights)), 1)
    return (shifted - jnp.log(totals) if log else weights / totals).astype(dtype)


def _softmax(op: str, x: S, axis: int | None) -> S:
    rank = len(expect_sparse(op, x).batch_shape)
    axis = rank + x.sparse_ndim - 1 if axis is None else as_axis(op, axis, x.ndim)
    if jnp.iscomplexobj(x.values):
        raise TypeError(f"{op}: x must be real, got {x.dtype}.")
    if axis < rank:
        return sample(_softmax(op, fold_batches(x), axis), x)
    return revalue(_normalise, x, axis=axis - rank, log=op == "log_softmax")


def softmax(x: S, axis: int | None = None) -> S:
    """Softmax over the stored entries, stored zeros included, along the last sparse axis or `axis`.

    Absent entries stay absent, so an empty row stays empty.

    Examples:
      >>> js.nn.softmax(js.asarray([[7., 0., 7.], [0., 0., 0.]])).todense()
      Array([[0.5, 0. , 0.5],
             [0. , 0. , 0. ]], dtype=float32)
    """
    return _softmax("softmax", x, axis)


def log_softmax(x: S, axis: int | None = None) -> S:
    """The logarithm of `softmax`, at the stored entries.

    Examples:
      >>> js.nn.log_softmax(js.asarray([1000., 0., 1.])).values
      Array([   0., -999.], dtype=float32)
    """
    return _softmax("log_softmax", x, axis)


@staged
def _attend(mask: SparseArray, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    scores = mask._holding(sampled_dense(mask, q, k))
    return times_dense(mask, v, values=_normalise(scores, axis=1, log=False))


def attention(q: Any, k: Any, v: Any, mask: SparseArray, *, scale: Any = None) -> jax.Array:
    """`jax.nn.dot_product_attention`, scoring only the pairs that `mask` stores.

    Time and memory follow the mask. A query with no stored pair gives zeros.

    Args:
      q: Queries of shape `(batch, queries, heads, width)`. `batch` may be left out of all three.
      k: Keys of shape `(batch, keys, key_heads, width)`, where `key_heads` divides `heads`.
      v: Values, shaped as `k` but for their width.
      mask: Of shape `(queries, keys)`, after any axes that broadcast to `(batch, heads)`. Its
        values play no part: drop stored zeros with `js.eliminate_zeros`.
      scale: What the scores are multiplied by; by default `1 / sqrt(width)`.

    Examples:
      >>> x = jnp.array([[[1.]], [[2.]]])
      >>> js.nn.attention(x, x, x, js.eye(2, k=1)).ravel()
      Array([2., 0.], dtype=float32)
    """
    op = "attention"
    q, k, v = as_dense(op, "q", q), as_dense(op, "k", k), as_dense(op, "v", v)
    ranks_agree = q.ndim in (3, 4) and q.ndim == k.ndim and k.shape[:-1] == v.shape[:-1]
    if (
        not ranks_agree
        or (q.shape[:-3], q.shape[-1]) != (k.shape[:-3], k.shape[-1])
        or q.shape[-2] % k.shape[-2]
    ):
        raise ValueError(
            f"{op}: q, k and v must have shapes (batch, length, heads, width) that agree, "
            f"got {q.shape}, {k.shape} and {v.shape}."
        )
    pairs, heads = (q.shape[-3], k.shape[-3]), (*q.shape[:-3], q.shape[-2])
    if (
        expect_sparse(op, mask, "mask").shape[-2:] != pairs
        or broadcast_shapes(op, mask.shape[:-2], heads) != heads
    ):
        raise ValueError(
            f"{op}: mask must have shape {pairs}, after any axes that broadcast to {heads}, got {mask.shape}."
        )
    mask = with_members_of(mask, 2)
    mask = in_format(sparsify(mask, 2), "csr" if mask.format == "coo" else mask.format)
    dtype = jnp.result_type(q, k, v, 1.0)
    q, k, v = (jnp.swapaxes(x, -2, -3).astype(accumulator(dtype)) for x in (q, k, v))
    k, v = (jnp.repeat(x, heads[-1] // x.shape[-3], -3) for x in (k, v))
    q = q * jnp.asarray(1 / math.sqrt(q.shape[-1]) if scale is None else scale, q.dtype)
    return (
        _attend(mask._pattern(), Batched(q, 2), Batched(k, 2), Batched(v, 2))
        .swapaxes(-2, -3)
        .astype(dtype)
    )
