"""What the kernels on graphs share.

A graph is a compressed pattern of `n` rows. It may have `2 n` columns, a matrix and its transpose side
by side, so that column `n + j` is node `j` too. The reference forms pass over all edges in each round.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import scatter, take
from jsparse._kernels.table import Type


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
    n, (starts, ends) = graph.shape[0], graph.coords()
    return starts, jnp.where(starts < n, jnp.where(ends < n, ends, ends - n), n)


def until_unchanged(step: Callable[[jax.Array], jax.Array], start: jax.Array) -> jax.Array:
    """Repeat `step` on an array with an item for each node, for at most a round for each."""

    def again(state: Any) -> Any:
        new = step(state[0])
        return new, (new != state[0]).any(), state[2] + 1

    return jax.lax.while_loop(lambda s: s[1] & (s[2] <= len(start)), again, (start, True, 0))[0]


def spread_least(labels: jax.Array, starts: jax.Array, ends: jax.Array) -> jax.Array:
    """For each node, the least of `labels` among the nodes from which it can be reached."""
    return until_unchanged(lambda x: scatter(x, ends, take(x, starts, len(x)), "min"), labels)
