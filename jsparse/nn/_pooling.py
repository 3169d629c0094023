"""Pooling the entries of a window, or the points of a voxel."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, as_dense, as_indices, as_shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.convert import in_format
from jsparse._core.coordinates import in_range
from jsparse._core.entries import draft_entries
from jsparse._core.lookup import slots_of
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._kernels.convolution import Geometry
from jsparse._kernels.jax_compat import is_concrete, without_tangent
from jsparse._kernels.segments import accumulator, masked, with_derivative_of
from jsparse._ops.reductions.reducers import Groups
from jsparse.nn._grids import as_geometry, as_grid, covering_windows, most_outputs, overlap


def _reduce(values: jax.Array, slots: jax.Array, capacity: int, how: str) -> jax.Array:
    """The `"sum"`, `"mean"`, `"max"` or `"min"` of the values that go to each slot."""
    groups = Groups(slots, capacity, cells=0)
    if how == "sum":
        return groups.sum(values)
    dtype = jnp.mean(values[:0]).dtype
    if how == "mean":
        sums = groups.sum(values.astype(accumulator(dtype)))
        return (sums / jnp.maximum(groups.sizes(sums), 1).astype(sums.dtype)).astype(dtype)
    best = groups.extreme(values, how)
    if dtype != values.dtype:
        return best
    hits = values == groups.spread(best)
    ties = jnp.maximum(groups.sum(hits.astype(dtype)), 1)
    return with_derivative_of(best, groups.sum(masked(hits, values)) / ties)


def _draft_pooled(x: SparseArray, *, geometry: Geometry, how: str) -> Draft:
    def combine(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        return _reduce(jnp.repeat(values, overlap(geometry), 0), slots, capacity, how)

    return covering_windows(x, geometry, combine)


def _pool(
    op: str, how: str, x: SparseArray, window: Any, stride: Any, padding: Any, capacity: int | None
) -> SparseArray:
    grid = as_grid(op, x)
    geometry = as_geometry(op, grid, window, window if stride is None else stride, padding, 1)
    bound = most_outputs(grid, geometry)
    out = restructure(
        op, _draft_pooled, [grid], capacity=capacity, bound=bound, geometry=geometry, how=how
    )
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
      x: As for `conv`.
      window: An integer, or one for each space axis.
      stride: Likewise. By default, `window`.
      padding: Likewise.
      capacity: As for `conv`. Windows that do not overlap need no more than `x.capacity`.

    Returns:
      A grid that stores each output whose window holds an entry.

    Raises:
      ValueError: The window does not fit.
      CapacityError: As for `conv`.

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
      x: As for `conv`.
      window: As for `max_pool`.
      stride: As for `max_pool`.
      padding: As for `max_pool`.
      capacity: As for `max_pool`.

    Returns:
      A grid that stores each output whose window holds an entry.

    Raises:
      ValueError: The window does not fit.
      CapacityError: As for `conv`.

    Examples:
      >>> x = js.COO([[0, 0], [0, 1], [0, 3]], [[1.], [3.], [5.]], (1, 4, 1))
      >>> js.nn.avg_pool(x, 2).todense().ravel()
      Array([2., 5.], dtype=float32)
    """
    return _pool("avg_pool", "mean", x, window, stride, padding, capacity)


@constant_folded
@batched_jit
def _cells(
    points: jax.Array, size: Any, origin: Any, batch: Any, *, shape: Shape
) -> list[jax.Array]:
    """Each point's voxel, as an index array per axis. A point outside has an index out of range."""
    real = accumulator(jnp.mean(points[:0]).dtype)
    size, origin = (jnp.asarray(x, real).reshape(1, -1) for x in (size, origin))
    places = jnp.floor((points.astype(real) - origin) / size)
    # NaN would be cast to 0.
    cells = jnp.where(places >= 0, places, -1).astype(index_dtype(shape))
    return [jnp.zeros_like(cells[:, 0]) if batch is None else batch, *cells.T]


def _draft_voxels(cells: list[jax.Array], features: jax.Array, *, shape: Shape, how: str) -> Draft:
    def combine(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        return _reduce(values, slots, capacity, how)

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
        return (1 if batch is None else 1 + int(np.asarray(batch).max(initial=0)), *shape)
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
) -> tuple[SparseArray, jax.Array]:
    """Put points into the voxels `floor((points - origin) / voxel_size)`, and pool their features.

    Args:
      points: Of shape `(P, D)`. One that is outside the grid or NaN is left out.
      features: Of shape `(P, C)`.
      voxel_size: A positive number, or one for each of the `D` axes.
      shape: The grid's `(N, *space)`. `N` may be left out unless `batch` is traced.
      origin: The grid's lowest corner: a number, or one for each axis.
      batch: Which of the `N` samples each point is in; by default the first. Any other is left out.
      reduce: `"mean"`, `"sum"`, `"max"` or `"min"`.
      capacity: Slots in the result. By default, its `nnz`, or `P` if the points are traced.

    Returns:
      A COO of shape `(N, *space, C)`, and each point's slot in it, or its capacity for one left out.

    Raises:
      ValueError: The shapes do not agree, or a concrete `voxel_size` is not positive.
      CapacityError: The points are concrete and do not fit. A traced result has `ok` false.

    Examples:
      >>> x, slots = js.nn.voxelize([[0.1], [0.4], [1.2], [9.]], [[1.], [3.], [5.], [7.]], 0.5, (4,))
      >>> x.todense().ravel(), slots
      (Array([2., 0., 5., 0.], dtype=float32), Array([0, 0, 1, 2], dtype=int32))
    """
    op = "voxelize"
    points, features = as_dense(op, "points", points), as_dense(op, "features", features)
    size, origin = as_dense(op, "voxel_size", voxel_size), as_dense(op, "origin", origin)
    if reduce not in ("mean", "sum", "max", "min"):
        raise ValueError(f"{op}: reduce must be 'mean', 'sum', 'max' or 'min', got {reduce!r}.")
    if points.ndim != 2 or features.ndim != 2 or len(points) != len(features):
        raise ValueError(
            f"{op}: points and features must have shapes (P, D) and (P, C), got {points.shape} and {features.shape}."
        )
    if {size.shape, origin.shape} - {(), points.shape[1:]}:
        raise ValueError(
            f"{op}: voxel_size and origin must each be one number, or {points.shape[1]}."
        )
    if is_concrete(size) and not (np.asarray(size) > 0).all():
        raise ValueError(f"{op}: voxel_size must be positive, got {size}.")
    if batch is not None and (batch := as_indices(op, "batch", batch)).shape != points.shape[:1]:
        raise ValueError(f"{op}: batch must have shape {points.shape[:1]}, got {batch.shape}.")
    grid = _grid_shape(as_shape(op, shape), points.shape[1], features.shape[1:], batch)
    cells = _cells(*map(without_tangent, (points, size, origin)), batch, shape=grid)
    bound = at_most(len(points), grid)
    x = restructure(
        op,
        _draft_voxels,
        [cells],
        [features],
        capacity=capacity,
        bound=bound,
        shape=grid,
        how=reduce,
    )
    return x, _slots_of_cells(x._pattern(), cells)
