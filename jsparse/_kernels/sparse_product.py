"""Products of compressed matrices. The reference forms visit the multiplications in chunks."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.assemble import Assemble
from jsparse._kernels.index import expand
from jsparse._kernels.pattern import Leaves, Pattern, pattern_type
from jsparse._kernels.search import Search
from jsparse._kernels.segments import scatter, take
from jsparse._kernels.structural import NewPattern, Structural, Values
from jsparse._kernels.table import Shape, Type, expect
from jsparse._kernels.trilinear import Trilinear

# Terms in a chunk. On an accelerator it grows with the operands, up to the larger number.
CHUNK, _LARGEST_CHUNK = 1 << 16, 1 << 24
_NATIVE = (*cpu.INEXACT, *cpu.INTEGER)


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


def _chunk(a: Pattern, b: Pattern, parallel: bool) -> int:
    size = max(CHUNK, min(max(a.capacity, b.capacity), _LARGEST_CHUNK) if parallel else 0)
    return max(1, min(size, a.capacity * b.capacity))


def _check_factors(a: Pattern, b: Pattern) -> None:
    a.check_compressed()
    b.check_compressed(a)
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not multiply.")


@dataclasses.dataclass(frozen=True)
class SparseProduct(Structural, name="sparse_product"):
    """The structure is the patterns of two compressed matrices. The product's own is its map."""

    takes_several = True

    def pattern_type(self, pair: tuple[Pattern, Pattern]) -> Pattern:
        a, b = pair
        _check_factors(a, b)
        return pattern_type((a.shape[0], b.shape[1]), self.capacity, a.dtype, compressed=True)

    def maps_type(self, pair: Any, pattern: Pattern) -> Leaves:
        return pattern.leaves

    def values_type(self, pair: Any, values: Values) -> Type:
        expect("values", values[0], [None])
        return super().values_type(pair, values)

    def move(self, pair: Any, maps: Leaves, values: Values, ok: Any) -> jax.Array:
        product = Pattern(maps, (pair[0].shape[0], pair[1].shape[1]))
        return MaskedProduct(2).promoting((*pair, product), values[0], values[1], ok)

    def on_accelerator(self, pair: Any, values: Values | None, ok: jax.Array) -> NewPattern | None:
        return None if values else self.plan_reference(pair, parallel=True)

    def plan_reference(
        self, pair: tuple[Pattern, Pattern], *, parallel: bool = False
    ) -> NewPattern:
        a, b = pair
        dtype, m, n = a.dtype, a.shape[0], b.shape[1]
        widest, most = min(n, b.capacity), jnp.iinfo(dtype).max
        size = max(_chunk(a, b, parallel), widest)
        assemble = Assemble(
            (m, n), compressed=False, unsorted=2, repeats=True, capacity=widest + size
        )

        def step(
            state: Any, p: jax.Array, q: jax.Array, rows: jax.Array, columns: jax.Array
        ) -> Any:
            # The last row so far may go on in the next chunk, so it is merged and written again.
            out, written, _, pending = state
            coords = jnp.concatenate([pending, jnp.stack([rows, columns], 1)])
            (merged,), _, count = assemble.plan(list(coords.T))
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

        padding, zero = jnp.array([m, n], dtype), jnp.zeros((), dtype)
        start = (jnp.tile(padding, (self.capacity, 1)), zero, zero, jnp.tile(padding, (widest, 1)))
        out, _, count, _ = _fold_terms(a.leaves, b.leaves, size, step, start)
        leaves = Pattern((out,), (m, n)).in_layout(compressed=True).leaves
        return NewPattern(leaves, leaves, count)

    def on_cpu(
        self, pair: tuple[Pattern, Pattern], values: Values | None, ok: Any
    ) -> NewPattern | None:
        a, b = pair
        # For the pattern alone any values will do, and the indices are at hand.
        x, y = values or (a.leaves[1], b.leaves[1])
        if x.dtype not in _NATIVE:
            return None
        types, arrays = self.types(pair, (x, y), ok), (*a.leaves, x, *b.leaves, y)
        made = self.run("sparse_product", types, *arrays, options=b.shape[1:], ok=ok)
        return made if values else made._replace(payload=made.leaves)


@dataclasses.dataclass(frozen=True)
class MaskedProduct(Trilinear, name="masked_product"):
    """The sum of `a[i,k] * b[k,j] * c[i,j]`. The structure is the compressed patterns of all three."""

    def shapes(self, patterns: tuple[Pattern, ...], v: Type) -> list[Shape]:
        a, b, c = patterns
        _check_factors(a, b)
        c.check_compressed(a)
        if c.shape != (a.shape[0], b.shape[1]):
            raise ValueError(f"the product of shapes {a.shape} and {b.shape} is not {c.shape}.")
        return [(x.capacity,) for x in patterns]

    def call_cpu(self, patterns: Any, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        if u.dtype not in _NATIVE:
            return None
        arrays, options = (*jax.tree.leaves(patterns), u, v), [patterns[2].shape[1], self.wanted]
        return cpu.call("masked_product", [result], *arrays, options=options, ok=ok)

    def product(self, patterns: Any, u: Any, v: Any, shape: Shape, *, parallel: bool) -> jax.Array:
        a, b, c = patterns

        def step(out: jax.Array, p: jax.Array, q: jax.Array, *position: jax.Array) -> Any:
            slot, found = Search()(c, position)
            slots = [p, q, slot]
            target = jnp.where(found, slots.pop(self.wanted), -1)
            return scatter(out, target, take(u, slots[0]) * take(v, slots[1]), "add")

        size = _chunk(a, b, parallel)
        return _fold_terms(a.leaves, b.leaves, size, step, jnp.zeros(shape, u.dtype))
