"""Iterative solves: scaling, restarts, the check of the true residual, and derivatives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparse._core.arguments import INT32_MAX
from jsparse._kernels.alarm import nan_holding
from jsparse._kernels.poison import guard, poison
from jsparse._kernels.unstable import vary_like
from jsparse.linalg import _krylov
from jsparse.linalg._krylov import Linear

METHODS = ("cg", "bicgstab", "gmres")

# Rounding makes a method's own residual drift from the true one, and a new run corrects that.
# A solve gives up once this many runs have not improved on the best.
_MOST_STALLS = 4
# A run that multiplies the residual by more than this has diverged, and is undone.
_DIVERGED = 1e4


@dataclasses.dataclass(frozen=True)
class Method:
    name: str
    maxiter: int | None
    restart: int

    def run(self, run: _krylov.Run) -> _krylov.Outcome:
        if self.name == "gmres":
            return _krylov.gmres(run, self.restart)
        return _krylov.cg(run) if self.name == "cg" else _krylov.bicgstab(run)


class _Progress(NamedTuple):
    x: jax.Array
    residual: jax.Array
    size: jax.Array
    least: jax.Array
    iterations: jax.Array
    runs: jax.Array
    stalls: jax.Array


def length(x: jax.Array) -> jax.Array:
    """The 2-norm along the first axis, which neither overflows nor underflows."""
    scale = abs(x).max(0, keepdims=True, initial=0)
    return scale[0] * jnp.linalg.norm(x / jnp.where(scale > 0, scale, 1).astype(x.dtype), axis=0)


def _normalised(f: Linear, unit: jax.Array) -> tuple[Linear, jax.Array]:
    """`f` divided by the length that it gives the vector `unit`, and that length."""
    gain = length(f(unit))
    gain = jnp.where(gain > 0, gain, 1).astype(unit.dtype)
    return lambda x: f(x) / gain, gain


def _iterate(
    product: Linear, b: jax.Array, x0: Any, M: Any, target: jax.Array, method: Method
) -> tuple[jax.Array, jax.Array]:
    """A solution, NaN unless its residual is within `target`, and the residual's norm."""
    eps, side, per_run = jnp.finfo(b.dtype).eps, length(b), min(10 * len(b), INT32_MAX // 8)
    most = _MOST_STALLS * per_run if method.maxiter is None else min(method.maxiter, INT32_MAX)
    x, residual = jnp.zeros_like(b), b
    if x0 is not None:
        # A guess is of no use if `b` is lost in its residual's rounding, as it is when 0.
        useless = length(guessed := b - product(x0)) * eps > side
        x, residual = jnp.where(useless, x, x0), jnp.where(useless, b, guessed)
    # With every size near 1, no inner product overflows or underflows, whatever the units.
    size = length(residual)
    unit = residual / jnp.where(size > 0, size, 1).astype(b.dtype)
    M = _normalised(M, unit)[0] if M else lambda x: x
    A, gain = _normalised(product, M(unit))

    def improve(old: _Progress) -> _Progress:
        scale, tolerance = old.size.astype(b.dtype), jnp.maximum(0.5 * target / old.size, eps)
        budget = jnp.minimum(most - old.iterations, method.maxiter or per_run)
        run = _krylov.Run(A, M, old.residual / scale, tolerance, budget, old.runs)
        step, iterations = method.run(run)
        x = old.x + scale / gain * step
        size = length(residual := b - product(x))
        x, residual, kept = (
            jnp.where(size / old.size < _DIVERGED, new, before)
            for new, before in zip((x, residual, size), old, strict=False)
        )
        stalls = old.stalls + (~(size < old.least)).astype(jnp.int32)
        least = jnp.minimum(old.least, kept)
        return _Progress(
            x, residual, kept, least, old.iterations + iterations, old.runs + 1, stalls
        )

    def goes_on(now: _Progress) -> jax.Array:
        return (now.size > target) & (now.iterations < most) & (now.stalls < _MOST_STALLS)

    start = [x, residual, size, size, *[jnp.int32(0)] * 3]
    end = jax.lax.while_loop(goes_on, improve, _Progress(*vary_like(start, [b])))
    solved = (end.size <= target) & jnp.isfinite(end.size)
    return jnp.where(solved, end.x, nan_holding(end.size / side).astype(b.dtype)), end.size


def solve_vector(
    product: Callable[[Any, jax.Array], jax.Array],
    A: Any,
    b: jax.Array,
    x0: Any,
    M: Any,
    rtol: Any,
    atol: Any,
    *,
    method: Method,
) -> tuple[jax.Array, jax.Array]:
    """The solution, with derivatives, and the norm of its residual."""
    fixed, start, side = jax.lax.stop_gradient((A, x0, b))
    target = jnp.maximum(rtol * length(side), atol)
    x, size = jax.lax.stop_gradient(
        _iterate(functools.partial(product, fixed), side, start, M, target, method)
    )
    ok = ~jnp.isnan(x).any()
    A, b = guard((A, b), ok)

    # Linearised here, `M` closes over nothing that varies over fewer `shard_map` axes than `b` does.
    forward, backward = (jax.linearize(M, side)[1], jax.vjp(M, side)[1]) if M else (None, None)

    def solve(transposed: bool, product: Linear, r: jax.Array) -> jax.Array:
        preconditioner = (lambda x: backward(x)[0]) if backward and transposed else forward
        return _iterate(product, r, None, preconditioner, rtol * length(r), method)[0]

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
