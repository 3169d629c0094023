"""One run of each Krylov method, from zero, on a problem that is scaled to have sizes near 1."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparse.linalg._linear import Linear, dot, safe_divide, while_loop

# A solution, and how much of the budget it took.
Outcome = tuple[jax.Array, jax.Array]

_HIGHEST = jax.lax.Precision.HIGHEST


@dataclasses.dataclass(frozen=True)
class Run:
    """Brings `b - A(x)` down from length 1 to `tolerance`, in at most `budget` iterations."""

    A: Linear
    M: Linear
    b: jax.Array
    tolerance: jax.Array
    budget: jax.Array
    number: jax.Array  # Of the runs before this one.

    def repeat(self, goes_on: Callable[..., Any], step: Callable[..., Any], state: Any) -> Any:
        """`(count, state)` once `goes_on` is false. It and `step` are functions of those two."""
        return while_loop(
            lambda carry: goes_on(*carry),
            lambda carry: (carry[0] + 1, step(*carry)),
            (jnp.int32(0), state),
            self.b,
        )


def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.vdot(x, y, precision=_HIGHEST)


def _square(x: jax.Array) -> jax.Array:
    return _dot(x, x).real


class _Search(NamedTuple):
    """The state of CG or BiCGSTAB."""

    x: jax.Array
    r: jax.Array  # The residual.
    p: jax.Array  # The direction of search.
    rho: jax.Array
    square: jax.Array  # Of the residual's norm.


def cg(run: Run) -> Outcome:
    def step(_: Any, old: _Search) -> _Search:
        q = run.A(old.p)
        alpha = old.rho / _dot(old.p, q)
        x, r = old.x + alpha * old.p, old.r - alpha * q
        z = run.M(r)
        rho = _dot(r, z)
        p = z + rho / old.rho * old.p
        square = rho.real if z is r else _square(r)
        return _Search(x, r, p, rho, square)

    def goes_on(count: jax.Array, now: _Search) -> jax.Array:
        return (count < run.budget) & (now.square > run.tolerance**2)

    b, z = run.b, run.M(run.b)
    count, end = run.repeat(goes_on, step, _Search(jnp.zeros_like(b), b, z, _dot(b, z), _square(b)))
    return end.x, count


class _Minres(NamedTuple):
    x: jax.Array
    r_before: jax.Array
    r: jax.Array  # The Lanczos vector.
    v: jax.Array  # That, preconditioned.
    d_before: jax.Array
    d: jax.Array  # The direction of search.
    beta: jax.Array
    cos: jax.Array
    sin: jax.Array
    delta_bar: jax.Array
    epsilon: jax.Array
    phi: jax.Array  # The residual's norm in `M`.
    is_least: jax.Array


def minres(run: Run) -> Outcome:
    """Paige and Saunders's method. It goes by the residual's norm in `M`, and ends at a least one."""
    b, eps = run.b, jnp.finfo(run.b.dtype).eps

    def normalised(r: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        z = run.M(r)
        beta = jnp.sqrt(_dot(r, z).real).astype(b.dtype)
        return safe_divide(r, beta), safe_divide(z, beta), beta

    def step(_: Any, old: _Minres) -> _Minres:
        w = run.A(old.v) - old.beta * old.r_before
        alpha = _dot(old.v, w).real.astype(b.dtype)
        r, v, beta = normalised(w - alpha * old.r)
        delta = old.cos * old.delta_bar + old.sin * alpha
        gamma_bar = old.sin * old.delta_bar - old.cos * alpha
        # The product with the residual, relative to it, vanishes if the system has no solution.
        is_least = jnp.hypot(gamma_bar.real, (old.cos * beta).real) <= 10 * eps
        gamma = jnp.where(is_least, 0, jnp.hypot(gamma_bar.real, beta.real)).astype(b.dtype)
        d = safe_divide(old.v - old.epsilon * old.d_before - delta * old.d, gamma)
        cos, sin = safe_divide(gamma_bar, gamma), safe_divide(beta, gamma)
        return _Minres(
            x=old.x + cos * old.phi * d,
            r_before=old.r,
            r=r,
            v=v,
            d_before=old.d,
            d=d,
            beta=beta,
            cos=cos,
            sin=sin,
            delta_bar=-old.cos * beta,
            epsilon=old.sin * beta,
            phi=sin * old.phi,
            is_least=is_least,
        )

    def goes_on(count: jax.Array, now: _Minres) -> jax.Array:
        return (count < run.budget) & (abs(now.phi) > run.tolerance * abs(first)) & ~now.is_least

    r, v, first = normalised(b)
    zeros, zero = jnp.zeros_like(b), jnp.zeros((), b.dtype)
    start = _Minres(
        x=zeros,
        r_before=zeros,
        r=r,
        v=v,
        d_before=zeros,
        d=zeros,
        beta=zero,
        cos=zero - 1,
        sin=zero,
        delta_bar=zero,
        epsilon=zero,
        phi=first,
        is_least=jnp.bool_(False),
    )
    count, end = run.repeat(goes_on, step, start)
    return end.x, count


def bicgstab(run: Run) -> Outcome:
    """It ends early if it breaks down, and each later run has another shadow vector."""
    b, eps = run.b, jnp.finfo(run.b.dtype).eps
    # Squares that wrap round are as good as random here, and need no generator compiled.
    places = jnp.arange(1, len(b) + 1, dtype=jnp.uint32) + run.number.astype(jnp.uint32) * 7919
    bits = (places * jnp.uint32(0x9E3779B1)) ** 2 >> 8
    shadow = jnp.where(run.number == 0, b, bits.astype(b.dtype) / 2**24 - 0.5)

    def step(_: Any, old: _Search) -> _Search:
        y = run.M(old.p)
        v = run.A(y)
        alpha = safe_divide(old.rho, _dot(shadow, v))
        s = old.r - alpha * v
        z = run.M(s)
        t = run.A(z)
        along = _dot(t, s)
        ratio = jnp.sqrt(safe_divide(_square(s), _square(t)))
        # The best step is 0 if `t` is at right angles to `s`, which would stall the method.
        stalls = abs(along) * ratio < 1e-3 * _square(s)
        omega = jnp.where(stalls, ratio.astype(b.dtype), safe_divide(along, _square(t)))
        x, r = old.x + alpha * y + omega * z, s - omega * t
        rho = jnp.where(alpha == 0, 0, _dot(shadow, r))
        beta = rho / old.rho * safe_divide(alpha, omega)
        return _Search(x, r, r + beta * (old.p - omega * v), rho, _square(r))

    def goes_on(count: jax.Array, now: _Search) -> jax.Array:
        is_sound = abs(now.rho) > eps**2 * jnp.sqrt(now.square)
        return (count < run.budget) & (now.square > run.tolerance**2) & is_sound

    start = _Search(jnp.zeros_like(b), b, b, _dot(shadow, b), _square(b))
    count, end = run.repeat(goes_on, step, start)
    return end.x, count


class _Arnoldi(NamedTuple):
    """A Krylov basis by rows, and the QR factors of its Hessenberg matrix."""

    basis: jax.Array
    rotations: jax.Array
    triangle: jax.Array


def gmres(run: Run, restart: int) -> Outcome:
    """One cycle, which counts as one iteration. `M` acts on the right, so the residual is the true one."""
    b, size = run.b, min(restart, len(run.b))

    def step(k: jax.Array, old: _Arnoldi) -> _Arnoldi:
        basis, rotations, triangle = old
        w = run.A(run.M(basis[k]))
        column = jnp.zeros(size + 1, b.dtype)
        for _ in range(2):  # One pass of Gram-Schmidt loses orthogonality.
            shares = dot(basis, w.conj()).conj()
            w, column = w - dot(shares, basis), column + shares
        below = jnp.sqrt(_square(w))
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
