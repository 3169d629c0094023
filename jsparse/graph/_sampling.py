"""Parts of a graph, in static shapes. Node `n` is padding, and has no edges."""

from typing import Any, cast

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import as_indices, as_size, check_range
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched
from jsparse._core.convert import in_format, to_format
from jsparse._core.coordinates import in_range
from jsparse._core.dtypes import working_floats
from jsparse._core.entries import draft_entries, draft_retained
from jsparse._core.formats import CSR
from jsparse._core.restructure import Draft, restructure
from jsparse._kernels.graph.subsets import Subsets, WeightedSubsets
from jsparse._kernels.runtime import segments
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._kernels.structure.move import Gather
from jsparse._ops.indexing.take import take
from jsparse._ops.manipulation.concatenate import pad
from jsparse.graph._arguments import as_matrices, check_weights


def _as_nodes(op: str, nodes: Any, n: int) -> Any:
    nodes = as_indices(op, "nodes", nodes)
    if nodes.ndim != 1:
        raise ValueError(f"{op}: nodes must be a vector, got shape {nodes.shape}.")
    check_range(op, "nodes", nodes, n + 1)
    return nodes


def _status_with(A: SparseArray, nodes: jax.Array) -> jax.Array:
    """The status of `A`, or a failure if one of `nodes` is out of range."""
    valid = in_range([nodes], (A._shape[0] + 1,))
    return statuses.combine(A.status, statuses.unless(valid, statuses.BAD_INDEX))


def _uniform_slots(indptr: jax.Array, nodes: jax.Array, key: jax.Array, fanout: int) -> jax.Array:
    starts = segments.take(indptr, nodes, -1)
    ends = segments.take(indptr, nodes + 1, -1)
    degrees = jnp.maximum(ends - starts, 0)
    bits = jax.random.bits(key, (len(nodes), fanout), "uint32")
    places = Subsets()(degrees, bits)
    return jnp.where(places < 0, -1, starts[:, None] + places)


def _draft_sample(
    A: SparseArray, nodes: jax.Array, key: jax.Array, weights: jax.Array | None, *, fanout: int
) -> Draft:
    indptr = A._index_leaves[0]
    status = _status_with(A, nodes)
    if weights is None:
        slots = _uniform_slots(indptr, nodes, key, fanout)
    else:
        seeds = jax.random.bits(key, (len(nodes), 2), "uint32")
        draw = WeightedSubsets(fanout)
        slots, are_sound = draw(indptr, working_floats(weights), nodes.astype(indptr.dtype), seeds)
        status = statuses.combine(status, statuses.unless(are_sound, statuses.BAD_WEIGHT))
    slots = slots.ravel()
    rows = jnp.repeat(jnp.arange(len(nodes), dtype=indptr.dtype), fanout)
    columns = Gather(distinct=False)(slots, (A.indices,), True)
    values = Gather(distinct=False)(slots, (A.values,), True)
    shape = (len(nodes), A._shape[1])
    return draft_entries(
        [rows, columns], values, shape, "csr", status, keep=slots >= 0, order=(0, 1)
    )


def sample_neighbors(
    key: jax.Array, A: SparseArray, nodes: Any, fanout: int, *, weighted: bool = False
) -> CSR:
    """Up to `fanout` edges out of each of `nodes`, drawn without replacement.

    Args:
      key: A random key.
      A: A matrix. As CSR, the time follows the sample and not the graph.
      nodes: Rows of `A`, which may repeat. `len(A)` is padding, so the `indices` of one hop of a
        square `A` are the `nodes` of the next.
      fanout: The most edges to draw for each node.
      weighted: Whether an edge's chance at each draw is in proportion to its weight, and not uniform.
        One of weight 0 is then never drawn, and the time follows all the edges of `nodes`.

    Returns:
      A CSR with a row for each of `nodes`, the columns and dtype of `A`, and capacity
      `len(nodes) * fanout`.

    Raises:
      IndexError: A concrete node is out of range. A traced one makes `ok` false instead.
      TypeError: `A` is not sparse, `nodes` are not integers, `fanout` is not a concrete integer, or
        `weighted` is true and an edge has no single real weight.
      ValueError: `A` is no matrix, `nodes` is no vector, or `fanout` is negative. Or `weighted` is true,
        and an edge of `nodes` has a weight that is negative or not finite; if traced, `ok` is false.

    Examples:
      >>> js.graph.sample_neighbors(jax.random.key(0), js.eye(3, k=1), [0, 2], 2).indices
      Array([1, 3, 3, 3], dtype=int32)
    """
    op = "sample_neighbors"
    A = to_format(as_matrices(op, A, square=False), "csr")
    nodes = _as_nodes(op, nodes, A._shape[0])
    fanout = as_size(op, "fanout", fanout)
    if weighted:
        check_weights(op, A)
    operands = [A, nodes, key, Batched(without_tangent(A.values), 1) if weighted else None]
    capacity = len(nodes) * fanout
    edges = restructure(op, _draft_sample, operands, capacity=capacity, bound=None, fanout=fanout)
    message = f"{op}: the weights of the nodes' edges must be finite, and 0 or more."
    statuses.raise_if_known(edges.status, statuses.BAD_WEIGHT, message)
    return cast(CSR, edges)


def _draft_edges_among(A: SparseArray, nodes: jax.Array) -> Draft:
    chosen = segments.scatter(jnp.zeros(A._shape[0], bool), nodes, True)
    from_chosen, to_chosen = (segments.take(chosen, index, False) for index in A._coords())
    return draft_retained(A._replace(status=_status_with(A, nodes)), from_chosen & to_chosen)


def subgraph(A: SparseArray, nodes: Any, *, capacity: int | None = None) -> SparseArray:
    """`A[nodes][:, nodes]`: the edges among `nodes`, numbered by their places there.

    Args:
      A: A square matrix.
      nodes: Its nodes, in any order. `len(A)` is padding, and gives an empty row and column.
      capacity: Slots in the result. By default, its `nnz`. If traced, the smaller of `A.capacity` and
        `len(nodes) ** 2`, which is enough unless nodes repeat.

    Returns:
      A square matrix of `len(nodes)` rows, with the dtype and format of `A`, but a `BSR` gives CSR.

    Raises:
      IndexError: A concrete node is out of range. A traced one makes `ok` false instead.
      TypeError: `A` is not sparse, or `nodes` are not integers.
      ValueError: `A` is not square, or `nodes` is no vector.
      CapacityError: The pattern is concrete and does not fit. A traced result has `ok` false.

    Examples:
      >>> js.graph.subgraph(js.eye(3, k=1), [2, 1, 3]).todense().tolist()
      [[0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    op = "subgraph"
    A = as_matrices(op, A)
    nodes = _as_nodes(op, nodes, A._shape[0])
    row_axis = len(A.batch_shape)
    column_axis = row_axis + 1
    bound = min(A.capacity, len(nodes) ** 2)
    is_traced = not is_concrete((A._index_leaves, nodes))
    if is_traced and capacity is None:
        capacity = bound
    # Once only the edges among the nodes are left, no step has more entries than the result.
    among = restructure(op, _draft_edges_among, [A, nodes], capacity=None, bound=bound)
    # The padding node gets an empty row and column to be taken.
    widths = [(0, 1) if axis in (row_axis, column_axis) else (0, 0) for axis in range(A.ndim)]
    rows = take(pad(among, widths), nodes, row_axis, capacity=capacity if is_traced else None)
    return in_format(take(rows, nodes, column_axis, capacity=capacity), A.format)
