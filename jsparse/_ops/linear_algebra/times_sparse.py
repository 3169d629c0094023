"""Products of two sparse arrays, whole or at a pattern."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import index_dtype
from jsparse._core.array import SparseArray, wrap
from jsparse._core.axes import without_dense_axes
from jsparse._core.batching import Batched
from jsparse._core.convert import (
    in_format,
    row_major,
    suits_compression,
    swap_matrix_axes,
    to_format,
)
from jsparse._core.coordinates import Numbering, padded
from jsparse._core.restructure import Draft, apply_kernel, restructure
from jsparse._kernels.products.largest_products import Factors, LargestProducts
from jsparse._kernels.products.sparse_product import MaskedProduct, SparseProduct
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.runtime.segments import accumulator
from jsparse._kernels.structure.index import compress
from jsparse._kernels.structure.pattern import Leaves, Pattern
from jsparse._ops.linear_algebra.contraction import Labels
from jsparse._ops.linear_algebra.times_dense import is_matrix
from jsparse._ops.manipulation.reshape import reshape
from jsparse._ops.manipulation.transpose import transpose


def _draft_largest(a: SparseArray, b: SparseArray, *ranked: jax.Array, k: int) -> Draft:
    """The `k` largest values in each row of CSR `a @ b`. `ranked` has their values with no derivative."""
    dtype = jnp.result_type(a.dtype, b.dtype)
    patterns = (a._kernel_pattern, b._kernel_pattern)
    factors = Factors(patterns, tuple(x.astype(dtype).astype(accumulator(dtype)) for x in ranked))
    values = (a.values.astype(dtype), b.values.astype(dtype))
    shape, status = (a._shape[0], b._shape[1]), statuses.of_arrays(a, b)
    return Draft.of_kernel(LargestProducts(k), factors, values, shape, "csr", status)


def _with_ranked_values(a: SparseArray, b: SparseArray) -> list[SparseArray | Batched]:
    return [a, b, *(Batched(without_tangent(x.values), 1) for x in (a, b))]


def _csr_product(
    op: str, a: SparseArray, b: SparseArray, capacity: int | None, k: int | None = None
) -> SparseArray:
    if k is not None:
        operands = _with_ranked_values(a, b)
        return restructure(op, _draft_largest, operands, capacity=capacity, bound=None, k=k)
    shape = (a._shape[0], b._shape[1])
    return apply_kernel(op, SparseProduct(), [a, b], capacity=capacity, bound=None, shape=shape)


def _as_csr(x: SparseArray, rows: Numbering, columns: Numbering, i: int, j: int) -> SparseArray:
    """Row-major `x` as a matrix, by its i-th list in `rows` and its j-th in `columns`."""
    leaves = (compress(rows.numbers[i], rows.size), columns.numbers[j])
    return wrap("csr", leaves, x.values, x.status, (rows.size, columns.size))


def _number(*parts: tuple[SparseArray, Sequence[int]]) -> Numbering:
    """Number the positions that arrays use along the given axes of each."""
    first, axes = parts[0]
    lists = [([x._coords()[axis] for axis in axes], x._mask()) for x, axes in parts]
    return Numbering(tuple(first._shape[axis] for axis in axes), *lists)


def _widened(*arrays: SparseArray) -> list[SparseArray]:
    return [x._indexed_by(index_dtype([], *(y.indices for y in arrays))) for x in arrays]


def _draft_tensors(
    a: SparseArray, b: SparseArray, *ranked: jax.Array, shared: int, summed: int, k: int | None
) -> Draft:
    """`a` has axes (shared, its own, summed), and `b` (shared, summed, its own)."""
    a, b = _widened(a, b)
    cut, width = a.sparse_ndim - summed, shared + summed
    rows = _number((a, range(cut)))
    inner = _number((a, [*range(shared), *range(cut, a.sparse_ndim)]), (b, range(width)))
    columns = _number((b, range(width, b.sparse_ndim)))
    factors = _as_csr(a, rows, inner, 0, 0), _as_csr(b, inner, columns, 1, 0)
    if k is None:
        sizes = (rows.size, columns.size)
        draft = Draft.of_arrays(*factors, kernel=SparseProduct(), shape=sizes, format="csr")
    else:
        draft = _draft_largest(*factors, *ranked, k=k)
    shape = a._shape[:cut] + b._shape[width:]

    def indices_of(leaves: Leaves) -> jax.Array:
        i, j = Pattern(leaves, draft.shape).coords()
        coords = [*rows.coords(i), *columns.coords(j)]
        return padded([c.astype(j.dtype) for c in coords], shape, i < rows.size)

    return draft.as_coo(shape, indices_of)


def _suit_csr(*matrices: SparseArray) -> bool:
    return all(map(is_matrix, matrices)) and suits_compression(*matrices)


def _is_matrix_product(left: Labels, right: Labels, out: Labels) -> bool:
    return left[1] == right[0] and out == (left[0], right[1]) and len({*left, *right}) == 3


def contract_sparse(
    op: str,
    a: SparseArray,
    b: SparseArray,
    labels: Sequence[Labels],
    out: Labels,
    capacity: int | None,
    k: int | None = None,
) -> SparseArray:
    """Contract each member of `a` with that of `b`. Labels name members' axes, each axis once.

    With `k`, each line along the axes that come from `b` alone keeps that many of its largest values.
    """
    format, (left, right) = a.format, labels
    if _suit_csr(a, b) and _is_matrix_product(left, right, out):
        if a._by_columns and b._by_columns and k is None:
            return swap_matrix_axes(
                _csr_product(op, swap_matrix_axes(b), swap_matrix_axes(a), capacity)
            )
        return to_format(
            _csr_product(op, to_format(a, "csr"), to_format(b, "csr"), capacity, k), format
        )

    def arranged(x: SparseArray, names: Sequence[int], wanted: Sequence[int]) -> SparseArray:
        rank = len(x.batch_shape)
        order = [*range(rank), *(rank + names.index(name) for name in wanted)]
        return transpose(without_dense_axes(x), order)

    shared = [name for name in out if name in left and name in right]
    summed = [name for name in left if name in right and name not in out]
    own = [[name for name in names if name not in shared + summed] for names in labels]
    a = row_major(arranged(a, left, shared + own[0] + summed))
    b = row_major(arranged(b, right, shared + summed + own[1]))
    operands = [a, b] if k is None else _with_ranked_values(a, b)
    counts: dict[str, Any] = {"shared": len(shared), "summed": len(summed), "k": k}
    result = restructure(op, _draft_tensors, operands, capacity=capacity, bound=None, **counts)
    # Any label left out of `out` is an axis of size 1 that broadcast.
    names = shared + own[0] + own[1]
    result = arranged(result, names, [*out, *(name for name in names if name not in out)])
    return in_format(reshape(result, result.shape[: len(result.batch_shape) + len(out)]), format)


def masked_product(a: SparseArray, b: SparseArray, c: SparseArray, *, wanted: int) -> jax.Array:
    """Under `batched_jit`, values for one of row-major `a`, `b` and `c` from those of the others.

    For `PRODUCT` they are `a @ b` at the slots of `c`; for `LEFT`, `c @ b.mT` at the slots of `a`.
    All three have the same axes before their last two.
    """
    arrays = a, b, c = _widened(a, b, c)
    if not (_suit_csr(*arrays) and all(x._compressed for x in arrays)):
        *leading, first, last = range(a.sparse_ndim)
        rows = _number((a, [*leading, first]), (c, [*leading, first]))
        inner = _number((a, [*leading, last]), (b, [*leading, first]))
        columns = _number((b, [last]), (c, [last]))
        arrays = [
            _as_csr(a, rows, inner, 0, 0),
            _as_csr(b, inner, columns, 1, 0),
            _as_csr(c, rows, columns, 1, 1),
        ]
    u, v = (x.values for i, x in enumerate(arrays) if i != wanted)
    return MaskedProduct(wanted).promoting(
        tuple(x._kernel_pattern for x in _widened(*arrays)), u, v, True
    )
