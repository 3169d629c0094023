"""Sparse @ dense with the largest or smallest term in place of the sum, and its derivatives."""

import dataclasses
import operator
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jsparse._kernels.products.dense_product import (
    BY_ROW,
    VALUES,
    DenseProduct,
    chunk_size,
    fold_chunks,
)
from jsparse._kernels.products.trilinear import Trilinear
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take, worst
from jsparse._kernels.runtime.table import Arrays, Kernel, Shape, Tangent, Type, expect
from jsparse._kernels.structure.pattern import Pattern

Leaf = TypeVar("Leaf", Type, jax.Array)


def best_terms(
    a: Pattern,
    values: jax.Array,
    x: jax.Array,
    *,
    combine: Callable[[jax.Array, jax.Array], jax.Array],
    how: str,
    skip_infinity: bool = False,
    parallel: bool,
) -> tuple[jax.Array, jax.Array]:
    """Each row's `"max"` or `"min"` of `combine(value, x[column])`, and the first slot with it, or -1.

    NaN beats every number. With `skip_infinity`, a term of `inf` has no slot, as if it were absent.
    """
    arrays = (*a.coords(), values, jnp.arange(a.capacity, dtype=a.dtype))
    shape = (a.shape[0], x.shape[1])
    size = chunk_size(a.capacity, x.shape[1], parallel=parallel)

    def keep_best(
        out: jax.Array, rows: jax.Array, columns: jax.Array, weights: jax.Array, _: jax.Array
    ) -> jax.Array:
        return scatter(out, rows, combine(weights[:, None], take(x, columns)), how)

    best = fold_chunks(keep_best, jnp.full(shape, worst(x.dtype, how)), arrays, size)

    def keep_first(
        out: jax.Array, rows: jax.Array, columns: jax.Array, weights: jax.Array, slots: jax.Array
    ) -> jax.Array:
        terms = combine(weights[:, None], take(x, columns))
        wins = terms == take(best, rows)
        if skip_infinity:
            wins &= terms < jnp.inf
        wins |= jnp.isnan(terms)
        return scatter(out, rows, jnp.where(wins, slots[:, None], a.capacity), "min")

    winners = fold_chunks(keep_first, jnp.full(shape, a.capacity, a.dtype), arrays, size)
    return best, jnp.where(winners < a.capacity, winners, -1)


@dataclasses.dataclass(frozen=True)
class Extremes(Kernel, name="extremes"):
    """`(compressed pattern, values, x, ok)` to a list: the extreme of `value * x[column]` in each row.

    With `winners`, the slot of each follows. An empty row has 0 and -1. The first entry wins a tie.
    """

    how: str  # "max" or "min".
    winners: bool = False

    def results(self, a: Pattern, values: Type, x: Type, ok: Type) -> list[Type]:
        a.check_compressed()
        expect("x", x, [a.shape[1], None])
        best = DenseProduct(BY_ROW).results(a, values, x, ok)
        return self._as_results(best, Type(best.shape, a.dtype))

    def _as_results(self, best: Leaf, winners: Leaf) -> list[Leaf]:
        return [best, winners] if self.winners else [best]

    def reference(
        self, a: Pattern, values: jax.Array, x: jax.Array, ok: jax.Array, *, parallel: bool = False
    ) -> Arrays:
        _, winners = best_terms(a, values, x, combine=operator.mul, how=self.how, parallel=parallel)
        best = WinningTerms(BY_ROW)((a, winners), values, x, ok)
        return self._as_results(best, winners)

    @Form("accelerator")
    def on_accelerator(self, a: Pattern, values: jax.Array, x: jax.Array, ok: jax.Array) -> Arrays:
        return self.reference(a, values, x, ok, parallel=True)

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: jax.Array, x: jax.Array, ok: jax.Array) -> Arrays | None:
        if x.dtype not in cpu.REAL or a.capacity >= 2**31:
            return None
        results = self.types(a, values, x, ok)
        options = [self.how == "min"]
        return cpu.call("extremes", results, *a.leaves, values, x, options=options, ok=ok)

    def jvp(
        self,
        operands: tuple[Pattern, jax.Array, jax.Array, jax.Array],
        tangents: tuple[object, Tangent, Tangent, None],
    ) -> tuple[Arrays, jax.Array]:
        a, values, x, ok = operands
        _, dvalues, dx, _ = tangents
        best, winners = Extremes(self.how, winners=True)(*operands)
        tangent = WinningTerms(BY_ROW).tangent((a, winners), values, x, ok, dvalues, dx)
        return self._as_results(best, winners), tangent


@dataclasses.dataclass(frozen=True)
class WinningTerms(Trilinear[tuple[Pattern, jax.Array]], name="winning_terms"):
    """As `DenseProduct`, with just the terms that won. The structure is `(pattern, winners)`."""

    def shapes(self, structure: tuple[Pattern, Type], v: Type) -> list[Shape]:
        a, winners = structure
        a.check_compressed()
        expect("winners", winners, [a.shape[0], None], a.dtype)
        return [(a.capacity,), winners.shape, (a.shape[1], winners.shape[1])]

    def product(
        self,
        structure: tuple[Pattern, jax.Array],
        u: jax.Array,
        v: jax.Array,
        shape: Shape,
        *,
        parallel: bool,
    ) -> jax.Array:
        a, winners = structure
        # Where in the dense operand each winning term has its factor.
        dense_rows = take(a.leaves[1], winners, -1)
        dense_columns = jnp.arange(winners.shape[1], dtype=a.dtype)[None]
        cells = (dense_rows, dense_columns)
        if self.wanted == BY_ROW:
            return take(u, winners) * take(v, cells)
        if self.wanted == VALUES:
            return scatter(jnp.zeros(shape, u.dtype), winners, u * take(v, cells), "add")
        return scatter(jnp.zeros(shape, u.dtype), cells, take(u, winners) * v, "add")

    def call_cpu(
        self,
        structure: tuple[Pattern, jax.Array],
        u: jax.Array,
        v: jax.Array,
        ok: jax.Array,
        result: Type,
    ) -> Arrays | None:
        if self.wanted == BY_ROW or u.dtype not in cpu.REAL:
            return None
        a, winners = structure
        kernel = "won_sampled" if self.wanted == VALUES else "won_transposed"
        return cpu.call(kernel, [result], *a.leaves, winners, u, v, ok=ok)
