"""Incomplete factorisation."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.products.sparse_product import PRODUCT, MaskedProduct
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import masked, segment_sum, take
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.structure.pattern import Pattern


@dataclasses.dataclass(frozen=True)
class IncompleteLU(Kernel, name="incomplete_lu"):
    """`(pattern, values, weight)` to `L` and `U` in one matrix, whose product agrees on the pattern.

    The pattern must hold the diagonal, where the ones of `L` are left out. `weight` times the size
    of each dropped term goes to the diagonal. With 1, that is the compensation of Ajiz and Jennings,
    which keeps a positive definite matrix so.
    """

    def results(self, a: Pattern, values: Type, weight: Type) -> Type:
        a.check_compressed()
        if a.shape[0] != a.shape[1]:
            raise ValueError(f"shape {a.shape} is not square.")
        expect("values", values, [a.capacity], *cpu.INEXACT)
        expect("weight", weight, [], values.dtype)
        return values

    def reference(self, a: Pattern, values: jax.Array, weight: jax.Array) -> jax.Array:
        """Chow and Patel's sweeps over all entries at once. Each makes one more level exact."""
        n = a.shape[0]
        rows, columns = a.coords()
        values = masked(a.mask(), values)
        on_diagonal = rows == columns

        def row_sums(terms: jax.Array) -> jax.Array:
            return segment_sum(terms, rows, n)

        def product(lower: jax.Array, upper: jax.Array) -> jax.Array:
            lower, upper = masked(rows > columns, lower), masked(rows < columns, upper)
            return MaskedProduct(PRODUCT)((a, a, a), lower, upper, True)

        scales = jnp.sqrt(abs(row_sums(masked(on_diagonal, values))))

        def compensation(sizes: jax.Array) -> jax.Array:
            """For the diagonal: the sizes of all the terms of `L @ U`, less those on the pattern."""
            upper = masked(rows < columns, sizes / take(scales, columns, 1))
            every = row_sums(masked(rows > columns, sizes) * take(row_sums(upper), columns))
            dropped = scales * (every - row_sums(product(sizes, upper)))
            return masked(on_diagonal & (weight != 0), weight.real * take(dropped, rows))

        def sweep(
            state: tuple[jax.Array, jax.Array, jax.Array],
        ) -> tuple[jax.Array, jax.Array, jax.Array]:
            count, old, _ = state
            new = values - product(old, old) + compensation(abs(old)).astype(old.dtype)
            pivots = take(row_sums(masked(on_diagonal, new)), columns, 1)
            new = masked(a.mask(), jnp.where(rows > columns, new / pivots, new))
            # Entries that are not exact yet may overflow, which must not spread through zeros.
            new = masked(jnp.isfinite(new), new)
            tolerance = 8 * jnp.finfo(new.dtype).eps
            return count + 1, new, (abs(new - old) > tolerance * abs(new)).any()

        def goes_on(state: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
            count, _, changed = state
            return changed & (count <= n)

        start = (jnp.int32(0), jnp.zeros_like(values), jnp.bool_(True))
        _, factors, _ = jax.lax.while_loop(goes_on, sweep, start)
        return factors

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: jax.Array, weight: jax.Array) -> Arrays:
        return cpu.call("incomplete_lu", [self.types(a, values, weight)], *a.leaves, values, weight)
