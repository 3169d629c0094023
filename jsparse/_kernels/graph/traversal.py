"""Searches of a graph. A source out of range gives -1 or NaN throughout."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jsparse._kernels.graph.adjacency import edges_of, in_rounds, nodes_of, per_node
from jsparse._kernels.graph.components import Components
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.floats import two_sum
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.sorting import Argsort


@dataclasses.dataclass(frozen=True)
class BreadthFirst(Kernel, name="breadth_first"):
    """`(graph, source)` to each node's level, and its smallest predecessor in the level before."""

    def results(self, graph: Pattern, source: Type) -> list[Type]:
        expect("the source", source, [], graph.dtype)
        return [per_node(graph)] * 2

    def reference(self, graph: Pattern, source: jax.Array) -> tuple[jax.Array, jax.Array]:
        n = graph.shape[0]
        starts, ends = edges_of(graph)
        nodes = nodes_of(graph)

        def has_frontier(state: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
            levels, _, level = state
            return (levels == level).any()

        def advance(
            state: tuple[jax.Array, jax.Array, jax.Array],
        ) -> tuple[jax.Array, jax.Array, jax.Array]:
            levels, predecessors, level = state
            offers = jnp.where(take(levels, starts, -1) == level, starts, n)
            least = scatter(jnp.full_like(nodes, n), ends, offers, "min")
            new = (least < n) & (levels < 0)
            return jnp.where(new, level + 1, levels), jnp.where(new, least, predecessors), level + 1

        none = jnp.full_like(nodes, -1)
        start = (jnp.where(nodes == source, 0, none), none, jnp.zeros_like(source))
        levels, predecessors, _ = jax.lax.while_loop(has_frontier, advance, start)
        return levels, predecessors

    @Form("cpu")
    def on_cpu(self, graph: Pattern, source: jax.Array) -> Arrays:
        return cpu.call("breadth_first", self.types(graph, source), *graph.leaves, source)


# Lengths of paths, each the sum of its words. They compare by the first word that differs.
Lengths = list[jax.Array]


def _plus_plainly(lengths: Lengths, weights: jax.Array) -> Lengths:
    return [lengths[0] + weights]


def _plus_rounding_up(lengths: Lengths, weights: jax.Array) -> Lengths:
    """In two words, and never too small, so that only a truly negative cycle can shorten a path."""
    high, low = lengths
    high, lost = two_sum(high, weights)
    low, lost = two_sum(low, lost)
    low = jnp.where(lost > 0, jnp.nextafter(low, jnp.full_like(low, jnp.inf)), low)
    return list(two_sum(high, low))


def _bellman_ford(
    plus: Callable[[Lengths, jax.Array], Lengths],
    words: int,
    graph: Pattern,
    weights: jax.Array,
    source: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The distances, the slots that reach the nodes, and whether a distance is still falling."""
    n = graph.shape[0]
    starts, ends = edges_of(graph)
    nodes = nodes_of(graph)
    slots = jnp.arange(graph.capacity, dtype=graph.dtype)

    def relax(state: tuple[Lengths, jax.Array]) -> tuple[tuple[Lengths, jax.Array], jax.Array]:
        lengths, edges = state
        offers = plus([take(word, starts, jnp.inf) for word in lengths], weights)
        # Word by word, keep the offers that are still the least, and see if the old length is too.
        contenders = jnp.where(offers[0] < jnp.inf, ends, n)
        stays = jnp.ones(n, bool)
        least_lengths = []
        for old, offered in zip(lengths, offers, strict=True):
            least = scatter(jnp.where(stays, old, jnp.inf), contenders, offered, "min")
            contenders = jnp.where(offered == take(least, contenders), contenders, n)
            stays &= old == least
            least_lengths.append(least)
        first = scatter(jnp.full_like(nodes, graph.capacity), contenders, slots, "min")
        return (least_lengths, jnp.where(stays, edges, first)), ~stays.all()

    zeros = jnp.zeros(n, weights.dtype)
    lengths = [jnp.where(nodes == source, zeros, jnp.inf), *[zeros] * (words - 1)]
    start = (lengths, jnp.full_like(nodes, -1))
    (lengths, edges), still_falling = in_rounds(relax, start, last_round=n)
    return lengths[0], edges, still_falling


@dataclasses.dataclass(frozen=True)
class ShortestPaths(Kernel, name="shortest_paths"):
    """`(graph, weights, source)` to each node's distance, and the slot of the edge that reaches it.

    A NaN weight, or a negative cycle within reach, gives NaN and -1 throughout.
    """

    def results(self, graph: Pattern, weights: Type, source: Type) -> list[Type]:
        expect("weights", weights, [graph.capacity], *cpu.REAL)
        expect("the source", source, [], graph.dtype)
        return [Type(graph.shape[:1], weights.dtype), per_node(graph)]

    def reference(
        self, graph: Pattern, weights: jax.Array, source: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        distances, edges, still_falling = jax.lax.cond(
            ((weights < 0) & graph.mask()).any(),
            functools.partial(_bellman_ford, _plus_rounding_up, 2),
            functools.partial(_bellman_ford, _plus_plainly, 1),
            graph,
            weights,
            source,
        )
        nodes = nodes_of(graph)
        ok = ~still_falling & (nodes == source).any() & ~(jnp.isnan(weights) & graph.mask()).any()
        return jnp.where(ok, distances, jnp.nan), jnp.where(ok, edges, -1)

    @Form("cpu")
    def on_cpu(self, graph: Pattern, weights: jax.Array, source: jax.Array) -> Arrays:
        results = self.types(graph, weights, source)
        return cpu.call("shortest_paths", results, *graph.leaves, weights, source)


@dataclasses.dataclass(frozen=True)
class CuthillMcKee(Kernel, name="cuthill_mckee"):
    """A symmetric graph to its nodes, a component and a level at a time, by parent and then by degree."""

    def results(self, graph: Pattern) -> Type:
        return per_node(graph)

    def reference(self, graph: Pattern) -> jax.Array:
        """All components advance together, and are then put one after another."""
        n = graph.shape[0]
        starts, ends = edges_of(graph)
        nodes = nodes_of(graph)
        unplaced = jnp.full_like(nodes, n)

        def ranks(*keys: jax.Array) -> jax.Array:
            order = Argsort((max(n, graph.shape[1]),) * len(keys))(keys)
            return scatter(nodes, order, nodes)

        by_degree = ranks(jnp.diff(graph.leaves[0]))
        labels = Components(strong=False)(graph)
        # Each component starts from its node of least degree.
        seeds = take(scatter(unplaced, labels, by_degree, "min"), labels)

        def has_frontier(state: tuple[jax.Array, jax.Array]) -> jax.Array:
            _, parents = state
            return (parents < n).any()

        def place_level(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            places, parents = state
            placed = (places < n).sum(dtype=nodes.dtype)
            places = jnp.where(parents < n, placed + ranks(parents, by_degree), places)
            parents = scatter(unplaced, ends, take(places, starts, n), "min")
            return places, jnp.where(places < n, n, parents)

        start = (unplaced, jnp.where(by_degree == seeds, 0, unplaced))
        places, _ = jax.lax.while_loop(has_frontier, place_level, start)
        return Argsort((n, n))([seeds, places])

    @Form("cpu")
    def on_cpu(self, graph: Pattern) -> Arrays:
        return cpu.call("cuthill_mckee", [self.types(graph)], *graph.leaves)
