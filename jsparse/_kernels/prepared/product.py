"""Sparse @ dense through a copy of the matrix that is laid out for it."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.prepared.copy import Copy
from jsparse._kernels.prepared.groups import Groups
from jsparse._kernels.prepared.slices import Slices
from jsparse._kernels.products.dense_product import BY_COLUMN, BY_ROW, DenseProduct, folding
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import accumulator
from jsparse._kernels.runtime.table import (
    Arrays,
    Axis,
    BatchForm,
    Kernel,
    Shaped,
    Tangent,
    Type,
    expect,
    is_batched,
)
from jsparse._kernels.structure.pattern import Pattern

# Of a pattern's matrix and of its transpose. Either may be missing.
Pair = tuple[Copy | None, Copy | None]
_Operands = tuple[Pattern, Pair, jax.Array, jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True)
class PreparedProduct(Kernel, name="prepared_product"):
    """`(pattern, copies, values, x, ok)` to what `DenseProduct` gives without the copies.

    They must hold `values`, through which alone the derivatives go.
    """

    transposed: bool
    column_major: bool = False
    careful: bool = False

    @property
    def _plain(self) -> DenseProduct:
        wanted = BY_COLUMN if self.transposed else BY_ROW
        return DenseProduct(wanted, column_major=self.column_major, careful=self.careful)

    def results(self, pattern: Pattern, copies: Pair, values: Type, x: Type, ok: Type) -> Type:
        if copy := copies[self.transposed]:
            copy.layout.check()
            expect("the cells", copy.cells, [copy.layout.cells])
        return self._plain.results(pattern, values, x, ok)

    def column_axis(self, pattern: Pattern, copies: Pair, *operands: Shaped) -> int | None:
        return self._plain.column_axis(pattern, *operands)

    def reference(
        self, pattern: Pattern, copies: Pair, values: jax.Array, x: jax.Array, ok: jax.Array
    ) -> jax.Array:
        return self._plain(pattern, values, x, ok)

    def _to_columns(self, x: jax.Array) -> jax.Array:
        return x[:, None] if x.ndim == 1 else x.T if self.column_major else x

    def _from_columns(self, y: jax.Array, like: jax.Array) -> jax.Array:
        y = y[:, 0] if like.ndim == 1 else y.T if self.column_major else y
        return y.astype(like.dtype)

    @Form("cpu")
    def on_cpu(
        self, pattern: Pattern, copies: Pair, values: jax.Array, x: jax.Array, ok: jax.Array
    ) -> Arrays | jax.Array | None:
        copy, result = copies[self.transposed], self.types(pattern, copies, values, x, ok)
        wide = accumulator(x.dtype)
        if not (copy and isinstance(copy.layout, Slices) and wide in cpu.INEXACT):
            return None
        if not (result.size and x.size):
            return None
        matrix = *jax.tree.leaves(copy.layout), copy.cells.astype(wide)
        if self.column_major and len(x) > 1:
            types = [Type(result.shape, wide)]
            (y,) = cpu.call("sliced_product_column_major", types, *matrix, x.astype(wide), ok=ok)
            return y.astype(x.dtype)
        columns = self._to_columns(x).astype(wide)
        types = [Type((pattern.shape[self.transposed], columns.shape[1]), wide)]
        (y,) = cpu.call("sliced_product", types, *matrix, columns, ok=ok)
        return self._from_columns(y, x)

    @Form("accelerator")
    def on_accelerator(
        self, pattern: Pattern, copies: Pair, values: jax.Array, x: jax.Array, ok: jax.Array
    ) -> jax.Array | None:
        copy, wide = copies[self.transposed], accumulator(x.dtype)
        if not (copy and isinstance(copy.layout, Groups)):
            return None
        y = copy.layout.product(copy.cells.astype(wide), self._to_columns(x).astype(wide))
        return poison(self._from_columns(y, x), ok)

    def jvp(
        self, operands: _Operands, tangents: tuple[object, object, Tangent, Tangent, None]
    ) -> tuple[jax.Array, jax.Array]:
        pattern, copies, values, x, ok = operands
        _, _, d_values, dx, _ = tangents
        y = self(*operands)
        terms = [] if d_values is None else [self._plain(pattern, d_values, x, ok)]
        terms += [] if dx is None else [self(pattern, copies, values, dx, ok)]
        return y, sum(terms[1:], start=terms[0]) if terms else jnp.zeros_like(y)

    def transpose(
        self,
        cotangent: jax.Array,
        pattern: Pattern,
        copies: Pair,
        values: jax.Array,
        x: Shaped,
        ok: jax.Array,
    ) -> jax.Array:
        other = dataclasses.replace(self, transposed=not self.transposed)
        return other(pattern, copies, values, cotangent, ok)

    def batch_form(
        self,
        operands: tuple[object, object, Type, Type, Type],
        axes: tuple[object, object, Axis, Axis, Axis],
    ) -> BatchForm | None:
        """As for `DenseProduct`."""
        *others, axis, ok_axis = axes
        if axis is None or is_batched([others, ok_axis]):
            return None
        return folding(self, operands[-2], axis)
