"""Knyazev's LOBPCG, for the smallest eigenvalues with a preconditioner."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse.linalg._linear import dot, length, loop, over, scrambled

Linear = Callable[[jax.Array], jax.Array]

# Further vectors, which keep a close eigenvalue from slowing the last wanted one.
_GUARDS = 2


def block_size(k: int) -> int:
    return k + _GUARDS


def _orthonormal(block: jax.Array, mass: Linear) -> jax.Array:
    """Orthonormal columns with the same span. Those that depend on the others become zero."""
    block = over(block, length(block)[None])
    sizes, axes = jnp.linalg.eigh(dot(block.conj().T, mass(block)))
    is_independent = sizes > 100 * jnp.finfo(sizes.dtype).eps * sizes[-1]
    return dot(block, over(axes, jnp.sqrt(jnp.where(is_independent, sizes, 0))[None]))


def lobpcg(
    A: Linear, mass: Linear, precondition: Linear, start: jax.Array, k: int, tol: Any, most: Any
) -> tuple[jax.Array, jax.Array]:
    """The eigenvectors as columns, and whether they converged. `A` and `mass` have sizes near 1."""
    size, eps = block_size(k), jnp.finfo(start.dtype).eps

    def step(state: Any) -> Any:
        count, X, residuals, previous, _ = state
        new, MX = jnp.hstack([precondition(residuals), previous]), mass(X)
        for _ in range(2):
            new = _orthonormal(new - dot(X, dot(MX.conj().T, new)), mass)
        space = jnp.hstack([X, new])
        projection = dot(space.conj().T, A(space))
        # Columns of zeros get eigenvalues above all others.
        spare = jnp.where((space == 0).all(0), 2 * jnp.linalg.norm(projection) + 1, 0)
        values, vectors = jnp.linalg.eigh(projection + jnp.diag(spare).astype(X.dtype))
        previous = dot(new, vectors[size:, :size])
        X = dot(X, vectors[:size, :size]) + previous
        weighted = mass(X) * values[None, :size].astype(X.dtype)
        residuals = A(X) - weighted
        limits = jnp.maximum(tol * length(weighted), 200 * eps * length(X))
        return count + 1, X, residuals, previous, (length(residuals) / limits)[:k].max()

    X = scrambled(len(start), size, dtype=start.dtype, seed=2) / len(start) ** 0.5
    X = _orthonormal(_orthonormal(X.at[:, 0].add(4 * start), mass), mass)
    first = jnp.int32(0), X, A(X), jnp.zeros_like(X), jnp.full((), jnp.inf, X.real.dtype)
    _, X, *_, excess = loop(lambda s: (s[0] < most) & (s[-1] > 1), step, first, start)
    return X[:, :k], excess <= 1
