"""Components, spanning trees and orderings."""

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.convert import swap_matrix_axes, to_format
from jsparse._core.entries import draft_retained
from jsparse._core.restructure import Draft, restructure
from jsparse._core.values import revalue
from jsparse._kernels.components import Components, SpanningForest
from jsparse._kernels.jax_compat import without_tangent
from jsparse._kernels.segments import accumulator
from jsparse._kernels.traversal import CuthillMcKee
from jsparse._ops.elementwise.binary import add
from jsparse.graph._arguments import as_graph, as_matrices, check_concrete, check_weights


@constant_folded
@batched_jit
def _components(A: SparseArray, *, strong: bool) -> tuple[jax.Array, jax.Array]:
    labels = jnp.where(
        A._ok(), Components(strong)(A._kernel_pattern.in_layout(compressed=True)), -1
    )
    return jnp.where(A._ok(), labels.max(initial=-1) + 1, -1), labels


def connected_components(
    A: SparseArray, *, connection: str = "weak"
) -> tuple[jax.Array, jax.Array]:
    """Find the sets of nodes that are joined to each other.

    Args:
      A: A square matrix.
      connection: `"weak"` ignores the edges' directions. `"strong"` needs a path each way.

    Returns:
      The number of components, and each node's. They are numbered in the order of their smallest
      nodes. If a traced `A` has failed, all are -1.

    Raises:
      ValueError: `A` is not square, or `connection` is neither of those.

    Examples:
      >>> js.graph.connected_components(js.eye(3, k=2))
      (Array(2, dtype=int32), Array([0, 1, 0], dtype=int32))
    """
    op = "connected_components"
    if connection not in ("weak", "strong"):
        raise ValueError(f"{op}: connection must be 'weak' or 'strong', got {connection!r}.")
    # A CSC is read as its transpose, which has the same components.
    return _components(check_concrete(as_matrices(op, A))._pattern(), strong=connection == "strong")


def _order_keys(weights: jax.Array) -> jax.Array:
    """Unsigned integers in the order of the weights. NaN is the least, so that it shows in the tree."""
    width = max(32, 8 * weights.dtype.itemsize)
    sign = np.array(1 << width - 1, f"uint{width}")
    if jnp.issubdtype(weights.dtype, jnp.floating):
        bits = weights.astype(accumulator(weights.dtype)).view(sign.dtype)
        return jnp.where(jnp.isnan(weights), 0, jnp.where(bits < sign, bits | sign, ~bits))
    if jnp.issubdtype(weights.dtype, jnp.signedinteger):
        return weights.astype(f"int{width}").view(sign.dtype) ^ sign
    return weights.astype(sign.dtype)


def _draft_forest(A: SparseArray, weights: jax.Array) -> Draft:
    return draft_retained(A, SpanningForest()(A._kernel_pattern, _order_keys(weights)))


def minimum_spanning_tree(A: SparseArray) -> SparseArray:
    """The forest of least weight that spans the undirected graph.

    Of `A[i, j]` and `A[j, i]` the lighter counts. In a tie, the edge that is earlier by rows wins.

    Args:
      A: A square matrix of real weights, which may be zero or negative.

    Returns:
      The entries of `A` that are in the forest, each edge once, and differentiable. The capacity is
      its `nnz`, or `n - 1` if `A` is traced.

    Raises:
      ValueError: `A` is not square.

    Examples:
      >>> js.graph.minimum_spanning_tree(js.asarray([[0, 1, 5], [0, 0, 2], [0, 0, 0]])).values
      Array([1, 2], dtype=int32)
    """
    op = "minimum_spanning_tree"
    A = as_matrices(op, A)
    check_weights(op, A)
    graph = to_format(A, "csr")
    operands = [graph, Batched(without_tangent(graph.values), 1)]
    bound = min(A.capacity, max(A._shape[0] - 1, 0))
    return to_format(restructure(op, _draft_forest, operands, capacity=None, bound=bound), A.format)


def _flags(A: SparseArray) -> jax.Array:
    return A._mask()


@constant_folded
@batched_jit
def _reversed_order(A: SparseArray) -> jax.Array:
    return jnp.where(A._ok(), CuthillMcKee()(A._kernel_pattern)[::-1], -1)


def reverse_cuthill_mckee(A: SparseArray) -> jax.Array:
    """An order of the nodes that brings the entries near the diagonal.

    Args:
      A: A square matrix. The pattern of `A + A.T` is what counts.

    Returns:
      A permutation `p`, to be used as `A[p][:, p]`. If a traced `A` has failed, all are -1.

    Raises:
      ValueError: `A` is not square.

    Examples:
      >>> js.graph.reverse_cuthill_mckee(js.asarray([[0, 0, 1], [0, 0, 1], [0, 0, 0]]))
      Array([1, 2, 0], dtype=int32)
    """
    edges = revalue(_flags, check_concrete(as_graph("reverse_cuthill_mckee", A))._pattern())
    return _reversed_order(add(edges, swap_matrix_axes(edges))._pattern())
