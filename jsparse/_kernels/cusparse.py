"""Sparse @ dense through the cuSPARSE calls in JAX's CUDA plug-in."""

import jax
import jax.numpy as jnp

from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import masked


def product(a: Pattern, values: jax.Array, dense: jax.Array, *, transposed: bool) -> jax.Array:
    """`a @ dense` or `a.T @ dense`, for a compressed pattern and a vector or matrix."""
    from jax.experimental import sparse

    indptr, columns = a.leaves
    m, n = a.shape
    # cuSPARSE checks nothing and knows no padding, so that goes in an extra row, as zeros.
    indptr = jax.lax.cummax(jnp.clip(indptr, 0, a.capacity).at[0].set(0))
    slots = jnp.arange(a.capacity, dtype=a.dtype)
    stored = (slots < indptr[-1]) & (columns >= 0) & (columns < n)
    leaves = (
        masked(stored, values),
        jnp.where(stored, columns, slots % n),
        jnp.append(indptr, a.dtype.type(a.capacity)),
    )
    if transposed:
        dense = jnp.concatenate([dense, jnp.zeros_like(dense[:1])])
    times = sparse.csr_matvec if dense.ndim == 1 else sparse.csr_matmat
    out = times(sparse.CSR(leaves, shape=(m + 1, n)), dense, transpose=transposed)
    return out if transposed else out[:m]
