"""Message passing with a weight for each edge and channel, as in a continuous-filter convolution."""

import dataclasses

import jax

from jsparse._kernels.products.dense_product import DenseProduct
from jsparse._kernels.products.trilinear import Trilinear
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.table import Arrays, Shape, Type, expect
from jsparse._kernels.structure.pattern import Pattern


@dataclasses.dataclass(frozen=True)
class FilterProduct(Trilinear[Pattern], name="filter_product"):
    """The sum of `values[p, c] * by_row[row[p], c] * by_column[column[p], c]` over a compressed pattern."""

    def shapes(self, pattern: Pattern, v: Type) -> list[Shape]:
        pattern.check_compressed()
        expect("the second factor", v, [None, None])
        return [(rows, v.shape[1]) for rows in (pattern.capacity, *pattern.shape)]

    def product(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, shape: Shape, *, parallel: bool
    ) -> jax.Array:
        of_channel = DenseProduct(self.wanted, careful=True)
        return jax.vmap(of_channel, (None, 1, 1, None), 1)(pattern, u, v, True)

    def call_cpu(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: jax.Array, result: Type
    ) -> Arrays | None:
        if u.dtype not in cpu.REAL:
            return None
        kernel = ("filter_sampled", "filter_product", "filter_transposed")[self.wanted]
        return cpu.call(kernel, [result], *pattern.leaves, u, v, ok=ok)
