"""Substitution in a triangle of a compressed matrix. It has no derivative of its own."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.assemble import Leaves
from jsparse._kernels.choice import choose
from jsparse._kernels.index import expand
from jsparse._kernels.segments import masked, scatter, segment_sum, take

_WINDOW = 32


def substitute(
    pattern: Leaves, values: jax.Array, b: jax.Array, *, lower: bool, unit: bool, transposed: bool
) -> jax.Array:
    """Solve for the columns of `b` with one triangle, or with that triangle's transpose."""
    n = len(b)

    def portable(
        indptr: jax.Array, indices: jax.Array, values: jax.Array, b: jax.Array
    ) -> jax.Array:
        rows = expand(indptr, len(indices))
        pivots = (
            jnp.ones(n, b.dtype) if unit else segment_sum(masked(rows == indices, values), rows, n)
        )
        others = jnp.where((rows < n) & (indices < rows if lower else indices > rows), indices, -1)
        bounds, places = jnp.clip(indptr, 0, len(indices)), jnp.arange(_WINDOW, dtype=indices.dtype)

        def solve_row(step: jax.Array, x: jax.Array) -> jax.Array:
            i = step if lower != transposed else n - 1 - step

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

    def native(*arrays: jax.Array) -> jax.Array:
        return cpu.call(
            "substitute", [(b.shape, b.dtype)], *arrays, options=[lower, unit, transposed]
        )[0]

    return choose(portable, native, *pattern, values, b)
