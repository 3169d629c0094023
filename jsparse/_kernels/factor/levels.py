"""Substitution on an accelerator, where all the unknowns that are ready go in one step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.segments import scatter, segment_sum, take
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.search import Search

# A step handles at most one in this many entries, so that a narrow level costs little.
# A solve thus takes a step for each level of the dependency graph, and at most this many more.
EXTRA_STEPS = 64
_LEAST_WINDOW = 1024


class _Queue(NamedTuple):
    """The unknowns that are solved, in that order, with their entries numbered end to end."""

    unknowns: jax.Array
    starts: jax.Array  # Each one's first number. Places not in use hold the capacity.
    length: jax.Array
    entries: jax.Array

    def extended(self, unknowns: jax.Array, ready: jax.Array, lengths: jax.Array) -> "_Queue":
        """The queue with those `unknowns` that are `ready`, which have `lengths` entries."""
        dtype = lengths.dtype
        lengths = jnp.where(ready, lengths, 0)
        places = jnp.where(ready, self.length + jnp.cumsum(ready, dtype=dtype) - 1, -1)
        starts = self.entries + jnp.cumsum(lengths, dtype=dtype) - lengths
        return _Queue(
            scatter(self.unknowns, places, unknowns),
            scatter(self.starts, places, starts),
            self.length + ready.sum(dtype=dtype),
            self.entries + lengths.sum(dtype=dtype),
        )


def eliminate(indptr: jax.Array, targets: jax.Array, factors: jax.Array, b: jax.Array) -> jax.Array:
    """`b`, after `b[target] -= factor * b[j]` for each entry of each `j`, once `b[j]` is final.

    `indptr` groups the entries by `j`. One whose target is negative is left out.
    """
    n, capacity, dtype = len(b), len(targets), targets.dtype
    window_size = max(_LEAST_WINDOW, (capacity + EXTRA_STEPS - 1) // EXTRA_STEPS)
    window = jnp.arange(min(capacity, window_size), dtype=dtype)
    lengths = jnp.clip(jnp.diff(indptr), 0, capacity)

    def step(state: tuple) -> tuple:
        done, queue, waiting, b = state
        numbers = done + window
        available = window < queue.entries - done
        starts = Pattern((queue.starts[:, None],), (capacity,))
        started, _ = Search()(starts, [numbers + 1])
        place = started - 1
        source = take(queue.unknowns, place)
        slots = jnp.where(available, take(indptr, source) + numbers - take(queue.starts, place), -1)
        target = take(targets, slots, -1)
        b = scatter(b, target, -take(factors, slots)[:, None] * take(b, source), "add")
        waiting = scatter(waiting, target, -1, "add")
        # Of the entries that have just finished an unknown, one claims it.
        finished = jnp.where(take(waiting, target, 1) == 0, target, -1)
        waiting = scatter(waiting, finished, ~window, "min")
        claimed = take(waiting, finished) == ~window
        queue = queue.extended(target, claimed, take(lengths, target))
        return done + available.sum(dtype=dtype), queue, waiting, b

    def goes_on(state: tuple) -> jax.Array:
        done, queue, _, _ = state
        return done < jnp.minimum(queue.entries, capacity)

    zero = jnp.zeros((), dtype)
    # For each unknown, the entries that have yet to change it.
    waiting = segment_sum(jnp.ones_like(targets), targets, n)
    queue = _Queue(jnp.zeros(n, dtype), jnp.full(n, capacity, dtype), zero, zero)
    queue = queue.extended(jnp.arange(n, dtype=dtype), waiting == 0, lengths)
    *_, solution = jax.lax.while_loop(goes_on, step, (zero, queue, waiting, b))
    return solution
