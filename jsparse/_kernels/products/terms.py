"""Visiting the terms of a product of compressed patterns in plain JAX, a chunk at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.segments import take
from jsparse._kernels.structure.index import expand
from jsparse._kernels.structure.pattern import Pattern

# Terms in a chunk. On an accelerator it grows with the operands, up to the larger number.
CHUNK = 1 << 16
_LARGEST_CHUNK = 1 << 24

State = TypeVar("State")


def fold_terms(
    a: Pattern, b: Pattern, size: int, step: Callable[..., State], state: State
) -> State:
    """Fold `step(state, p, q, row, column)` over the terms of `a @ b`, `size` at a time, by rows.

    `p` and `q` are slots of `a` and `b`. A chunk's unused places have `row` out of range.
    The count of all terms may not fit an index, so it is never formed.
    """
    a_indptr, a_columns = a.leaves
    b_indptr, b_columns = b.leaves
    dtype, m = a.dtype, a.shape[0]
    rows = expand(a_indptr, a.capacity)
    # Each entry of `a` makes a term with every entry in one row of `b`.
    starts = take(b_indptr[:-1], a_columns)
    stored = rows < m
    lengths = jnp.clip(take(b_indptr[1:], a_columns) - starts, 0, b.capacity)
    lengths = jnp.where(stored, lengths, 0)
    places = jnp.arange(size, dtype=dtype)

    def saturating_add(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.minimum(x + y, size + 1)

    def advance(carry: tuple[jax.Array, jax.Array, State]) -> tuple[jax.Array, jax.Array, State]:
        # The chunk starts at entry `first` of `a`, of whose terms `skip` are done.
        first, skip, state = carry
        skipped = jnp.where(places == 0, skip, 0)
        remaining = take(lengths, first + places) - skipped
        ends = jax.lax.associative_scan(saturating_add, jnp.minimum(remaining, size + 1))
        bounds = jnp.concatenate([jnp.zeros(1, dtype), jnp.minimum(ends, size)])
        entry = expand(bounds, size)
        p = jnp.where(entry < size, first + entry, -1)
        q = take(starts, p) + take(skipped, entry) + places - take(bounds, entry)
        state = step(state, p, q, take(rows, p, m), take(b_columns, q))

        finished = (ends <= size).sum(dtype=dtype)
        is_cut_short = finished < size
        done_of_next = take(skipped, finished) + size - take(bounds, finished)
        skip = jnp.where(is_cut_short, done_of_next, 0)
        return first + finished, skip, state

    zero = jnp.zeros((), dtype)
    nnz = jnp.minimum(a_indptr[-1], a.capacity)
    *_, state = jax.lax.while_loop(lambda carry: carry[0] < nnz, advance, (zero, zero, state))
    return state


def chunk_size(a: Pattern, b: Pattern, *, parallel: bool) -> int:
    size = CHUNK
    if parallel:
        larger_operand = max(a.capacity, b.capacity)
        size = max(size, min(larger_operand, _LARGEST_CHUNK))
    possible_terms = a.capacity * b.capacity
    return max(1, min(size, possible_terms))


def saturating_sum(total: jax.Array, more: jax.Array) -> jax.Array:
    """`total + more` for counts, which stops at the largest integer."""
    return jnp.minimum(total, jnp.iinfo(total.dtype).max - more) + more
