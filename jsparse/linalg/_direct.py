"""Solves by factorising: on a plan, or with none by SuperLU on the host."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.runtime.host import call_on_host, to_numpy
from jsparse._kernels.runtime.jax_compat import vary_like, vary_together
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg import _cholesky, _host, _planned_lu
from jsparse.linalg._linear import length
from jsparse.linalg._plan import Plan, as_rows, plan_for
from jsparse.linalg._planned import Factors, cause_of
from jsparse.linalg._system import SINGULAR, nan_unless_finite, run_solver

METHODS = {"lu": _planned_lu, "cholesky": _cholesky}


def factor(A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
    """The factors of the plan's kind. `given` is the dtype that the entries were rounded to."""
    return METHODS[plan.kind].factor(A, plan, given=given)


def solve_factored(A: SparseArray, plan: Plan, factors: Factors, b: jax.Array) -> jax.Array:
    """The solution for columns `b`, from the result of `factor`."""
    return METHODS[plan.kind].solve(A, plan, factors, Batched(b, 2), transposed=False)


@batched_jit
def solve_on_host(
    A: SparseArray, b: jax.Array, rtol: Any, *, given: np.dtype
) -> tuple[jax.Array, Any]:
    """The solution for columns `b`, NaN where it misses `rtol`, and their backward errors."""
    A, b, rtol = vary_together(A, b, rtol)
    # Rounding alone leaves a backward error of a few `eps`.
    limit = jnp.maximum(rtol, 64 * jnp.finfo(b.dtype).eps)
    if b.size == 0:
        return b, length(b)

    def solve(transposed: bool, _: Any, side: jax.Array) -> tuple[jax.Array, jax.Array]:
        callback = functools.partial(
            _host.solve, format=A.format, given=given, transposed=transposed
        )
        types = [(side.shape, side.dtype), (side.shape[1:], side.real.dtype)]
        found = call_on_host(callback, types, *A._index_leaves, A.values, side)
        x, error = vary_like(found, [side])
        # A derivative may underflow. `run_solver` refuses a solution that does.
        underflows = abs(x).max(0) < jnp.finfo(x.dtype).tiny
        accepted = underflows | (error <= limit)
        return nan_unless_finite(jnp.where(accepted[None], x, jnp.nan)), error

    def compute(A: SparseArray, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        product = functools.partial(times_dense, A)
        solvers = functools.partial(solve, False), functools.partial(solve, True)
        return jax.lax.custom_linear_solve(product, b, *solvers, has_aux=True)

    x, error = nan_unless(A._ok(), compute, A, b)
    return x, jax.lax.stop_gradient(error)


def _cause_on_host(errors: Any) -> str:
    worst = np.fmax.reduce(to_numpy(errors), axis=None, initial=0)  # It passes over NaN.
    if worst > 1e-5:
        return f"the factorisation is unstable: the solution's backward error is {worst:.3g}"
    return f"{SINGULAR}, or the solution overflows"


def solve(op: str, A: SparseArray, b: Any, method: str, plan: Plan | None, rtol: Any) -> jax.Array:
    """The checked solution for a compressed square matrix."""
    given = A.dtype

    def on_host(A: SparseArray, b: jax.Array) -> tuple[jax.Array, Any]:
        return solve_on_host(A, Batched(b, 2), rtol, given=given)

    if method == "lu" and plan is None:
        return run_solver(op, on_host, A, b, _cause_on_host)

    A = as_rows(op, A)
    plan = plan_for(op, A, method, plan)

    def by_plan(A: SparseArray, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        constant = A._replace(values=jax.lax.stop_gradient(A.values))
        factors = factor(constant, plan, given=given)
        return solve_factored(A, plan, factors, b), factors.fault

    return run_solver(op, by_plan, A, b, cause_of)
