"""Graphs of nearby points. All pairs are compared, a few rows at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import as_dense, as_size, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched
from jsparse._core.entries import draft_entries
from jsparse._core.restructure import Draft, restructure
from jsparse._core.values import revalue
from jsparse._kernels.from_dense import FromDense
from jsparse._kernels.jax_compat import is_concrete, without_tangent
from jsparse._kernels.segments import accumulator, scatter, take
from jsparse._kernels.structural import NewPattern

# Numbers in the differences between one chunk of rows and all the points.
_CHUNK = 1 << 22


def _as_points(op: str, x: Any) -> Any:
    if (x := as_dense(op, "x", x)).ndim < 2 or jnp.iscomplexobj(x):
        raise ValueError(
            f"{op}: x must be real, of shape (points, coordinates), got {x.dtype} of {x.shape}."
        )
    return x


def _floats(x: jax.Array) -> jax.Array:
    return x.astype(accumulator(jnp.exp(x[:0]).dtype))


def _chunks(x: jax.Array) -> jax.Array:
    """The numbers of the points, a chunk to a row. The last may run past the end."""
    size = max(1, min(len(x), _CHUNK // max(x.size, 1)))
    count = -(-len(x) // size)
    return jnp.arange(count * size, dtype=index_dtype([count * size])).reshape(count, size)


def _squares(x: jax.Array, rows: jax.Array) -> jax.Array:
    """By differences, since inner products would lose the small distances between far-off points."""
    return ((take(x, rows).T[:, :, None] - x.T[:, None, :]) ** 2).sum(0)


def _distances(graph: SparseArray, x: jax.Array) -> jax.Array:
    rows, columns = (take(_floats(x), index) for index in graph._coords())
    squares = ((rows - columns) ** 2).sum(1)
    # Points that coincide get a gradient of 0.
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares))).astype(
        jnp.exp(x[:0]).dtype
    )


def _draft_nearest(x: jax.Array, *, k: int) -> Draft:
    x, n = _floats(x), len(x)
    chunks = _chunks(x)
    points = jnp.arange(n, dtype=chunks.dtype)

    def nearest(rows: jax.Array) -> jax.Array:
        # NaN counts as near, so that it shows, and nothing is as far as the point itself.
        squares = jnp.nan_to_num(_squares(x, rows), nan=-1)
        return jax.lax.top_k(jnp.where(rows[:, None] == points[None], -jnp.inf, -squares), k)[1]

    columns = jax.lax.map(nearest, chunks).reshape(chunks.size, k)[:n].ravel().astype(points.dtype)
    coords, flags = [jnp.repeat(points, k), columns], jnp.zeros(n * k, bool)
    return draft_entries(coords, flags, (n, n), "csr", statuses.HEALTHY, keep=True)


def knn_graph(x: Any, k: int) -> SparseArray:
    """The graph with an edge from each point to its `k` nearest others. The earlier point wins a tie.

    Time grows as the square of the number of points, and memory only in proportion.

    Args:
      x: Points of shape `(n, coordinates)`, after any batch axes.
      k: Fewer than `n`.

    Returns:
      A CSR of Euclidean distances, differentiable in `x`, with capacity `n * k`.

    Raises:
      ValueError: There are not `k` other points.

    Examples:
      >>> js.graph.knn_graph(jnp.array([[0.], [1.], [3.]]), 1).todense().tolist()
      [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 2.0, 0.0]]
    """
    op = "knn_graph"
    x, k = _as_points(op, x), as_size(op, "k", k)
    if k >= max(n := x.shape[-2], 1):
        raise ValueError(f"{op}: k={k} must be less than the number of points, {n}.")
    plain = Batched(without_tangent(x), 2)
    graph = restructure(op, _draft_nearest, [plain], capacity=n * k, bound=None, k=k)
    return revalue(_distances, graph._pattern(), Batched(x, 2))


def _draft_within(x: jax.Array, r: Any) -> Draft:
    x, n = _floats(x), len(x)

    def plan(capacity: int) -> NewPattern:
        chunks, dtype = _chunks(x), index_dtype([n, capacity])
        room = min(capacity, chunks.shape[1] * n)

        def append(state: Any, rows: jax.Array) -> Any:
            indices, count = state
            others = (rows[:, None] != jnp.arange(n, dtype=rows.dtype)[None]) & (rows[:, None] < n)
            near = ~(jnp.sqrt(_squares(x, rows)) > jnp.asarray(r, x.dtype)) & others
            (_, columns), _, found = FromDense(dtype, capacity=room).plan(near)
            indices = scatter(indices, count + jnp.arange(room, dtype=dtype), columns)
            total = count + jnp.minimum(found, np.iinfo(dtype).max - count)
            return (indices, total), near.sum(1, dtype=dtype)

        start = (jnp.full(capacity, n, dtype), jnp.zeros((), dtype))
        (indices, count), lengths = jax.lax.scan(append, start, chunks)
        indptr = jnp.cumulative_sum(lengths.ravel()[:n], dtype=dtype, include_initial=True)
        return NewPattern((jnp.clip(indptr, 0, capacity), indices), (), count)

    def no_values(values: None, maps: Any, capacity: int) -> jax.Array:
        return jnp.zeros(capacity, bool)

    return Draft((n, n), "csr", jnp.int32(statuses.HEALTHY), None, plan, no_values)


def radius_graph(x: Any, r: Any, *, capacity: int | None = None) -> SparseArray:
    """The graph with an edge each way between points that are at most `r` apart.

    Time grows as the square of the number of points, and memory with the edges.

    Args:
      x: Points of shape `(n, coordinates)`, after any batch axes.
      r: A scalar.
      capacity: Slots in the result. By default, its `nnz`. Traced arguments need it, or `auto_jit`.

    Returns:
      A CSR of Euclidean distances, differentiable in `x`, without self-loops.

    Raises:
      CapacityError: The arguments are concrete and the result does not fit. A traced one has `ok` false.

    Examples:
      >>> js.graph.radius_graph(jnp.array([[0.], [1.], [3.]]), 1).todense().tolist()
      [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    op = "radius_graph"
    x, r = _as_points(op, x), without_tangent(as_dense(op, "r", r))
    if jnp.ndim(r) or (is_concrete(r) and not np.asarray(r) >= 0):
        raise ValueError(f"{op}: r must be a scalar of 0 or more, got {r}.")
    operands = [Batched(without_tangent(x), 2), r]
    graph = restructure(op, _draft_within, operands, capacity=capacity, bound=None)
    return revalue(_distances, graph._pattern(), Batched(x, 2))
