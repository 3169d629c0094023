"""Substitution in a triangle of a compressed matrix."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.factor import levels
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import masked, scatter, segment_sum, take
from jsparse._kernels.runtime.table import (
    Arrays,
    Axis,
    BatchForm,
    Kernel,
    Type,
    expect,
    more_columns,
)
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.transpose import Transpose

# How many entries of a row the reference form takes at a time.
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

    def batch_form(
        self, operands: tuple[Pattern, Type, Type], axes: tuple[object, Axis, Axis]
    ) -> BatchForm | None:
        return more_columns(self, axes)

    def _pivots_and_columns(self, a: Pattern, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The diagonal, and the columns of the triangle's other entries with -1 for the rest."""
        n = a.shape[0]
        rows, columns = a.coords()
        inside = (rows < n) & (columns < rows if self.lower else columns > rows)
        pivots = segment_sum(masked(rows == columns, values), rows, n)
        if self.unit:
            pivots = jnp.ones_like(pivots)
        return pivots, jnp.where(inside, columns, -1)

    @Form("accelerator")
    def on_accelerator(self, a: Pattern, values: jax.Array, b: jax.Array) -> jax.Array:
        if not self.transposed:
            leaves, values, _ = Transpose(compressed=True, capacity=a.capacity)(a, (values,), True)
            of_transpose = Substitute(lower=not self.lower, unit=self.unit, transposed=True)
            return of_transpose(Pattern(leaves, a.shape), values, b)
        pivots, targets = self._pivots_and_columns(a, values)
        factors = values / take(pivots, targets, 1)
        return levels.eliminate(a.leaves[0], targets, factors, b / pivots[:, None])

    def reference(self, a: Pattern, values: jax.Array, b: jax.Array) -> jax.Array:
        n = len(b)
        pivots, others = self._pivots_and_columns(a, values)
        bounds = jnp.clip(a.leaves[0], 0, a.capacity)
        places = jnp.arange(_WINDOW, dtype=a.dtype)

        def eliminate_row(i: jax.Array, x: jax.Array) -> jax.Array:
            """Subtract the row's terms from unknown `i`, or if transposed from the other unknowns."""

            def in_row(state: tuple[jax.Array, jax.Array]) -> jax.Array:
                start, _ = state
                return start < bounds[i + 1]

            def eliminate_window(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
                start, x = state
                slots = jnp.where(start + places < bounds[i + 1], start + places, -1)
                columns = take(others, slots, -1)
                factors = take(values, slots)[:, None]
                next_start = start + _WINDOW
                if self.transposed:
                    return next_start, scatter(x, columns, -factors * x[i][None], "add")
                terms = masked(columns >= 0, factors * take(x, columns))
                return next_start, x.at[i].add(-terms.sum(0))

            return jax.lax.while_loop(in_row, eliminate_window, (bounds[i], x))[1]

        def solve_row(step: jax.Array, x: jax.Array) -> jax.Array:
            forward = self.lower != self.transposed
            i = step if forward else n - 1 - step
            if self.transposed:
                return eliminate_row(i, x.at[i].divide(pivots[i]))
            return eliminate_row(i, x).at[i].divide(pivots[i])

        return jax.lax.fori_loop(0, n, solve_row, b) if n else b

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: jax.Array, b: jax.Array) -> Arrays:
        result = self.types(a, values, b)
        options = [self.lower, self.unit, self.transposed]
        return cpu.call("substitute", [result], *a.leaves, values, b, options=options)
