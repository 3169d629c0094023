"""`sum`, `max`, `mean` and the other reductions."""

from typing import Any, Literal, TypedDict, Unpack, overload

from jax import Array

from jsparse._core.arguments import Axes, as_int
from jsparse._core.array import SparseArray
from jsparse._core.sharded import Sharded
from jsparse._ops.reductions import reducers
from jsparse._ops.reductions.along_axes import reduce_along

# For the overloads, by which `sparse` decides the type of the result.
Yes = Literal[True]
No = Literal[False]


class Plain(TypedDict, total=False):
    keepdims: bool
    capacity: int | None


class Typed(Plain, total=False):
    dtype: Any


class Spread(Plain, total=False):
    ddof: float


@overload
def sum(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Typed]) -> Array: ...
@overload
def sum(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Typed]) -> SparseArray: ...
@overload
def sum(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Typed]) -> Any: ...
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
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      dtype: The result's dtype. By default as in `jax.numpy`, which widens small integers.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      The sums, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.sum(js.asarray([[1, 2], [0, 0]]), axis=1)
      Array([3, 0], dtype=int32)
    """
    if isinstance(x, Sharded) and not sparse and capacity is None:
        return x.sum(axis, dtype=dtype, keepdims=keepdims)
    return reduce_along("sum", reducers.total, x, axis, keepdims, sparse, capacity, dtype=dtype)


@overload
def mean(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Typed]) -> Array: ...
@overload
def mean(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Typed]) -> SparseArray: ...
@overload
def mean(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Typed]) -> Any: ...
def mean(
    x: SparseArray,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The mean of the cells along some axes.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      dtype: The result's dtype. By default as in `jax.numpy`, which gives floats.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      The means, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.mean(js.asarray([3, 0]))
      Array(1.5, dtype=float32)
    """
    return reduce_along("mean", reducers.mean, x, axis, keepdims, sparse, capacity, dtype=dtype)


