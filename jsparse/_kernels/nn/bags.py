"""Rows of a table, pooled in bags."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.products.dense_product import BY_ROW, DenseProduct
from jsparse._kernels.products.extremes import Extremes
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import masked, segment_sum
from jsparse._kernels.runtime.table import Arrays, Fusion, Type, expect
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.select import Retain


@dataclasses.dataclass(frozen=True)
class Bags(Fusion, name="bags"):
    """`(bags, weights or None, table, ok)` to a row for each bag. An id out of range makes its bag NaN.

    `bags` is a compressed pattern whose columns are the ids, in any order.
    """

    mode: str  # "sum", "mean" or "max".
    padding: int  # An id to leave out, which may be one past the table's last row, or -1.

    def results(self, bags: Pattern, weights: Type | None, table: Type, ok: Type) -> Type:
        bags.check_compressed()
        expect("table", table, [bags.shape[1], None])
        expect("ok", ok, [], bool)
        if weights is not None:
            expect("weights", weights, [bags.capacity], table.dtype)
        return Type((bags.shape[0], table.shape[1]), table.dtype)

    def reference(
        self, bags: Pattern, weights: jax.Array | None, table: jax.Array, ok: jax.Array
    ) -> jax.Array:
        owners, ids = bags.coords()
        valid = (ids >= 0) & (ids <= max(len(table) - 1, self.padding))
        weights = jnp.ones(len(ids), table.dtype) if weights is None else weights
        keep = valid & (ids != self.padding)
        leaves, weights, _ = Retain(capacity=len(ids))((bags, keep), (weights,), ok)
        kept = Pattern(leaves, bags.shape)
        if self.mode == "max":
            (pooled,) = Extremes("max")(kept, weights, table, ok)
        else:
            pooled = DenseProduct(BY_ROW, careful=True).promoting(kept, weights, table, ok)
        if self.mode == "mean":
            lengths = jnp.diff(leaves[0])
            pooled /= jnp.maximum(lengths, 1).astype(pooled.dtype)[:, None]
        if not jnp.issubdtype(pooled.dtype, jnp.inexact):
            return pooled
        # A bad id shows in its own result, and leaves the other rows' gradients alone.
        has_bad_id = segment_sum(~valid, owners, len(pooled))
        return masked(~has_bad_id, pooled, jnp.nan)

    @Form("cpu")
    def on_cpu(
        self, bags: Pattern, weights: jax.Array | None, table: jax.Array, ok: jax.Array
    ) -> Arrays | None:
        if self.mode == "max" or not table.size or table.dtype not in cpu.REAL:
            return None
        result = self.types(bags, weights, table, ok)
        factors = np.zeros(0, table.dtype) if weights is None else weights
        options = [self.padding, self.mode == "mean"]
        return cpu.call("bags", [result], *bags.leaves, factors, table, options=options, ok=ok)
