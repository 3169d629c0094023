"""`jax.scipy`'s Krylov methods, with the true residual checked."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels.poison import guard, poison

Linear = Callable[[jax.Array], jax.Array]
METHODS = ("cg", "bicgstab", "gmres")

# Rounding makes a method's own residual drift from the true one, and a restart corrects that.
_RESTARTS = 4


def length(x: jax.Array) -> jax.Array:
    """The 2-norm along the first axis, which neither overflows nor underflows."""
    scale = abs(x).max(0, keepdims=True, initial=0)
    return scale[0] * jnp.linalg.norm(x / jnp.where(scale > 0, scale, 1).astype(x.dtype), axis=0)


def _iterate(
    product: Linear,
    b: jax.Array,
    x: Any,
    M: Any,
    target: jax.Array,
    method: str,
    maxiter: int | None,
) -> tuple[jax.Array, jax.Array]:
    """A solution, NaN unless its residual is within `target`, and the residual's norm."""
    import jax.scipy.sparse.linalg

    solver = getattr(jax.scipy.sparse.linalg, method)
    if method == "gmres":
        solver = functools.partial(solver, solve_method="incremental")

    def improve(state: Any) -> Any:
        x, residual, size, rounds = state
        # At length 1, no right-hand side is too small for the method's squared norms.
        scale = size.astype(b.dtype)
        x += (
            scale
            * solver(product, residual / scale, tol=0.5 * target / size, maxiter=maxiter, M=M)[0]
        )
        residual = b - product(x)
        return x, residual, length(residual), rounds + 1

    def goes_on(state: Any) -> jax.Array:
        return (state[2] > target) & (state[3] < (_RESTARTS if maxiter is None else 1))

    x, residual = (0 * b, b) if x is None else (x + 0 * b, b - product(x))
    x, _, size, _ = jax.lax.while_loop(goes_on, improve, (x, residual, length(residual), 0))
    return jnp.where((size <= target) & jnp.isfinite(size), x, jnp.nan), size


def _transpose(f: Linear, like: jax.Array) -> Linear:
    pull_back = jax.vjp(f, like)[1]
    return lambda x: pull_back(x)[0]


def solve_vector(
    product: Callable[[Any, jax.Array], jax.Array],
    A: Any,
    b: jax.Array,
    x0: Any,
    M: Any,
    rtol: Any,
    atol: Any,
    *,
    method: str,
    maxiter: int | None,
) -> tuple[jax.Array, jax.Array]:
    """The solution, with derivatives, and the norm of its residual."""
    fixed, start, side = jax.lax.stop_gradient((A, x0, b))
    target = jnp.maximum(rtol * length(side), atol)
    x, size = jax.lax.stop_gradient(
        _iterate(functools.partial(product, fixed), side, start, M, target, method, maxiter)
    )
    ok = ~jnp.isnan(x).any()
    A, b = guard((A, b), ok)

    def solve(transposed: bool, product: Linear, r: jax.Array) -> jax.Array:
        preconditioner = _transpose(M, r) if M and transposed else M
        return _iterate(product, r, None, preconditioner, rtol * length(r), method, maxiter)[0]

    # This correction is zero and takes no iterations, but has the solution's derivatives. Their
    # solves thus use neither `x0` nor `atol`, which suit `b` alone.
    residual = b - product(A, x)
    correction = jax.lax.custom_linear_solve(
        functools.partial(product, A),
        residual - jax.lax.stop_gradient(residual),
        functools.partial(solve, False),
        functools.partial(solve, True),
    )
    return poison(x + correction, ok), size
