"""Softmax over stored entries."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_axis
from jsparse._core.array import S, SparseArray, expect_sparse
from jsparse._core.axes import fold_batches
from jsparse._core.bsr import by_entries
from jsparse._core.coordinates import Numbering
from jsparse._core.formats import BSR
from jsparse._core.sharded import Sharded
from jsparse._core.values import revalue
from jsparse._kernels.block_softmax import BlockSoftmax
from jsparse._kernels.segments import accumulator, masked
from jsparse._ops.indexing.sample import sample
from jsparse._ops.reductions.reducers import Groups


def _along_rows_of_blocks(x: SparseArray) -> Any:
    dtype = jnp.exp(x.values[:0]).dtype
    return BlockSoftmax()(x._index_leaves[0], x.values.astype(accumulator(dtype)), None).astype(
        dtype
    )


def normalise(x: SparseArray, *, axis: int, log: bool) -> jax.Array:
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
    if isinstance(x, Sharded):
        return x._map_rows(op, softmax if op == "softmax" else log_softmax, axis)
    rank = len(expect_sparse(op, x).batch_shape)
    axis = rank + x.sparse_ndim - 1 if axis is None else as_axis(op, axis, x.ndim)
    if jnp.iscomplexobj(x.values):
        raise TypeError(f"{op}: x must be real, got {x.dtype}.")
    if isinstance(x, BSR):
        if op == "softmax" and axis == rank + 1:
            return revalue(_along_rows_of_blocks, x)
        return by_entries(lambda entries: _softmax(op, entries, axis), x)
    if axis < rank:
        return sample(_softmax(op, fold_batches(x), axis), x)
    return revalue(normalise, x, axis=axis - rank, log=op == "log_softmax")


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
