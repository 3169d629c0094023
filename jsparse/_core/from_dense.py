"""Dense arrays to sparse ones."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.convert import to_format
from jsparse._core.coordinates import padded, unravel
from jsparse._core.draft import Draft, Made, entries
from jsparse._core.restructure import restructure
from jsparse._core.staging import Batched
from jsparse._kernels import compressed, cpu
from jsparse._kernels.assemble import Leaves
from jsparse._kernels.index import expand
from jsparse._kernels.segments import take
from jsparse._kernels.unstable import without_tangent


def _describe(pattern: jax.Array, x: jax.Array, *, ndim: int, format: str) -> Draft:
    shape, dense = x.shape[:ndim], x.shape[ndim:]
    m, n = math.prod(shape[:-1]), shape[-1]
    if dense:
        pattern = (pattern != jnp.zeros((), x.dtype)).any(range(ndim, x.ndim))

    def in_format(leaves: Leaves, rows: jax.Array) -> Leaves:
        return (
            leaves
            if format == "csr"
            else (padded([*unravel(rows, shape[:-1]), leaves[1]], shape, rows < m),)
        )

    def plan(capacity: int) -> Made:
        leaves, count = compressed.nonzero(
            pattern.reshape(m, n), capacity, index_dtype([m, n, capacity])
        )
        rows = expand(leaves[0], capacity)
        return in_format(leaves, rows), (rows, leaves[1]), count

    def fused(capacity: int, ok: jax.Array) -> Made:
        dtype = index_dtype([m, n, capacity])
        leaves, values, count = compressed.make(
            "from_dense", [x.reshape(m, n)], [], rows=m, capacity=capacity, index_dtype=dtype
        )
        return in_format(leaves, expand(leaves[0], capacity)), values, count

    return Draft(
        shape,
        format,
        jnp.int32(statuses.HEALTHY),
        plan,
        lambda coords, _: take(x.reshape(m, n, *dense), coords),
        fused if not dense and x.dtype in cpu.MOVABLE else None,
    )


def from_dense(
    x: Any, format: str, sparse_ndim: int, batch_ndim: int, capacity: int | None
) -> SparseArray:
    """The slices of `x` that hold a non-zero."""
    ndim = x.ndim - batch_ndim
    result = restructure(
        "asarray",
        _describe,
        [Batched(without_tangent(x), ndim)],
        [Batched(x, ndim)],
        capacity=capacity,
        bound=None,
        ndim=sparse_ndim,
        format="coo" if format == "coo" else "csr",
    )
    return to_format(result, format)


def _describe_full(values: jax.Array, *, format: str) -> Draft:
    shape: Shape = values.shape
    coords = unravel(jnp.arange(values.size, dtype=index_dtype([values.size])), shape)
    return entries(
        coords, values.ravel(), shape, format, statuses.HEALTHY, keep=True, order=range(len(shape))
    )


def storing_all(x: Any, ndim: int, format: str = "coo") -> SparseArray:
    """Dense `x` with each cell of its last `ndim` axes stored, so that zeros too get a gradient."""
    size = math.prod(x.shape[x.ndim - ndim :])
    return restructure(
        "asarray", _describe_full, [], [Batched(x, ndim)], capacity=size, bound=None, format=format
    )
