"""Reductions along axes."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Axes, Shape, as_axes, as_int
from jsparse._core.array import SparseArray
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import expose, fold_batches, sparsify
from jsparse._core.coordinates import ravel
from jsparse._core.draft import Draft, entries
from jsparse._core.restructure import at_most, restructure
from jsparse._core.sharded import Sharded
from jsparse._core.staging import staged
from jsparse._core.values import failing_with
from jsparse._ops import reducers
from jsparse._ops.reducers import Groups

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


@staged
def _to_dense(
    x: SparseArray, *, axes: Shape, keepdims: bool, reducer: Reducer, options: Any
) -> jax.Array:
    kept = [axis for axis in range(x.sparse_ndim) if axis not in axes]
    coords, sizes = x._coords(), tuple(x._shape[axis] for axis in kept)
    if len(kept) == 1:
        ids = coords[kept[0]]  # Its padding is out of range already.
    else:
        ids = jnp.where(x._mask(), ravel([coords[axis] for axis in kept], sizes, x.indices), -1)
    indptr = x._leaves[0] if x.format != "coo" and kept == [x._order[0]] else None
    count, cells = math.prod(sizes), math.prod(x._shape[axis] for axis in axes)
    plain = reducer in (reducers.total, reducers.mean) and dict(options)["dtype"] is None
    if plain and kept and not x._dense_shape and x.dtype in (jnp.float32, jnp.float64):
        # The kernel skips the padding and carries failure itself, which spares two passes.
        result = Groups(ids, count, cells, indptr=indptr).float_sum(x.values, x._ok())
        result = result / float(cells) if reducer is reducers.mean else result
    else:
        result = failing_with(
            x._ok(), lambda x: _apply(x, ids, count, axes, reducer, options, indptr), x
        )
    return result.reshape(_result_shape(x._shape, axes, keepdims))


def _describe(
    x: SparseArray, *, axes: Shape, keepdims: bool, reducer: Reducer, options: Any, format: str
) -> Draft:
    shape = _result_shape(x._sparse_shape, axes, keepdims)
    dense = _result_shape(x._shape, axes, keepdims)[len(shape) :]
    coords = [
        jnp.zeros_like(c) if axis in axes else c
        for axis, c in enumerate(x._coords())
        if keepdims or axis not in axes
    ]

    def combine(_: Any, slots: jax.Array, capacity: int) -> jax.Array:
        return _apply(x, slots, capacity, axes, reducer, options).reshape(capacity, *dense)

    return entries(coords, x.values, shape, format, x.status, keep=x._mask(), combine=combine)


def _reduce(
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
    if builtins.any(x.shape[i] == 0 for i in axes) and (
        "how" in options or (sparse and op not in ("sum", "any", "count_nonzero"))
    ):
        raise ValueError(
            f"{op} over an empty axis of shape {x.shape} has no {'sparse ' * sparse}result."
        )
    if capacity is not None and not sparse:
        raise TypeError(f"{op}: capacity is for a sparse result. Pass sparse=True too.")
    if reducer is reducers.place_of_extreme:
        x, _ = expose(x, axes)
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
    return restructure(op, _describe, [x], capacity=capacity, bound=bound, format=format, **static)


def root_of_powers(sizes: SparseArray, axes: Shape, p: float) -> jax.Array:
    """The `p`-norm along `axes` of an array with no negative value."""
    return _reduce("norm", reducers.root_of_powers, sizes, axes, False, False, None, p=p)


def sum(
    x: SparseArray,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Add up the cells along some axes.

    Args:
      x: A sparse array. In every reduction its absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      dtype: The result's dtype; by default as in `jax.numpy`, which widens small integers.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether to return a sparse array, stored where a reduced slice has an entry.
      capacity: Slots in a sparse result. By default, its `nnz` if the pattern is concrete and
        `x.capacity` if it is traced.

    Examples:
      >>> js.sum(js.asarray([[1, 2], [0, 0]]), axis=1)
      Array([3, 0], dtype=int32)
    """
    if isinstance(x, Sharded) and not sparse and capacity is None:
        return x.sum(axis, dtype=dtype, keepdims=keepdims)
    return _reduce("sum", reducers.total, x, axis, keepdims, sparse, capacity, dtype=dtype)


