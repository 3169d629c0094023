"""Rows of a table, pooled in bags."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import cpu
from jsparse._kernels.dense_product import BY_ROW, DenseProduct
from jsparse._kernels.extremes import Extremes
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import masked, segment_sum
from jsparse._kernels.selection import Retain
from jsparse._kernels.table import Fusion, Type, expect


@dataclasses.dataclass(frozen=True)
class Bags(Fusion, name="bags"):
    """`(bags, weights or None, table, ok)` to a row for each bag. An id out of range makes its bag NaN.

    `bags` is a compressed pattern whose columns are the ids, in any order.
    """

    mode: str  # "sum", "mean" or "max".
    padding: int  # An id to leave out, or -1.

    def results(self, bags: Pattern, weights: Type | None, table: Type, ok: Type) -> Type:
        bags.check_compressed()
        expect("table", table, [bags.shape[1], None])
        expect("ok", ok, [], bool)
        if weights is not None:
            expect("weights", weights, [bags.capacity], table.dtype)
        return Type((bags.shape[0], table.shape[1]), table.dtype)

    def reference(self, bags: Pattern, weights: Any, table: jax.Array, ok: jax.Array) -> jax.Array:
        owners, ids = bags.coords()
        valid = (ids >= 0) & (ids < len(table))
        weights = jnp.ones(len(ids), table.dtype) if weights is None else weights
        leaves, weights, _ = Retain(capacity=len(ids))(
            (bags, valid & (ids != self.padding)), (weights,), ok
        )
        operands = (Pattern(leaves, bags.shape), weights, table, ok)
        pooled = (
            Extremes("max")(*operands)[0]
            if self.mode == "max"
            else DenseProduct(BY_ROW).promoting(*operands)
        )
        if self.mode == "mean":
            pooled /= jnp.maximum(jnp.diff(leaves[0]), 1).astype(pooled.dtype)[:, None]
        if not jnp.issubdtype(pooled.dtype, jnp.inexact):
            return pooled
        # A bad id shows in its own result, and leaves the other rows' gradients alone.
        return masked(~segment_sum(~valid, owners, len(pooled)), pooled, jnp.nan)

    def on_cpu(self, bags: Pattern, weights: Any, table: jax.Array, ok: jax.Array) -> Any:
        if self.mode == "max" or not table.size or table.dtype not in cpu.REAL:
            return None
        arrays = (*bags.leaves, np.zeros(0, table.dtype) if weights is None else weights, table)
        options = [self.padding, self.mode == "mean"]
        return cpu.call(
            "bags", [self.types(bags, weights, table, ok)], *arrays, options=options, ok=ok
        )
