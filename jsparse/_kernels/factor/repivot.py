"""LU with fresh pivots, for a matrix that a plan's pivots do not suit.

The size of such factors depends on the values, so they are made anew for each result.
"""

import dataclasses
import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.factor import superlu
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.host import call_on_host
from jsparse._kernels.runtime.table import Arrays, BatchForm, Kernel, Type, expect, more_columns
from jsparse._kernels.structure.pattern import Pattern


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

    def results(
        self, needed: Type, a: Pattern, values: Type, row_order: Type, column_order: Type, b: Type
    ) -> Type:
        a.check_compressed()
        expect("needed", needed, [], np.bool_)
        expect("values", values, [a.capacity], *cpu.INEXACT)
        for size, order in zip(a.shape, [row_order, column_order], strict=True):
            expect("order", order, [size], np.int32)
            expect("b", b, [size, None], values.dtype)
        if self.wanted == Wanted.SUMMARY:
            return Type((3,), b.dtype)
        return values if self.wanted == Wanted.GRADIENT else b

    def batch_form(
        self, operands: tuple[object, ...], axes: tuple[object, ...]
    ) -> BatchForm | None:
        is_solve = self.wanted in (Wanted.SOLUTION, Wanted.TRANSPOSED_SOLUTION)
        return more_columns(self, axes) if is_solve else None

    @Form("cpu")
    def on_cpu(
        self,
        needed: jax.Array,
        a: Pattern,
        values: jax.Array,
        row_order: jax.Array,
        column_order: jax.Array,
        b: jax.Array,
    ) -> Arrays:
        result = self.types(needed, a, values, row_order, column_order, b)
        arrays = (needed, *a.leaves, values, row_order, column_order, b)
        return cpu.call("repivot", [result], *arrays, options=[self.wanted])

    def reference(
        self,
        needed: jax.Array,
        a: Pattern,
        values: jax.Array,
        row_order: jax.Array,
        column_order: jax.Array,
        b: jax.Array,
    ) -> jax.Array:
        result = self.types(needed, a, values, row_order, column_order, b)
        f = functools.partial(_for_each_member, self.wanted, result)

        def on_host() -> jax.Array:
            arrays = (needed.astype(np.int32)[None], *a.leaves, values, b.ravel())
            (flat,) = call_on_host(f, [((result.size,), result.dtype)], *arrays)
            return flat.reshape(result.shape)

        zeros = jnp.zeros(result.shape, result.dtype)
        return jax.lax.cond(needed, on_host, lambda: zeros) if result.size else zeros

    @Form("any", exported=True)
    def in_export(self, *operands: jax.Array | Pattern) -> jax.Array:
        """An exported program cannot call the host, so it has no answer."""
        result = self.types(*operands)
        return jnp.full(result.shape, jnp.nan, result.dtype)


def _for_each_member(wanted: Wanted, result: Type, *arrays: np.ndarray) -> list[np.ndarray]:
    """The host's part of the reference form. Each array is flat, behind any batch axes."""
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in arrays))
    out = np.zeros((*batch, result.size), result.dtype)
    for member in np.ndindex(batch):
        needed, *own = (np.broadcast_to(x, batch + x.shape[-1:])[member] for x in arrays)
        if not needed[0]:
            continue
        with np.errstate(all="ignore"):
            found = _with_superlu(wanted, *own)
            if np.ndim(found) == 0:
                out[member] = found
            else:  # A gradient stops short of the padding.
                out[member][: np.size(found)] = np.ravel(found)
    return [out]


def _with_superlu(
    wanted: Wanted, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, b: np.ndarray
) -> np.ndarray | list[complex] | float:
    """What is `wanted` for one matrix, or a single NaN if there is no answer."""
    matrix = superlu.to_scipy("csr", indptr, indices, values)
    if matrix is None:
        return np.nan
    found = superlu.best_factors(matrix)
    if found is None:
        return [0, -np.inf, np.inf] if wanted == Wanted.SUMMARY else np.nan
    factors, probe = found
    if wanted == Wanted.SUMMARY:
        return [*factors.slogdet(), float(probe.condition)]
    if wanted == Wanted.GRADIENT:
        rows, columns = matrix.tocoo().coords
        return factors.inverse_at(columns, rows)
    b = b.reshape(matrix.shape[0], -1).astype(matrix.dtype)
    return factors.refined(matrix, b, transposed=wanted == Wanted.TRANSPOSED_SOLUTION)
