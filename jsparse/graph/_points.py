"""Graphs of nearby points."""

import dataclasses
import math
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, as_dense, as_indices, as_size, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.dtypes import inexact_dtype
from jsparse._core.formats import CSR
from jsparse._core.offsets import as_words
from jsparse._core.restructure import Draft, restructure
from jsparse._core.values import revalue
from jsparse._kernels.graph.near_points import NearPoints, Points, distances
from jsparse._kernels.runtime.floats import unit_scale
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._kernels.runtime.segments import masked, take
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._kernels.structure.structural import NewPattern

Clouds = ArrayLike | tuple[ArrayLike, ArrayLike] | None


def _as_points(op: str, name: str, x: ArrayLike) -> tuple[jax.Array, np.dtype]:
    """The points as `as_words` gives them, and the dtype of their distances."""
    rounded = as_dense(op, name, x)
    if rounded.ndim < 2 or jnp.iscomplexobj(rounded):
        raise ValueError(
            f"{op}: {name} must be real, of shape (points, coordinates), got {rounded.dtype} of {rounded.shape}."
        )
    return as_words(op, name, x), inexact_dtype(rounded.dtype)


def _as_clouds(op: str, batch: Clouds, sizes: Shape) -> list[jax.Array]:
    """The cloud of each point, and then of each query if there are any."""
    if batch is None:
        return [cast(jax.Array, np.zeros(size, np.int32)) for size in sizes]
    if len(sizes) == 2 and not (isinstance(batch, tuple | list) and len(batch) == 2):
        raise ValueError(
            f"{op}: with queries, batch must be a pair: the ids of x, then of queries."
        )
    given = cast(tuple[ArrayLike, ...], batch if len(sizes) == 2 else (batch,))
    clouds = [as_indices(op, "batch", ids) for ids in given]
    for ids, size in zip(clouds, sizes, strict=True):
        if ids.shape[-1:] != (size,):
            raise ValueError(
                f"{op}: batch must have an id for each of {size} points, got shape {ids.shape}."
            )
    return clouds


def _as_box(op: str, box: ArrayLike | None, axes: int) -> jax.Array:
    box = as_dense(op, "box", np.inf if box is None else box)
    if jnp.iscomplexobj(box) or box.shape not in ((), (axes,)):
        raise ValueError(
            f"{op}: box must be a real period, or one for each of {axes} axes, got shape {box.shape}."
        )
    if is_concrete(periods := without_tangent(box)) and not (to_numpy(periods) > 0).all():
        raise ValueError(f"{op}: box must be positive, got {periods}. Use inf for an open axis.")
    return box


@constant_folded
@batched_jit
def _directions(words: jax.Array, clouds: jax.Array) -> jax.Array:
    """Unit vectors, between which half the squared distance is the cosine distance.

    A zero vector points along one more axis, so it is at right angles to all others.
    """
    x = masked(clouds >= 0, words[..., 0])
    x = x * unit_scale(abs(x).max(1, keepdims=True, initial=0))
    x = jnp.concatenate([x, (x == 0).all(1, keepdims=True).astype(x.dtype)], 1)
    return (x / jnp.linalg.norm(x, axis=1, keepdims=True))[..., None]


def _point_sets(arrays: tuple[jax.Array, ...], *indexed: int) -> list[Points]:
    """The points and perhaps the queries, with common dtypes, from the words and clouds of each."""
    words, clouds = arrays[0::2], arrays[1::2]
    dtype = np.result_type(*(x.dtype for x in words))
    index = index_dtype([*indexed, *(ids.shape[0] for ids in clouds)], *clouds)
    return [
        Points(x.astype(dtype), ids.astype(index)) for x, ids in zip(words, clouds, strict=True)
    ]


def _periods(box: jax.Array, points: Points) -> jax.Array:
    return jnp.broadcast_to(box.astype(points.words.dtype), points.words.shape[1:2])


