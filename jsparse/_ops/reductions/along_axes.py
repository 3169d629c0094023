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
from jsparse._ops.reductions import reducers
from jsparse._ops.reductions.reducers import Groups

Reducer = Callable[..., jax.Array]


def _apply(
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
        coords = x._coords()
        places = ravel(
            [coords[axis] for axis in sparse], tuple(x._shape[axis] for axis in sparse), ids
        )
    groups = Groups(
        jnp.repeat(ids, block),
        count,
        math.prod(x._shape[axis] for axis in axes),
        places,
        None if indptr is None else block * indptr,
    )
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
    if plain and kept and not x._dense_shape and x.dtype in (jnp.float32, jnp.float64):
        # The kernel skips the padding and carries failure itself, which spares two passes.
        result = Groups(ids, count, cells, indptr=indptr).float_sum(x.values, x._ok())
        result = result / float(cells) if reducer is reducers.mean else result
    else:
        result = nan_unless(
            x._ok(), lambda x: _apply(x, ids, count, axes, reducer, options, indptr), x
        )
    return result.reshape(_result_shape(x._shape, axes, keepdims))


def _draft(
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
        return _apply(x._with_raw_values(values), slots, capacity, axes, reducer, options).reshape(
            capacity, *dense
        )

    return draft_entries(coords, x.values, shape, format, x.status, keep=x._mask(), combine=combine)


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
    x = as_sparse(op, x)
    format, axes = x.format, tuple(sorted(as_axes(op, axis, x.ndim)))
    if any(x.shape[i] == 0 for i in axes) and (
        "how" in options or (sparse and op not in ("sum", "any", "count_nonzero"))
    ):
        raise ValueError(
            f"{op} over an empty axis of shape {x.shape} has no {'sparse ' * sparse}result."
        )
    if capacity is not None and not sparse:
        raise TypeError(f"{op}: capacity is for a sparse result. Pass sparse=True too.")
    if reducer is reducers.place_of_extreme:
        x, _ = make_axes_sparse(x, axes)
    elif axes and axes[0] < len(x.batch_shape):
        x = fold_batches(x)
    if sparse and not keepdims:
        kept = [i for i in range(x.ndim) if i not in axes]
        if not kept:
            raise ValueError(
                f"{op} over all axes is a scalar, which cannot be sparse. Use keepdims=True."
            )
        rank = len(x.batch_shape)
        inner = [i - rank for i in kept if i >= rank]
        x = sparsify(x, inner[0] + 1) if inner else fold_batches(x)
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
    return restructure(op, _draft, [x], capacity=capacity, bound=bound, format=format, **static)


def root_of_powers(sizes: SparseArray, axes: Shape, p: float) -> jax.Array:
    """The `p`-norm along `axes` of an array with no negative value."""
    return reduce_along("norm", reducers.root_of_powers, sizes, axes, False, False, None, p=p)
