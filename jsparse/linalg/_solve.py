"""`solve`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_int, as_size
from jsparse._core.array import SparseArray
from jsparse._core.staging import Batched, over_batches, staged
from jsparse._core.values import failing_with
from jsparse._kernels.host import call_on_host
from jsparse._kernels.unstable import is_concrete, vary_like
from jsparse._ops.dense_products import times_dense
from jsparse._ops.slicing import diagonal
from jsparse.linalg import _cholesky, _host, _planned_lu
from jsparse.linalg._iterative import METHODS, Method, length, solve_vector
from jsparse.linalg._plan import Plan, as_rows, plan_for
from jsparse.linalg._planned import cause_of
from jsparse.linalg._system import (
    SINGULAR,
    as_columns,
    as_square,
    nan_unless_finite,
    run_solver,
    vary_together,
)
from jsparse.sharding import ShardedCSR

_DIRECT = ("lu", "cholesky")


@staged
def _by_lu(A: SparseArray, b: jax.Array, rtol: Any, *, given: np.dtype) -> tuple[jax.Array, Any]:
    def solve(transposed: bool, _: Any, side: jax.Array) -> tuple[jax.Array, jax.Array]:
        options: dict[str, Any] = {"format": A.format, "given": given, "transposed": transposed}
        types = [(side.shape, side.dtype), (side.shape[1:], side.real.dtype)]
        found = call_on_host(
            functools.partial(_host.solve, **options), types, *A._leaves, A.values, side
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
    x, error = failing_with(A._ok(), compute, A, b)
    return x, jax.lax.stop_gradient(error)


def _by_plan(plan: Plan, given: np.dtype, A: SparseArray, b: jax.Array) -> tuple[jax.Array, Any]:
    method = _planned_lu if plan.kind == "lu" else _cholesky
    factors = method.factor(A._replace(values=jax.lax.stop_gradient(A.values)), plan, given=given)
    return method.solve(A, plan, factors, Batched(b, 2), transposed=False), factors.fault


def _product(A: Any, x: jax.Array) -> jax.Array:
    return A._times_like(x) if isinstance(A, ShardedCSR) else times_dense(A, x)


def _by_iterating(
    A: Any, b: jax.Array, x0: Any, rtol: Any, atol: Any, *, preconditioner: Any, method: Method
) -> Any:
    A, b, x0, rtol, atol = vary_together(A, b, x0, rtol, atol)
    if isinstance(preconditioner, str):
        pivots = jax.lax.stop_gradient(A._diagonal() if isinstance(A, ShardedCSR) else diagonal(A))
        preconditioner = functools.partial(jnp.multiply, 1 / jnp.where(pivots == 0, 1, pivots))

    def solve(b: jax.Array, x0: Any) -> tuple[jax.Array, jax.Array]:
        return solve_vector(_product, A, b, x0, preconditioner, rtol, atol, method=method)

    if b.size == 0:
        return b, (length(b), length(b))
    x0 = None if x0 is None else jnp.broadcast_to(x0, b.shape).astype(b.dtype)
    if b.shape[1] == 1:  # A loop under `vmap` pays for a select on every vector.
        x, size = (out[..., None] for out in solve(b[:, 0], None if x0 is None else x0[:, 0]))
    else:
        x, size = jax.vmap(solve, 1, (1, 0))(b, x0)
    return x, (size, jax.lax.stop_gradient(length(b)))


_staged_iterating = staged(_by_iterating)


def _cause_of_lu(errors: Any) -> str:
    if np.isnan(errors).all() or not (worst := np.nanmax(errors)) > 1e-5:
        return f"{SINGULAR}, or the solution overflows"
    return f"the factorisation is unstable: the solution's backward error is {worst:.3g}"


def _cause(method: str, rtol: Any, atol: Any, report: Any) -> str:
    residuals, sides = np.broadcast_arrays(*report)
    targets = np.maximum(np.asarray(rtol) * sides, np.asarray(atol))
    worst = np.argmax(np.where(np.isnan(residuals), np.inf, residuals - targets))
    residual, target = residuals.flat[worst], targets.flat[worst]
    figures = f"the residual is {residual:.3g}, and should be at most {target:.3g}"
    precision = "" if residuals.dtype == np.float64 else "use float64, "
    return (
        f"{method} did not converge: {figures}. Raise maxiter or rtol, use a preconditioner, "
        f"{precision}or check that A is {'positive definite' if method == 'cg' else 'not singular'}"
    )


def solve(
    A: SparseArray | ShardedCSR,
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
) -> jax.Array:
    """Solve `A x = b`, and check the solution that is returned.

    An iterative method meets `norm(b - A @ x) <= max(rtol * norm(b), atol)` for each column.
    For `"lu"` with no plan, `rtol` bounds the backward error.

    Args:
      A: A square matrix, or a batch of them. The iterative methods also take a `ShardedCSR`.
      b: A vector, or a matrix with a right-hand side in each column.
      method: `"lu"` or, for Hermitian positive definite `A`, `"cholesky"` factorise. `"cg"`, for
        such an `A` too, `"bicgstab"` and `"gmres"` iterate. With no plan, `"lu"` runs SuperLU on the
        host and so cannot be exported, and `"cholesky"` needs a concrete pattern.
      plan: From `analyze`, for the method of its kind.
      rtol: The relative tolerance, which the solves for derivatives meet too.
      atol: The absolute tolerance of the iterative methods.
      maxiter: The most iterations, or for GMRES cycles. By default, 40 for each unknown.
      restart: The steps in a cycle of GMRES, 20 by default. It keeps a vector for each.
      x0: Where to start iterating.
      preconditioner: `"jacobi"`, or a linear JAX function of a vector that is close to `A`'s inverse.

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
    if not (preconditioner is None or callable(preconditioner) or preconditioner == "jacobi"):
        raise ValueError(
            f"{op}: preconditioner must be 'jacobi' or a function, got {preconditioner!r}."
        )
    if method in _DIRECT and any(option is not None for option in (maxiter, x0, preconditioner)):
        raise ValueError(
            f"{op}: maxiter, x0 and preconditioner are for the iterative methods. Pass method= too."
        )
    if restart is not None and (method != "gmres" or as_int(op, "restart", restart) < 1):
        raise ValueError(f"{op}: restart must be 1 or more, and is for method='gmres' alone.")
    if any(jnp.ndim(t) or (is_concrete(t) and not np.asarray(t) >= 0) for t in (rtol, atol)):
        raise ValueError(
            f"{op}: rtol and atol must be scalars of 0 or more, got {rtol} and {atol}."
        )
    if not isinstance(A, ShardedCSR):
        A = as_square(op, A)
    elif A.shape[0] != A.shape[1]:
        raise np.linalg.LinAlgError(f"{op}: A must be square, got shape {A.shape}.")
    elif method in _DIRECT:
        raise TypeError(
            f"{op}: method={method!r} needs the whole matrix on one host. Use an iterative method, or A.gather()."
        )
    start = None if x0 is None else Batched(as_columns(op, "x0", x0, A.shape), 2)
    if method == "cholesky" or plan is not None:
        A = as_rows(op, A)
        return run_solver(
            op, functools.partial(_by_plan, plan_for(op, A, method, plan), A.dtype), A, b, cause_of
        )
    if method == "lu":
        by_lu = functools.partial(_by_lu, given=A.dtype)
        return run_solver(op, lambda A, b: by_lu(A, Batched(b, 2), rtol), A, b, _cause_of_lu)
    maxiter = None if maxiter is None else as_size(op, "maxiter", maxiter)
    options: dict[str, Any] = {
        "method": Method(method, maxiter, int(restart or 20)),
        "preconditioner": preconditioner,
    }

    def solver(A: Any, b: jax.Array) -> Any:
        args = (
            A,
            Batched(A._for_solver(b) if isinstance(A, ShardedCSR) else b, 2),
            start,
            rtol,
            atol,
        )
        # A function may close over traced arrays, so it cannot be a static argument.
        if callable(preconditioner):
            return over_batches(functools.partial(_by_iterating, **options), *args)
        return _staged_iterating(*args, **options)

    return run_solver(op, solver, A, b, functools.partial(_cause, method, rtol, atol), direct=False)
