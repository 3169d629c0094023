"""What the kernels on graphs share.

A graph is a compressed pattern of `n` rows. It may have `2 n` columns, a matrix and its transpose side
by side, so that column `n + j` is node `j` too. The reference forms pass over all edges in each round.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import Type
from jsparse._kernels.structure.pattern import Pattern

State = TypeVar("State")


def per_node(graph: Pattern) -> Type:
    """The type of an index for each node. It checks the graph."""
    graph.check_compressed()
    if graph.shape[1] not in (graph.shape[0], 2 * graph.shape[0]):
        raise ValueError(f"a pattern of shape {graph.shape} is not a graph.")
    return Type(graph.shape[:1], graph.dtype)


def nodes_of(graph: Pattern) -> jax.Array:
    return jnp.arange(graph.shape[0], dtype=graph.dtype)


def edges_of(graph: Pattern) -> tuple[jax.Array, jax.Array]:
    """Each slot's start and end, which are `n` for padding."""
    n = graph.shape[0]
    starts, columns = graph.coords()
    stored = starts < n
    ends = jnp.where(columns < n, columns, columns - n)
    return starts, jnp.where(stored, ends, n)


def in_rounds(
    step: Callable[[State], tuple[State, jax.Array]], start: State, *, last_round: int
) -> tuple[State, jax.Array]:
    """Repeat `state, changed = step(state)` while it changes, in rounds 0 to `last_round` at most.

    It returns the last such pair. The limit ends the loop even if the indices are damaged.
    """

    def goes_on(carry: tuple[State, jax.Array, jax.Array]) -> jax.Array:
        _, changed, done = carry
        return changed & (done <= last_round)

    def advance(carry: tuple[State, jax.Array, jax.Array]) -> tuple[State, jax.Array, jax.Array]:
        state, _, done = carry
        return *step(state), done + 1

    carry = (start, jnp.asarray(True), jnp.asarray(0))
    state, changed, _ = jax.lax.while_loop(goes_on, advance, carry)
    return state, changed


def until_unchanged(step: Callable[[jax.Array], jax.Array], start: jax.Array) -> jax.Array:
    """Repeat `step` on an array with an item for each node, for at most a round for each."""

    def step_and_compare(old: jax.Array) -> tuple[jax.Array, jax.Array]:
        new = step(old)
        return new, (new != old).any()

    return in_rounds(step_and_compare, start, last_round=len(start))[0]


def spread_least(labels: jax.Array, starts: jax.Array, ends: jax.Array) -> jax.Array:
    """For each node, the least of `labels` among the nodes from which it can be reached."""

    def along_edges(labels: jax.Array) -> jax.Array:
        return scatter(labels, ends, take(labels, starts, len(labels)), "min")

    return until_unchanged(along_edges, labels)
