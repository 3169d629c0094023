"""Fong and Saunders's LSMR, which applies a pseudo-inverse to a vector."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.vectors.dense import Linear, length, safe_divide
from jsparse.linalg._solve import SolveInfo


class _Bidiagonal(NamedTuple):
    """Golub and Kahan's latest pair of vectors."""

    u: jax.Array
    v: jax.Array
    alpha: jax.Array
    norm: jax.Array  # The largest column so far, which estimates the matrix's.


class _Rotations(NamedTuple):
    """The scalars of LSMR, as Fong and Saunders name them. The last five give the residual's norm."""

    alpha_bar: jax.Array
    zeta_bar: jax.Array
    zeta: jax.Array | float = 0
    rho: jax.Array | float = 1
    rho_bar: jax.Array | float = 1
    c_bar: jax.Array | float = 1
    s_bar: jax.Array | float = 0
    beta_dd: jax.Array | float = 1
    beta_d: jax.Array | float = 0
    rho_d: jax.Array | float = 1
    tau_tilde: jax.Array | float = 0
    theta_tilde: jax.Array | float = 0

    def advanced(
        self, alpha: jax.Array, beta: jax.Array
    ) -> tuple["_Rotations", tuple[jax.Array, ...]]:
        """The next scalars, and the three coefficients for the vectors."""
        rho = jnp.hypot(self.alpha_bar, beta)
        c, s = self.alpha_bar / rho, beta / rho
        theta, theta_bar = s * alpha, self.s_bar * rho
        rho_bar = jnp.hypot(self.c_bar * rho, theta)
        c_bar, s_bar = self.c_bar * rho / rho_bar, theta / rho_bar
        rho_tilde = jnp.hypot(self.rho_d, theta_bar)
        c_tilde, s_tilde = self.rho_d / rho_tilde, theta_bar / rho_tilde
        new = _Rotations(
            alpha_bar=c * alpha,
            zeta_bar=-s_bar * self.zeta_bar,
            zeta=c_bar * self.zeta_bar,
            rho=rho,
            rho_bar=rho_bar,
            c_bar=c_bar,
            s_bar=s_bar,
            beta_dd=-s * self.beta_dd,
            beta_d=c_tilde * c * self.beta_dd - s_tilde * self.beta_d,
            rho_d=c_tilde * rho_bar,
            tau_tilde=(self.zeta - self.theta_tilde * self.tau_tilde) / rho_tilde,
            theta_tilde=s_tilde * rho_bar,
        )
        of_h_bar = theta_bar * rho / (self.rho * self.rho_bar)
        of_step = new.zeta / (rho * rho_bar)
        of_h = theta / rho
        return new, (of_h_bar, of_step, of_h)

    def residual(self) -> jax.Array:
        tau_d = (self.zeta - self.theta_tilde * self.tau_tilde) / self.rho_d
        return jnp.hypot(self.beta_d - tau_d, self.beta_dd)


class _State(NamedTuple):
    pair: _Bidiagonal
    scalars: _Rotations
    x: jax.Array
    h: jax.Array
    h_bar: jax.Array


def lsmr(
    A: Linear,
    adjoint: Linear,
    b: jax.Array,
    rtol: ArrayLike,
    maxiter: ArrayLike,
    spread: ArrayLike = 1,
) -> tuple[jax.Array, SolveInfo]:
    """The pseudo-inverse times `b`, and how well the true residual bears that out.

    The test of optimality is tighter by `spread`, or it would overlook columns that much shorter.
    """
    eps = jnp.finfo(b.dtype).eps
    b_norm = length(b)
    b = safe_divide(b, b_norm)
    normal_tol = jnp.maximum(rtol / spread, 10 * eps).astype(b_norm.dtype)
    rtol = jnp.maximum(rtol, 10 * eps).astype(b_norm.dtype)
    # In units of `gain` and `b_norm`, no square overflows or underflows.
    v = adjoint(b)
    gain = length(v)
    v = safe_divide(v, gain)
    gain = jnp.where(gain == 0, 1, length(A(v)))
    alpha = length(adjoint(b)) / gain
    unit = gain.astype(b.dtype)

    def normalised(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        size = jnp.linalg.norm(x)
        return safe_divide(x, size), size

    def step(_: jax.Array, state: _State) -> _State:
        old, scalars, x, h, h_bar = state
        u, beta = normalised(A(old.v) / unit - old.alpha.astype(b.dtype) * old.u)
        v, alpha = normalised(adjoint(u) / unit - beta.astype(b.dtype) * old.v)
        new = _Bidiagonal(u, v, alpha, jnp.maximum(old.norm, jnp.hypot(old.alpha, beta)))
        scalars, shares = scalars.advanced(alpha, beta)
        of_h_bar, of_step, of_h = (share.astype(b.dtype) for share in shares)
        h_bar = h - of_h_bar * h_bar
        return _State(new, scalars, x + of_step * h_bar, v - of_h * h, h_bar)

    def goes_on(steps: jax.Array, now: _State) -> jax.Array:
        residual = now.scalars.residual()
        floor = 10 * eps * now.pair.norm * jnp.linalg.norm(now.x)
        is_inexact = residual > rtol + floor
        can_improve = abs(now.scalars.zeta_bar) > normal_tol * now.pair.norm * residual
        return (steps < maxiter) & is_inexact & can_improve

    pair = _Bidiagonal(b, v, alpha, jnp.ones_like(alpha))
    scalars = jax.tree.map(lambda x: jnp.asarray(x, alpha.dtype), _Rotations(alpha, alpha))
    zeros = jnp.zeros_like(v)
    start = _State(pair, scalars, x=zeros, h=v, h_bar=zeros)
    count, (end, _, x, *_) = counted_loop(goes_on, step, start, b)

    r = b - A(x) / unit
    residual = length(r)
    allowed = 100 * eps * (1 + end.norm * length(x))
    # Rounding excuses only an iteration that ended by itself.
    slack = 2 * rtol * residual + jnp.where(count < maxiter, allowed, 0)
    is_optimal = length(adjoint(r)) / gain <= end.norm * slack
    converged = ((residual <= 2 * rtol + allowed) | is_optimal) & jnp.isfinite(residual)
    return x * (b_norm / gain).astype(b.dtype), SolveInfo(converged, count, residual)
