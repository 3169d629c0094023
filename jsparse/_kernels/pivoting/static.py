"""LU on a plan's own pivots, which plain JAX can do. Each result says whether those suited the values.

It serves for LDL^H too. Such a plan exchanges the two rows of each 2 x 2 pivot, and no others.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.factor import diagnostics
from jsparse._kernels.factor.diagnostics import ROUNDING_ALONE, Factored, sound_error
from jsparse._kernels.factor.multifrontal import Factor
from jsparse._kernels.factor.pivots import Pivots
from jsparse._kernels.factor.sweep import Sweep
from jsparse._kernels.products.dense_product import BY_COLUMN, BY_ROW, DenseProduct
from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.runtime.segments import masked, scatter, segment_sum, take
from jsparse._kernels.structure.pattern import Pattern

_PASSES = 4  # The most substitutions for one solution.

_Map = Callable[[jax.Array], jax.Array]


def _along(direction: jax.Array, f: _Map, values: jax.Array) -> jax.Array:
    return jax.jvp(f, (values,), (direction,))[1]


class Verdict(NamedTuple):
    error: jax.Array  # The backward error, or infinity if the factors are of no use.
    is_singular: jax.Array


@dataclasses.dataclass(frozen=True)
class StaticLU:
    pivots: Pivots
    a: Pattern
    values: jax.Array
    panels: jax.Array

    @classmethod
    def of(cls, pivots: Pivots, a: Pattern, values: jax.Array) -> Self:
        return cls(pivots, a, values, Factor()(pivots.tree, pivots.entries(values)))

    def _times(self, values: jax.Array, x: jax.Array, transposed: bool = False) -> jax.Array:
        return DenseProduct(BY_COLUMN if transposed else BY_ROW)(self.a, values, x, True)

    def _substitute(self, b: jax.Array, transposed: bool) -> jax.Array:
        tree, panels = self.pivots.tree, self.panels.astype(b.dtype)
        rows, columns, first, second = self.pivots.row_order, self.pivots.column_order, 0, 1
        if transposed:
            rows, columns, first, second = columns, rows, second, first
        y = Sweep(first, False)(tree, panels, take(b, rows))
        x = Sweep(second, True)(tree, panels, y)
        return scatter(jnp.zeros_like(x), columns, x, unique_indices=True)

    def judge(self, given: np.dtype) -> Verdict:
        dtype = self.values.dtype
        factored = Factored(
            self.a.shape[0],
            masked(self.a.mask(), self.values),
            self.a.coords,
            times=self._times,
            solve=lambda b, transposed: self._substitute(b[:, None], transposed)[:, 0],
        )
        found = factored.probe()
        condition, is_singular = factored.judge(found.condition, lambda: found, given)
        # Factors that have lost every digit could make a singular matrix look regular.
        eps = jnp.finfo(dtype).eps
        has_digits = (
            condition * jnp.where(found.error > ROUNDING_ALONE * eps, found.error, eps) < 0.1
        )
        is_sound = has_digits & (found.error**2 <= sound_error(dtype))
        return Verdict(jnp.where(is_sound, found.error, jnp.inf), is_singular)

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        diagonal = take(self.panels[1], self.pivots.tree.diagonal)
        sign = jnp.sign(self.pivots.sign.astype(diagonal.dtype) * jnp.sign(diagonal).prod())
        return sign, jnp.log(abs(diagonal)).sum()

    def count_positive(self) -> jax.Array:
        """How many eigenvalues of a regular Hermitian matrix are positive."""
        rows, columns = self.pivots.row_order, self.pivots.column_order
        places = self.pivots.tree.diagonal
        first = take(self.panels[1], places)
        second = jnp.roll(first, -1)
        # With its rows exchanged, the pivot [[a, b^H], [b, c]] has the factors [[1, 0], [a / b, 1]] and U.
        corner = (take(self.panels[0], places + 1) * first).real
        is_definite = (jnp.sign(first) * jnp.sign(second)).real < 0
        of_pair = jnp.where(is_definite, 2 * (corner > 0).astype(np.int32), 1)
        begins_pair = (rows == jnp.roll(columns, -1)) & (jnp.arange(len(rows)) < len(rows) - 1)
        of_single = (first.real > 0).astype(np.int32)
        counts = jnp.where(rows == columns, of_single, jnp.where(begins_pair, of_pair, 0))
        return counts.sum(dtype=np.int32)

    def solve(
        self, b: jax.Array, transposed: bool, error: jax.Array, needed: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The solution and its residual, refined if the factors' `error` or its own calls for that."""
        rounding = ROUNDING_ALONE * jnp.finfo(error.dtype).eps
        sizes = abs(self.values)
        row_sizes = self._times(sizes, jnp.ones(len(b), sizes.dtype), transposed)

        def refine(_: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            x, residual = state
            x = x + self._substitute(residual, transposed)
            return x, b - self._times(self.values, x, transposed)

        def goes_on(passes: jax.Array, state: tuple[jax.Array, jax.Array]) -> jax.Array:
            x, residual = state
            terms = row_sizes[:, None] * diagnostics.largest_of(abs(x))[None]
            own = diagnostics.backward_error(residual, terms, b)
            is_refused = ((own > sound_error(b.dtype)) & jnp.isfinite(own)).any()
            is_rough = error ** passes.astype(error.dtype) > rounding
            return needed & (passes < _PASSES) & (is_refused | is_rough)

        return counted_loop(goes_on, refine, (jnp.zeros_like(b), b), b)[1]

    def inverse(self, directions: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        """The transposed inverse at each slot, or its derivative along `directions`, and if it is sound."""
        pivots = self.pivots

        def at_slots(panels: jax.Array, in_plain_jax: bool = False) -> jax.Array:
            entries = pivots.selected_inverse(panels, in_plain_jax=in_plain_jax)
            return pivots.at_slots(entries[::-1], self.a.capacity)

        # JAX can differentiate the loops of the reference forms forwards.
        def of_values(values: jax.Array) -> jax.Array:
            return at_slots(Factor().reference(pivots.tree, pivots.entries(values)), True)

        inverse = at_slots(self.panels)
        # Two small pivots can compound, and each derivative cancels once more.
        cancelled = (
            self._cancellation(inverse) ** (2 + len(directions)) * jnp.finfo(inverse.dtype).eps
        )
        is_sound = jnp.maximum(self._misfit(inverse), cancelled) <= sound_error(inverse.dtype)
        derivative: _Map = of_values
        for direction in directions:
            derivative = functools.partial(_along, direction, derivative)
        return derivative(self.values) if directions else inverse, is_sound

    def _cancellation(self, inverse: jax.Array) -> jax.Array:
        """How many times the pivots' reciprocals exceed the entries of the inverse, in balanced units.

        A tiny pivot leaves its own entry of the inverse as a difference of huge numbers.
        """
        sizes = abs(self.values)
        of_rows = of_columns = jnp.ones(self.a.shape[0], sizes.dtype)
        for _ in range(2):
            of_rows = 1 / self._times(sizes, of_columns)
            of_columns = 1 / self._times(sizes, of_rows, transposed=True)
        rows, columns = self.a.coords()
        entries = abs(inverse) / take(of_rows, rows, 1) / take(of_columns, columns, 1)
        pivots = abs(take(self.panels[1], self.pivots.tree.diagonal))
        pivots *= take(of_rows, self.pivots.row_order) * take(of_columns, self.pivots.column_order)
        return diagnostics.largest_of(1 / pivots) / diagnostics.largest_of(entries)

    def _misfit(self, inverse: jax.Array) -> jax.Array:
        """How far the diagonal of the matrix times its inverse is from 1, in either order.

        Small pivots harm the inverse more than they harm a solution, so the backward error is no guide.
        """
        terms, n = masked(self.a.mask(), self.values * inverse), self.a.shape[0]
        misfits = [
            abs(segment_sum(terms, index, n) - 1) / (segment_sum(abs(terms), index, n) + 1)
            for index in self.a.coords()
        ]
        return diagnostics.largest_of(jnp.concatenate(misfits))
