"""Keeping the entries of largest magnitude or value."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import as_axis, as_dense, as_size, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.axes import make_axes_sparse, without_dense_axes
from jsparse._core.batching import Batched
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, row_major
from jsparse._core.coordinates import Numbering, unravel
from jsparse._core.entries import draft_entries, draft_retained
from jsparse._core.restructure import Draft, restructure
from jsparse._kernels.reductions.largest import Largest, LargestInRows, magnitude_keys, value_keys
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.structure.index import compress
from jsparse._kernels.structure.move import Gather
from jsparse._ops.manipulation.transpose import move_axes

_KEYS = {"magnitude": magnitude_keys, "value": value_keys}


def _draft_sparse(x: SparseArray, values: jax.Array, *, k: int, leading: int, by: str) -> Draft:
    """Each position in the `leading` axes of row-major `x` keeps `k` entries."""
    lines = Numbering(x._shape[:leading], (x._coords()[:leading], x._mask()))
    indptr = compress(lines.numbers[0], lines.size)
    count = jnp.asarray(min(k, x.capacity), indptr.dtype)
    return draft_retained(x, Largest()(indptr, _KEYS[by](values), count))


def _of_sparse(x: SparseArray, k: int, axis: int | None, by: str) -> SparseArray:
    format = x.format
    x, _ = make_axes_sparse(x, range(x.ndim) if axis is None else [axis])
    x = without_dense_axes(x)
    x = row_major(x if axis is None else move_axes(x, [axis], x.ndim - 1))
    leading = 0 if axis is None else x.sparse_ndim - 1
    x = restructure(
        "top_k",
        _draft_sparse,
        [x, Batched(without_tangent(x.values), 1)],
        capacity=None,
        bound=min(x.capacity, k * math.prod(x._shape[:leading])),
        k=k,
        leading=leading,
        by=by,
    )
    return in_format(x if axis is None else move_axes(x, [x.ndim - 1], axis), format)


def _draft_dense(plain: jax.Array, x: jax.Array, *, k: int, axis: int | None, by: str) -> Draft:
    order = [i for i in range(x.ndim) if i != axis] + ([] if axis is None else [axis])
    plain, x = plain.transpose(order), x.transpose(order)
    lines, length = (1, x.size) if axis is None else (math.prod(x.shape[:-1]), x.shape[-1])
    dtype, k = index_dtype([x.size, lines]), min(k, length)
    places = LargestInRows(k, dtype)(_KEYS[by](plain).reshape(lines, length))
    chosen = (jnp.arange(lines, dtype=dtype)[:, None] * length + places).ravel()
    coords = unravel(chosen, x.shape)
    back = [order.index(i) for i in range(x.ndim)]
    return draft_entries(
        [coords[i] for i in back],
        Gather()(chosen, (x.ravel(),), True),
        tuple(x.shape[i] for i in back),
        "coo",
        statuses.HEALTHY,
        keep=True,
        order=order,
    )


def top_k(x: Any, k: int, *, axis: int | None = None, by: str = "magnitude") -> SparseArray:
    """Keep the `k` largest entries, in the whole array or in each line along an axis.

    In a tie the entry that is earlier in row-major order wins. NaN counts as the largest.

    Args:
      x: A sparse array, of whose stored entries some are kept, or a dense one, of whose cells
        some are, zeros included.
      k: How many to keep. Where there are fewer, all are kept.
      axis: The axis along which each line keeps `k`.
      by: `"magnitude"`, or `"value"`, by which a negative entry is smaller than any positive one.

    Returns:
      An array of the shape of `x`, in its format, or COO if it is dense. The capacity is its `nnz`,
      or if `x` is traced, `k` for each line, up to `x.capacity`.

    Raises:
      TypeError: `by` is `"value"`, and `x` is complex.
      ValueError: `k` is negative, `by` is neither of those, or `x` is a scalar.

    Examples:
      >>> js.top_k(jnp.array([[1, -5, 3], [2, 0, 0]]), 1, axis=1).todense()
      Array([[ 0, -5,  0],
             [ 2,  0,  0]], dtype=int32)
      >>> js.top_k(jnp.array([1, -5, 3]), 2, by="value").todense()
      Array([1, 0, 3], dtype=int32)
    """
    op = "top_k"
    x = without_blocks(x) if isinstance(x, SparseArray) else as_dense(op, "x", x)
    k = as_size(op, "k", k)
    axis = None if axis is None else as_axis(op, axis, x.ndim)
    if by not in ("magnitude", "value"):
        raise ValueError(f"{op}: by must be 'magnitude' or 'value', got {by!r}.")
    if by == "value" and jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise TypeError(f"{op}: values of {x.dtype} have no order. Use by='magnitude'.")
    if isinstance(x, SparseArray):
        return _of_sparse(x, k, axis, by)
    if not x.ndim:
        raise ValueError(f"{op}: x must have one or more axes, got a scalar.")
    length = x.size if axis is None else x.shape[axis]
    kept = x.size // max(length, 1) * min(k, length)
    operands = [without_tangent(x)]
    return restructure(
        op, _draft_dense, operands, [x], capacity=kept, bound=None, k=k, axis=axis, by=by
    )