@overload
def prod(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Typed]) -> Array: ...
@overload
def prod(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Typed]) -> SparseArray: ...
@overload
def prod(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Typed]) -> Any: ...
def prod(
    x: SparseArray,
    axis: Axes = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The product of the cells along some axes, which is 0 if one is absent.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      dtype: The result's dtype. By default as in `jax.numpy`, which widens small integers.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      The products, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.prod(js.asarray([3, 2]))
      Array(6, dtype=int32)
    """
    return reduce_along("prod", reducers.prod, x, axis, keepdims, sparse, capacity, dtype=dtype)


@overload
def max(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Plain]) -> Array: ...
@overload
def max(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Plain]) -> SparseArray: ...
@overload
def max(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Plain]) -> Any: ...
def max(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The largest cell along some axes. Cells that tie share the gradient.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      The maxima, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range, or one that is reduced is empty.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.max(js.asarray([-3, 0]))
      Array(0, dtype=int32)
    """
    return reduce_along("max", reducers.extreme, x, axis, keepdims, sparse, capacity, how="max")


@overload
def min(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Plain]) -> Array: ...
@overload
def min(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Plain]) -> SparseArray: ...
@overload
def min(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Plain]) -> Any: ...
def min(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The smallest cell along some axes. Cells that tie share the gradient.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      The minima, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range, or one that is reduced is empty.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.min(js.asarray([-3, 0]))
      Array(-3, dtype=int32)
    """
    return reduce_along("min", reducers.extreme, x, axis, keepdims, sparse, capacity, how="min")


@overload
def argmax(
    x: SparseArray, axis: int | None = None, *, sparse: No = ..., **_: Unpack[Plain]
) -> Array: ...
@overload
def argmax(
    x: SparseArray, axis: int | None = None, *, sparse: Yes, **_: Unpack[Plain]
) -> SparseArray: ...
@overload
def argmax(x: Any, axis: int | None = None, *, sparse: bool = ..., **_: Unpack[Plain]) -> Any: ...
def argmax(
    x: SparseArray,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Where the first largest cell is along an axis.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: One axis. By default, the index is into the flattened array.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      Integer indices, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range, or one that is reduced is empty.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.argmax(js.asarray([-3, 0]))
      Array(1, dtype=int32)
    """
    axis = None if axis is None else as_int("argmax", "axis", axis)
    return reduce_along(
        "argmax", reducers.place_of_extreme, x, axis, keepdims, sparse, capacity, how="max"
    )


@overload
def argmin(
    x: SparseArray, axis: int | None = None, *, sparse: No = ..., **_: Unpack[Plain]
) -> Array: ...
@overload
def argmin(
    x: SparseArray, axis: int | None = None, *, sparse: Yes, **_: Unpack[Plain]
) -> SparseArray: ...
@overload
def argmin(x: Any, axis: int | None = None, *, sparse: bool = ..., **_: Unpack[Plain]) -> Any: ...
def argmin(
    x: SparseArray,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Where the first smallest cell is along an axis.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: One axis. By default, the index is into the flattened array.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      Integer indices, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range, or one that is reduced is empty.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.argmin(js.asarray([3, 0]))
      Array(1, dtype=int32)
    """
    axis = None if axis is None else as_int("argmin", "axis", axis)
    return reduce_along(
        "argmin", reducers.place_of_extreme, x, axis, keepdims, sparse, capacity, how="min"
    )


@overload
def any(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Plain]) -> Array: ...
@overload
def any(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Plain]) -> SparseArray: ...
@overload
def any(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Plain]) -> Any: ...
def any(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Whether some cell along some axes is non-zero.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      Booleans, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.any(js.asarray([3, 0]))
      Array(True, dtype=bool)
    """
    return reduce_along("any", reducers.any_true, x, axis, keepdims, sparse, capacity)


@overload
def all(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Plain]) -> Array: ...
@overload
def all(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Plain]) -> SparseArray: ...
@overload
def all(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Plain]) -> Any: ...
def all(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """Whether every cell along some axes is non-zero.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      Booleans, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.all(js.asarray([3, 0]))
      Array(False, dtype=bool)
    """
    return reduce_along("all", reducers.all_true, x, axis, keepdims, sparse, capacity)


@overload
def count_nonzero(
    x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Plain]
) -> Array: ...
@overload
def count_nonzero(
    x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Plain]
) -> SparseArray: ...
@overload
def count_nonzero(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Plain]) -> Any: ...
def count_nonzero(
    x: SparseArray,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The number of non-zero cells along some axes. Stored zeros do not count.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      Integer counts, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.count_nonzero(js.asarray([3, 0]))
      Array(1, dtype=int32)
    """
    return reduce_along(
        "count_nonzero", reducers.count_nonzero, x, axis, keepdims, sparse, capacity
    )


@overload
def var(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Spread]) -> Array: ...
@overload
def var(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Spread]) -> SparseArray: ...
@overload
def var(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Spread]) -> Any: ...
def var(
    x: SparseArray,
    axis: Axes = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The variance of the cells along some axes.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      ddof: What to take from the number of cells before dividing by it.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      The variances, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.var(js.asarray([4, 0]))
      Array(4., dtype=float32)
    """
    return reduce_along("var", reducers.var, x, axis, keepdims, sparse, capacity, ddof=ddof)


@overload
def std(x: SparseArray, axis: Axes = None, *, sparse: No = ..., **_: Unpack[Spread]) -> Array: ...
@overload
def std(x: SparseArray, axis: Axes = None, *, sparse: Yes, **_: Unpack[Spread]) -> SparseArray: ...
@overload
def std(x: Any, axis: Axes = None, *, sparse: bool = ..., **_: Unpack[Spread]) -> Any: ...
def std(
    x: SparseArray,
    axis: Axes = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    sparse: bool = False,
    capacity: int | None = None,
) -> Any:
    """The standard deviation of the cells along some axes.

    Args:
      x: A sparse array, whose absent entries count as zeros.
      axis: An axis or several; by default all, batch axes too.
      ddof: What to take from the number of cells before dividing by it.
      keepdims: Whether the reduced axes stay, at size 1.
      sparse: Whether the result is sparse, with an entry where a reduced slice has one.
      capacity: Slots in a sparse result. By default, its `nnz`, or `x.capacity` if `x` is traced.

    Returns:
      The square roots of `var`, as a dense array unless `sparse` is true.

    Raises:
      ValueError: An axis is out of range.
      CapacityError: A concrete sparse result does not fit. A traced one has `ok` false instead.

    Examples:
      >>> js.std(js.asarray([4, 0]))
      Array(2., dtype=float32)
    """
    return reduce_along("std", reducers.std, x, axis, keepdims, sparse, capacity, ddof=ddof)
