"""Sparse @ dense through the cuSPARSE calls in JAX's CUDA plug-in."""

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime.segments import masked
from jsparse._kernels.structure.pattern import Pattern


def operands(a: Pattern, values: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The `(values, columns, indptr)` of a compressed matrix, as cuSPARSE can take them.

    It knows no padding, and checks little. So the padding becomes zeros, which fill extra rows in order.
    """
    indptr, columns = a.leaves
    n = a.shape[1]
    indptr = jax.lax.cummax(jnp.clip(indptr, 0, a.capacity).at[0].set(0))
    nnz = indptr[-1]
    slots = jnp.arange(a.capacity, dtype=a.dtype)
    stored = (slots < nnz) & (columns >= 0) & (columns < n)
    full_rows = np.arange(n, a.capacity + n, n).clip(max=a.capacity).astype(a.dtype)
    extra_ends = nnz + jnp.minimum(full_rows, a.capacity - nnz)
    return (
        masked(stored, values),
        jnp.where(stored, columns, (slots - nnz) % n),
        jnp.concatenate([indptr, extra_ends]),
    )


def product(a: Pattern, values: jax.Array, dense: jax.Array, *, transposed: bool) -> jax.Array:
    """`a @ dense` or `a.T @ dense`, for a compressed pattern and a vector or matrix."""
    from jax.experimental import sparse

    m, n = a.shape
    values, columns, indptr = operands(a, values)
    rows = len(indptr) - 1
    if transposed:
        dense = jnp.concatenate([dense, jnp.zeros((rows - m, *dense.shape[1:]), dense.dtype)])
    times = sparse.csr_matvec if dense.ndim == 1 else sparse.csr_matmat
    out = times(sparse.CSR((values, columns, indptr), shape=(rows, n)), dense, transpose=transposed)
    return out if transposed else out[:m]
