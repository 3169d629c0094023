"""Paige and Saunders's MINRES."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparse._kernels.vectors.dense import safe_divide
from jsparse.linalg._krylov.run import Run, inner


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


def minres(run: Run) -> tuple[jax.Array, jax.Array]:
    """It goes by the residual's norm in `M`, and ends at a least one."""
    b, eps = run.b, jnp.finfo(run.b.dtype).eps

    def normalised(r: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        z = run.M(r)
        beta = jnp.sqrt(inner(r, z).real).astype(b.dtype)
        return safe_divide(r, beta), safe_divide(z, beta), beta

    def step(_: jax.Array, old: _Minres) -> _Minres:
        w = run.A(old.v) - old.beta * old.r_before
        alpha = inner(old.v, w).real.astype(b.dtype)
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
    vectors = dict.fromkeys(["x", "r_before", "d_before", "d"], zeros)
    scalars = dict.fromkeys(["beta", "sin", "delta_bar", "epsilon"], zero)
    start = _Minres(r=r, v=v, cos=zero - 1, phi=first, is_least=zero != 0, **vectors, **scalars)
    count, end = run.repeat(goes_on, step, start)
    return end.x, count