def _draft_graph(box: jax.Array, r: jax.Array, *arrays: jax.Array, k: int | None) -> Draft:
    is_valid = (box > 0).all() & ~jnp.isnan(r)

    def plan(capacity: int) -> NewPattern:
        points, *queries = _point_sets(arrays, capacity)
        periods = jnp.where(is_valid, _periods(box, points), np.inf)
        radius = jnp.where(is_valid, jnp.asarray(r, periods.dtype), 0)
        return NearPoints(k, capacity)(points, queries[0] if queries else None, periods, radius)

    shape = (arrays[-1].shape[0], arrays[0].shape[0])
    status = statuses.unless(is_valid, statuses.BAD_DISTANCE)
    return Draft(shape, "csr", status, None, plan, lambda _, lengths, capacity: lengths)


def _edge_values(
    graph: SparseArray, box: jax.Array, *arrays: jax.Array, dtype: np.dtype, is_cosine: bool
) -> jax.Array:
    """The distances that the search found, with their derivatives."""
    sets = _point_sets(arrays)
    rows, columns = graph._coords()
    ends = take(sets[-1].words, rows), take(sets[0].words, columns)
    lengths = with_derivative_of(graph.values, distances(*ends, _periods(box, sets[0])))
    return (lengths**2 / 2 if is_cosine else lengths).astype(dtype)


@constant_folded
@jax.jit
def _chord(cosine_distance: jax.Array) -> jax.Array:
    return jnp.sqrt(2.0 * cosine_distance)


@dataclasses.dataclass(frozen=True)
class _Search:
    """The arguments that both graphs share, checked."""

    op: str
    sets: list[Points]  # The points, and the queries if there are any.
    box: jax.Array
    dtype: np.dtype
    is_cosine: bool

    @classmethod
    def of(
        cls,
        op: str,
        x: ArrayLike,
        queries: ArrayLike | None,
        batch: Clouds,
        box: ArrayLike | None,
        metric: str,
    ) -> Self:
        if metric not in ("euclidean", "cosine"):
            raise ValueError(f"{op}: metric must be 'euclidean' or 'cosine', got {metric!r}.")
        if metric == "cosine" and box is not None:
            raise ValueError(f"{op}: directions have no period. Leave box out, or metric.")
        given = {"x": x} if queries is None else {"x": x, "queries": queries}
        words, dtypes = zip(*(_as_points(op, *pair) for pair in given.items()), strict=True)
        axes = words[0].shape[-2]
        if words[-1].shape[-2] != axes:
            raise ValueError(
                f"{op}: queries must have {axes} coordinates, as x has, got {words[-1].shape[-2]}."
            )
        clouds = _as_clouds(op, batch, tuple(y.shape[-3] for y in words))
        sets = list(map(Points, words, clouds))
        if metric == "cosine":
            sets = [Points(_directions(Batched(y, 3), Batched(ids, 1)), ids) for y, ids in sets]
        return cls(op, sets, _as_box(op, box, axes), jnp.result_type(*dtypes), metric == "cosine")

    @property
    def shape(self) -> tuple[int, int]:
        return self.sets[-1].clouds.shape[-1], self.sets[0].clouds.shape[-1]

    def graph(self, k: int | None, r: ArrayLike, capacity: int | None) -> CSR:
        arrays = [y for words, ids in self.sets for y in (Batched(words, 3), Batched(ids, 1))]
        operands = [self.box, _chord(r) if self.is_cosine else r, *arrays]
        operands = jax.tree.map(without_tangent, operands)
        found = restructure(self.op, _draft_graph, operands, capacity=capacity, bound=None, k=k)
        if is_concrete((self.box, arrays)) and not self.is_cosine and found.dtype == self.dtype:
            return cast(CSR, found)
        options = {"dtype": self.dtype, "is_cosine": self.is_cosine}
        return cast(CSR, revalue(_edge_values, found, self.box, *arrays, **options))


