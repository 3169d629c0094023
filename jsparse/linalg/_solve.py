"""`solve`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense, as_int, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit, over_batches
from jsparse._core.values import nan_unless
from jsparse._kernels.host import call_on_host
from jsparse._kernels.jax_compat import vary_like
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg import _cholesky, _host, _planned_lu
from jsparse.linalg._iterative import METHODS, Info, Method, solve_vector
from jsparse.linalg._linear import as_matrix, length, over, times, trace_function, whole
from jsparse.linalg._plan import Plan, as_rows, plan_for
from jsparse.linalg._planned import cause_of
from jsparse.linalg._preconditioners import Preconditioner, as_preconditioner
from jsparse.linalg._system import (
    SINGULAR,
    as_columns,
    as_square,
    as_tolerance,
    nan_unless_finite,
    run_solver,
    vary_together,
)
from jsparse.sharding import ShardedCSR

_DIRECT = ("lu", "cholesky")
_NEEDS = {"cg": "positive definite", "minres": "Hermitian, with a positive definite preconditioner"}


@batched_jit
def solve_on_host(
    A: SparseArray, b: jax.Array, rtol: Any, *, given: np.dtype
) -> tuple[jax.Array, Any]:
    def solve(transposed: bool, _: Any, side: jax.Array) -> tuple[jax.Array, jax.Array]:
        options: dict[str, Any] = {"format": A.format, "given": given, "transposed": transposed}
        types = [(side.shape, side.dtype), (side.shape[1:], side.real.dtype)]
        found = call_on_host(
            functools.partial(_host.solve, **options), types, *A._index_leaves, A.values, side
        )
        x, error = vary_like(found, [side])
        # A derivative may underflow. `run_solver` refuses a solution that does.
        tiny = abs(x).max(0) < jnp.finfo(x.dtype).tiny
        return nan_unless_finite(jnp.where((tiny | (error <= limit))[None], x, jnp.nan)), error

    def compute(A: SparseArray, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        solvers = functools.partial(solve, False), functools.partial(solve, True)
        return jax.lax.custom_linear_solve(
            functools.partial(times_dense, A), b, *solvers, has_aux=True
        )

    A, b, rtol = vary_together(A, b, rtol)
    # Rounding alone leaves a backward error of a few `eps`.
    limit = jnp.maximum(rtol, 64 * jnp.finfo(b.dtype).eps)
    if b.size == 0:
        return b, length(b)
    x, error = nan_unless(A._ok(), compute, A, b)
    return x, jax.lax.stop_gradient(error)


def _by_plan(plan: Plan, given: np.dtype, A: SparseArray, b: jax.Array) -> tuple[jax.Array, Any]:
    method = _planned_lu if plan.kind == "lu" else _cholesky
    factors = method.factor(A._replace(values=jax.lax.stop_gradient(A.values)), plan, given=given)
    return method.solve(A, plan, factors, Batched(b, 2), transposed=False), factors.fault


def _by_iterating(
    A: Any, b: jax.Array, x0: Any, rtol: Any, atol: Any, M: Any, **options: Any
) -> tuple[jax.Array, Info]:
    A, b, x0, rtol, atol = vary_together(A, b, x0, rtol, atol)
    if options["method"].name == "minres" and getattr(M, "kind", None) == "jacobi":
        M = dataclasses.replace(
            M, parts=abs(M.parts).astype(M.parts.dtype)
        )  # It must be positive definite.

    def solve(b: jax.Array, x0: Any) -> tuple[jax.Array, Info]:
        return solve_vector(A, b, x0, M, rtol, atol, **options)

    if b.size == 0:
        return b, _record(A, b, b)
    x0 = None if x0 is None else jnp.broadcast_to(x0, b.shape).astype(b.dtype)
    if b.shape[1] == 1:  # A loop under `vmap` pays for a select on every vector.
        found = solve(b[:, 0], None if x0 is None else x0[:, 0])
        return jax.tree.map(lambda out: out[..., None], found)
    return jax.vmap(solve, 1, (1, 0))(b, x0)


@batched_jit
def _record(A: Any, x: jax.Array, b: jax.Array) -> Info:
    """For a solution that took no iterations."""
    A, x, b = jax.lax.stop_gradient((A, x.astype(b.dtype), b))
    residual = over(length(b - times(A, x)), length(b))
    return Info(jnp.isfinite(x).all(0), jnp.zeros(residual.shape, jnp.int32), residual)


_iterate_each = batched_jit(_by_iterating)


def _cause_of_lu(errors: Any) -> str:
    if np.isnan(errors).all() or not (worst := np.nanmax(errors)) > 1e-5:
        return f"{SINGULAR}, or the solution overflows"
    return f"the factorisation is unstable: the solution's backward error is {worst:.3g}"


def _cause(method: str, rtol: Any, info: Info) -> str:
    residual = np.max(np.asarray(info.residual)[~np.asarray(info.converged)], initial=0)
    precision = "" if info.residual.dtype == np.float64 else "use float64, "
    return (
        f"{method} did not converge: the residual is {residual:.3g} times the norm of b, and rtol "
        f"is {rtol:.3g}. Raise maxiter or rtol, use a preconditioner, {precision}or check that A is "
        f"{_NEEDS.get(method, 'not singular')}"
    )


def _solve_directly(
    op: str, A: Any, b: Any, method: str, plan: Plan | None, rtol: Any
) -> jax.Array:
    if method == "lu" and plan is None:
        by_lu = functools.partial(solve_on_host, given=A.dtype)
        return run_solver(op, lambda A, b: by_lu(A, Batched(b, 2), rtol), A, b, _cause_of_lu)
    A = as_rows(op, A)
    by_plan = functools.partial(_by_plan, plan_for(op, A, method, plan), A.dtype)
    return run_solver(op, by_plan, A, b, cause_of)


def solve(
    A: SparseArray | ShardedCSR | Callable[[jax.Array], jax.Array],
    b: Any,
    *,
    method: str = "lu",
    plan: Plan | None = None,
    rtol: Any = 1e-5,
    atol: Any = 0,
    maxiter: int | None = None,
    restart: int | None = None,
    x0: Any = None,
    preconditioner: str | Callable[[jax.Array], jax.Array] | None = None,
    full_output: bool = False,
) -> Any:
    """Solve `A x = b`, and check the solution that is returned.

    An iterative method meets `norm(b - A @ x) <= max(rtol * norm(b), atol)` for each column.
    For `"lu"` with no plan, `rtol` bounds the backward error.

    Args:
      A: A square matrix, or a batch of them. The iterative methods also take a `ShardedCSR`, or a
        linear function of a vector, with derivatives in what it closes over.
      b: A vector, or a matrix with a right-hand side in each column.
      method: `"lu"` or, for Hermitian positive definite `A`, `"cholesky"` factorise. `"cg"`, for
        such an `A` too, `"minres"`, for Hermitian `A`, `"bicgstab"` and `"gmres"` iterate. With no plan,
        `"lu"` runs SuperLU on the host and so cannot be exported, and `"cholesky"` needs a concrete pattern.
      plan: From `analyze`, for the method of its kind.
      rtol: The relative tolerance, which the solves for derivatives meet too.
      atol: The absolute tolerance of the iterative methods.
      maxiter: The most iterations, or for GMRES cycles. By default, 40 for each unknown.
      restart: The steps in a cycle of GMRES, 20 by default. It keeps a vector for each.
      x0: Where to start iterating.
      preconditioner: A kind or a result of `js.linalg.preconditioner`, or a linear JAX function of a
        vector that is close to `A`'s inverse.
      full_output: Return the last iterate whether or not it converged, and a record.

    Returns:
      `x`, of the shape of `b`. With `full_output`, `(x, info)`, where `info` has `converged`,
      `iterations` and the `residual` relative to `b`, for each right-hand side.

    Raises:
      numpy.linalg.LinAlgError: The arguments are concrete, and `factorize` would refuse `A`, a solve
        missed the tolerance or the solution does not fit its dtype. If they are traced, that solution
        or derivative is NaN.

    Examples:
      >>> js.linalg.solve(js.diags([2., 4.]), jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
    """
    op = "solve"
    if method not in (known := (*_DIRECT, *METHODS)):
        raise ValueError(
            f"{op}: method must be one of {', '.join(map(repr, known))}, got {method!r}."
        )
    if plan is not None and method not in _DIRECT:
        raise ValueError(f"{op}: plan is for the methods 'lu' and 'cholesky', not {method!r}.")
    if method in _DIRECT and any(option is not None for option in (maxiter, x0, preconditioner)):
        raise ValueError(
            f"{op}: maxiter, x0 and preconditioner are for the iterative methods. Pass method= too."
        )
    if restart is not None and (method != "gmres" or as_int(op, "restart", restart) < 1):
        raise ValueError(f"{op}: restart must be 1 or more, and is for method='gmres' alone.")
    rtol, atol = as_tolerance(op, "rtol", rtol), as_tolerance(op, "atol", atol)
    b = as_dense(op, "b", b)
    if method in _DIRECT:
        if callable(A) or isinstance(A, ShardedCSR):
            fix = "" if callable(A) else ", or A.gather()"
            raise TypeError(
                f"{op}: method={method!r} needs the whole matrix on one host. Use an iterative method{fix}."
            )
        x = _solve_directly(op, A := as_square(op, A), b, method, plan, rtol)
        return (
            (x, _record(A, Batched(x, min(b.ndim, 2)), Batched(b.astype(x.dtype), 2)))
            if full_output
            else x
        )
    if callable(A):
        A = trace_function(op, A, b.shape[-min(2, b.ndim)] if b.ndim else 1, b.dtype)
    else:
        A = as_matrix(op, A, square=True)
    M = as_preconditioner(op, A, preconditioner)
    start = None if x0 is None else Batched(as_columns(op, "x0", x0, A.shape), 2)
    maxiter = None if maxiter is None else as_size(op, "maxiter", maxiter)
    options: Any = {
        "method": Method(method, maxiter, int(restart or 20)),
        "strict": not full_output,
    }

    def solver(A: Any, b: jax.Array) -> Any:
        args = A, Batched(whole(A, b), 2), start, rtol, atol
        if M is None or isinstance(M, Preconditioner):
            return _iterate_each(*args, M, **options)
        # A function may close over traced arrays, so it cannot be a static argument.
        return over_batches(functools.partial(_by_iterating, M=M, **options), *args)

    cause = functools.partial(_cause, method, rtol)
    return run_solver(op, solver, A, b, cause, direct=False, full_output=full_output)
