"""Products with a matrix of dense blocks."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.products.dense_product import (
    BY_ROW,
    VALUES,
    ProductAxes,
    fold_into_columns,
    lone_dense_axis,
)
from jsparse._kernels.products.trilinear import Structure, Trilinear
from jsparse._kernels.reductions.sums import CutRows
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.segments import masked, segment_sum, take
from jsparse._kernels.runtime.table import Arrays, BatchForm, Shape, Type, expect
from jsparse._kernels.structure.pattern import Pattern

_CPU_KERNELS = ("block_sampled", "block_product", "block_transposed_product")
# The most blocks of a row that a masked product adds up in one plain sum.
_PIECE = 128


def _blocks(x: jax.Array, size: int, index: jax.Array) -> jax.Array:
    """The blocks of `size` rows of `x` that `index` numbers."""
    return take(x.reshape(-1, size, x.shape[1]), index)


def _add_blocks(terms: jax.Array, targets: jax.Array, shape: Shape) -> jax.Array:
    return segment_sum(terms, targets, shape[0] // terms.shape[1]).reshape(shape)


@dataclasses.dataclass(frozen=True)
class _OverBlocks(Trilinear[Structure]):
    """What the products with and without a mask share."""

    blocksize: Shape
    precision: jax.lax.PrecisionLike = jax.lax.Precision.HIGHEST

    def _shapes(self, pattern: Pattern, v: Type) -> list[Shape]:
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

    def batch_form(
        self, operands: tuple[object, Type, Type, Type], axes: ProductAxes
    ) -> BatchForm | None:
        """A batch of dense operands is one operand with more columns."""
        axis = lone_dense_axis(self, axes)
        return None if axis is None else fold_into_columns(self, axis)

    def _sampled(self, pattern: Pattern, u: jax.Array, v: jax.Array) -> jax.Array:
        rows, columns = pattern.coords()
        height, width = self.blocksize
        out = self._multiply(_blocks(u, height, rows), _blocks(v, width, columns).mT)
        return masked(pattern.mask(), out)

    def _multiply(self, left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.matmul(left, right, precision=self.precision)

    def _oriented(self, pattern: Pattern) -> tuple[jax.Array, jax.Array]:
        """For each slot, the block of the result that it adds to, or -1, and the block that it reads."""
        rows, columns = pattern.coords()
        targets, sources = (rows, columns) if self.wanted == BY_ROW else (columns, rows)
        return jnp.where(pattern.mask(), targets, -1), sources

    def _as_left_factors(self, blocks: jax.Array) -> jax.Array:
        return blocks if self.wanted == BY_ROW else blocks.mT


@dataclasses.dataclass(frozen=True)
class BlockProduct(_OverBlocks[Pattern], name="block_product"):
    """As `DenseProduct` for dense matrices, where each slot of a compressed pattern is a block."""

    def shapes(self, pattern: Pattern, v: Type) -> list[Shape]:
        return self._shapes(pattern, v)

    def product(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, shape: Shape, *, parallel: bool
    ) -> jax.Array:
        if self.wanted == VALUES:
            return self._sampled(pattern, u, v)
        targets, sources = self._oriented(pattern)
        left = self._as_left_factors(u)
        terms = self._multiply(left, _blocks(v, left.shape[2], sources))
        return _add_blocks(terms, targets, shape)

    def call_cpu(
        self, pattern: Pattern, u: jax.Array, v: jax.Array, ok: jax.Array, result: Type
    ) -> Arrays | None:
        if u.dtype not in cpu.REAL:
            return None
        return cpu.call(_CPU_KERNELS[self.wanted], [result], *pattern.leaves, u, v, ok=ok)


@dataclasses.dataclass(frozen=True)
class MaskedBlockProduct(_OverBlocks[tuple[Pattern, jax.Array]], name="masked_block_product"):
    """As `BlockProduct`, whose structure is the pattern and a flag for each cell that is allowed.

    The blocks must hold zeros in the other cells, which then hide NaN and infinity as absent ones do.
    """

    def shapes(self, structure: tuple[Pattern, Type], v: Type) -> list[Shape]:
        pattern, allowed = structure
        expect("the mask", allowed, [pattern.capacity, *self.blocksize], bool)
        return self._shapes(pattern, v)

    def product(
        self,
        structure: tuple[Pattern, jax.Array],
        u: jax.Array,
        v: jax.Array,
        shape: Shape,
        *,
        parallel: bool,
    ) -> jax.Array:
        pattern, allowed = structure
        if self.wanted == VALUES:
            return self._sampled(pattern, u, v)
        targets, sources = self._oriented(pattern)
        left, allowed = self._as_left_factors(u), self._as_left_factors(allowed)
        depth = left.shape[2]
        right = _blocks(v, depth, sources)

        def add_column(j: jax.Array, terms: jax.Array) -> jax.Array:
            # Masks pick the column, since a traced index would make `jacobian_pattern` link all blocks.
            is_j = jnp.arange(depth) == j
            counts = (allowed & is_j[None, None]).any(2, keepdims=True)
            column = left.sum(2, keepdims=True, where=is_j[None, None])
            row = right.sum(1, keepdims=True, where=is_j[None, :, None])
            return terms + jnp.where(counts, column * row, 0)

        # A loop of no steps costs nothing under vmap either, where a cond would run both branches.
        is_finite = jnp.isfinite(v).all()
        terms = jnp.where(is_finite, self._multiply(left, right), 0)
        terms = jax.lax.fori_loop(0, jnp.where(is_finite, 0, depth), add_column, terms)
        if self.wanted == BY_ROW and u.dtype == jnp.float32 and len(terms) > _PIECE:
            count = pattern.shape[0]
            cut = CutRows.of(pattern.coords()[0], count, _PIECE)
            sums = segment_sum(terms, cut.targets, count + len(cut.owners))
            return cut.joined(sums).reshape(shape)
        return _add_blocks(terms, targets, shape)

    def call_cpu(
        self,
        structure: tuple[Pattern, jax.Array],
        u: jax.Array,
        v: jax.Array,
        ok: jax.Array,
        result: Type,
    ) -> Arrays | None:
        pattern, allowed = structure
        if u.dtype not in cpu.REAL:
            return None
        return cpu.call(_CPU_KERNELS[self.wanted], [result], *pattern.leaves, u, v, allowed, ok=ok)
