"""Connected components and spanning forests."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.graph.adjacency import (
    edges_of,
    in_rounds,
    nodes_of,
    per_node,
    spread_least,
    until_unchanged,
)
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.structure.pattern import Pattern


def _join_sets(roots: jax.Array, starts: jax.Array, ends: jax.Array) -> jax.Array:
    """The smallest node of each node's set, once these edges join the sets that `roots` name."""

    def hook(roots: jax.Array) -> jax.Array:
        a, b = take(roots, starts, len(roots)), take(roots, ends, len(roots))
        parents = scatter(roots, jnp.maximum(a, b), jnp.minimum(a, b), "min")
        return until_unchanged(lambda x: take(x, x), parents)

    return until_unchanged(hook, roots)


def _strong_roots(nodes: jax.Array, starts: jax.Array, ends: jax.Array) -> jax.Array:
    """Nodes of one component are reached from, and reach, the same smallest node. Other edges are cut."""
    n = len(nodes)

    def split(state: tuple[jax.Array, jax.Array]) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        live, _ = state
        tails, heads = jnp.where(live, starts, n), jnp.where(live, ends, n)
        forward = spread_least(nodes, tails, heads)
        backward = spread_least(nodes, heads, tails)
        same = take(forward, starts) == take(forward, ends)
        same &= take(backward, starts) == take(backward, ends)
        return (live & same, forward), (live & ~same).any()

    (_, roots), _ = in_rounds(split, (starts < n, nodes), last_round=n)
    return roots


@dataclasses.dataclass(frozen=True)
class Components(Kernel, name="components"):
    """A graph to each node's component. They are numbered in the order of their smallest nodes."""

    strong: bool

    def results(self, graph: Pattern) -> Type:
        return per_node(graph)

    def reference(self, graph: Pattern) -> jax.Array:
        nodes = nodes_of(graph)
        find_roots = _strong_roots if self.strong else _join_sets
        roots = find_roots(nodes, *edges_of(graph))
        root_numbers = jnp.cumsum(roots == nodes, dtype=nodes.dtype) - 1
        return take(root_numbers, roots)

    @Form("cpu")
    def on_cpu(self, graph: Pattern) -> Arrays:
        kernel = "strong_components" if self.strong else "weak_components"
        return cpu.call(kernel, [self.types(graph)], *graph.leaves)


@dataclasses.dataclass(frozen=True)
class SpanningForest(Kernel, name="spanning_forest"):
    """`(graph, unsigned keys)` to flags at the edges of the least forest. Earlier slots win a tie."""

    def results(self, graph: Pattern, keys: Type) -> Type:
        per_node(graph)
        expect("keys", keys, [graph.capacity], "uint32", "uint64")
        return Type(keys.shape, bool)

    def reference(self, graph: Pattern, keys: jax.Array) -> jax.Array:
        """Borůvka's algorithm: in each round every tree takes the least edge that leaves it."""
        n, size = graph.shape[0], graph.capacity
        ranks = jnp.arange(size, dtype=graph.dtype)
        order = jax.lax.sort([keys, ranks], num_keys=1)[1]
        starts, ends = (take(x, order) for x in edges_of(graph))

        def grow(
            state: tuple[jax.Array, jax.Array],
        ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
            roots, taken = state
            a, b = take(roots, starts, n), take(roots, ends, n)
            offers = jnp.where(a != b, ranks, size)
            least = scatter(jnp.full_like(roots, size), a, offers, "min")
            least = scatter(least, b, offers, "min")
            roots = _join_sets(roots, take(starts, least, n), take(ends, least, n))
            taken = scatter(taken, take(order, least, -1), True)
            return (roots, taken), (least < size).any()

        start = (nodes_of(graph), jnp.zeros(size, bool))
        (_, taken), _ = in_rounds(grow, start, last_round=n.bit_length())
        return taken

    @Form("cpu")
    def on_cpu(self, graph: Pattern, keys: jax.Array) -> Arrays:
        return cpu.call("spanning_forest", [self.types(graph, keys)], *graph.leaves, keys)
