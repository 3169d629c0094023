"""Products with a matrix of dense blocks."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.dense_product import BY_COLUMN, BY_ROW, VALUES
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
        sizes = [count * size for count, size in zip(pattern.shape, self.blocksize, strict=True)]
        return [(pattern.capacity, *self.blocksize), *((size, v.shape[1]) for size in sizes)]

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        """A batch of dense operands is one operand with more columns."""
        if self.wanted == VALUES or axes[2] is None or len(jax.tree.leaves(axes)) > 1:
            return None

        def folded(pattern: Pattern, values: jax.Array, v: jax.Array, ok: jax.Array) -> jax.Array:
            v = jnp.moveaxis(v, axes[2], 1)
            out = self(pattern, values, jax.lax.collapse(v, 1), ok)
            return out.reshape(len(out), *v.shape[1:])

        return folded, [1]

    def product(self, pattern: Pattern, u: Any, v: Any, shape: Shape, *, parallel: bool) -> Any:
        (rows, columns), (height, width) = pattern.coords(), self.blocksize

        def blocks(x: jax.Array, size: int, index: jax.Array) -> jax.Array:
            return take(x.reshape(-1, size, x.shape[1]), index)

        def multiply(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
            return jnp.einsum(subscripts, a, b, precision=self.precision)

        if self.wanted == VALUES:
            out = multiply("pik,pjk->pij", blocks(u, height, rows), blocks(v, width, columns))
            return masked(pattern.mask(), out)
        if self.wanted == BY_ROW:
            terms, targets = multiply("pij,pjk->pik", u, blocks(v, width, columns)), rows
        else:
            terms, targets = multiply("pij,pik->pjk", u, blocks(v, height, rows)), columns
        sums = jnp.zeros((pattern.shape[self.wanted == BY_COLUMN], *terms.shape[1:]), u.dtype)
        return scatter(sums, jnp.where(pattern.mask(), targets, -1), terms, "add").reshape(shape)

    def call_cpu(self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        if u.dtype not in cpu.REAL:
            return None
        kernel = ("block_sampled", "block_product", "block_transposed_product")[self.wanted]
        return cpu.call(kernel, [result], *pattern.leaves, u, v, ok=ok)
