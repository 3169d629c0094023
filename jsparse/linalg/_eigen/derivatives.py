"""The derivatives of a few eigenpairs, from the equations that they satisfy."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._kernels.runtime.tangents import with_tangent
from jsparse._kernels.vectors.dense import dot, length, safe_divide
from jsparse.linalg._krylov.driver import Krylov, iterate
from jsparse.linalg._krylov.methods import KRYLOV
from jsparse.linalg._operator import Function, Identity, Operator
from jsparse.linalg._solve import invert

_GMRES = dataclasses.replace(KRYLOV["gmres"], restart=40, maxiter=50)


class Aids(NamedTuple):
    """What the solves for derivatives can use. It has no derivative itself."""

    scale: jax.Array  # Of the whole spectrum.
    tol: ArrayLike
    preconditioner: Operator
    inverse: Operator | None = None  # Of `A - shift * M`.
    shift: ArrayLike = 0.0


Pairs = tuple[jax.Array, jax.Array]
_Inputs = tuple[Operator, Operator, Aids]


def eigenpairs(pencil: tuple[Operator, Operator], w: jax.Array, V: jax.Array, aids: Aids) -> Pairs:
    """`w` and `V`, which solve `A V = M V w` and `V^H M V = I`, as functions of the pair `(A, M)`."""
    return with_tangent(_tangents, (w, V), *pencil, aids)


def _product_tangent(A: Operator, dA: Operator, V: jax.Array) -> jax.Array:
    """The change in the product of `V` with a matrix's Hermitian part."""
    return jax.jvp(lambda A: A.hermitian_part().times(V), (A,), (dA,))[1]


def solve_closely(A: Operator, r: jax.Array, method: Krylov, preconditioner: Operator) -> jax.Array:
    """To two thirds of the digits if it can. With less than a third, the solution is NaN."""
    eps, size = jnp.finfo(r.dtype).eps, length(r)
    end = iterate(A, r, None, preconditioner, eps ** (2 / 3) * size, method)
    return jnp.where(end.size <= eps ** (1 / 3) * size, end.x, jnp.nan)


def are_tied(w: jax.Array, scale: jax.Array, tol: ArrayLike) -> jax.Array:
    """Which pairs of eigenvalues count as copies of one."""
    return abs(w[None] - w[:, None]) <= 32 * jnp.finfo(w.dtype).eps * scale + 2 * tol * abs(w[None])


def _solve_deflated(
    A: Operator, M: Operator, w: jax.Array, V: jax.Array, aids: Aids, R: jax.Array
) -> jax.Array:
    """For each `j`, the `x` that is orthogonal to `V` and solves `(A - w[j] M) x = R[:, j]` there."""
    MV = M.times(V)
    scale = aids.scale.astype(V.dtype)

    def deflate(x: jax.Array) -> jax.Array:
        return x - dot(V, dot(MV.conj().T, x))

    def deflate_adjoint(r: jax.Array) -> jax.Array:
        return r - dot(MV, dot(V.conj().T, r))

    # Along `V`, where the shifted matrix is singular, this is a multiple of `M`.
    def product(value: jax.Array, x: jax.Array) -> jax.Array:
        y = deflate(x)
        return deflate_adjoint(A.times(y) - value * M.times(y)) + scale * M.times(x - y)

    def solve(value: jax.Array, r: jax.Array) -> jax.Array:
        if (inverse := aids.inverse) is None:
            shifted = Function.like(A, lambda x: product(value, x))
            return solve_closely(shifted, r, KRYLOV["minres"], aids.preconditioner)

        # Multiplied by the inverse, the system is well conditioned however stiff `A` is.
        def near_identity(x: jax.Array) -> jax.Array:
            return x - distance * deflate(inverse.times(M.times(deflate(x))))

        distance = value - jnp.asarray(aids.shift).astype(V.dtype)
        rhs = deflate(inverse.times(deflate_adjoint(r)))
        x = solve_closely(Function.like(A, near_identity), rhs, _GMRES, Identity.of(A))
        return x + dot(V, dot(V.conj().T, r)) / scale

    def solve_all(R: jax.Array, transposed: bool) -> jax.Array:
        if transposed:
            return solve_all(R.conj(), False).conj()
        return jax.vmap(solve, (0, 1), 1)(w.astype(V.dtype), R)

    return invert(lambda X: product(w[None].astype(V.dtype), X), deflate_adjoint(R), solve_all)


def _tangents(pairs: Pairs, inputs: _Inputs, tangents: _Inputs) -> Pairs:
    w, V = pairs
    A, M, aids = inputs
    dA, dM, _ = tangents
    dMV = _product_tangent(M, dM, V)
    R = _product_tangent(A, dA, V) - dMV * w[None].astype(V.dtype)
    coupling = dot(V.conj().T, R)
    gaps = w[None] - w[:, None]
    # Within one eigenspace the basis is arbitrary, so it is taken not to turn.
    is_tie = are_tied(w, aids.scale, aids.tol)
    turning = safe_divide(coupling, jnp.where(is_tie, 0, gaps))
    turning = turning - jnp.where(is_tie, dot(V.conj().T, dMV) / 2, 0)
    dV = dot(V, turning) - _solve_deflated(A, M, w, V, aids, R)
    return jnp.diagonal(coupling).real, dV
