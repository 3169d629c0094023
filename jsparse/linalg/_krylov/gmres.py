"""Saad and Schultz's GMRES."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparse._kernels.vectors.dense import dot, safe_divide
from jsparse.linalg._krylov.run import Run, square


class _Arnoldi(NamedTuple):
    """A Krylov basis by rows, and the QR factors of its Hessenberg matrix."""

    basis: jax.Array
    rotations: jax.Array
    triangle: jax.Array


def gmres(run: Run) -> tuple[jax.Array, jax.Array]:
    """One cycle, which counts as one iteration. `M` acts on the right, so the residual is the true one."""
    b, size = run.b, min(run.restart, len(run.b))

    def step(k: jax.Array, old: _Arnoldi) -> _Arnoldi:
        basis, rotations, triangle = old
        w = run.A(run.M(basis[k]))
        column = jnp.zeros(size + 1, b.dtype)
        for _ in range(2):  # One pass of Gram-Schmidt loses orthogonality.
            shares = dot(basis, w.conj()).conj()
            w, column = w - dot(shares, basis), column + shares
        below = jnp.sqrt(square(w))
        column = dot(rotations, column)
        pivot = jnp.hypot(abs(column[k]), below).astype(b.dtype)
        cos, sin = column[k] / pivot, below.astype(b.dtype) / pivot
        upper, lower = rotations[k], rotations[k + 1]
        rotations = rotations.at[k].set(cos.conj() * upper + sin * lower)
        rotations = rotations.at[k + 1].set(cos * lower - sin * upper)
        triangle = triangle.at[:, k].set(column.at[k].set(pivot)[:size])
        return _Arnoldi(basis.at[k + 1].set(safe_divide(w, below)), rotations, triangle)

    def goes_on(k: jax.Array, now: _Arnoldi) -> jax.Array:
        return (k < size) & (abs(now.rotations[k, 0]) > run.tolerance)

    basis = jnp.pad(b[None], [(0, size), (0, 0)])
    identity = jnp.eye(size + 1, dtype=b.dtype)
    count, end = run.repeat(goes_on, step, _Arnoldi(basis, identity, identity[1:, 1:]))

    def substitute(done: jax.Array, y: jax.Array) -> jax.Array:
        i = count - 1 - done
        return y.at[i].set((end.rotations[i, 0] - dot(end.triangle[i], y)) / end.triangle[i, i])

    _, y = run.repeat(lambda done, _: done < count, substitute, jnp.zeros(size, b.dtype))
    return run.M(dot(y, end.basis[:size])), jnp.int32(1)
