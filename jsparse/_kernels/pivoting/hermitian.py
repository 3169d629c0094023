"""The Hermitian part of a matrix, on the matrix's own pattern."""

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.factor.diagnostics import is_hermitian
from jsparse._kernels.runtime.segments import masked, scatter, take
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.search import Locate


def _mirrors(a: Pattern) -> jax.Array:
    """For each entry the slot of its transpose, or the capacity. Padding is its own mirror image."""
    own = jnp.arange(a.capacity, dtype=a.dtype)
    return jnp.where(a.mask(), Locate()(a, a.coords()[::-1]), own)


def hermitian_part(a: Pattern, values: jax.Array, unpaired: float) -> jax.Array:
    """The values of `(A + A^H) / 2`. An entry with no mirror image is multiplied by `unpaired` instead."""
    mirrors, values = _mirrors(a), masked(a.mask(), values)
    weights = jnp.where(mirrors < a.capacity, 0.5, unpaired).astype(values.dtype)
    return (values + take(values, mirrors).conj()) * weights


def is_nearly(a: Pattern, values: jax.Array, hermitian: jax.Array, given: np.dtype) -> jax.Array:
    """Whether `values` differ from their `hermitian` part by no more than rounding to `given` explains."""
    rows, columns = a.coords()
    values = masked(a.mask(), values)
    on_diagonal = jnp.where(rows == columns, rows, -1)
    roots = scatter(jnp.zeros(a.shape[0], values.real.dtype), on_diagonal, jnp.sqrt(abs(values)))
    bounds = take(roots, rows) * take(roots, columns)
    return is_hermitian(values, 2 * (values - hermitian), bounds, given)
