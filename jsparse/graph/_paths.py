"""Breadth-first search and shortest paths."""

from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_indices, check_range
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.convert import swap_matrix_axes
from jsparse._core.dtypes import inexact_dtype, working_floats
from jsparse._core.values import nan_unless
from jsparse._kernels.graph.traversal import BreadthFirst, ShortestPaths
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._ops.manipulation.concatenate import concatenate
from jsparse.graph._arguments import as_graph, check_if_concrete, check_weights


def _walkable(op: str, A: Any, sources: Any, directed: bool) -> tuple[SparseArray, Any]:
    """The graph, beside its transpose if edges go both ways, and the checked sources."""
    A = check_if_concrete(as_graph(op, A))
    sources = as_indices(op, "the sources", sources)
    check_range(op, "the sources", sources, A._shape[0])
    if not directed:
        A = concatenate([A, swap_matrix_axes(A)], len(A.batch_shape) + 1)
    return A, sources


def _from_each(search: Any, A: SparseArray, sources: jax.Array) -> Any:
    """The results of `search` for each of `sources`, whose axes lead."""
    flat = jnp.clip(sources.ravel(), -1, A._shape[0]).astype(A.indices.dtype)
    return tuple(x.reshape(*sources.shape, A._shape[0]) for x in jax.vmap(search)(flat))


@batched_jit
def _levels(A: SparseArray, sources: jax.Array) -> tuple[jax.Array, jax.Array]:
    def search(source: jax.Array) -> tuple[jax.Array, jax.Array]:
        return BreadthFirst()(A._kernel_pattern, jnp.where(A._ok(), source, -1))

    return _from_each(search, A, sources)


def breadth_first(
    A: SparseArray, source: Any, *, directed: bool = True
) -> tuple[jax.Array, jax.Array]:
    """Count the edges from a node to every other.

    Args:
      A: A square matrix, whose weights play no part.
      source: A node, or an array of them, whose axes then lead the results.
      directed: If false, edges can be walked both ways.

    Returns:
      Each node's level, and its smallest predecessor in the level before, or -1 where there is none.
      Both are integers of shape `(*source.shape, n)`. If a traced `A` has failed, all are -1.

    Raises:
      IndexError: A concrete source is out of range. With a traced one, even its own level is -1.
      TypeError: `A` is not sparse, or `source` is not integers.
      ValueError: `A` is not square.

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

    (sums, _), _ = jax.lax.scan(jump, (lengths, parents), length=len(lengths).bit_length())
    return sums


@batched_jit
def _distances(A: SparseArray, sources: jax.Array) -> tuple[jax.Array, jax.Array]:
    weights = working_floats(A.values)
    edge_starts = A._coords()[0]

    def search(source: jax.Array) -> tuple[jax.Array, jax.Array]:
        source = jnp.where(A._ok(), source, -1)
        fixed_weights = jax.lax.stop_gradient(weights)
        distances, last_edges = ShortestPaths()(A._kernel_pattern, fixed_weights, source)
        parents = take(edge_starts, last_edges, -1)
        ok = ~jnp.isnan(distances[:1]).any()
        # The kernel has no derivative, so that comes from adding up its paths again.
        path_sums = nan_unless(ok, lambda w: _sums_to_root(take(w, last_edges), parents), weights)
        distances = with_derivative_of(distances, path_sums)
        return distances.astype(inexact_dtype(A.dtype)), parents

    return _from_each(search, A, sources)


@overload
def shortest_path(
    A: SparseArray,
    sources: Any,
    *,
    directed: bool = True,
    return_predecessors: Literal[False] = False,
) -> jax.Array: ...
@overload
def shortest_path(
    A: SparseArray, sources: Any, *, directed: bool = True, return_predecessors: Literal[True]
) -> tuple[jax.Array, jax.Array]: ...
@overload
def shortest_path(
    A: SparseArray, sources: Any, *, directed: bool = True, return_predecessors: bool
) -> jax.Array | tuple[jax.Array, jax.Array]: ...
def shortest_path(
    A: SparseArray, sources: Any, *, directed: bool = True, return_predecessors: bool = False
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """The least sum of weights along a path from each source to every node.

    A distance's gradient is 1 on the edges of one shortest path. Rounding along a path never makes a
    cycle count as negative.

    Args:
      A: A square matrix of real weights, which may be zero or negative.
      sources: A node, or an array of them.
      directed: If false, edges can be walked both ways, so a negative one is a negative cycle.
      return_predecessors: Whether to return the node before each on its path too, or -1.

    Returns:
      Float distances of shape `(*sources.shape, n)`, `inf` where there is no path. With
      `return_predecessors`, a pair of those and integers of that shape.

    Raises:
      IndexError: A concrete source is out of range. A traced one's distances are NaN.
      TypeError: `A` is not sparse, is complex or has dense axes, or `sources` are not integers.
      ValueError: `A` is not square. Also if a weight is NaN or a negative cycle can be reached; if
        traced, that source's distances are NaN instead.

    Examples:
      >>> js.graph.shortest_path(js.asarray([[0, 1, 5], [0, 0, 2], [0, 0, 0]]), [0, 2]).tolist()
      [[0.0, 1.0, 3.0], [inf, inf, 0.0]]
    """
    op = "shortest_path"
    graph, sources = _walkable(op, A, sources, directed)
    check_weights(op, graph)
    distances, predecessors = _distances(graph, sources)
    primal = without_tangent(distances)
    if is_concrete(primal) and np.isnan(to_numpy(primal)[..., :1]).any():
        raise ValueError(f"{op}: a source can reach a negative cycle, or a weight is NaN.")
    return (distances, predecessors) if return_predecessors else distances
