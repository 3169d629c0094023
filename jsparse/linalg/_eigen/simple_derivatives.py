"""The derivatives of simple eigenvalues of any matrix, and of their vectors.

With `dV = V C + Z` and `Z` orthogonal to `V`, the derivative of `A V = M V w` is, for each column `j`,
`(A - w[j] M) Z[:, j] + M V G[:, j] = -R[:, j]`. There `R = dA V - dM V w`, and `G` has
`(w[i] - w[j]) C[i, j]` off its diagonal and `-dw` on it. One solve for each column gives `Z` and `G`.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._kernels.runtime.tangents import with_tangent
from jsparse._kernels.vectors.dense import dot, safe_divide
from jsparse.linalg._eigen.derivatives import Pairs, are_tied, solve_closely
from jsparse.linalg._krylov.methods import KRYLOV
from jsparse.linalg._operator import Function, Identity, Operator
from jsparse.linalg._solve import invert

_GMRES = dataclasses.replace(KRYLOV["gmres"], restart=40, maxiter=1000)


class Aids(NamedTuple):
    """What the solves for derivatives can use. It has no derivative itself."""

    scale: jax.Array  # Of the whole spectrum.
    tol: ArrayLike
    inverse: Operator  # Of `A - shift * M`, or with no shift of `M`.
    shift: jax.Array | None


_Inputs = tuple[Operator, Operator, Aids]


def eigenpairs(A: Operator, M: Operator, pairs: Pairs, aids: Aids) -> Pairs:
    """`(w, V)`, which solve `A V = M V w` with columns of length 1, as functions of complex `A` and `M`."""
    return with_tangent(_tangents, pairs, A, M, aids)


def _solve_bordered(inputs: _Inputs, w: jax.Array, V: jax.Array, R: jax.Array) -> Pairs:
    """`Z` and `G`. One unknown holds both, since `Z` leaves its part along `V` free."""
    A, M, aids = inputs
    basis, triangle = jnp.linalg.qr(V)
    # Along `V` the system is `a A - b M`, so there `aids.inverse` makes it a multiple of the identity.
    a, b = (0, -aids.scale) if aids.shift is None else (1, aids.shift)
    b = b.astype(w.dtype)

    def product(value: jax.Array, u: jax.Array) -> jax.Array:
        along = dot(basis, dot(basis.conj().T, u))
        across = u - along
        return A.times(across + a * along) - M.times(value * across + b * along)

    def solve(value: jax.Array, r: jax.Array, transposed: bool) -> jax.Array:
        system, inverse = Function.like(A, lambda u: product(value, u)), aids.inverse
        if transposed:
            f = Function.like(A, lambda t: system.times(inverse.times(t, True), True))
            return inverse.times(solve_closely(f, r, _GMRES, Identity.of(A)), True)
        f = Function.like(A, lambda u: inverse.times(system.times(u)))
        return solve_closely(f, inverse.times(r), _GMRES, Identity.of(A))

    def solve_all(R: jax.Array, transposed: bool) -> jax.Array:
        return jax.lax.map(lambda column: solve(column[0], column[1], transposed), (w, R.T)).T

    U = invert(lambda U: product(w[None], U), -R, solve_all)
    shares = dot(basis.conj().T, U)
    G = (a * w - b)[:, None] * jax.scipy.linalg.solve_triangular(triangle, shares)
    return U - dot(basis, shares), G


def _tangents(pairs: Pairs, inputs: _Inputs, tangents: _Inputs) -> Pairs:
    w, V = pairs
    A, M, aids = inputs
    _, R = jax.jvp(lambda A, M: A.times(V) - M.times(V) * w[None], (A, M), tangents[:2])
    Z, G = _solve_bordered(inputs, w, V, R)
    gaps = jnp.where(are_tied(w, aids.scale, aids.tol), 0, w[:, None] - w[None])
    dV = dot(V, safe_divide(G, gaps)) + Z
    return -jnp.diagonal(G), dV - V * (V.conj() * dV).sum(0, keepdims=True)
