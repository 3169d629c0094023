"""Products of compressed matrices. The portable forms visit the multiplications in chunks."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import compressed, cpu
from jsparse._kernels.assemble import Assembly, Leaves
from jsparse._kernels.choice import choose
from jsparse._kernels.forms import Form, Shape
from jsparse._kernels.index import compress, expand, search_rows
from jsparse._kernels.segments import scatter, take

CHUNK = 1 << 16


def _fold_terms(a: Leaves, b: Leaves, size: int, step: Callable[..., Any], state: Any) -> Any:
    """Fold `step(state, p, q, row, column)` over the terms of `a @ b`, `size` at a time, by rows.

    `p` and `q` are slots of `a` and `b`. A chunk's unused places have `row` out of range.
    The count of all terms may not fit an index, so it is never formed.
    """
    dtype, m = a[1].dtype, len(a[0]) - 1
    rows = expand(a[0], len(a[1]))
    starts = take(b[0][:-1], a[1])
    lengths = jnp.where(rows < m, jnp.clip(take(b[0][1:], a[1]) - starts, 0, len(b[1])), 0)
    places = jnp.arange(size, dtype=dtype)

    def advance(carry: Any) -> Any:
        first, skip, state = carry
        skipped = jnp.where(places == 0, skip, 0)
        left = take(lengths, first + places) - skipped
        ends = jax.lax.associative_scan(
            lambda x, y: jnp.minimum(x + y, size + 1), jnp.minimum(left, size + 1)
        )
        bounds = jnp.concatenate([jnp.zeros(1, dtype), jnp.minimum(ends, size)])
        entry = expand(bounds, size)
        p = jnp.where(entry < size, first + entry, -1)
        q = take(starts, p) + take(skipped, entry) + places - take(bounds, entry)
        state = step(state, p, q, take(rows, p, m), take(b[1], q))
        finished = (ends <= size).sum(dtype=dtype)
        skip = jnp.where(
            finished < size, take(skipped, finished) + size - take(bounds, finished), 0
        )
        return first + finished, skip, state

    zero, nnz = jnp.zeros((), dtype), jnp.minimum(a[0][-1], len(a[1]))
    return jax.lax.while_loop(lambda carry: carry[0] < nnz, advance, (zero, zero, state))[2]


def _chunk(a: Leaves, b: Leaves) -> int:
    return max(1, min(CHUNK, len(a[1]) * len(b[1])))


def product_pattern(a: Leaves, b: Leaves, n: int, capacity: int) -> tuple[Leaves, jax.Array]:
    """The pattern of `a @ b`, which has `n` columns, and its count of entries."""
    dtype, m = a[1].dtype, len(a[0]) - 1
    widest = min(n, len(b[1]))
    size = max(_chunk(a, b), widest)
    assembly = Assembly((m, n), compressed=False, unsorted=2, repeats=True)
    most = jnp.iinfo(dtype).max

    def step(state: Any, p: jax.Array, q: jax.Array, rows: jax.Array, columns: jax.Array) -> Any:
        # The last row so far may go on in the next chunk, so it is merged and written again.
        out, written, _, pending = state
        coords = jnp.concatenate([pending, jnp.stack([rows, columns], 1)])
        (merged,), _, count = assembly.plan(list(coords.T), widest + size)
        places = jnp.arange(widest + size, dtype=dtype)
        out = scatter(out, jnp.where(places < count, written + places, -1), merged)
        done = (merged[:, 0] < take(merged[:, 0], count - 1)).sum(dtype=dtype)
        pending = take(merged, done + places[:widest], m)
        return (
            out,
            jnp.minimum(written, most - done) + done,
            jnp.minimum(written, most - count) + count,
            pending,
        )

    def portable(a: Leaves, b: Leaves) -> Any:
        padding, zero = jnp.array([m, n], dtype), jnp.zeros((), dtype)
        start = (jnp.tile(padding, (capacity, 1)), zero, zero, jnp.tile(padding, (widest, 1)))
        out, _, count, _ = _fold_terms(a, b, size, step, start)
        return (compress(out[:, 0], m), out[:, 1]), count

    def native(a: Leaves, b: Leaves) -> Any:
        # Any values will do, and the indices are at hand.
        arrays = [*a, a[1], *b, b[1]]
        leaves, _, count = compressed.make(
            "sparse_product", arrays, [n], rows=m, capacity=capacity, index_dtype=dtype
        )
        return leaves, count

    return choose(portable, native, a, b)


@dataclasses.dataclass(frozen=True)
class MaskedProduct(Form):
    """The sum of `a[i,k] * b[k,j] * c[i,j]`. The pattern is `(indptr, indices)` of all three."""

    columns: int
    native_dtypes = (*cpu.INEXACT, *cpu.INTEGER)

    def native(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array, ok: jax.Array
    ) -> jax.Array:
        options = [self.columns, wanted]
        return cpu.call(
            "masked_product", [(shape, u.dtype)], *pattern, u, v, options=options, ok=ok
        )[0]

    def portable(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array
    ) -> jax.Array:
        a, b, c = (tuple(pattern[i : i + 2]) for i in (0, 2, 4))

        def step(
            out: jax.Array, p: jax.Array, q: jax.Array, rows: jax.Array, columns: jax.Array
        ) -> Any:
            slots = [p, q, search_rows(c[0], c[1], rows, columns)]
            target = jnp.where(slots[2] < len(c[1]), slots.pop(wanted), -1)
            return scatter(out, target, take(u, slots[0]) * take(v, slots[1]), "add")

        return _fold_terms(a, b, _chunk(a, b), step, jnp.zeros(shape, u.dtype))
