"""Matrix products in which a minimum or maximum stands for the sum."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.axes import as_matrix_batch
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, to_format
from jsparse._core.values import astype, nan_unless, revalue
from jsparse._kernels.products.extremes import Extremes
from jsparse._kernels.products.semiring import LeastTerms, MinPlus
from jsparse._kernels.runtime.segments import accumulator, take
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._ops.linear_algebra.times_sparse import contract_sparse
from jsparse._ops.manipulation.reshape import expand_dims, reshape, squeeze
from jsparse._ops.manipulation.transpose import matrix_transpose

SEMIRINGS = ("min_plus", "max_plus", "max_times", "or_and")


def _max_times(a: SparseArray, x: jax.Array) -> jax.Array:
    best = Extremes("max")(a._kernel_pattern, a.values, x, True)[0]
    has_gaps = jnp.diff(a._index_leaves[0]) < a._shape[1]
    return jnp.where(has_gaps[:, None] & (best < 0), 0, best)


def _min_plus(a: SparseArray, x: jax.Array) -> jax.Array:
    best, winners = MinPlus()(a._kernel_pattern, *jax.lax.stop_gradient((a.values, x)))
    cells = (take(a.indices, winners, -1), jnp.arange(x.shape[1], dtype=winners.dtype)[None])
    return with_derivative_of(best, take(a.values, winners) + take(x, cells))


@batched_jit
def _with_dense(a: SparseArray, x: jax.Array, *, semiring: str, dtype: Any) -> jax.Array:
    def product(a: SparseArray, x: jax.Array) -> jax.Array:
        a, x = a._with_raw_values(a.values.astype(accumulator(dtype))), x.astype(accumulator(dtype))
        if semiring == "max_plus":
            return -_min_plus(a._with_raw_values(-a.values), -x)
        return (_min_plus if semiring == "min_plus" else _max_times)(a, x)

    return nan_unless(a._ok(), product, a, x).astype(dtype)


def _winning_terms(
    c: SparseArray, a: SparseArray, b: SparseArray, *, semiring: str, dtype: Any
) -> jax.Array:
    index = index_dtype([], a.indices, b.indices, c.indices)
    u, v = (x.values.astype(accumulator(dtype)) for x in (a, b))
    # With these signs the winner is the least term.
    signed = {"min_plus": (u, v), "max_plus": (-u, -v), "max_times": (-u, v)}[semiring]
    kernel = LeastTerms(multiply=semiring == "max_times")
    patterns = [x._indexed_by(index)._kernel_pattern for x in (a, b, c)]
    left, right = kernel(patterns, *jax.lax.stop_gradient(signed))
    times = jnp.multiply if kernel.multiply else jnp.add
    return times(take(u, left), take(v, right)).astype(dtype)


def _as_csr(x: SparseArray) -> SparseArray:
    return to_format(as_matrix_batch(x), "csr")


def _with_unit_axis(x: Any, axis: int) -> Any:
    return expand_dims(x, axis) if isinstance(x, SparseArray) else jnp.expand_dims(x, axis)


def _with_vector(a: Any, b: Any, semiring: str, capacity: int | None) -> Any:
    """A vector is a matrix of one row on the left, and of one column on the right."""
    if a.ndim == 1:
        out = semiring_product(_with_unit_axis(a, -2), b, semiring, capacity)
    else:
        out = semiring_product(a, _with_unit_axis(b, -1), semiring, capacity)
    axis = -1 if b.ndim == 1 else -2
    if not isinstance(out, SparseArray):
        return out.squeeze(axis)
    if out.ndim > 1:
        return squeeze(out, axis)
    zero = {"min_plus": jnp.inf, "max_plus": -jnp.inf, "max_times": 0}[semiring]
    return jnp.where((out.nnz > 0) | ~out.ok, reshape(out, ()), zero)


def semiring_product(a: Any, b: Any, semiring: str, capacity: int | None) -> Any:
    """`matmul` in any of `SEMIRINGS` but the last, for operands whose shapes have been checked."""
    a, b = without_blocks(a), without_blocks(b)
    if a.ndim == 1 or b.ndim == 1:
        return _with_vector(a, b, semiring, capacity)
    if not isinstance(a, SparseArray):
        return semiring_product(matrix_transpose(b), a.swapaxes(-1, -2), semiring, None).mT
    dtype = jnp.result_type(a.dtype, b.dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"matmul: the semiring {semiring!r} needs real operands, got {dtype}.")
    dtype = jnp.result_type(dtype, 1.0)
    if not isinstance(b, SparseArray):
        return _with_dense(_as_csr(a), Batched(b, 2), semiring=semiring, dtype=dtype)
    left, right = _as_csr(a), _as_csr(b)
    flags = [astype(x, jnp.bool_) for x in (left, right)]
    pattern = contract_sparse("matmul", flags[0], flags[1], [(0, 1), (1, 2)], (0, 2), capacity)
    product = revalue(
        _winning_terms, pattern._pattern(), left, right, semiring=semiring, dtype=dtype
    )
    return in_format(product, a.format)
