"""One run of each Krylov method, from zero, on a problem that is scaled to have sizes near 1."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse.linalg._linear import dot, loop, over

Linear = Callable[[jax.Array], jax.Array]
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

    def loop(self, goes_on: Callable[..., Any], step: Callable[..., Any], *state: Any) -> Any:
        """`(iterations, *state)` once `goes_on(iterations, *state)` is false."""
        return loop(
            lambda carry: goes_on(*carry),
            lambda carry: [carry[0] + 1, *step(*carry)],
            [jnp.int32(0), *state],
            self.b,
        )


def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.vdot(x, y, precision=_HIGHEST)


def _square(x: jax.Array) -> jax.Array:
    return _dot(x, x).real


def cg(run: Run) -> Outcome:
    def step(_: Any, x: Any, r: Any, p: Any, rho: Any, __: Any) -> Any:
        q = run.A(p)
        alpha = rho / _dot(p, q)
        x, r = x + alpha * p, r - alpha * q
        z = run.M(r)
        new = _dot(r, z)
        return x, r, z + new / rho * p, new, new.real if z is r else _square(r)

    def goes_on(count: jax.Array, *state: jax.Array) -> jax.Array:
        return (count < run.budget) & (state[-1] > run.tolerance**2)

    b, z = run.b, run.M(run.b)
    count, x, *_ = run.loop(goes_on, step, jnp.zeros_like(b), b, z, _dot(b, z), _square(b))
    return x, count


def minres(run: Run) -> Outcome:
    """Paige and Saunders's method. It goes by the residual's norm in `M`, and ends at a least one."""
    b, eps = run.b, jnp.finfo(run.b.dtype).eps

    def normalised(r: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        beta = jnp.sqrt(_dot(r, z := run.M(r)).real).astype(b.dtype)
        return over(r, beta), over(z, beta), beta

    def step(_: Any, x: Any, *state: Any) -> Any:
        old_r, r, v, old_d, d, beta, cos, sin, delta_bar, epsilon, phi, _ = state
        alpha = _dot(v, w := run.A(v) - beta * old_r).real.astype(b.dtype)
        new_r, new_v, beta = normalised(w - alpha * r)
        delta, gamma_bar = cos * delta_bar + sin * alpha, sin * delta_bar - cos * alpha
        # The product with the residual, relative to it, vanishes if the system has no solution.
        is_least = jnp.hypot(gamma_bar.real, (cos * beta).real) <= 10 * eps
        gamma = jnp.where(is_least, 0, jnp.hypot(gamma_bar.real, beta.real)).astype(b.dtype)
        new_d, new_cos, new_sin = (
            over(y, gamma) for y in (v - epsilon * old_d - delta * d, gamma_bar, beta)
        )
        scalars = beta, new_cos, new_sin, -cos * beta, sin * beta, new_sin * phi
        return x + new_cos * phi * new_d, r, new_r, new_v, d, new_d, *scalars, is_least

    def goes_on(count: jax.Array, *state: jax.Array) -> jax.Array:
        return (count < run.budget) & (abs(state[-2]) > run.tolerance * abs(first)) & ~state[-1]

    (r, v, first), zeros, zero = normalised(b), jnp.zeros_like(b), jnp.zeros((), b.dtype)
    scalars = zero, zero - 1, zero, zero, zero, first, jnp.bool_(False)
    count, x, *_ = run.loop(goes_on, step, zeros, zeros, r, v, zeros, zeros, *scalars)
    return x, count


def bicgstab(run: Run) -> Outcome:
    """It ends early if it breaks down, and each later run has another shadow vector."""
    b, eps = run.b, jnp.finfo(run.b.dtype).eps
    # Squares that wrap round are as good as random here, and need no generator compiled.
    places = jnp.arange(1, len(b) + 1, dtype=jnp.uint32) + run.number.astype(jnp.uint32) * 7919
    scrambled = (places * jnp.uint32(0x9E3779B1)) ** 2 >> 8
    shadow = jnp.where(run.number == 0, b, scrambled.astype(b.dtype) / 2**24 - 0.5)

    def step(_: Any, x: Any, r: Any, p: Any, rho: Any, __: Any) -> Any:
        v = run.A(y := run.M(p))
        alpha = over(rho, _dot(shadow, v))
        s = r - alpha * v
        t = run.A(z := run.M(s))
        along, ratio = _dot(t, s), jnp.sqrt(over(_square(s), _square(t)))
        # The best step is 0 if `t` is at right angles to `s`, which would stall the method.
        stalls = abs(along) * ratio < 1e-3 * _square(s)
        omega = jnp.where(stalls, ratio.astype(b.dtype), over(along, _square(t)))
        x, r = x + alpha * y + omega * z, s - omega * t
        new = jnp.where(alpha == 0, 0, _dot(shadow, r))
        return x, r, r + new / rho * over(alpha, omega) * (p - omega * v), new, _square(r)

    def goes_on(count: jax.Array, *state: jax.Array) -> jax.Array:
        rho, square = state[-2:]
        sound = abs(rho) > eps**2 * jnp.sqrt(square)
        return (count < run.budget) & (square > run.tolerance**2) & sound

    count, x, *_ = run.loop(goes_on, step, jnp.zeros_like(b), b, b, _dot(shadow, b), _square(b))
    return x, count


def gmres(run: Run, restart: int) -> Outcome:
    """One cycle, which counts as one iteration. `M` acts on the right, so the residual is the true one."""
    b, size = run.b, min(restart, len(run.b))

    def step(k: jax.Array, basis: Any, rotations: Any, triangle: Any) -> Any:
        w, column = run.A(run.M(basis[k])), jnp.zeros(size + 1, b.dtype)
        for _ in range(2):  # One pass of Gram-Schmidt loses orthogonality.
            shares = dot(basis, w.conj()).conj()
            w, column = w - dot(shares, basis), column + shares
        below, column = jnp.sqrt(_square(w)), dot(rotations, column)
        pivot = jnp.hypot(abs(column[k]), below).astype(b.dtype)
        cos, sin = column[k] / pivot, below.astype(b.dtype) / pivot
        upper, lower = rotations[k], rotations[k + 1]
        rotations = rotations.at[k].set(cos.conj() * upper + sin * lower)
        rotations = rotations.at[k + 1].set(cos * lower - sin * upper)
        triangle = triangle.at[:, k].set(column.at[k].set(pivot)[:size])
        return basis.at[k + 1].set(over(w, below)), rotations, triangle

    def goes_on(k: jax.Array, _: Any, rotations: jax.Array, __: Any) -> jax.Array:
        return (k < size) & (abs(rotations[k, 0]) > run.tolerance)

    basis = jnp.pad(b[None], [(0, size), (0, 0)])
    identity = jnp.eye(size + 1, dtype=b.dtype)
    count, basis, rotations, triangle = run.loop(goes_on, step, basis, identity, identity[1:, 1:])

    def substitute(done: jax.Array, y: jax.Array) -> Any:
        i = count - 1 - done
        return [y.at[i].set((rotations[i, 0] - dot(triangle[i], y)) / triangle[i, i])]

    _, y = run.loop(lambda done, _: done < count, substitute, jnp.zeros(size, b.dtype))
    return run.M(dot(y, basis[:size])), jnp.int32(1)
