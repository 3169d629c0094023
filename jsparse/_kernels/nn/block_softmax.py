"""Softmax along the rows of a matrix of blocks."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.reductions.sums import Sums
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import masked, scatter, take
from jsparse._kernels.runtime.table import (
    INDEX,
    Arrays,
    Kernel,
    Tangent,
    Type,
    differentiate,
    expect,
)
from jsparse._kernels.structure.index import expand


def _row_sums(rows: jax.Array, count: int, blocks: jax.Array) -> jax.Array:
    """The sum along each row of the matrix, for each block that the row passes through."""
    return take(Sums(count)(rows, blocks.sum(2, keepdims=True), True), rows)


@dataclasses.dataclass(frozen=True)
class BlockSoftmax(Kernel, name="block_softmax"):
    """`(indptr, scores, allowed or None)` to weights, which are 0 in padding and where not allowed."""

    def results(self, indptr: Type, scores: Type, allowed: Type | None) -> Type:
        expect("indptr", indptr, [max(indptr.size, 1)], *INDEX)
        expect("scores", scores, [None] * 3, *cpu.REAL)
        if allowed is not None:
            expect("the mask", allowed, scores.shape, bool)
        return scores

    def reference(
        self, indptr: jax.Array, scores: jax.Array, allowed: jax.Array | None
    ) -> jax.Array:
        rows = expand(indptr, len(scores))
        count = len(indptr) - 1
        stored = rows < count
        if allowed is None:
            allowed = jnp.ones(scores.shape, bool)
        allowed = masked(stored, allowed)
        scores = masked(allowed, scores, -np.inf)
        start = jnp.full((count, scores.shape[1], 1), -np.inf, scores.dtype)
        largest = scatter(start, rows, scores.max(2, keepdims=True), "max")
        weights = masked(allowed, jnp.exp(scores - take(largest, rows)))
        return masked(allowed, weights / _row_sums(rows, count, weights))

    @Form("cpu")
    def on_cpu(
        self, indptr: jax.Array, scores: jax.Array, allowed: jax.Array | None
    ) -> Arrays | None:
        if scores.dtype != jnp.float32 or not scores.size:
            return None
        mask = np.zeros(0, bool) if allowed is None else allowed
        result = Type(scores.shape, scores.dtype)
        return cpu.call("block_softmax", [result], indptr, scores, mask)

    def jvp(
        self,
        operands: tuple[jax.Array, jax.Array, jax.Array | None],
        tangents: tuple[None, jax.Array, None],
    ) -> tuple[jax.Array, jax.Array]:
        indptr, _, _ = operands
        _, change, _ = tangents
        weights = self(*operands)
        return weights, BlockSoftmaxTangent()(indptr, weights, change)


@dataclasses.dataclass(frozen=True)
class BlockSoftmaxTangent(Kernel, name="block_softmax_tangent"):
    """`(indptr, weights, tangent of the scores)` to that of the weights. It is its own transpose."""

    def results(self, indptr: Type, weights: Type, tangent: Type) -> Type:
        expect("the tangent", tangent, weights.shape, weights.dtype)
        return BlockSoftmax().results(indptr, weights, None)

    def reference(self, indptr: jax.Array, weights: jax.Array, tangent: jax.Array) -> jax.Array:
        rows = expand(indptr, len(weights))
        count = len(indptr) - 1
        terms = weights * masked(weights != 0, tangent)
        return masked(weights != 0, terms - weights * _row_sums(rows, count, terms))

    @Form("cpu")
    def on_cpu(self, indptr: jax.Array, weights: jax.Array, tangent: jax.Array) -> Arrays | None:
        if weights.dtype != jnp.float32 or not weights.size:
            return None
        result = self.types(indptr, weights, tangent)
        return cpu.call("block_softmax_tangent", [result], indptr, weights, tangent)

    def jvp(
        self,
        operands: tuple[jax.Array, jax.Array, jax.Array],
        tangents: tuple[None, Tangent, Tangent],
    ) -> tuple[jax.Array, Arrays]:
        return differentiate(self.reference, operands, tangents)

    def transpose(
        self, cotangent: jax.Array, indptr: jax.Array, weights: jax.Array, _: Type
    ) -> jax.Array:
        return self(indptr, weights, cotangent)
