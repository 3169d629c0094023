"""Knyazev's LOBPCG, for the smallest eigenvalues with a preconditioner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.vectors.dense import Linear, dot, length, pseudorandom, safe_divide

# Further vectors, which keep a close eigenvalue from slowing the last wanted one.
_GUARDS = 2


class _State(NamedTuple):
    X: jax.Array
    residuals: jax.Array
    directions: jax.Array  # Of the last step.
    excess: jax.Array  # The largest residual of a wanted pair, over its tolerance.


def block_size(k: int) -> int:
    return k + _GUARDS


def _orthonormal(block: jax.Array, mass: Linear) -> jax.Array:
    """Orthonormal columns with the same span. Those that depend on the others become zero."""
    block = safe_divide(block, length(block)[None])
    sizes, axes = jnp.linalg.eigh(dot(block.conj().T, mass(block)))
    is_independent = sizes > 100 * jnp.finfo(sizes.dtype).eps * sizes[-1]
    roots = jnp.sqrt(jnp.where(is_independent, sizes, 0))
    return dot(block, safe_divide(axes, roots[None]))


def lobpcg(
    A: Linear,
    mass: Linear,
    precondition: Linear,
    start: jax.Array,
    k: int,
    tol: ArrayLike,
    maxiter: ArrayLike,
) -> tuple[jax.Array, jax.Array]:
    """The eigenvectors as columns, and whether they converged. `A` and `mass` have sizes near 1."""
    size, eps = block_size(k), jnp.finfo(start.dtype).eps

    def step(count: jax.Array, old: _State) -> _State:
        new = jnp.hstack([precondition(old.residuals), old.directions])
        X, MX = old.X, mass(old.X)
        for _ in range(2):
            new = _orthonormal(new - dot(X, dot(MX.conj().T, new)), mass)
        space = jnp.hstack([X, new])
        projection = dot(space.conj().T, A(space))
        # Columns of zeros get eigenvalues above all others.
        spare = jnp.where((space == 0).all(0), 2 * jnp.linalg.norm(projection) + 1, 0)
        values, vectors = jnp.linalg.eigh(projection + jnp.diag(spare).astype(X.dtype))
        directions = dot(new, vectors[size:, :size])
        X = dot(X, vectors[:size, :size]) + directions
        weighted = mass(X) * values[None, :size].astype(X.dtype)
        residuals = A(X) - weighted
        limits = jnp.maximum(tol * length(weighted), 200 * eps * length(X))
        excess = (length(residuals) / limits)[:k].max()
        return _State(X, residuals, directions, excess)

    def goes_on(steps: jax.Array, now: _State) -> jax.Array:
        return (steps < maxiter) & (now.excess > 1)

    X = pseudorandom(len(start), size, dtype=start.dtype, seed=2) / len(start) ** 0.5
    X = _orthonormal(_orthonormal(X.at[:, 0].add(4 * start), mass), mass)
    first = _State(X, A(X), jnp.zeros_like(X), jnp.full((), jnp.inf, X.real.dtype))
    _, end = counted_loop(goes_on, step, first, start)
    return end.X[:, :k], end.excess <= 1
