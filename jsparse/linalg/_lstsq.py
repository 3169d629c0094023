"""`lstsq`."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jsparse._core.arguments import INT32_MAX, as_dense, as_size
from jsparse._core.batching import Batched, batched_jit
from jsparse._kernels.jax_compat import is_concrete, vary_together
from jsparse._kernels.poison import guard
from jsparse._kernels.tangents import with_derivative_of
from jsparse.linalg._iterative import Info
from jsparse.linalg._linear import (
    Linear,
    adjoint_times,
    as_matrix,
    length,
    placed_for,
    safe_divide,
    times,
    while_loop,
)
from jsparse.linalg._system import as_tolerance, map_columns, run_solver


class _Bidiagonal(NamedTuple):
    """Golub and Kahan's latest pair of vectors."""

    u: jax.Array
    v: jax.Array
    alpha: jax.Array
    norm: jax.Array  # The largest column so far, which estimates the matrix's.


class _Rotations(NamedTuple):
    """The scalars of LSMR, as Fong and Saunders name them. The last five give the residual's norm."""

    alpha_bar: Any
    zeta_bar: Any
    zeta: Any = 0
    rho: Any = 1
    rho_bar: Any = 1
    c_bar: Any = 1
    s_bar: Any = 0
    beta_dd: Any = 1
    beta_d: Any = 0
    rho_d: Any = 1
    tau_tilde: Any = 0
    theta_tilde: Any = 0

    def advanced(self, alpha: jax.Array, beta: jax.Array) -> tuple["_Rotations", Any]:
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
    steps: jax.Array
    pair: _Bidiagonal
    scalars: _Rotations
    x: jax.Array
    h: jax.Array
    h_bar: jax.Array


