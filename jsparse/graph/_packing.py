"""Many small graphs as one."""

from collections.abc import Iterable, Sequence

import jax
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import as_size, index_dtype
from jsparse._core.array import SparseArray, on_device, wrap
from jsparse._kernels.eager.placement import are_plain, place_for
from jsparse._kernels.runtime.host import wait_for
from jsparse._ops.manipulation.block import block_diag
from jsparse.graph._arguments import as_matrices


def _fields_on_host(graphs: Sequence[SparseArray]) -> list[list[np.ndarray]] | None:
    """Each field of all the graphs in NumPy, if they are concrete, healthy and of one kind."""
    leaves = [leaf for A in graphs for leaf in A._flatten()[0]]
    kinds = {(A.format, A.dtype, A.batch_shape) for A in graphs}
    if len(kinds) > 1 or graphs[0].batch_shape or not are_plain(leaves):
        return None
    wait_for(leaves)
    count = len(graphs[0]._fields)
    fields = [list(map(np.asarray, leaves[i::count])) for i in range(count)]
    return None if statuses.error_of(np.array(fields[-1])) else fields


def _packed_on_host(
    first: SparseArray, fields: list[list[np.ndarray]], sizes: np.ndarray, nodes: int, capacity: int
) -> SparseArray:
    """As `block_diag`, in a few steps for all the graphs together."""
    *indptrs, indices_of, values_of, _ = fields
    dtype = index_dtype([nodes, capacity], *indices_of)
    indices, values = np.concatenate(indices_of), np.concatenate(values_of)
    owners = np.repeat(np.arange(len(sizes)), list(map(len, indices_of)))
    # Padding holds the size of its graph, in any format.
    (stored,) = np.nonzero((indices if indptrs else indices[:, 0]) < sizes[owners])
    if len(stored) > capacity:
        raise statuses.too_small("pack", len(stored), capacity)
    owners, first_nodes = owners[stored], np.cumsum(sizes) - sizes

    new_indices = np.full((capacity, *indices.shape[1:]), nodes, dtype)
    new_indices[: len(stored)] = (indices.take(stored, 0).T + first_nodes[owners]).T
    new_values = np.zeros((capacity, *values.shape[1:]), values.dtype)
    new_values[: len(stored)] = values.take(stored, 0)
    leaves = [new_indices]
    if indptrs:
        first_slots = np.searchsorted(owners, np.arange(len(sizes)))
        starts = np.concatenate([indptr[:-1] for indptr in indptrs[0]])
        indptr = np.full(nodes + 1, len(stored), dtype)
        indptr[: len(starts)] = starts + np.repeat(first_slots, sizes)
        leaves.insert(0, indptr)
    shape = (nodes, nodes, *first._dense_shape)
    return wrap(
        first.format, tuple(leaves), new_values, np.array(statuses.HEALTHY, np.int32), shape
    )


def pack(
    graphs: Iterable[SparseArray], *, nodes: int, capacity: int
) -> tuple[SparseArray, jax.Array]:
    """Lay graphs end to end on the diagonal of one matrix, whose shape serves for every minibatch.

    Concrete graphs of one format and dtype are packed on the host, and nothing is compiled.

    Args:
      graphs: Square matrices of any sizes, with the same dense axes for the features of their edges.
      nodes: The rows and columns of the result. Those that no graph needs come last, and are empty.
      capacity: Slots in the result.

    Returns:
      The matrix, in the format of the first graph, and for each node the number of its graph. That is
      `len(graphs)` for a spare node, which `jax.ops.segment_sum` drops.

    Raises:
      TypeError: A graph is not sparse.
      ValueError: There are no graphs, one is not square, their dense axes differ, or they have more
        than `nodes` nodes.
      CapacityError: The patterns are concrete and do not fit. A traced result has `ok` false.

    Examples:
      >>> A, ids = js.graph.pack([js.eye(2), js.eye(1)], nodes=4, capacity=8)
      >>> A, ids
      (COO(float32[4,4], nnz=3, capacity=8), Array([0, 0, 1, 2], dtype=int32))
    """
    op = "pack"
    graphs = [as_matrices(op, A) for A in graphs]
    nodes, capacity = as_size(op, "nodes", nodes), as_size(op, "capacity", capacity)
    if len(features := {A._dense_shape for A in graphs}) != 1:
        raise ValueError(
            f"{op} needs one or more graphs with the same dense axes, got {sorted(features)}."
        )
    sizes = np.array([A._shape[0] for A in graphs])
    if (needed := sizes.sum()) > nodes:
        raise ValueError(
            f"{op}: the graphs have {needed} nodes, but nodes={nodes}. Pass nodes={needed} or more."
        )
    ids = np.repeat(np.arange(len(graphs) + 1, dtype=np.int32), [*sizes, nodes - needed])
    if not (fields := _fields_on_host(graphs)):
        return block_diag(graphs, shape=(nodes, nodes), capacity=capacity), on_device(ids)
    packed = _packed_on_host(graphs[0], fields, sizes, nodes, capacity), ids
    place = place_for([graphs[0].values])
    return jax.tree.map(place.adopt, packed) if place else on_device(packed)
