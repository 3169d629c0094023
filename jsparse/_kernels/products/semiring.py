"""Products that take the least term in place of the sum. The first least term wins, and NaN beats all.

They have no derivatives: ops read the winning terms again for those.
"""

import dataclasses
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jsparse._kernels.products.extremes import best_terms
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.search import Locate


@dataclasses.dataclass(frozen=True)
class MinPlus(Kernel, name="min_plus"):
    """`(compressed pattern, values, x)` to each row's least `value + x[column]`, and its slot or -1."""

    def results(self, a: Pattern, values: Type, x: Type) -> list[Type]:
        a.check_compressed()
        expect("values", values, [a.capacity], *cpu.REAL)
        expect("x", x, [a.shape[1], None], values.dtype)
        return [Type((a.shape[0], x.shape[1]), dtype) for dtype in (x.dtype, a.dtype)]

    def reference(
        self, a: Pattern, values: jax.Array, x: jax.Array, *, parallel: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        return best_terms(
            a, values, x, combine=operator.add, how="min", skip_infinity=True, parallel=parallel
        )

    @Form("accelerator")
    def on_accelerator(
        self, a: Pattern, values: jax.Array, x: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return self.reference(a, values, x, parallel=True)

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: jax.Array, x: jax.Array) -> Arrays:
        return cpu.call("min_plus", self.types(a, values, x), *a.leaves, values, x)


@dataclasses.dataclass(frozen=True)
class LeastTerms(Kernel, name="least_terms"):
    """`((a, b, c), values of a, values of b)` to the slots in `a` and `b` that win each slot of `c`."""

    multiply: bool  # Whether a term is the product of its two values, or their sum.

    def results(self, patterns: Sequence[Pattern], u: Type, v: Type) -> list[Type]:
        a, b, c = patterns
        for x in patterns:
            x.check_compressed(a)
        if (*a.shape, b.shape[1]) != (c.shape[0], b.shape[0], c.shape[1]):
            raise ValueError(f"{a.shape} times {b.shape} is not {c.shape}.")
        expect("values", u, [a.capacity], *cpu.REAL)
        expect("values", v, [b.capacity], u.dtype)
        return [Type((c.capacity,), a.dtype)] * 2

    def reference(
        self, patterns: Sequence[Pattern], u: jax.Array, v: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """In round `t`, every slot of `c` tries entry `t` of its row of `a`."""
        a, b, c = patterns
        indptr, inner = a.leaves
        rows, columns = c.coords()
        starts, ends = take(indptr[:-1], rows), take(indptr[1:], rows)
        combine = jnp.multiply if self.multiply else jnp.add

        def attempt(t: jax.Array, state: list[jax.Array]) -> list[jax.Array]:
            best, best_p, _ = state
            p = starts + t
            q = Locate()(b, [take(inner, p), columns])
            term = combine(take(u, p), take(v, q))
            beats = (best_p < 0) | (term < best) | (jnp.isnan(term) & ~jnp.isnan(best))
            wins = (p < ends) & (q < b.capacity) & beats
            return [jnp.where(wins, new, old) for new, old in zip((term, p, q), state, strict=True)]

        none = jnp.full_like(rows, -1)
        longest = jnp.diff(indptr).max(initial=0)
        start = [jnp.zeros(c.capacity, u.dtype), none, none]
        zero = longest * 0  # Both bounds of the loop must have one dtype.
        _, p, q = jax.lax.fori_loop(zero, jnp.minimum(longest, a.capacity), attempt, start)
        return p, q

    @Form("cpu")
    def on_cpu(self, patterns: Sequence[Pattern], u: jax.Array, v: jax.Array) -> Arrays:
        a, b, c = patterns
        arrays = (*a.leaves, *b.leaves, *c.leaves, u, v)
        options = [c.shape[1], self.multiply]
        return cpu.call("least_terms", self.types(patterns, u, v), *arrays, options=options)
