"""What runs every Krylov method: scaling, restarts, and the true residual."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.arguments import INT32_MAX, as_int, as_size
from jsparse._core.batching import Batched
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.pytrees import static
from jsparse._kernels.vectors.dense import Linear, length, map_columns
from jsparse.linalg._arguments import as_columns
from jsparse.linalg._krylov.run import Run
from jsparse.linalg._operator import Function, Identity, Operator
from jsparse.linalg._precondition.preconditioner import Preconditioner, as_preconditioner
from jsparse.linalg._solve import Attempt, Options, SolveInfo, Solver

# Rounding makes a method's own residual drift from the true one, and a new run corrects that.
# A solve gives up once this many runs have not improved on the best.
_STALLS = 4
# A run that multiplies the residual by more than this has diverged, and is undone.
_DIVERGED = 1e4
# Fewer products than this do not pay for a new layout.
_LONG_RUN = 24


@dataclasses.dataclass(frozen=True)
class Krylov:
    """A row of the table of iterative methods."""

    run: Callable[[Run], tuple[jax.Array, jax.Array]]
    needs: str = "not singular"  # What `A` must be, for an error message.
    restart: int = 0  # The steps in a cycle, for a method that has cycles.
    definite_preconditioner: bool = False
    maxiter: int | None = None

    def may_run_long(self) -> bool:
        return self.maxiter is None or self.maxiter * max(self.restart, 1) >= _LONG_RUN

    def set_up(self, op: str, A: Operator, options: Options) -> Solver:
        name, restart, maxiter = self.run.__name__, options.restart, options.maxiter
        if options.plan is not None:
            raise ValueError(f"{op}: plan is for the methods that factorise, not {name!r}.")
        if restart is not None and (not self.restart or as_int(op, "restart", restart) < 1):
            raise ValueError(f"{op}: restart must be 1 or more, and is for method='gmres' alone.")
        maxiter = None if maxiter is None else as_size(op, "maxiter", maxiter)
        method = dataclasses.replace(self, restart=int(restart or self.restart), maxiter=maxiter)
        M = as_preconditioner(op, A, options.preconditioner, self.definite_preconditioner)
        x0 = None if options.x0 is None else Batched(as_columns(op, "x0", options.x0, A.shape), 2)
        is_pure = isinstance(options.preconditioner, str | Preconditioner | None)
        return Iterative(A, M or Identity.of(A), x0, options.rtol, options.atol, method, is_pure)


class _Progress(NamedTuple):
    x: jax.Array
    residual: jax.Array
    size: jax.Array  # The residual's norm.
    least: jax.Array  # The smallest size so far.
    iterations: jax.Array
    runs: jax.Array
    stalls: jax.Array


def _gain(f: Linear, unit: jax.Array) -> jax.Array:
    gain = length(f(unit))
    return jnp.where(gain == 0, 1, gain).astype(unit.dtype)


def iterate(
    A: Operator, b: jax.Array, x0: jax.Array | None, M: Operator, target: jax.Array, method: Krylov
) -> _Progress:
    """Iterate until the true residual's norm is within `target`, or there is no more progress."""
    eps = jnp.finfo(b.dtype).eps
    per_run = min(10 * len(b), INT32_MAX // 8)
    max_iterations = _STALLS * per_run if method.maxiter is None else min(method.maxiter, INT32_MAX)
    x, residual = jnp.zeros_like(b), b
    if x0 is not None:
        # A guess is of no use if `b` is lost in its residual's rounding, as it is when 0.
        guessed = b - A.times(x0)
        useless = length(guessed) * eps > length(b)
        x, residual = jnp.where(useless, x, x0), jnp.where(useless, b, guessed)
    # With every size near 1, no inner product overflows or underflows, whatever the units.
    size = length(residual)
    unit = residual / jnp.where(size > 0, size, 1).astype(b.dtype)
    precondition = M.divided_by(_gain(M.times, unit))
    gain = _gain(A.times, precondition(unit))
    residual = jnp.where(jnp.isnan(gain), gain, residual)  # A failed `A` does not even solve for 0.

    def improve(old: _Progress) -> _Progress:
        scale = old.size.astype(b.dtype)
        tolerance = jnp.maximum(0.5 * target / old.size, eps)
        budget = jnp.minimum(max_iterations - old.iterations, method.maxiter or per_run)
        unit = old.residual / scale
        run = Run(A.times, gain, precondition, unit, tolerance, budget, old.runs, method.restart)
        step, iterations = method.run(run)
        x = old.x + scale / gain * step
        residual = b - A.times(x)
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
        return (now.size > target) & (now.iterations < max_iterations) & (now.stalls < _STALLS)

    zero = jnp.int32(0)
    start = _Progress(x, residual, size, least=size, iterations=zero, runs=zero, stalls=zero)
    return jax.lax.while_loop(goes_on, improve, _Progress(*vary_like(start, [b])))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Iterative(Solver):
    """A Krylov method with its preconditioner `M`, its first guess and its tolerances."""

    A: Operator
    M: Operator
    x0: Batched | jax.Array | None  # One member has an array.
    rtol: ArrayLike
    atol: ArrayLike
    method: Krylov = static()
    is_pure: bool = static()

    def _target(self, b: jax.Array) -> jax.Array:
        return jnp.maximum(self.rtol * length(b), self.atol)

    def apply(self, b: jax.Array, transposed: bool) -> Attempt:
        A, M = self.A, self.M
        if self.method.may_run_long():
            A, M = A.for_loop(transposed), M.for_loop(transposed)
        if transposed:
            A, M = A.T, M.T

        def solve(b: jax.Array, x0: jax.Array | None) -> _Progress:
            return iterate(A, b, x0, M, self._target(b), self.method)

        x0 = jax.tree.map(lambda x0: jnp.broadcast_to(x0, b.shape).astype(b.dtype), self.x0)
        end = map_columns(solve, b, x0)
        return self.check(b, end.x, end.residual, transposed)._replace(iterations=end.iterations)

    def error(self, b: jax.Array, size: jax.Array, r: jax.Array, transposed: bool) -> jax.Array:
        norm = length(r)
        return jnp.where(norm == 0, 0, norm / self._target(b))

    def for_derivatives(self, b: jax.Array) -> tuple[Operator, Self]:
        # Linearising turns what a function closes over into leaves, which vary over a mesh as `b` does.
        M = (
            self.M
            if self.is_pure
            else Function.like(self.M, jax.linearize(self.M.times, b.sum(1))[1])
        )
        # The guess and the absolute tolerance suit `b` alone.
        return self.A, dataclasses.replace(self, M=M, x0=None, atol=0.0, is_pure=True)

    def cause(self, info: SolveInfo) -> str:
        residual = info.residual[~info.converged].max(initial=0)
        precision = "" if info.residual.dtype == np.float64 else "use float64, "
        return (
            f"{self.method.run.__name__} did not converge: the residual is {residual:.3g} times the norm "
            f"of b, and rtol is {to_numpy(self.rtol):.3g}. Raise maxiter or rtol, use a preconditioner, "
            f"{precision}or check that A is {self.method.needs}"
        )
