"""Sparse @ dense with the largest or smallest term in place of the sum, and its derivatives."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.dense_product import BY_ROW, VALUES, DenseProduct, chunk_size, fold_chunks
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import scatter, take, worst
from jsparse._kernels.table import Kernel, Shape, Type, expect
from jsparse._kernels.trilinear import Trilinear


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
        return [best, Type(best.shape, a.dtype)][: 1 + self.winners]

    def reference(self, a: Pattern, values: Any, x: Any, ok: Any, *, parallel: bool = False) -> Any:
        arrays = (*a.coords(), values, jnp.arange(a.capacity, dtype=a.dtype))
        shape, size = (a.shape[0], x.shape[1]), chunk_size(a.capacity, x.shape[1], parallel)

        def search(start: Any, update: Any, how: str) -> jax.Array:
            def step(
                out: jax.Array, rows: Any, columns: Any, weights: Any, slots: Any
            ) -> jax.Array:
                return scatter(
                    out, rows, update(weights[:, None] * take(x, columns), rows, slots), how
                )

            return fold_chunks(step, jnp.full(shape, start), arrays, size)

        def slot_if_best(terms: jax.Array, rows: jax.Array, slots: jax.Array) -> jax.Array:
            return jnp.where(
                (terms == take(best, rows)) | jnp.isnan(terms), slots[:, None], a.capacity
            )

        best = search(worst(x.dtype, self.how), lambda terms, *_: terms, self.how)
        winners = search(jnp.asarray(a.capacity, a.dtype), slot_if_best, "min")
        winners = jnp.where(winners < a.capacity, winners, -1)
        return [WinningTerms(BY_ROW)((a, winners), values, x, ok), winners][: 1 + self.winners]

    def on_accelerator(self, a: Pattern, values: jax.Array, x: jax.Array, ok: jax.Array) -> Any:
        return self.reference(a, values, x, ok, parallel=True)

    def on_cpu(self, a: Pattern, values: jax.Array, x: jax.Array, ok: jax.Array) -> Any:
        if x.dtype not in cpu.REAL or a.capacity >= 2**31:
            return None
        results, options = self.types(a, values, x, ok), [self.how == "min"]
        return cpu.call("extremes", results, *a.leaves, values, x, options=options, ok=ok)

    def jvp(self, operands: Any, tangents: Any) -> tuple[Any, Any]:
        best, winners = Extremes(self.how, winners=True)(*operands)
        tangent = WinningTerms(BY_ROW).tangent(
            (operands[0], winners), *operands[1:], *tangents[1:3]
        )
        return [best, winners][: 1 + self.winners], tangent


@dataclasses.dataclass(frozen=True)
class WinningTerms(Trilinear, name="winning_terms"):
    """As `DenseProduct`, with just the terms that won. The structure is `(pattern, winners)`."""

    def shapes(self, structure: tuple[Pattern, Type], v: Type) -> list[Shape]:
        a, winners = structure
        a.check_compressed()
        expect("winners", winners, [a.shape[0], None], a.dtype)
        return [(a.capacity,), winners.shape, (a.shape[1], winners.shape[1])]

    def product(self, structure: Any, u: Any, v: Any, shape: Shape, *, parallel: bool) -> jax.Array:
        a, winners = structure
        cells = (take(a.leaves[1], winners, -1), jnp.arange(winners.shape[1], dtype=a.dtype)[None])
        if self.wanted == BY_ROW:
            return take(u, winners) * take(v, cells)
        if self.wanted == VALUES:
            return scatter(jnp.zeros(shape, u.dtype), winners, u * take(v, cells), "add")
        return scatter(jnp.zeros(shape, u.dtype), cells, take(u, winners) * v, "add")

    def call_cpu(self, structure: Any, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        if self.wanted == BY_ROW or u.dtype not in cpu.REAL:
            return None
        kernel = "won_sampled" if self.wanted == VALUES else "won_transposed"
        return cpu.call(kernel, [result], *jax.tree.leaves(structure), u, v, ok=ok)
