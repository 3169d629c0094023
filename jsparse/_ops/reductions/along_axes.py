"""How a reduction along axes is run, to a dense result or a sparse one."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Axes, Shape, as_axes
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches, make_axes_sparse, sparsify
from jsparse._core.batching import batched_jit
from jsparse._core.bsr import as_sparse
from jsparse._core.coordinates import ravel
from jsparse._core.entries import draft_entries
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._core.values import nan_unless
from jsparse._kernels.reductions.sums import Total
from jsparse._ops.reductions import reducers
from jsparse._ops.reductions.reducers import Groups

Reducer = Callable[..., jax.Array]


def _reduce_groups(
    x: SparseArray,
    ids: jax.Array,
    count: int,
    axes: Shape,
    reducer: Reducer,
    options: Any,
    indptr: Any = None,
) -> jax.Array:
    """Reduce each group of entries, and the dense axes among `axes`."""
    sparse = [axis for axis in axes if axis < x.sparse_ndim]
    dense = [1 + axis - x.sparse_ndim for axis in axes if axis >= x.sparse_ndim]
    values = jnp.moveaxis(x._clean_values(), dense, range(1, 1 + len(dense)))
    block = math.prod(values.shape[1 : 1 + len(dense)])
    values = values.reshape(x.capacity * block, *values.shape[1 + len(dense) :])
    places = None
    if reducer is reducers.place_of_extreme:
        coords, sizes = x._coords(), tuple(x._shape[axis] for axis in sparse)
        places = ravel([coords[axis] for axis in sparse], sizes, ids)
    cells = math.prod(x._shape[axis] for axis in axes)
    starts = None if indptr is None else block * indptr
    groups = Groups(jnp.repeat(ids, block), count, cells, places, starts)
    return reducer(groups, values, **dict(options))


def _result_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple(
        1 if axis in axes else size
        for axis, size in enumerate(shape)
        if keepdims or axis not in axes
    )


@batched_jit
def _to_dense(
    x: SparseArray, *, axes: Shape, keepdims: bool, reducer: Reducer, options: Any
) -> jax.Array:
    kept = [axis for axis in range(x.sparse_ndim) if axis not in axes]
    coords, sizes = x._coords(), tuple(x._shape[axis] for axis in kept)
    if len(kept) == 1:
        ids = coords[kept[0]]  # Its padding is out of range already.
    else:
        ids = jnp.where(x._mask(), ravel([coords[axis] for axis in kept], sizes, x.indices), -1)
    indptr = x._index_leaves[0] if x._compressed and kept == [x._order[0]] else None
    count, cells = math.prod(sizes), math.prod(x._shape[axis] for axis in axes)
    plain = reducer in (reducers.total, reducers.mean) and dict(options)["dtype"] is None
    keeps_dense_axes = bool(kept) and all(axis < x.sparse_ndim for axis in axes)
    if plain and (keeps_dense_axes or not x._dense_shape) and x.dtype in (jnp.float32, jnp.float64):
        # The kernels skip the padding and carry failure themselves, which spares two passes.
        if kept:
            result = Groups(ids, count, cells, indptr=indptr).float_sum(x.values, x._ok())
        else:
            result = Total()(x.values, x._nnz(), x._ok())
        result = result / float(cells) if reducer is reducers.mean else result
    else:
        result = nan_unless(
            x._ok(), lambda x: _reduce_groups(x, ids, count, axes, reducer, options, indptr), x
        )
    return result.reshape(_result_shape(x._shape, axes, keepdims))


def _draft_reduced(
    x: SparseArray, *, axes: Shape, keepdims: bool, reducer: Reducer, options: Any, format: str
) -> Draft:
    shape = _result_shape(x._sparse_shape, axes, keepdims)
    dense = _result_shape(x._shape, axes, keepdims)[len(shape) :]
    coords = [
        jnp.zeros_like(c) if axis in axes else c
        for axis, c in enumerate(x._coords())
        if keepdims or axis not in axes
    ]

    def combine(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        return _reduce_groups(
            x._with_raw_values(values), slots, capacity, axes, reducer, options
        ).reshape(capacity, *dense)

    return draft_entries(coords, x.values, shape, format, x.status, keep=x._mask(), combine=combine)


def _check_not_empty(op: str, shape: Shape, axes: Shape, sparse: bool) -> None:
    """Raise if `op` over no cells has no value, or has one that an absent entry cannot stand for."""
    if all(shape[axis] for axis in axes):
        return
    has_no_identity = op in ("max", "min", "argmax", "argmin")
    if has_no_identity or (sparse and op not in ("sum", "any", "count_nonzero")):
        result = "sparse result" if sparse else "result"
        raise ValueError(f"{op} over an empty axis of shape {shape} has no {result}.")


def _keeping_a_sparse_axis(op: str, x: SparseArray, axes: Shape) -> SparseArray:
    """`x` with a sparse axis that is not among `axes`, which a sparse result needs."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if not kept:
        raise ValueError(
            f"{op} over all axes is a scalar, which cannot be sparse. Use keepdims=True."
        )
    rank = len(x.batch_shape)
    inner = [axis - rank for axis in kept if axis >= rank]
    return sparsify(x, inner[0] + 1) if inner else fold_batches(x)


def reduce_along(
    op: str,
    reducer: Reducer,
    x: SparseArray,
    axis: Axes,
    keepdims: bool,
    sparse: bool,
    capacity: int | None,
    **options: Any,
) -> Any:
    """Check the arguments of the reduction `op`, and run `reducer` with `options`."""
    x = as_sparse(op, x)
    format, axes = x.format, tuple(sorted(as_axes(op, axis, x.ndim)))
    _check_not_empty(op, x.shape, axes, sparse)
    if capacity is not None and not sparse:
        raise TypeError(f"{op}: capacity is for a sparse result. Pass sparse=True too.")
    if reducer is reducers.place_of_extreme:
        x, _ = make_axes_sparse(x, axes)
    elif axes and axes[0] < len(x.batch_shape):
        x = fold_batches(x)
    if sparse and not keepdims:
        x = _keeping_a_sparse_axis(op, x, axes)
    axes = tuple(i - len(x.batch_shape) for i in axes)
    static: dict[str, Any] = {
        "axes": axes,
        "keepdims": bool(keepdims),
        "reducer": reducer,
        "options": tuple(options.items()),
    }
    if not sparse:
        return _to_dense(x, **static)
    bound = at_most(x.capacity, _result_shape(x._sparse_shape, axes, True))
    return restructure(
        op, _draft_reduced, [x], capacity=capacity, bound=bound, format=format, **static
    )


def root_of_powers(sizes: SparseArray, axes: Shape, p: float) -> jax.Array:
    """The `p`-norm along `axes` of an array with no negative value."""
    return reduce_along("norm", reducers.root_of_powers, sizes, axes, False, False, None, p=p)