def knn_graph(
    x: ArrayLike,
    k: int,
    *,
    queries: ArrayLike | None = None,
    batch: Clouds = None,
    box: ArrayLike | None = None,
    metric: str = "euclidean",
) -> CSR:
    """The graph with an edge from each point to its `k` nearest others. The earlier point wins a tie.

    The search is exact. A CPU uses a k-d tree in few dimensions, and dense products in many. An
    accelerator compares all pairs, in memory that is proportional to the points.

    Args:
      x: Points of shape `(n, coordinates)`, after any batch axes.
      k: The edges out of each point, fewer than `n`, or with `queries` at most `n`.
      queries: The rows' own points, of shape `(m, coordinates)`. No edge then counts as a self-loop.
      batch: An integer for each point that names its cloud, or with `queries` a pair: the ids of `x`,
        then of `queries`. No edge joins two clouds, so a small one has fewer than `k` for each point.
        A point with a negative id is padding, and has none.
      box: A period, or one for each axis, with `inf` for an open one. Distances are then to the nearest
        image, and points may lie outside the box.
      metric: `"euclidean"`, or `"cosine"` for 1 minus the cosine of the angle. A zero vector is at 1
        from all that are not zero.

    Returns:
      An `(n, n)` or `(m, n)` CSR of distances as floats, with `k` slots for each row. They are
      differentiable in `x`, `queries` and `box`. A distance of NaN counts as nearest, so that it shows.

    Raises:
      TypeError: `k` is not a concrete integer, or `batch` is not integers.
      ValueError: Points are complex, the shapes do not agree, `k` is out of range, `metric` is unknown
        or is `"cosine"` with a `box`, or `box` is not positive. A traced `box` makes `ok` false instead.

    Examples:
      >>> x = jnp.array([[0.], [1.], [3.]])
      >>> js.graph.knn_graph(x, 1).todense().tolist()
      [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
      >>> js.graph.knn_graph(x, 1, queries=[[9.5]], box=10).todense().tolist()
      [[0.5, 0.0, 0.0]]
    """
    op = "knn_graph"
    search = _Search.of(op, x, queries, batch, box, metric)
    k = as_size(op, "k", k)
    m, n = search.shape
    if queries is None and k >= max(n, 1):
        raise ValueError(f"{op}: k={k} must be less than the number of points, {n}.")
    if k > n:
        raise ValueError(f"{op}: k={k} must be at most the number of points, {n}.")
    return search.graph(k, np.float32(math.inf), capacity=m * k)


def radius_graph(
    x: ArrayLike,
    r: ArrayLike,
    *,
    queries: ArrayLike | None = None,
    batch: Clouds = None,
    box: ArrayLike | None = None,
    metric: str = "euclidean",
    capacity: int | None = None,
) -> CSR:
    """The graph with an edge each way between points that are at most `r` apart.

    The search is exact. A CPU uses a k-d tree in few dimensions, and dense products in many. An
    accelerator sorts the points into cells along their first three axes.

    Args:
      x: Points of shape `(n, coordinates)`, after any batch axes.
      r: The radius, a scalar of 0 or more.
      queries: As for `knn_graph`.
      batch: As for `knn_graph`.
      box: As for `knn_graph`. A pair has one edge each way, even if several images are within `r`.
      metric: As for `knn_graph`.
      capacity: Slots in the result. By default, its `nnz`. Traced arguments need it, or `auto_jit`.

    Returns:
      An `(n, n)` CSR without self-loops, or one of shape `(m, n)`. Its values are as for `knn_graph`.

    Raises:
      TypeError: An argument is traced, and there is neither `capacity` nor `auto_jit`.
      ValueError: `r` is no scalar, or is concrete and negative or NaN; or as for `knn_graph`.
      CapacityError: The arguments are concrete and the result does not fit. A traced one has `ok` false.

    Examples:
      >>> js.graph.radius_graph(jnp.array([[0.], [1.], [3.]]), 1).todense().tolist()
      [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    op = "radius_graph"
    search = _Search.of(op, x, queries, batch, box, metric)
    r = without_tangent(as_dense(op, "r", r))
    if jnp.ndim(r) or (is_concrete(r) and not to_numpy(r) >= 0):
        raise ValueError(f"{op}: r must be a scalar of 0 or more, got {r}.")
    return search.graph(None, r, capacity)
