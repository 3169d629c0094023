"""The derivatives of a few eigenpairs, from the equations that they satisfy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.tangents import with_tangent
from jsparse.linalg._iterative import Method, iterate
from jsparse.linalg._linear import adjoint_times, dot, length, safe_divide, times


class Aids(NamedTuple):
    """What the solves for derivatives can use. It has no derivative itself."""

    scale: jax.Array  # Of the whole spectrum.
    tol: Any
    preconditioner: Any = None
    inverse: Any = None  # Of `A - shift * M`.
    shift: Any = None


def eigenpairs(pencil: Any, w: jax.Array, V: jax.Array, aids: Aids) -> tuple[jax.Array, jax.Array]:
    """`w` and `V`, which solve `A V = M V w` and `V^H M V = I`, as functions of the pair `(A, M)`."""
    return with_tangent(_tangents, (w, V), *pencil, aids)


def _product_tangent(A: Any, dA: Any, V: jax.Array) -> jax.Array:
    """The change in the product of `V` with a matrix's Hermitian part."""

    def product(A: Any) -> jax.Array:
        return times(A, V) if callable(A) else (times(A, V) + adjoint_times(A, V)) / 2

    return jax.jvp(product, (A,), (dA,))[1]


def _solve_deflated(A: Any, M: Any, w: jax.Array, V: jax.Array, aids: Aids, R: jax.Array) -> Any:
    """For each `j`, the `x` that is orthogonal to `V` and solves `(A - w[j] M) x = R[:, j]` there."""
    MV = times(M, V)
    eps, scale = jnp.finfo(w.dtype).eps, aids.scale.astype(V.dtype)

    def deflate(x: jax.Array) -> jax.Array:
        return x - dot(V, dot(MV.conj().T, x))

    def deflate_adjoint(r: jax.Array) -> jax.Array:
        return r - dot(MV, dot(V.conj().T, r))

    # Along `V`, where the shifted matrix is singular, this is a multiple of `M`.
    def product(value: jax.Array, x: jax.Array) -> jax.Array:
        y = deflate(x)
        return deflate_adjoint(times(A, y) - value * times(M, y)) + scale * times(M, x - y)

    def iterated(f: Any, r: jax.Array, method: Method, preconditioner: Any = None) -> jax.Array:
        side = length(r)
        end = iterate(f, r, None, preconditioner, eps ** (2 / 3) * side, method)
        return jnp.where(end.size <= eps ** (1 / 3) * side, end.x, jnp.nan)

    def solve(value: jax.Array, r: jax.Array) -> jax.Array:
        if aids.inverse is None:
            minres = Method("minres", None, 0)
            return iterated(lambda x: product(value, x), r, minres, aids.preconditioner)

        # Multiplied by the inverse, the system is well conditioned however stiff `A` is.
        def near_identity(x: jax.Array) -> jax.Array:
            return x - distance * deflate(times(aids.inverse, times(M, deflate(x))))

        distance = value - aids.shift.astype(V.dtype)
        side = deflate(times(aids.inverse, deflate_adjoint(r)))
        x = iterated(near_identity, side, Method("gmres", 50, 40))
        return x + dot(V, dot(V.conj().T, r)) / scale

    def solve_all(_: Any, R: jax.Array) -> jax.Array:
        return jax.vmap(solve, (0, 1), 1)(w.astype(V.dtype), R)

    return jax.lax.custom_linear_solve(
        lambda X: product(w[None].astype(V.dtype), X),
        deflate_adjoint(R),
        solve_all,
        lambda _, R: solve_all(_, R.conj()).conj(),
    )


def _tangents(
    pairs: tuple[jax.Array, jax.Array], inputs: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    w, V = pairs
    A, M, aids = inputs
    dA, dM, _ = tangents
    R = _product_tangent(A, dA, V)
    if M is not None:
        dMV = _product_tangent(M, dM, V)
        R = R - dMV * w[None].astype(V.dtype)
    coupling = dot(V.conj().T, R)
    gaps = w[None] - w[:, None]
    # Within one eigenspace the basis is arbitrary, so it is taken not to turn.
    is_tie = abs(gaps) <= 32 * jnp.finfo(w.dtype).eps * aids.scale + 2 * aids.tol * abs(w[None])
    turning = safe_divide(coupling, jnp.where(is_tie, 0, gaps))
    if M is not None:
        turning = turning - jnp.where(is_tie, dot(V.conj().T, dMV) / 2, 0)
    dV = dot(V, turning) - _solve_deflated(A, M, w, V, aids, R)
    return jnp.diagonal(coupling).real, dV
