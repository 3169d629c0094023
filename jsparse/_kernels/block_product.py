"""Products with a matrix of dense blocks."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.dense_product import BY_ROW, VALUES, fold_into_columns, lone_dense_axis
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import masked, scatter, take
from jsparse._kernels.table import BatchForm, Shape, Type
from jsparse._kernels.trilinear import Trilinear


@dataclasses.dataclass(frozen=True)
class BlockProduct(Trilinear, name="block_product"):
    """As `DenseProduct` for dense matrices, where each slot of a compressed pattern is a block."""

    blocksize: Shape
    precision: Any = jax.lax.Precision.HIGHEST

    def shapes(self, pattern: Pattern, v: Type) -> list[Shape]:
        pattern.check_compressed()
        if v.ndim != 2:
            raise ValueError(f"a dense factor of shape {v.shape} is not a matrix.")
        block_rows, block_columns = pattern.shape
        height, width = self.blocksize
        return [
            (pattern.capacity, height, width),
            (block_rows * height, v.shape[1]),
            (block_columns * width, v.shape[1]),
        ]

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        """A batch of dense operands is one operand with more columns."""
        axis = lone_dense_axis(self, axes)
        return None if axis is None else fold_into_columns(self, axis)

    def product(self, pattern: Pattern, u: Any, v: Any, shape: Shape, *, parallel: bool) -> Any:
        rows, columns = pattern.coords()
        height, width = self.blocksize

        def blocks(x: jax.Array, size: int, index: jax.Array) -> jax.Array:
            return take(x.reshape(-1, size, x.shape[1]), index)

        def multiply(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
            return jnp.einsum(subscripts, a, b, precision=self.precision)

        if self.wanted == VALUES:
            out = multiply("pik,pjk->pij", blocks(u, height, rows), blocks(v, width, columns))
            return masked(pattern.mask(), out)
        if self.wanted == BY_ROW:
            terms = multiply("pij,pjk->pik", u, blocks(v, width, columns))
            targets, count = rows, pattern.shape[0]
        else:
            terms = multiply("pij,pik->pjk", u, blocks(v, height, rows))
            targets, count = columns, pattern.shape[1]
        sums = jnp.zeros((count, *terms.shape[1:]), u.dtype)
        return scatter(sums, jnp.where(pattern.mask(), targets, -1), terms, "add").reshape(shape)

    def call_cpu(self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        if u.dtype not in cpu.REAL:
            return None
        kernel = ("block_sampled", "block_product", "block_transposed_product")[self.wanted]
        return cpu.call(kernel, [result], *pattern.leaves, u, v, ok=ok)
