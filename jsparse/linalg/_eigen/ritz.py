"""From approximate eigenvectors to eigenpairs, and whether each can be trusted.

Nothing here is judged by the norm of the matrix. A few huge entries, such as a penalty on a
boundary, would then excuse any error in the small eigenvalues.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparse._kernels.vectors.dense import dot, length, pseudorandom, safe_divide
from jsparse.linalg._operator import Operator

_ACCURACY = 0.01  # The most that an eigenvalue's error bound may be, beside the eigenvalue.
# In multiples of the rounding, where no eigenvalue may be if one is to count as zero.
_GAP = (2, 10)


class Pairs(NamedTuple):
    w: jax.Array
    V: jax.Array  # Of length 1 in `M`.
    residuals: jax.Array
    terms: jax.Array  # For each cell of the residuals, the size of the terms that make it up.

    def backward_errors(self) -> jax.Array:
        return length(self.residuals) / length(self.terms)


def _by_column(scalars: jax.Array, V: jax.Array) -> jax.Array:
    return scalars[None].astype(V.dtype)


def _lengths_in(M: Operator, V: jax.Array) -> jax.Array:
    size = length(V)
    unit = safe_divide(V, size[None])
    return size * jnp.sqrt(abs((unit.conj() * M.times(unit)).sum(0).real))


def sizes_of_terms(
    A: Operator, V: jax.Array, weighted: jax.Array, least_gain: jax.Array
) -> jax.Array:
    """For each cell of `A V - weighted`. No row counts as smaller than `least_gain`."""
    # With random signs the terms of a product no longer cancel, so its size is theirs.
    signs = jnp.sign(pseudorandom(*V.shape, dtype=V.dtype, seed=3))
    return abs(A.times(V * signs)) + abs(weighted) + least_gain * abs(V)


def pairs_from(A: Operator, M: Operator, V: jax.Array, least_gain: jax.Array) -> Pairs:
    """With the Rayleigh quotients for eigenvalues, ascending."""
    V = V / _by_column(_lengths_in(M, V), V)
    AV = A.precise_times(V)
    w = (V.conj() * AV).sum(0).real
    weighted = M.times(V) * _by_column(w, V)
    terms = sizes_of_terms(A, V, weighted, least_gain)
    order = jnp.argsort(w)
    return Pairs(w[order], V[:, order], (AV - weighted)[:, order], terms[:, order])


def in_span(A: Operator, M: Operator, basis: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Rayleigh and Ritz's eigenvalues, ascending, and their vectors in the span of the columns."""
    root = jnp.linalg.cholesky(dot(basis.conj().T, M.times(basis)))
    basis = jax.scipy.linalg.solve_triangular(root, basis.conj().T, lower=True).conj().T
    w, rotation = jnp.linalg.eigh(dot(basis.conj().T, A.precise_times(basis)))
    return w, dot(basis, rotation)


def purified(A: Operator, M: Operator, inverse: Operator, V: jax.Array) -> jax.Array:
    """Eigenvectors after one more step with the inverse of `A - shift * M`.

    That clears out their parts along huge eigenvalues, which would swamp a Rayleigh quotient, and
    along the null space of `M`, which an iteration cannot see.
    """
    V = inverse.times(M.times(V))
    return in_span(A, M, V / _by_column(_lengths_in(M, V), V))[1]


def from_dense_inverse(
    M: Operator, inverse: Operator, like: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """All eigenvalues of `inverse` times `M`, ascending, and vectors that `purified` can take.

    `M` may be singular. If it is not even semidefinite, they are NaN.
    """
    masses, axes = jnp.linalg.eigh(M.times(jnp.eye(len(like), dtype=like.dtype)))
    is_zero = abs(masses) <= len(like) * jnp.finfo(like.dtype).eps * masses[-1]
    roots = _by_column(jnp.sqrt(jnp.where(is_zero, 0, masses)), axes)
    root = axes * roots
    values, vectors = jnp.linalg.eigh(dot(root.conj().T, inverse.times(root)))
    return values, dot(safe_divide(axes, roots), vectors)


def error_bounds(pairs: Pairs, M: Operator, inverse: Operator, shift: jax.Array) -> jax.Array:
    """For each eigenvalue, given the inverse of `A - shift * M`.

    That turns a residual into the vector's error, in which the rounding of its cells hardly counts.
    """
    w, V, residuals, _ = pairs
    errors = inverse.times(residuals)
    errors -= dot(V, dot(M.times(V).conj().T, errors))
    linear = abs(w - shift) * _lengths_in(M, errors)
    # An eigenvalue's error is the square of that, over its distance from those that were left out.
    distances = jnp.maximum(abs(w), w[-1] - w[0])
    return jnp.where(linear < distances, linear * (linear / distances), linear)


def are_resolved(pairs: Pairs, bounds: jax.Array, spectrum: jax.Array) -> jax.Array:
    """Whether each eigenvalue is known beside itself, or else is clearly zero.

    `spectrum` has rough values for some further eigenvalues too.
    """
    sizes = abs(pairs.w)
    is_sharp = bounds <= _ACCURACY * sizes
    # How far the rounding of the matrix's entries could move each.
    rounding = jnp.finfo(sizes.dtype).eps * (abs(pairs.V) * pairs.terms).sum(0)
    is_negligible = jnp.maximum(sizes, bounds) <= rounding
    # Zero is told from the start of a run of tiny eigenvalues by a sharp neighbour, or by a gap.
    neighbour = jnp.where(is_sharp.any(), sizes.min(where=is_sharp, initial=jnp.inf), 0)
    multiples = abs(spectrum)[:, None] / rounding[None]
    has_gap = ~((multiples > _GAP[0]) & (multiples < _GAP[1])).any(0)
    return is_sharp | (is_negligible & (has_gap | (bounds <= _ACCURACY * neighbour)))
