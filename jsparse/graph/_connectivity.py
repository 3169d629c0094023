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
from jsparse._kernels.graph.components import Components, SpanningForest
from jsparse._kernels.graph.traversal import CuthillMcKee
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.runtime.segments import accumulator
from jsparse._ops.elementwise.binary import add
from jsparse.graph._arguments import as_graph, as_matrices, check_if_concrete, check_weights


@constant_folded
@batched_jit
def _components(A: SparseArray, *, strong: bool) -> tuple[jax.Array, jax.Array]:
    edges = A._kernel_pattern.in_layout(compressed=True)
    labels = jnp.where(A._ok(), Components(strong)(edges), -1)
    count = jnp.where(A._ok(), labels.max(initial=-1) + 1, -1)
    return count, labels


def connected_components(
    A: SparseArray, *, connection: str = "weak"
) -> tuple[jax.Array, jax.Array]:
    """Find the sets of nodes that are joined to each other.

    Args:
      A: A square matrix, or a batch of them. Its weights play no part.
      connection: `"weak"` ignores the edges' directions. `"strong"` needs a path each way.

    Returns:
      The number of components, and an integer label for each node. Components are numbered in the
      order of their smallest nodes. If a traced `A` has failed, all are -1.

    Raises:
      TypeError: `A` is not sparse.
      ValueError: `A` is not square, or `connection` is neither of those.

    Examples:
      >>> js.graph.connected_components(js.eye(3, k=2))
      (Array(2, dtype=int32), Array([0, 1, 0], dtype=int32))
    """
    op = "connected_components"
    if connection not in ("weak", "strong"):
        raise ValueError(f"{op}: connection must be 'weak' or 'strong', got {connection!r}.")
    A = check_if_concrete(as_matrices(op, A))
    # A CSC is read as its transpose, which has the same components.
    return _components(A._pattern(), strong=connection == "strong")


def _order_keys(weights: jax.Array) -> jax.Array:
    """Unsigned integers in the order of the weights. NaN is the least, so that it shows in the tree."""
    width = max(32, 8 * weights.dtype.itemsize)
    sign = np.array(1 << (width - 1), f"uint{width}")
    if jnp.issubdtype(weights.dtype, jnp.floating):
        bits = weights.astype(accumulator(weights.dtype)).view(sign.dtype)
        # The bits of a negative float rise with its magnitude, so they are flipped.
        keys = jnp.where(bits < sign, bits | sign, ~bits)
        return jnp.where(jnp.isnan(weights), 0, keys)
    if jnp.issubdtype(weights.dtype, jnp.signedinteger):
        return weights.astype(f"int{width}").view(sign.dtype) ^ sign
    return weights.astype(sign.dtype)


def _draft_forest(A: SparseArray, weights: jax.Array) -> Draft:
    in_forest = SpanningForest()(A._kernel_pattern, _order_keys(weights))
    return draft_retained(A, in_forest)


def minimum_spanning_tree(A: SparseArray) -> SparseArray:
    """The forest of least weight that spans the undirected graph.

    Of `A[i, j]` and `A[j, i]` the lighter counts. In a tie, the edge that is earlier by rows wins.

    Args:
      A: A square matrix of real weights, which may be zero or negative.

    Returns:
      The entries of `A` that are in the forest, each edge once, and differentiable. It has the shape,
      dtype and format of `A`, but a `BSR` gives CSR. The capacity is its `nnz`, or if `A` is traced
      the smaller of `n - 1` and `A.capacity`.

    Raises:
      TypeError: `A` is not sparse, is complex, or has dense axes.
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
    forest = restructure(op, _draft_forest, operands, capacity=None, bound=bound)
    return to_format(forest, A.format)


def _true_where_stored(A: SparseArray) -> jax.Array:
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
      An integer permutation `p` of shape `(n,)`, to be used as `A[p][:, p]`. If a traced `A` has
      failed, all are -1.

    Raises:
      TypeError: `A` is not sparse.
      ValueError: `A` is not square.

    Examples:
      >>> js.graph.reverse_cuthill_mckee(js.asarray([[0, 0, 1], [0, 0, 1], [0, 0, 0]]))
      Array([1, 2, 0], dtype=int32)
    """
    A = check_if_concrete(as_graph("reverse_cuthill_mckee", A))
    edges = revalue(_true_where_stored, A._pattern())
    both_ways = add(edges, swap_matrix_axes(edges))
    return _reversed_order(both_ways._pattern())