def _lsmr(A: Linear, adjoint: Linear, b: jax.Array, rtol: Any, most: int) -> tuple[jax.Array, Info]:
    """The pseudo-inverse times `b`, and how well the true residual bears that out."""
    eps = jnp.finfo(b.dtype).eps
    side = length(b)
    b = safe_divide(b, side)
    rtol = jnp.maximum(rtol, 10 * eps).astype(side.dtype)
    # In units of `gain` and `side`, no square overflows or underflows.
    v = adjoint(b)
    gain = length(v)
    v = safe_divide(v, gain)
    gain = jnp.where(gain == 0, 1, length(A(v)))
    alpha = length(adjoint(b)) / gain
    unit = gain.astype(b.dtype)

    def normalised(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        size = jnp.linalg.norm(x)
        return safe_divide(x, size), size

    def step(state: _State) -> _State:
        count, old, scalars, x, h, h_bar = state
        u, beta = normalised(A(old.v) / unit - old.alpha.astype(b.dtype) * old.u)
        v, alpha = normalised(adjoint(u) / unit - beta.astype(b.dtype) * old.v)
        new = _Bidiagonal(u, v, alpha, jnp.maximum(old.norm, jnp.hypot(old.alpha, beta)))
        scalars, shares = scalars.advanced(alpha, beta)
        of_h_bar, of_step, of_h = (share.astype(b.dtype) for share in shares)
        h_bar = h - of_h_bar * h_bar
        return _State(count + 1, new, scalars, x + of_step * h_bar, v - of_h * h, h_bar)

    def goes_on(now: _State) -> jax.Array:
        residual = now.scalars.residual()
        floor = 10 * eps * now.pair.norm * jnp.linalg.norm(now.x)
        is_inexact = residual > rtol + floor
        can_improve = abs(now.scalars.zeta_bar) > rtol * now.pair.norm * residual
        return (now.steps < most) & is_inexact & can_improve

    pair = _Bidiagonal(b, v, alpha, jnp.ones_like(alpha))
    scalars = jax.tree.map(lambda x: jnp.asarray(x, side.dtype), _Rotations(alpha, alpha))
    zeros = jnp.zeros_like(v)
    start = _State(jnp.int32(0), pair, scalars, x=zeros, h=v, h_bar=zeros)
    count, end, _, x, *_ = while_loop(goes_on, step, start, b)

    r = b - A(x) / unit
    residual = length(r)
    allowed = 100 * eps * (1 + end.norm * length(x))
    # Rounding excuses only an iteration that ended by itself.
    slack = 2 * rtol * residual + jnp.where(count < most, allowed, 0)
    is_optimal = length(adjoint(r)) / gain <= end.norm * slack
    converged = ((residual <= 2 * rtol + allowed) | is_optimal) & jnp.isfinite(residual)
    return x * (side / gain).astype(b.dtype), Info(converged, count, residual)


def _solve_vector(A: Any, damp: Any, rtol: Any, most: int, b: jax.Array) -> Any:
    """The last iterate, with the solution's derivatives, and the record."""
    m, n = A.shape

    def stacked(A: Any, damp: Any, x: jax.Array) -> jax.Array:
        return times(A, x) if damp is None else jnp.concatenate([times(A, x), damp * x])

    def stacked_adjoint(A: Any, damp: Any, y: jax.Array) -> jax.Array:
        return adjoint_times(A, y[:m]) + (0 if damp is None else damp * y[m:])

    fixed = jax.lax.stop_gradient((A, damp))
    B, adjoint = functools.partial(stacked, *fixed), functools.partial(stacked_adjoint, *fixed)

    def checked(x: jax.Array, info: Info) -> jax.Array:
        return jnp.where(info.converged, x, jnp.nan)

    def inverse(y: jax.Array) -> jax.Array:
        return checked(*_lsmr(B, adjoint, y, rtol, most))

    def inverse_adjoint(x: jax.Array) -> jax.Array:
        return checked(*_lsmr(adjoint, B, x, rtol, most))

    side = b if damp is None else jnp.pad(b, (0, n))
    last, info = _lsmr(B, adjoint, jax.lax.stop_gradient(side), rtol, most)
    side, A, damp = guard((side, A, damp), info.converged)

    # The residual r, the solution x, and the y that makes it the shortest solve these equations. They
    # are singular but consistent while the rank stays, so they give derivatives of every order.
    # The last unknown and the third equation only make the two sides alike in shape.
    def equations(unknowns: Any) -> Any:
        r, x, y, _ = unknowns
        fit = r + stacked(A, damp, x)
        optimality = stacked_adjoint(A, damp, r)
        shortness = x - stacked_adjoint(A, damp, y)
        return fit, optimality, jnp.zeros_like(y), shortness

    def solve(sides: Any) -> Any:
        f, g, _, h = sides
        x = inverse(f - inverse_adjoint(g) - B(h))
        return f - B(x + h), x + h, inverse_adjoint(x), jnp.zeros_like(h)

    def solve_transposed(sides: Any) -> Any:
        r, x, y, _ = (side.conj() for side in sides)
        x = x - adjoint(r)
        q = inverse_adjoint(x + inverse(y))
        return tuple(z.conj() for z in (r + q, -inverse(q), jnp.zeros_like(y), x - adjoint(q)))

    # This correction is zero and takes no iterations, but has the solution's derivatives.
    x, zeros = checked(last, info), jnp.zeros_like(last)
    known = jax.lax.stop_gradient((side - B(x), x, inverse_adjoint(x), zeros))
    flat, unflatten = ravel_pytree(known)

    # As one vector, since JAX cannot transpose a solve whose sides are not all linear.
    def flattened(f: Callable[..., Any]) -> Callable[..., jax.Array]:
        return lambda *args: jnp.concatenate(f(unflatten(args[-1])))

    misfit = jnp.pad(side, (0, len(flat) - len(side))) - flattened(equations)(flat)
    solvers = flattened(solve), flattened(solve_transposed)
    change = misfit - jax.lax.stop_gradient(misfit)
    corrections = jax.lax.custom_linear_solve(flattened(equations), change, *solvers)
    _, correction, _, _ = unflatten(corrections)
    return with_derivative_of(last, correction), info


@batched_jit
def _solve(A: Any, b: jax.Array, damp: Any, rtol: Any, *, most: int, strict: bool) -> Any:
    A, b, damp, rtol = vary_together(A, placed_for(A, b), damp, rtol)
    if damp is not None:
        damp = damp.astype(b.dtype)
    x, info = map_columns(functools.partial(_solve_vector, A, damp, rtol, most), b)
    is_returned = info.converged | (not strict)
    return x * jnp.where(is_returned, 1, jnp.nan).astype(x.dtype)[None], info


def _cause(info: Info) -> str:
    return (
        f"LSMR did not converge in {info.iterations.max()} iterations. Raise maxiter or rtol, "
        "scale the columns of A alike, or pass damp"
    )


@overload
def lstsq(
    A: Any,
    b: Any,
    *,
    damp: Any = ...,
    rtol: Any = ...,
    maxiter: int | None = ...,
    full_output: Literal[False] = ...,
) -> jax.Array: ...
@overload
def lstsq(
    A: Any,
    b: Any,
    *,
    damp: Any = ...,
    rtol: Any = ...,
    maxiter: int | None = ...,
    full_output: Literal[True],
) -> tuple[jax.Array, Info]: ...
@overload
def lstsq(
    A: Any,
    b: Any,
    *,
    damp: Any = ...,
    rtol: Any = ...,
    maxiter: int | None = ...,
    full_output: bool,
) -> jax.Array | tuple[jax.Array, Info]: ...
def lstsq(
    A: Any,
    b: Any,
    *,
    damp: Any = 0,
    rtol: Any = 1e-5,
    maxiter: int | None = None,
    full_output: bool = False,
) -> jax.Array | tuple[jax.Array, Info]:
    """The shortest `x` that minimises `norm(A @ x - b)**2 + damp**2 * norm(x)**2`, by LSMR.

    It stops once the residual `r` is within `rtol * norm(b)`, or `A^H r` is within
    `rtol * norm(A) * norm(r)`. With `damp`, those are of `A` stacked on `damp` times the identity.

    Args:
      A: A matrix of any shape and rank, a batch of them, or a `ShardedCSR`.
      b: A vector, or a matrix with a right-hand side in each column.
      damp: A real scalar, which may be traced.
      rtol: The tolerance, which the solves for derivatives meet too. Derivatives take the rank as fixed.
      maxiter: The most iterations. By default, 40 for each row or column, whichever are fewer.
      full_output: Return the last iterate whether or not it converged, and a record.

    Returns:
      `x`, with a row for each column of `A` and the columns of `b`, in their common float dtype. With
      `full_output`, `(x, info)`, as from `solve`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not a matrix. Or the arguments are concrete, and not finite or
        the iteration did not converge. If they are traced, the solution is NaN.
      ValueError: `b` has the wrong number of rows, `damp` is not a real scalar, or `rtol` or `maxiter`
        is negative.

    Examples:
      >>> js.linalg.lstsq(js.asarray([[1.], [1.]]), jnp.array([1., 3.])).round(4)
      Array([2.], dtype=float32)
    """
    op = "lstsq"
    A = as_matrix(op, A)
    rtol = as_tolerance(op, "rtol", rtol)
    damp = as_dense(op, "damp", damp)
    if damp.ndim or jnp.iscomplexobj(damp):
        raise ValueError(f"{op}: damp must be a real scalar, got {damp}.")
    most = 40 * min(A.shape[-2:]) if maxiter is None else as_size(op, "maxiter", maxiter)
    most = min(most, INT32_MAX)
    if is_concrete(damp) and damp.item() == 0:
        damp = None

    def solver(A: Any, b: jax.Array) -> Any:
        return _solve(A, Batched(b, 2), damp, rtol, most=most, strict=not full_output)

    return run_solver(op, solver, A, b, _cause, direct=False, full_output=full_output)
