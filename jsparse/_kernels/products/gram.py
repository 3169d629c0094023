"""A matrix and then its adjoint times a vector, in one pass over the matrix."""

import dataclasses

import jax

from jsparse._kernels.products.dense_product import BY_COLUMN, BY_ROW, DenseProduct
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Arrays, Fusion, Type, expect
from jsparse._kernels.structure.pattern import Pattern


@dataclasses.dataclass(frozen=True)
class Gram(Fusion, name="gram"):
    """`(pattern, values, x, offset)` to `y = A @ x - offset` and `A^H @ y`."""

    def results(self, a: Pattern, values: Type, x: Type, offset: Type) -> tuple[Type, Type]:
        a.check_compressed()
        expect("values", values, [a.capacity], *cpu.INEXACT)
        expect("x", x, a.shape[1:], values.dtype)
        expect("offset", offset, [], values.dtype)
        return Type(a.shape[:1], x.dtype), x

    def reference(
        self, a: Pattern, values: jax.Array, x: jax.Array, offset: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        y = DenseProduct(BY_ROW)(a, values, x, True) - offset
        return y, DenseProduct(BY_COLUMN)(a, values, y.conj(), True).conj()

    @Form("cpu")
    def on_cpu(
        self, a: Pattern, values: jax.Array, x: jax.Array, offset: jax.Array
    ) -> Arrays | None:
        if not all(a.shape):
            return None
        return cpu.call("gram", self.types(a, values, x, offset), *a.leaves, values, x, offset)
