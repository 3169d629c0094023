"""Iterative solves: scaling, restarts, the check of the true residual, and derivatives."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparse._core.arguments import INT32_MAX
from jsparse._kernels.runtime.derivative_errors import nan_holding
from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.poison import guard, poison
from jsparse.linalg import _krylov
from jsparse.linalg._linear import Linear, length, safe_divide, times

METHODS = ("cg", "minres", "bicgstab", "gmres")

# Rounding makes a method's own residual drift from the true one, and a new run corrects that.
# A solve gives up once this many runs have not improved on the best.
_MOST_STALLS = 4
# A run that multiplies the residual by more than this has diverged, and is undone.
_DIVERGED = 1e4


@dataclasses.dataclass(frozen=True)
class Method:
    """A Krylov method with its static options."""

    name: str
    maxiter: int | None
    restart: int

    def run(self, run: _krylov.Run) -> _krylov.Outcome:
        if self.name == "gmres":
            return _krylov.gmres(run, self.restart)
        methods = {"cg": _krylov.cg, "minres": _krylov.minres, "bicgstab": _krylov.bicgstab}
        return methods[self.name](run)


class _Progress(NamedTuple):
    x: jax.Array
    residual: jax.Array
    size: jax.Array  # The residual's norm.
    least: jax.Array  # The smallest size so far.
    iterations: jax.Array
    runs: jax.Array
    stalls: jax.Array


class Info(NamedTuple):
    """How a solve went, for each right-hand side.

    Attributes:
      converged: Whether the solution met the tolerance.
      iterations: How many it took: cycles for GMRES, and 0 for a direct method.
      residual: The norm of the residual, over that of the right-hand side.
    """

    converged: jax.Array
    iterations: jax.Array
    residual: jax.Array


jax.export.register_namedtuple_serialization(Info, serialized_name="jsparse.Info")


def _normalised(f: Linear, unit: jax.Array) -> tuple[Linear, jax.Array]:
    """`f` divided by the length that it gives the vector `unit`, and that length."""
    gain = length(f(unit))
    gain = jnp.where(gain > 0, gain, 1).astype(unit.dtype)
    return lambda x: f(x) / gain, gain


def iterate(
    product: Linear, b: jax.Array, x0: Any, M: Any, target: jax.Array, method: Method
) -> _Progress:
    """Iterate until the true residual's norm is within `target`, or there is no more progress."""
    eps = jnp.finfo(b.dtype).eps
    side = length(b)
    per_run = min(10 * len(b), INT32_MAX // 8)
    most = _MOST_STALLS * per_run if method.maxiter is None else min(method.maxiter, INT32_MAX)
    x, residual = jnp.zeros_like(b), b
    if x0 is not None:
        # A guess is of no use if `b` is lost in its residual's rounding, as it is when 0.
        guessed = b - product(x0)
        useless = length(guessed) * eps > side
        x, residual = jnp.where(useless, x, x0), jnp.where(useless, b, guessed)
    # With every size near 1, no inner product overflows or underflows, whatever the units.
    size = length(residual)
    unit = residual / jnp.where(size > 0, size, 1).astype(b.dtype)
    if M:
        M, _ = _normalised(functools.partial(times, M), unit)
    else:
        M = functools.partial(times, None)
    A, gain = _normalised(product, M(unit))

    def improve(old: _Progress) -> _Progress:
        scale = old.size.astype(b.dtype)
        tolerance = jnp.maximum(0.5 * target / old.size, eps)
        budget = jnp.minimum(most - old.iterations, method.maxiter or per_run)
        run = _krylov.Run(A, M, old.residual / scale, tolerance, budget, old.runs)
        step, iterations = method.run(run)
        x = old.x + scale / gain * step
        residual = b - product(x)
        size = length(residual)
        is_kept = size / old.size < _DIVERGED
        kept_size = jnp.where(is_kept, size, old.size)
        has_stalled = ~(size < old.least)
        return _Progress(
            x=jnp.where(is_kept, x, old.x),
            residual=jnp.where(is_kept, residual, old.residual),
            size=kept_size,
            least=jnp.minimum(old.least, kept_size),
            iterations=old.iterations + iterations,
            runs=old.runs + 1,
            stalls=old.stalls + has_stalled.astype(jnp.int32),
        )

    def goes_on(now: _Progress) -> jax.Array:
        return (now.size > target) & (now.iterations < most) & (now.stalls < _MOST_STALLS)

    zero = jnp.int32(0)
    start = _Progress(x, residual, size, least=size, iterations=zero, runs=zero, stalls=zero)
    return jax.lax.while_loop(goes_on, improve, _Progress(*vary_like(start, [b])))


def _is_solved(end: _Progress, target: jax.Array) -> jax.Array:
    return (end.size <= target) & jnp.isfinite(end.size)


def _with_transpose(M: Any, b: jax.Array) -> tuple[Linear | None, Linear | None]:
    """A preconditioner and its transpose, if there is one.

    Linearised at `b`, they close over nothing that varies over fewer `shard_map` axes than it does.
    """
    if not M:
        return None, None
    product = functools.partial(times, M)
    _, forward = jax.linearize(product, b)
    _, pull_back = jax.vjp(product, b)
    return forward, lambda x: pull_back(x)[0]


def solve_vector(
    A: Any, b: jax.Array, x0: Any, M: Any, rtol: Any, atol: Any, *, method: Method, strict: bool
) -> tuple[jax.Array, Info]:
    """The solution with its derivatives, and the record. If `strict`, it is NaN unless it converged."""
    fixed, start, side = jax.lax.stop_gradient((A, x0, b))
    target = jnp.maximum(rtol * length(side), atol)
    end = iterate(functools.partial(times, fixed), side, start, M, target, method)
    end = jax.lax.stop_gradient(end)
    info = Info(_is_solved(end, target), end.iterations, safe_divide(end.size, length(side)))
    x = end.x
    ok = info.converged if strict else jnp.isfinite(end.size)
    A, b = guard((A, b), ok)
    forward, backward = _with_transpose(M, side)

    def solve(preconditioner: Linear | None, product: Linear, r: jax.Array) -> jax.Array:
        target = rtol * length(r)
        end = iterate(product, r, None, preconditioner, target, method)
        failure = nan_holding(end.size / length(r)).astype(r.dtype)
        return jnp.where(_is_solved(end, target), end.x, failure)

    # This correction is zero and takes no iterations, but has the solution's derivatives. Their
    # solves thus use neither `x0` nor `atol`, which suit `b` alone.
    residual = b - times(A, x)
    correction = jax.lax.custom_linear_solve(
        functools.partial(times, A),
        residual - jax.lax.stop_gradient(residual),
        functools.partial(solve, forward),
        functools.partial(solve, backward),
    )
    return poison(x + correction, ok), info
