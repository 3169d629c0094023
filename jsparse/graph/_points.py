"""Graphs of nearby points. All pairs are compared, a few rows at a time."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import as_dense, as_size, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched
from jsparse._core.dtypes import inexact_dtype
from jsparse._core.entries import draft_entries
from jsparse._core.formats import CSR
from jsparse._core.offsets import as_words, difference
from jsparse._core.restructure import Draft, restructure
from jsparse._core.values import revalue
from jsparse._kernels.runtime.floats import unit_scale
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, vary_like, without_tangent
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.structure.from_dense import FromDense
from jsparse._kernels.structure.structural import NewPattern

# Numbers in the differences between one chunk of rows and all the points.
_CHUNK = 1 << 22


def _as_points(op: str, x: Any) -> tuple[Any, np.dtype]:
    """The points as `as_words` gives them, and the dtype of their distances."""
    rounded = as_dense(op, "x", x)
    if rounded.ndim < 2 or jnp.iscomplexobj(rounded):
        raise ValueError(
            f"{op}: x must be real, of shape (points, coordinates), got {rounded.dtype} of {rounded.shape}."
        )
    return as_words(op, "x", x), inexact_dtype(rounded.dtype)


def _chunks(x: jax.Array) -> jax.Array:
    """The numbers of the points, a chunk to a row. The last may run past the end."""
    size = max(1, min(len(x), _CHUNK // max(x.size, 1)))
    count = -(-len(x) // size)
    return jnp.arange(count * size, dtype=index_dtype([count * size])).reshape(count, size)


def _norms(differences: jax.Array) -> jax.Array:
    """Along the first axis. Each is scaled, so that no square overflows or underflows."""
    scales = unit_scale(abs(differences).max(0, initial=0))
    squares = ((differences * scales[None]) ** 2).sum(0)
    # Points that coincide get a gradient of 0.
    coincide = squares == 0
    return jnp.where(coincide, 0, jnp.sqrt(jnp.where(coincide, 1, squares)) / scales)


def _distances(x: jax.Array, rows: jax.Array) -> jax.Array:
    """From the points numbered `rows` to all the points."""
    # Inner products would lose the small distances between far-off points.
    return _norms(difference(take(x, rows).swapaxes(0, 1)[:, :, None], x.swapaxes(0, 1)[:, None]))


def _edge_lengths(graph: SparseArray, x: jax.Array, *, dtype: np.dtype) -> jax.Array:
    starts, ends = (take(x, index) for index in graph._coords())
    return _norms(difference(starts, ends).T).astype(dtype)


def _with_edge_lengths(graph: SparseArray, x: Any, dtype: np.dtype) -> CSR:
    return cast(CSR, revalue(_edge_lengths, graph._pattern(), Batched(x, 3), dtype=dtype))


def _draft_nearest(x: jax.Array, *, k: int) -> Draft:
    n = len(x)
    chunks = _chunks(x)
    points = jnp.arange(n, dtype=chunks.dtype)

    def nearest(rows: jax.Array) -> jax.Array:
        # NaN counts as near, so that it shows, and nothing is as far as the point itself.
        distances = jnp.nan_to_num(_distances(x, rows), nan=-1)
        nearness = jnp.where(rows[:, None] == points[None], -jnp.inf, -distances)
        return jax.lax.top_k(nearness, k)[1]

    neighbors = jax.lax.map(nearest, chunks).reshape(chunks.size, k)[:n]
    coords = [jnp.repeat(points, k), neighbors.ravel().astype(points.dtype)]
    no_values = jnp.zeros(n * k, bool)
    return draft_entries(coords, no_values, (n, n), "csr", statuses.HEALTHY, keep=True)


def knn_graph(x: Any, k: int) -> CSR:
    """The graph with an edge from each point to its `k` nearest others. The earlier point wins a tie.

    Time grows as the square of the number of points, and memory only in proportion.

    Args:
      x: Points of shape `(n, coordinates)`, after any batch axes.
      k: The edges out of each point, fewer than `n`.

    Returns:
      An `(n, n)` CSR of Euclidean distances as floats, differentiable in `x`, with capacity `n * k`.

    Raises:
      TypeError: `k` is not a concrete integer.
      ValueError: `x` is complex or has fewer than two axes, or `k` is negative or not below `n`.

    Examples:
      >>> js.graph.knn_graph(jnp.array([[0.], [1.], [3.]]), 1).todense().tolist()
      [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """
    op = "knn_graph"
    x, dtype = _as_points(op, x)
    k = as_size(op, "k", k)
    n = x.shape[-3]
    if k >= max(n, 1):
        raise ValueError(f"{op}: k={k} must be less than the number of points, {n}.")
    primal = Batched(without_tangent(x), 3)
    graph = restructure(op, _draft_nearest, [primal], capacity=n * k, bound=None, k=k)
    return _with_edge_lengths(graph, x, dtype)


def _draft_within(x: jax.Array, r: Any) -> Draft:
    n = len(x)

    def plan(capacity: int) -> NewPattern:
        chunks = _chunks(x)
        dtype = index_dtype([n, capacity])
        room = min(capacity, chunks.shape[1] * n)

        def append(state: Any, rows: jax.Array) -> Any:
            indices, count = state
            others = (rows[:, None] != jnp.arange(n, dtype=rows.dtype)[None]) & (rows[:, None] < n)
            # NaN is not far, so that it shows.
            far = _distances(x, rows) > jnp.asarray(r, x.dtype)
            near = ~far & others
            (_, columns), _, found = FromDense(dtype, capacity=room).plan(near)
            indices = scatter(indices, count + jnp.arange(room, dtype=dtype), columns)
            total = count + jnp.minimum(found, np.iinfo(dtype).max - count)  # Never wraps.
            return (indices, total), near.sum(1, dtype=dtype)

        start = (jnp.full(capacity, n, dtype), jnp.zeros((), dtype))
        (indices, count), lengths = jax.lax.scan(append, tuple(vary_like(start, [x, r])), chunks)
        indptr = jnp.cumulative_sum(lengths.ravel()[:n], dtype=dtype, include_initial=True)
        return NewPattern((jnp.clip(indptr, 0, capacity), indices), (), count)

    def no_values(values: None, maps: Any, capacity: int) -> jax.Array:
        return jnp.zeros(capacity, bool)

    return Draft((n, n), "csr", jnp.int32(statuses.HEALTHY), None, plan, no_values)


def radius_graph(x: Any, r: Any, *, capacity: int | None = None) -> CSR:
    """The graph with an edge each way between points that are at most `r` apart.

    Time grows as the square of the number of points, and memory with the edges.

    Args:
      x: Points of shape `(n, coordinates)`, after any batch axes.
      r: The radius, a scalar of 0 or more.
      capacity: Slots in the result. By default, its `nnz`. Traced arguments need it, or `auto_jit`.

    Returns:
      An `(n, n)` CSR of Euclidean distances as floats, differentiable in `x`, without self-loops.

    Raises:
      TypeError: An argument is traced, and there is neither `capacity` nor `auto_jit`.
      ValueError: `x` is complex or has fewer than two axes, `r` is no scalar, or a concrete `r` is
        negative or NaN.
      CapacityError: The arguments are concrete and the result does not fit. A traced one has `ok` false.

    Examples:
      >>> js.graph.radius_graph(jnp.array([[0.], [1.], [3.]]), 1).todense().tolist()
      [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    op = "radius_graph"
    x, dtype = _as_points(op, x)
    r = without_tangent(as_dense(op, "r", r))
    if jnp.ndim(r) or (is_concrete(r) and not to_numpy(r) >= 0):
        raise ValueError(f"{op}: r must be a scalar of 0 or more, got {r}.")
    operands = [Batched(without_tangent(x), 3), r]
    graph = restructure(op, _draft_within, operands, capacity=capacity, bound=None)
    return _with_edge_lengths(graph, x, dtype)
