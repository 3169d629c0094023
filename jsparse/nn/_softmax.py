"""Softmax over stored entries."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_axis
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import fold_batches
from jsparse._core.bsr import by_entries
from jsparse._core.dtypes import inexact_dtype, working_floats
from jsparse._core.formats import BSR
from jsparse._core.sharded import MaybeSharded, Sharded
from jsparse._core.values import revalue
from jsparse._kernels.nn.block_softmax import BlockSoftmax
from jsparse._kernels.runtime.segments import masked
from jsparse._ops.indexing.sample import sample
from jsparse._ops.reductions.lines import lines_along


def _along_rows_of_blocks(x: SparseArray) -> jax.Array:
    indptr = x._index_leaves[0]
    weights = BlockSoftmax()(indptr, working_floats(x.values), None)
    return weights.astype(inexact_dtype(x.dtype))


def softmax_values(x: SparseArray, *, axis: int, log: bool) -> jax.Array:
    """The values of `softmax` or `log_softmax`, for one member of a batch."""
    dtype = inexact_dtype(x.dtype)
    scores = working_floats(x._clean_values())
    if axis >= x.sparse_ndim:
        dense_softmax = jax.nn.log_softmax if log else jax.nn.softmax
        return dense_softmax(scores, 1 + axis - x.sparse_ndim).astype(dtype)
    lines = lines_along(x, axis)
    shifted = scores - lines.spread(lines.extreme(scores, "max"))
    weights = jnp.exp(shifted)
    totals = masked(lines.mask, lines.float_spread(lines.sum(weights)), 1)
    if log:
        return (shifted - jnp.log(totals)).astype(dtype)
    return (weights / totals).astype(dtype)


def _softmax(op: str, x: Any, axis: int | None) -> Any:
    log = op == "log_softmax"
    if isinstance(x, Sharded):
        return x._map_rows(op, log_softmax if log else softmax, axis)
    batch_ndim = len(expect_sparse(op, x).batch_shape)
    axis = batch_ndim + x.sparse_ndim - 1 if axis is None else as_axis(op, axis, x.ndim)
    if jnp.iscomplexobj(x.values):
        raise TypeError(f"{op}: x must be real, got {x.dtype}.")
    if isinstance(x, BSR):
        if not log and axis == batch_ndim + 1:
            return revalue(_along_rows_of_blocks, x)
        return by_entries(lambda entries: _softmax(op, entries, axis), x)
    if axis < batch_ndim:
        return sample(_softmax(op, fold_batches(x), axis), x)
    return revalue(softmax_values, x, axis=axis - batch_ndim, log=log)


def softmax(x: MaybeSharded, axis: int | None = None) -> MaybeSharded:
    """Softmax over the stored entries, stored zeros included.

    Absent entries stay absent, so an empty row stays empty.

    Args:
      x: A real sparse array or a `ShardedCSR`.
      axis: The axis along which to normalise. By default, the last sparse one.

    Returns:
      Floats with the shape, format, pattern and capacity of `x`.

    Raises:
      TypeError: `x` is not sparse, or is complex.
      ValueError: `axis` is out of range, or its lines are spread over devices.

    Examples:
      >>> js.nn.softmax(js.asarray([[7., 0., 7.], [0., 0., 0.]])).todense()
      Array([[0.5, 0. , 0.5],
             [0. , 0. , 0. ]], dtype=float32)
    """
    return _softmax("softmax", x, axis)


def log_softmax(x: MaybeSharded, axis: int | None = None) -> MaybeSharded:
    """The logarithm of `softmax`, at the stored entries.

    Args:
      x: A real sparse array or a `ShardedCSR`.
      axis: The axis along which to normalise. By default, the last sparse one.

    Returns:
      Floats with the shape, format, pattern and capacity of `x`.

    Raises:
      TypeError: `x` is not sparse, or is complex.
      ValueError: `axis` is out of range, or its lines are spread over devices.

    Examples:
      >>> js.nn.log_softmax(js.asarray([1000., 0., 1.])).values
      Array([   0., -999.], dtype=float32)
    """
    return _softmax("log_softmax", x, axis)
