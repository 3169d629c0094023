"""Products of compressed matrices. The reference forms visit the multiplications in chunks."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._kernels.products.terms import chunk_size, fold_terms, saturating_sum
from jsparse._kernels.products.trilinear import Trilinear
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import Arrays, Shape, Type, expect
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.pattern import Leaves, Pattern, pattern_type
from jsparse._kernels.structure.search import Search
from jsparse._kernels.structure.structural import NewPattern, Structural, Values, ValueTypes

_NATIVE = (*cpu.INEXACT, *cpu.INTEGER)

# The arrays of a `MaskedProduct`: the values of `a`, of `b`, and of `a @ b`.
LEFT, RIGHT, PRODUCT = range(3)

Pair = tuple[Pattern, Pattern]


def _check_factors(a: Pattern, b: Pattern) -> None:
    a.check_compressed()
    b.check_compressed(a)
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not multiply.")


@dataclasses.dataclass(frozen=True)
class SparseProduct(Structural[Pair], name="sparse_product"):
    """The structure is the patterns of two compressed matrices. The product's own is its map."""

    takes_several = True
    moves_on_numpy = False

    def pattern_type(self, pair: Pair) -> Pattern:
        a, b = pair
        _check_factors(a, b)
        return pattern_type((a.shape[0], b.shape[1]), self.capacity, a.dtype, compressed=True)

    def maps_type(self, pair: Pair, pattern: Pattern) -> Leaves:
        return pattern.leaves

    def values_type(self, pair: Pair, values: ValueTypes) -> Type:
        expect("values", values[0], [None])
        return super().values_type(pair, values)

    def move(self, pair: Pair, maps: Leaves, values: Values, ok: ArrayLike) -> jax.Array:
        a, b = pair
        x, y = values
        product = Pattern(maps, (a.shape[0], b.shape[1]))
        return MaskedProduct(PRODUCT).promoting((a, b, product), x, y, ok)

    @Form("accelerator")
    def on_accelerator(self, pair: Pair, values: Values | None, ok: jax.Array) -> NewPattern | None:
        return None if values else self.plan_reference(pair, parallel=True)

    def plan_reference(self, pair: Pair, *, parallel: bool = False) -> NewPattern:
        a, b = pair
        dtype, m, n = a.dtype, a.shape[0], b.shape[1]
        longest_row = min(n, b.capacity)
        size = max(chunk_size(a, b, parallel=parallel), longest_row)
        room = longest_row + size
        assemble = Assemble((m, n), compressed=False, unsorted=2, repeats=True, capacity=room)

        def step(
            state: tuple[jax.Array, jax.Array, jax.Array, jax.Array],
            p: jax.Array,
            q: jax.Array,
            rows: jax.Array,
            columns: jax.Array,
        ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
            # The last row so far may go on in the next chunk, so it is merged and written again.
            out, written, _, last_row = state
            coords = jnp.concatenate([last_row, jnp.stack([rows, columns], 1)])
            (merged,), _, count = assemble.plan(list(coords.T))
            places = jnp.arange(room, dtype=dtype)
            out = scatter(out, jnp.where(places < count, written + places, -1), merged)
            done = (merged[:, 0] < take(merged[:, 0], count - 1)).sum(dtype=dtype)
            last_row = take(merged, done + places[:longest_row], m)
            return out, saturating_sum(written, done), saturating_sum(written, count), last_row

        padding = jnp.array([m, n], dtype)
        zero = jnp.zeros((), dtype)
        out = jnp.tile(padding, (self.capacity, 1))
        last_row = jnp.tile(padding, (longest_row, 1))
        out, _, count, _ = fold_terms(a, b, size, step, (out, zero, zero, last_row))
        leaves = Pattern((out,), (m, n)).in_layout(compressed=True).leaves
        return NewPattern(leaves, leaves, count)

    @Form("cpu")
    def on_cpu(self, pair: Pair, values: Values | None, ok: jax.Array) -> NewPattern | None:
        a, b = pair
        # For the pattern alone any values will do, and the indices are at hand.
        x, y = values or (a.leaves[1], b.leaves[1])
        if x.dtype not in _NATIVE:
            return None
        types = self.types(pair, (x, y), ok)
        arrays = (*a.leaves, x, *b.leaves, y)
        columns = b.shape[1]  # A row may keep all of them.
        new = self.run("sparse_product", types, *arrays, options=[columns, columns], ok=ok)
        return new if values else new._replace(payload=new.leaves)


@dataclasses.dataclass(frozen=True)
class MaskedProduct(Trilinear[Sequence[Pattern]], name="masked_product"):
    """The sum of `a[i,k] * b[k,j] * c[i,j]`. The structure is the compressed patterns of all three."""

    def shapes(self, patterns: Sequence[Pattern], v: Type) -> list[Shape]:
        a, b, c = patterns
        _check_factors(a, b)
        c.check_compressed(a)
        if c.shape != (a.shape[0], b.shape[1]):
            raise ValueError(f"the product of shapes {a.shape} and {b.shape} is not {c.shape}.")
        return [(x.capacity,) for x in patterns]

    def call_cpu(
        self, patterns: Sequence[Pattern], u: jax.Array, v: jax.Array, ok: jax.Array, result: Type
    ) -> Arrays | None:
        if u.dtype not in _NATIVE:
            return None
        a, b, c = patterns
        arrays = (*a.leaves, *b.leaves, *c.leaves, u, v)
        options = [c.shape[1], self.wanted]
        return cpu.call("masked_product", [result], *arrays, options=options, ok=ok)

    def product(
        self,
        patterns: Sequence[Pattern],
        u: jax.Array,
        v: jax.Array,
        shape: Shape,
        *,
        parallel: bool,
    ) -> jax.Array:
        a, b, c = patterns

        def step(out: jax.Array, p: jax.Array, q: jax.Array, *position: jax.Array) -> jax.Array:
            slot, found = Search()(c, position)
            slots = [p, q, slot]
            target = jnp.where(found, slots.pop(self.wanted), -1)
            in_u, in_v = slots
            return scatter(out, target, take(u, in_u) * take(v, in_v), "add")

        size = chunk_size(a, b, parallel=parallel)
        return fold_terms(a, b, size, step, jnp.zeros(shape, u.dtype))
