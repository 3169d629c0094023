"""`sum`, `max`, `mean` and the other reductions."""

from typing import Any

from jsparse._core.arguments import Axes, as_int
from jsparse._core.array import SparseArray
from jsparse._core.sharded import Sharded
from jsparse._ops.reductions import reducers
from jsparse._ops.reductions.along_axes import reduce_along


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
    return reduce_along("sum", reducers.total, x, axis, keepdims, sparse, capacity, dtype=dtype)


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
    return reduce_along("mean", reducers.mean, x, axis, keepdims, sparse, capacity, dtype=dtype)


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
    return reduce_along("prod", reducers.prod, x, axis, keepdims, sparse, capacity, dtype=dtype)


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
    return reduce_along("max", reducers.extreme, x, axis, keepdims, sparse, capacity, how="max")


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
    return reduce_along("min", reducers.extreme, x, axis, keepdims, sparse, capacity, how="min")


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
    return reduce_along(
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
    return reduce_along(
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
    return reduce_along("any", reducers.any_true, x, axis, keepdims, sparse, capacity)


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
    return reduce_along("all", reducers.all_true, x, axis, keepdims, sparse, capacity)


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
    return reduce_along(
        "count_nonzero", reducers.count_nonzero, x, axis, keepdims, sparse, capacity
    )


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
    return reduce_along("var", reducers.var, x, axis, keepdims, sparse, capacity, ddof=ddof)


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
    return reduce_along("std", reducers.std, x, axis, keepdims, sparse, capacity, ddof=ddof)
