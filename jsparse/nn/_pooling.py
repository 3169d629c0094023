"""Pooling the entries of a window, or the points of a voxel."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, as_dense, as_indices, as_shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.convert import in_format
from jsparse._core.coordinates import in_range
from jsparse._core.dtypes import inexact_dtype, working_floats
from jsparse._core.entries import draft_entries
from jsparse._core.formats import COO
from jsparse._core.lookup import slots_of
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._kernels.nn.neighbors import Geometry
from jsparse._kernels.nn.pooling import PoolMaxima, PoolMeans
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import accumulator, masked
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._ops.reductions.reducers import Groups
from jsparse.nn._grids import as_geometry, as_grid, covering_windows, over_windows, overlap
from jsparse.nn._voxels import as_coordinates, voxels_of


def _stored_mean(groups: Groups, values: jax.Array) -> jax.Array:
    sums = groups.sum(working_floats(values))
    counts = jnp.maximum(groups.sizes(sums), 1).astype(sums.dtype)
    return (sums / counts).astype(inexact_dtype(values.dtype))


def _stored_extreme(groups: Groups, values: jax.Array, how: str) -> jax.Array:
    """Unlike in `js.max`, absent cells neither compete nor share the derivative of a tie."""
    best = groups.extreme(values, how)
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return best
    hits = values == groups.spread(best)
    ties = jnp.maximum(groups.sum(hits.astype(values.dtype)), 1)
    return with_derivative_of(best, groups.sum(masked(hits, values)) / ties)


def _reduce(values: jax.Array, slots: jax.Array, capacity: int, how: str) -> jax.Array:
    """The `"sum"`, `"mean"`, `"max"` or `"min"` of the values that go to each slot."""
    groups = Groups(slots, capacity, cells=0)
    if how == "sum":
        return groups.sum(values)
    if how == "mean":
        return _stored_mean(groups, values)
    return _stored_extreme(groups, values, how)


def _draft_pooled(x: SparseArray, *, geometry: Geometry, how: str) -> Draft:
    def combine(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        slots = slots.reshape(len(values), overlap(geometry))
        if how == "max":
            wide = values.astype(accumulator(values.dtype))
            return PoolMaxima(capacity)(slots, wide).astype(values.dtype)
        means = PoolMeans(capacity)(slots, working_floats(values))
        return means.astype(inexact_dtype(values.dtype))

    return covering_windows(x, geometry, combine)


def _pool(
    op: str, how: str, x: SparseArray, window: Any, stride: Any, padding: Any, capacity: int | None
) -> SparseArray:
    grid = as_grid(op, x)
    if stride is None:
        stride = window
    geometry = as_geometry(op, grid, window, stride, padding, dilation=1)
    out = over_windows(op, _draft_pooled, grid, geometry, capacity, how=how)
    return in_format(out, x.format)


def max_pool(
    x: SparseArray,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    capacity: int | None = None,
) -> SparseArray:
    """The largest stored value in each window, for each channel. Ties share the gradient.

    Args:
      x: A grid of shape `(N, *space, C)` whose last axis alone is dense.
      window: The window's size: an integer, or one for each space axis.
      stride: The step between windows, given as `window` is. By default, `window`.
      padding: The absent cells added at both ends, given as `window` is.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete. If it is traced,
        `x.capacity` times the windows that cover a cell, or what `js.auto_jit` finds.

    Returns:
      A grid with the dtype and format of `x`, which stores each output whose window holds an entry.
      An axis of size `n` becomes `(n + 2 * padding - window) // stride + 1`.

    Raises:
      TypeError: `x` is not sparse.
      ValueError: `x` is no grid, or the window does not fit.
      CapacityError: The pattern is concrete and the result does not fit. A traced one has `ok` false.

    Examples:
      >>> x = js.COO([[0, 0], [0, 1]], [[-1.], [-3.]], (1, 4, 1))
      >>> js.nn.max_pool(x, 2).todense().ravel()
      Array([-1.,  0.], dtype=float32)
    """
    return _pool("max_pool", "max", x, window, stride, padding, capacity)


def avg_pool(
    x: SparseArray,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    capacity: int | None = None,
) -> SparseArray:
    """The mean of the stored values in each window. Absent cells are not counted.

    Args:
      x: A grid of shape `(N, *space, C)` whose last axis alone is dense.
      window: The window's size: an integer, or one for each space axis.
      stride: The step between windows, given as `window` is. By default, `window`.
      padding: The absent cells added at both ends, given as `window` is.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete. If it is traced,
        `x.capacity` times the windows that cover a cell, or what `js.auto_jit` finds.

    Returns:
      A grid of floats in the format of `x`, which stores each output whose window holds an entry.
      An axis of size `n` becomes `(n + 2 * padding - window) // stride + 1`.

    Raises:
      TypeError: `x` is not sparse.
      ValueError: `x` is no grid, or the window does not fit.
      CapacityError: The pattern is concrete and the result does not fit. A traced one has `ok` false.

    Examples:
      >>> x = js.COO([[0, 0], [0, 1], [0, 3]], [[1.], [3.], [5.]], (1, 4, 1))
      >>> js.nn.avg_pool(x, 2).todense().ravel()
      Array([2., 5.], dtype=float32)
    """
    return _pool("avg_pool", "mean", x, window, stride, padding, capacity)


def _draft_voxels(cells: list[jax.Array], features: jax.Array, *, shape: Shape, how: str) -> Draft:
    combine = functools.partial(_reduce, how=how)
    keep = in_range(cells, shape)
    return draft_entries(
        cells, features, shape, "coo", statuses.HEALTHY, keep=keep, combine=combine
    )


_slots_of_cells = constant_folded(batched_jit(slots_of))


def _grid_shape(shape: Shape, ndim: int, channels: Shape, batch: Any) -> Shape:
    """`(N, *space)`, from a shape that may lack `N` or end with the channels."""
    if len(shape) == ndim:
        if not is_concrete(batch):
            raise TypeError(
                "voxelize: with a traced batch, shape must start with the number of samples."
            )
        last_sample = 0 if batch is None else int(to_numpy(batch).max(initial=0))
        return (last_sample + 1, *shape)
    if len(shape) < ndim or shape[ndim + 1 :] not in ((), channels):
        raise ValueError(
            f"voxelize: for points of {ndim} coordinates, shape must be {ndim} sizes, or the number of "
            f"samples and then those, got {shape}."
        )
    return shape[: ndim + 1]


def voxelize(
    points: Any,
    features: Any,
    voxel_size: Any,
    shape: Sequence[int],
    *,
    origin: Any = 0,
    batch: Any = None,
    reduce: str = "mean",
    capacity: int | None = None,
) -> tuple[COO, jax.Array]:
    """Put points into the voxels `floor((points - origin) / voxel_size)`, and pool their features.

    Args:
      points: Of shape `(P, D)`. One that is outside the grid or NaN is left out. Integers, and
        NumPy's float64, keep their precision until `origin` is taken off, even with x64 off.
      features: Of shape `(P, C)`.
      voxel_size: A positive number, or one for each of the `D` axes.
      shape: The grid's `(N, *space)`. `N` may be left out unless `batch` is traced.
      origin: The grid's lowest corner: a number, or one for each axis.
      batch: Which of the `N` samples each point is in; by default the first. Any other is left out.
      reduce: `"mean"`, `"sum"`, `"max"` or `"min"`.
      capacity: Slots in the result. By default, its `nnz`, or `P` if the points are traced.

    Returns:
      A COO of shape `(N, *space, C)` with the dtype of `features`, or floats for a mean. Then each
      point's slot in it, or its capacity for one left out.

    Raises:
      TypeError: A coordinate is complex, or `batch` is not integers or is traced while `shape` lacks `N`.
      ValueError: The shapes do not agree, `reduce` is none of those, or a concrete `voxel_size` is not
        positive.
      CapacityError: The points are concrete and do not fit. A traced result has `ok` false.

    Examples:
      >>> x, slots = js.nn.voxelize([[0.1], [0.4], [1.2], [9.]], [[1.], [3.], [5.], [7.]], 0.5, (4,))
      >>> x.todense().ravel(), slots
      (Array([2., 0., 5., 0.], dtype=float32), Array([0, 0, 1, 2], dtype=int32))
    """
    op = "voxelize"
    points, features = as_coordinates("points", points), as_dense(op, "features", features)
    size = as_coordinates("voxel_size", voxel_size)
    origin = as_coordinates("origin", origin)
    if reduce not in ("mean", "sum", "max", "min"):
        raise ValueError(f"{op}: reduce must be 'mean', 'sum', 'max' or 'min', got {reduce!r}.")
    if points.ndim != 2 or features.ndim != 2 or len(points) != len(features):
        raise ValueError(
            f"{op}: points and features must have shapes (P, D) and (P, C), got {points.shape} and {features.shape}."
        )
    if any(given.shape not in ((), points.shape[1:]) for given in (size, origin)):
        raise ValueError(
            f"{op}: voxel_size and origin must each be one number, or {points.shape[1]}."
        )
    if is_concrete(size) and not (to_numpy(size) > 0).all():
        raise ValueError(f"{op}: voxel_size must be positive, got {size}.")
    if batch is not None:
        batch = as_indices(op, "batch", batch)
        if batch.shape != points.shape[:1]:
            raise ValueError(f"{op}: batch must have shape {points.shape[:1]}, got {batch.shape}.")
    grid = _grid_shape(as_shape(op, shape), points.shape[1], features.shape[1:], batch)
    samples = np.zeros(len(points), index_dtype(grid)) if batch is None else batch
    cells = [samples, *voxels_of(points, size, origin, index_dtype(grid))]
    bound = at_most(len(points), grid)
    options = {"shape": grid, "how": reduce}
    x = restructure(
        op, _draft_voxels, [cells], [features], capacity=capacity, bound=bound, **options
    )
    return cast(COO, x), _slots_of_cells(x._indices_alone(), cells)
