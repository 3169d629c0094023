"""Breadth-first search and shortest paths."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_indices, check_range
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.convert import swap_matrix_axes
from jsparse._core.values import nan_unless
from jsparse._kernels.jax_compat import is_concrete, without_tangent
from jsparse._kernels.segments import accumulator, take, with_derivative_of
from jsparse._kernels.traversal import BreadthFirst, ShortestPaths
from jsparse._ops.manipulation.concatenate import concatenate
from jsparse.graph._arguments import as_graph, check_concrete, check_weights


def _walkable(op: str, A: Any, sources: Any, directed: bool) -> tuple[SparseArray, Any]:
    """The graph, beside its transpose if edges go both ways, and the checked sources."""
    A, sources = check_concrete(as_graph(op, A)), as_indices(op, "the sources", sources)
    check_range(op, "the sources", sources, A._shape[0])
    return A if directed else concatenate([A, swap_matrix_axes(A)], len(A.batch_shape) + 1), sources


def _from_each(search: Any, A: SparseArray, sources: jax.Array) -> Any:
    flat = jnp.clip(sources.ravel(), -1, A._shape[0]).astype(A.indices.dtype)
    return tuple(x.reshape(*sources.shape, A._shape[0]) for x in jax.vmap(search)(flat))


@batched_jit
def _levels(A: SparseArray, sources: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _from_each(
        lambda s: BreadthFirst()(A._kernel_pattern, jnp.where(A._ok(), s, -1)), A, sources
    )


def breadth_first(
    A: SparseArray, source: Any, *, directed: bool = True
) -> tuple[jax.Array, jax.Array]:
    """Count the edges from a node to every other.

    Args:
      A: A square matrix, whose values play no part.
      source: A node, or an array of them, whose axes then lead the results.
      directed: If false, edges can be walked both ways.

    Returns:
      Each node's level, and its smallest predecessor in the level before, or -1 where there is none.

    Raises:
      IndexError: A concrete source is out of range. With a traced one, even its own level is -1.

    Examples:
      >>> js.graph.breadth_first(js.eye(3, k=1), 1)
      (Array([-1,  0,  1], dtype=int32), Array([-1, -1,  1], dtype=int32))
    """
    graph, sources = _walkable("breadth_first", A, source, directed)
    return _levels(graph._pattern(), sources)


def _sums_to_root(lengths: jax.Array, parents: jax.Array) -> jax.Array:
    """The sum of `lengths` from each node of a tree up to the root, by jumps that double."""

    def jump(state: Any, _: None) -> Any:
        sums, ancestors = state
        return (sums + take(sums, ancestors), take(ancestors, ancestors, -1)), None

    return jax.lax.scan(jump, (lengths, parents), length=len(lengths).bit_length())[0][0]


@batched_jit
def _distances(A: SparseArray, sources: jax.Array) -> tuple[jax.Array, jax.Array]:
    dtype = jnp.exp(A.values[:0]).dtype
    weights, starts = A.values.astype(accumulator(dtype)), A._coords()[0]

    def search(source: jax.Array) -> tuple[jax.Array, jax.Array]:
        source = jnp.where(A._ok(), source, -1)
        distances, edges = ShortestPaths()(
            A._kernel_pattern, jax.lax.stop_gradient(weights), source
        )
        parents = take(starts, edges, -1)
        ok = ~jnp.isnan(distances[:1]).any()
        along = nan_unless(ok, lambda w: _sums_to_root(take(w, edges), parents), weights)
        return with_derivative_of(distances, along).astype(dtype), parents

    return _from_each(search, A, sources)


def shortest_path(
    A: SparseArray, sources: Any, *, directed: bool = True, return_predecessors: bool = False
) -> Any:
    """The least sum of weights along a path from each source to every node.

    A distance's gradient is 1 on the edges of one shortest path.

    Args:
      A: A square matrix of real weights, which may be zero or negative.
      sources: A node, or an array of them.
      directed: If false, edges can be walked both ways, so a negative one is a negative cycle.
      return_predecessors: Whether to return the node before each on its path too, or -1.

    Returns:
      Float distances of shape `(*sources.shape, n)`, `inf` where there is no path.

    Raises:
      ValueError: A weight is NaN, or a negative cycle can be reached. If traced, that source's
        distances are NaN instead.
      IndexError: A concrete source is out of range. A traced one's distances are NaN.

    Examples:
      >>> js.graph.shortest_path(js.asarray([[0, 1, 5], [0, 0, 2], [0, 0, 0]]), [0, 2]).tolist()
      [[0.0, 1.0, 3.0], [inf, inf, 0.0]]
    """
    op = "shortest_path"
    graph, sources = _walkable(op, A, sources, directed)
    check_weights(op, graph)
    distances, predecessors = _distances(graph, sources)
    if (
        is_concrete(plain := without_tangent(distances))
        and np.isnan(np.asarray(plain)[..., :1]).any()
    ):
        raise ValueError(f"{op}: a source can reach a negative cycle, or a weight is NaN.")
    return (distances, predecessors) if return_predecessors else distances
