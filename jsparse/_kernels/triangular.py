"""Substitution in a triangle of a compressed matrix."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu, levels
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.reorder import Transpose
from jsparse._kernels.segments import masked, scatter, segment_sum, take
from jsparse._kernels.table import BatchForm, Kernel, Type, expect, more_columns

_WINDOW = 32


@dataclasses.dataclass(frozen=True)
class Substitute(Kernel, name="substitute"):
    """`(pattern, values, b)` to the solution for each column of `b`, with one triangle or its transpose.

    Its derivatives come from `jax.lax.custom_linear_solve`, which binds it again.
    """

    lower: bool
    unit: bool
    transposed: bool

    def results(self, a: Pattern, values: Type, b: Type) -> Type:
        a.check_compressed()
        expect("values", values, [a.capacity], *cpu.INEXACT)
        for size in a.shape:
            expect("b", b, [size, None], values.dtype)
        return b

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        return more_columns(self, axes)

    def _parts(self, a: Pattern, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The diagonal, and the columns of the triangle's other entries with -1 for the rest."""
        n, (rows, columns) = a.shape[0], a.coords()
        inside = (rows < n) & (columns < rows if self.lower else columns > rows)
        pivots = segment_sum(masked(rows == columns, values), rows, n)
        return jnp.ones_like(pivots) if self.unit else pivots, jnp.where(inside, columns, -1)

    def on_accelerator(self, a: Pattern, values: jax.Array, b: jax.Array) -> jax.Array:
        if not self.transposed:
            leaves, values, _ = Transpose(compressed=True, capacity=a.capacity)(a, (values,), True)
            return Substitute(not self.lower, self.unit, True)(Pattern(leaves, a.shape), values, b)
        pivots, targets = self._parts(a, values)
        factors = values / take(pivots, targets, 1)
        return levels.eliminate(a.leaves[0], targets, factors, b / pivots[:, None])

    def reference(self, a: Pattern, values: jax.Array, b: jax.Array) -> jax.Array:
        n, (pivots, others), transposed = len(b), self._parts(a, values), self.transposed
        bounds, places = jnp.clip(a.leaves[0], 0, a.capacity), jnp.arange(_WINDOW, dtype=a.dtype)

        def solve_row(step: jax.Array, x: jax.Array) -> jax.Array:
            i = step if self.lower != transposed else n - 1 - step

            def eliminate(state: Any) -> Any:
                start, x = state
                slots = jnp.where(start + places < bounds[i + 1], start + places, -1)
                columns, factors = take(others, slots, -1), take(values, slots)[:, None]
                if transposed:
                    return start + _WINDOW, scatter(x, columns, -factors * x[i][None], "add")
                return start + _WINDOW, x.at[i].add(
                    -masked(columns >= 0, factors * take(x, columns)).sum(0)
                )

            x = x.at[i].divide(pivots[i]) if transposed else x
            x = jax.lax.while_loop(
                lambda state: state[0] < bounds[i + 1], eliminate, (bounds[i], x)
            )[1]
            return x if transposed else x.at[i].divide(pivots[i])

        return jax.lax.fori_loop(0, n, solve_row, b) if n else b

    def on_cpu(self, a: Pattern, values: jax.Array, b: jax.Array) -> Any:
        result, options = self.types(a, values, b), [self.lower, self.unit, self.transposed]
        return cpu.call("substitute", [result], *a.leaves, values, b, options=options)
