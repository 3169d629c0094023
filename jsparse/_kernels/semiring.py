"""Products that take the least term in place of the sum. The first least term wins, and NaN beats all.

They have no derivatives: ops read the winning terms again for those.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.dense_product import chunk_size, fold_chunks
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.search import Locate
from jsparse._kernels.segments import scatter, take
from jsparse._kernels.table import Kernel, Type, expect


@dataclasses.dataclass(frozen=True)
class MinPlus(Kernel, name="min_plus"):
    """`(compressed pattern, values, x)` to each row's least `value + x[column]`, and its slot or -1."""

    def results(self, a: Pattern, values: Type, x: Type) -> list[Type]:
        a.check_compressed()
        expect("values", values, [a.capacity], *cpu.REAL)
        expect("x", x, [a.shape[1], None], values.dtype)
        return [Type((a.shape[0], x.shape[1]), dtype) for dtype in (x.dtype, a.dtype)]

    def reference(self, a: Pattern, values: Any, x: Any, *, parallel: bool = False) -> Any:
        arrays = (*a.coords(), values, jnp.arange(a.capacity, dtype=a.dtype))
        shape, size = (a.shape[0], x.shape[1]), chunk_size(a.capacity, x.shape[1], parallel)

        def least(out: jax.Array, rows: Any, columns: Any, weights: Any, _: Any) -> jax.Array:
            return scatter(out, rows, weights[:, None] + take(x, columns), "min")

        def first(out: jax.Array, rows: Any, columns: Any, weights: Any, slots: Any) -> jax.Array:
            terms = weights[:, None] + take(x, columns)
            wins = ((terms == take(best, rows)) & (terms < jnp.inf)) | jnp.isnan(terms)
            return scatter(out, rows, jnp.where(wins, slots[:, None], a.capacity), "min")

        best = fold_chunks(least, jnp.full(shape, jnp.inf, x.dtype), arrays, size)
        winners = fold_chunks(first, jnp.full(shape, a.capacity, a.dtype), arrays, size)
        return best, jnp.where(winners < a.capacity, winners, -1)

    def on_accelerator(self, a: Pattern, values: jax.Array, x: jax.Array) -> Any:
        return self.reference(a, values, x, parallel=True)

    def on_cpu(self, a: Pattern, values: jax.Array, x: jax.Array) -> Any:
        return cpu.call("min_plus", self.types(a, values, x), *a.leaves, values, x)


@dataclasses.dataclass(frozen=True)
class LeastTerms(Kernel, name="least_terms"):
    """`((a, b, c), values of a, values of b)` to the slots in `a` and `b` that win each slot of `c`."""

    multiply: bool  # Whether a term is the product of its two values, or their sum.

    def results(self, patterns: Any, u: Type, v: Type) -> list[Type]:
        a, b, c = patterns
        for x in patterns:
            x.check_compressed(a)
        if (*a.shape, b.shape[1]) != (c.shape[0], b.shape[0], c.shape[1]):
            raise ValueError(f"{a.shape} times {b.shape} is not {c.shape}.")
        expect("values", u, [a.capacity], *cpu.REAL)
        expect("values", v, [b.capacity], u.dtype)
        return [Type((c.capacity,), a.dtype)] * 2

    def reference(self, patterns: Any, u: jax.Array, v: jax.Array) -> Any:
        """In round `t`, every slot of `c` tries entry `t` of its row of `a`."""
        a, b, c = patterns
        (indptr, inner), (rows, columns) = a.leaves, c.coords()
        starts, ends = take(indptr[:-1], rows), take(indptr[1:], rows)

        def attempt(t: jax.Array, state: Any) -> Any:
            best, left, right = state
            p = starts + t
            q = Locate()(b, [take(inner, p), columns])
            term = (jnp.multiply if self.multiply else jnp.add)(take(u, p), take(v, q))
            beats = (left < 0) | (term < best) | (jnp.isnan(term) & ~jnp.isnan(best))
            wins = (p < ends) & (q < b.capacity) & beats
            return jnp.where(wins, term, best), jnp.where(wins, p, left), jnp.where(wins, q, right)

        none, longest = jnp.full_like(rows, -1), jnp.diff(indptr).max(initial=0)
        start = (jnp.zeros(c.capacity, u.dtype), none, none)
        return jax.lax.fori_loop(longest * 0, jnp.minimum(longest, a.capacity), attempt, start)[1:]

    def on_cpu(self, patterns: Any, u: jax.Array, v: jax.Array) -> Any:
        results, options = self.types(patterns, u, v), [patterns[2].shape[1], self.multiply]
        return cpu.call("least_terms", results, *jax.tree.leaves(patterns), u, v, options=options)