def mean(
    x: SparseArray,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The mean of the cells. The options are as for `sum`.

    Examples:
      >>> js.mean(js.asarray([3, 0]))
      Array(1.5, dtype=float32)
    """
    return _reduce("mean", reducers.mean, x, axis, keepdims, sparse, capacity, dtype=dtype)


def prod(
    x: SparseArray,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The product of the cells, 0 if one is absent. The options are as for `sum`.

    Examples:
      >>> js.prod(js.asarray([3, 2]))
      Array(6, dtype=int32)
    """
    return _reduce("prod", reducers.prod, x, axis, keepdims, sparse, capacity, dtype=dtype)


def max(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The largest cell. The options are as for `sum`.

    Examples:
      >>> js.max(js.asarray([-3, 0]))
      Array(0, dtype=int32)
    """
    return _reduce("max", reducers.extreme, x, axis, keepdims, sparse, capacity, how="max")


def min(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The smallest cell. The options are as for `sum`.

    Examples:
      >>> js.min(js.asarray([-3, 0]))
      Array(-3, dtype=int32)
    """
    return _reduce("min", reducers.extreme, x, axis, keepdims, sparse, capacity, how="min")


def argmax(
    x: SparseArray,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Where the first largest cell is, along one axis or all. The options are as for `sum`.

    Examples:
      >>> js.argmax(js.asarray([-3, 0]))
      Array(1, dtype=int32)
    """
    axis = None if axis is None else as_int("argmax", "axis", axis)
    return _reduce(
        "argmax", reducers.place_of_extreme, x, axis, keepdims, sparse, capacity, how="max"
    )


def argmin(
    x: SparseArray,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Where the first smallest cell is, along one axis or all. The options are as for `sum`.

    Examples:
      >>> js.argmin(js.asarray([3, 0]))
      Array(1, dtype=int32)
    """
    axis = None if axis is None else as_int("argmin", "axis", axis)
    return _reduce(
        "argmin", reducers.place_of_extreme, x, axis, keepdims, sparse, capacity, how="min"
    )


def any(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Whether some cell is non-zero. The options are as for `sum`.

    Examples:
      >>> js.any(js.asarray([3, 0]))
      Array(True, dtype=bool)
    """
    return _reduce("any", reducers.any_true, x, axis, keepdims, sparse, capacity)


def all(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Whether every cell is non-zero. The options are as for `sum`.

    Examples:
      >>> js.all(js.asarray([3, 0]))
      Array(False, dtype=bool)
    """
    return _reduce("all", reducers.all_true, x, axis, keepdims, sparse, capacity)


def count_nonzero(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The number of non-zero cells, so without stored zeros. The options are as for `sum`.

    Examples:
      >>> js.count_nonzero(js.asarray([3, 0]))
      Array(1, dtype=int32)
    """
    return _reduce("count_nonzero", reducers.count_nonzero, x, axis, keepdims, sparse, capacity)


def var(
    x: SparseArray,
    axis: Axes = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The variance, divided by the count less `ddof`. The options are as for `sum`.

    Examples:
      >>> js.var(js.asarray([4, 0]))
      Array(4., dtype=float32)
    """
    return _reduce("var", reducers.var, x, axis, keepdims, sparse, capacity, ddof=ddof)


def std(
    x: SparseArray,
    axis: Axes = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The square root of `var`. The options are as for `sum`.

    Examples:
      >>> js.std(js.asarray([4, 0]))
      Array(2., dtype=float32)
    """
    return _reduce("std", reducers.std, x, axis, keepdims, sparse, capacity, ddof=ddof)
