"""LU with fresh pivots, for a matrix that a plan's pivots do not suit.

The size of such factors depends on the values, so they are made anew for each result.
"""

import dataclasses
import enum
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import cpu, superlu
from jsparse._kernels.host import call_on_host
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.table import BatchForm, Kernel, Type, expect, more_columns


class Wanted(enum.IntEnum):
    SOLUTION = 0
    TRANSPOSED_SOLUTION = 1
    SUMMARY = 2  # The determinant's sign and logarithm, and an estimate of the condition number.
    GRADIENT = 3  # Of that logarithm, which is the transposed inverse at each slot.


@dataclasses.dataclass(frozen=True)
class Repivot(Kernel, name="repivot"):
    """`(needed, pattern, values, row_order, column_order, b)` to what is `wanted`, if it is `needed`.

    The orders are the plan's. Only solutions use `b`, and they are NaN for a singular matrix.
    """

    wanted: Wanted

    def results(self, needed: Type, a: Pattern, values: Type, *rest: Type) -> Type:
        *orders, b = rest
        a.check_compressed()
        expect("needed", needed, [], np.bool_)
        expect("values", values, [a.capacity], *cpu.INEXACT)
        for size, order in zip(a.shape, orders, strict=True):
            expect("order", order, [size], np.int32)
            expect("b", b, [size, None], values.dtype)
        return {Wanted.SUMMARY: Type((3,), b.dtype), Wanted.GRADIENT: values}.get(self.wanted, b)

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        return more_columns(self, axes) if self.wanted < Wanted.SUMMARY else None

    def on_cpu(self, needed: jax.Array, a: Pattern, *rest: jax.Array) -> Any:
        result = self.types(needed, a, *rest)
        return cpu.call("repivot", [result], needed, *a.leaves, *rest, options=[self.wanted])

    def reference(self, needed: jax.Array, a: Pattern, values: jax.Array, *rest: Any) -> jax.Array:
        result = self.types(needed, a, values, *rest)
        f = functools.partial(_for_each_member, self.wanted, result)
        flat, b = (result.size,), rest[-1]

        def on_host() -> jax.Array:
            arrays = needed.astype(np.int32)[None], *a.leaves, values, b.ravel()
            return call_on_host(f, [(flat, result.dtype)], *arrays)[0].reshape(result.shape)

        zeros = jnp.zeros(result.shape, result.dtype)
        return jax.lax.cond(needed, on_host, lambda: zeros) if result.size else zeros

    def in_export(self, *operands: Any) -> jax.Array:
        result = self.types(*operands)
        return jnp.full(result.shape, jnp.nan, result.dtype)


def _for_each_member(wanted: Wanted, result: Type, *arrays: np.ndarray) -> list[np.ndarray]:
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
    out = np.zeros((*batch, result.size), result.dtype)
    for member in np.ndindex(batch):
        needed, *own = (np.broadcast_to(x, batch + x.shape[-1:])[member] for x in arrays)
        if needed[0]:
            with np.errstate(all="ignore"):
                found = _with_superlu(wanted, *own)
                out[member][: np.size(found) if np.ndim(found) else None] = np.ravel(found)
    return [out]


def _with_superlu(wanted: Wanted, indptr: Any, indices: Any, values: Any, b: np.ndarray) -> Any:
    if (matrix := superlu.to_scipy("csr", indptr, indices, values)) is None:
        return np.nan
    if (found := superlu.best_factors(matrix)) is None:
        return [0, -np.inf, np.inf] if wanted == Wanted.SUMMARY else np.nan
    factors, probe = found
    if wanted == Wanted.SUMMARY:
        return [*factors.slogdet(), probe.condition]
    if wanted == Wanted.GRADIENT:
        return factors.inverse_at(*matrix.tocoo().coords[::-1])
    columns = b.reshape(matrix.shape[0], -1).astype(matrix.dtype)
    return factors.refined(matrix, columns, wanted == Wanted.TRANSPOSED_SOLUTION)
