"""Dense arrays to sparse ones."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, index_dtype
from jsparse._core.array import FORMATS, SparseArray
from jsparse._core.batching import Batched, runs_on_numpy_if
from jsparse._core.convert import to_format
from jsparse._core.coordinates import padded, unravel
from jsparse._core.entries import draft_entries
from jsparse._core.restructure import Draft, restructure
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.structure.from_dense import FromDense
from jsparse._kernels.structure.pattern import Leaves, Pattern


@runs_on_numpy_if(lambda ndim, compressed, is_matrix: is_matrix)
def _draft_nonzeros(
    pattern: jax.Array, x: jax.Array, *, ndim: int, compressed: bool, is_matrix: bool
) -> Draft:
    shape, dense = x.shape[:ndim], x.shape[ndim:]
    m, n = math.prod(shape[:-1]), shape[-1]
    if dense:
        pattern = (pattern != jnp.zeros((), x.dtype)).any(range(ndim, x.ndim))

    def indices_of(leaves: Leaves) -> jax.Array:
        if is_matrix:
            return Pattern(leaves, shape).in_layout(compressed=False).leaves[0]
        rows, columns = Pattern(leaves, (m, n)).coords()
        return padded([*unravel(rows, shape[:-1]), columns], shape, rows < m)

    values = (x.reshape(m, n, *dense),)
    draft = Draft.of_kernel(
        FromDense(), pattern.reshape(m, n), values, (m, n), "csr", statuses.HEALTHY
    )
    return draft if compressed else draft.as_coo(shape, indices_of)


def from_dense(
    x: Any, format: str, sparse_ndim: int, batch_ndim: int, capacity: int | None
) -> SparseArray:
    """The slices of `x` that hold a non-zero."""
    ndim = x.ndim - batch_ndim
    result = restructure(
        "asarray",
        _draft_nonzeros,
        [Batched(without_tangent(x), ndim)],
        [Batched(x, ndim)],
        capacity=capacity,
        bound=None,
        ndim=sparse_ndim,
        compressed=FORMATS[format]._compressed,
        is_matrix=ndim == sparse_ndim == 2,
    )
    return to_format(result, format)


def _draft_full(values: jax.Array, *, format: str) -> Draft:
    shape: Shape = values.shape
    coords = unravel(jnp.arange(values.size, dtype=index_dtype([values.size])), shape)
    return draft_entries(
        coords, values.ravel(), shape, format, statuses.HEALTHY, keep=True, order=range(len(shape))
    )


def store_every_cell(x: Any, ndim: int, format: str = "coo") -> SparseArray:
    """Dense `x` with each cell of its last `ndim` axes stored, so that zeros too get a gradient."""
    size = math.prod(x.shape[x.ndim - ndim :])
    return restructure(
        "asarray", _draft_full, [], [Batched(x, ndim)], capacity=size, bound=None, format=format
    )
