"""`solve`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_int, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit, over_batches
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse.linalg import _direct, _iterative
from jsparse.linalg._iterative import Info, Method, solve_vector
from jsparse.linalg._linear import as_matrix, length, placed_for, safe_divide, times, trace_function
from jsparse.linalg._plan import Plan
from jsparse.linalg._preconditioners import Preconditioner, as_preconditioner
from jsparse.linalg._system import (
    as_columns,
    as_side,
    as_square,
    as_tolerance,
    map_columns,
    rows_of,
    run_solver,
)
from jsparse.sharding import ShardedCSR

_DIRECT = tuple(_direct.METHODS)
_METHODS = (*_DIRECT, *_iterative.METHODS)
_NEEDS = {"cg": "positive definite", "minres": "Hermitian, with a positive definite preconditioner"}


@batched_jit
def _record(A: Any, x: jax.Array, b: jax.Array) -> Info:
    """The `Info` of a solution that took no iterations."""
    A, x, b = jax.lax.stop_gradient((A, x.astype(b.dtype), b))
    residual = safe_divide(length(b - times(A, x)), length(b))
    return Info(jnp.isfinite(x).all(0), jnp.zeros(residual.shape, jnp.int32), residual)


def _by_iterating(
    A: Any, b: jax.Array, x0: Any, rtol: Any, atol: Any, M: Any, *, method: Method, strict: bool
) -> tuple[jax.Array, Info]:
    """For one member of a batch, `solve_vector` of each column."""
    A, b, x0, rtol, atol = vary_together(A, b, x0, rtol, atol)
    if method.name == "minres" and getattr(M, "kind", None) == "jacobi":
        # MINRES needs a positive definite preconditioner.
        M = dataclasses.replace(M, parts=abs(M.parts).astype(M.parts.dtype))

    def solve(b: jax.Array, x0: Any) -> tuple[jax.Array, Info]:
        return solve_vector(A, b, x0, M, rtol, atol, method=method, strict=strict)

    if b.size == 0:
        return b, _record(A, b, b)
    if x0 is not None:
        x0 = jnp.broadcast_to(x0, b.shape).astype(b.dtype)
    return map_columns(solve, b, x0)


_iterate_each = batched_jit(_by_iterating)


def _cause(method: str, rtol: Any, info: Info) -> str:
    failed = ~info.converged
    residual = info.residual[failed].max(initial=0)
    precision = "" if info.residual.dtype == np.float64 else "use float64, "
    return (
        f"{method} did not converge: the residual is {residual:.3g} times the norm of b, and rtol "
        f"is {rtol:.3g}. Raise maxiter or rtol, use a preconditioner, {precision}or check that A is "
        f"{_NEEDS.get(method, 'not singular')}"
    )


def _check_options(op: str, method: str, plan: Any, restart: Any, *iterative: Any) -> None:
    """Raise if `method` is unknown, or an option is given that it does not take."""
    if method not in _METHODS:
        raise ValueError(
            f"{op}: method must be one of {', '.join(map(repr, _METHODS))}, got {method!r}."
        )
    if plan is not None and method not in _DIRECT:
        raise ValueError(f"{op}: plan is for the methods 'lu' and 'cholesky', not {method!r}.")
    if method in _DIRECT and any(option is not None for option in iterative):
        raise ValueError(
            f"{op}: maxiter, x0 and preconditioner are for the iterative methods. Pass method= too."
        )
    if restart is not None and (method != "gmres" or as_int(op, "restart", restart) < 1):
        raise ValueError(f"{op}: restart must be 1 or more, and is for method='gmres' alone.")


def _as_factorable(op: str, A: Any, method: str) -> SparseArray:
    if callable(A) or isinstance(A, ShardedCSR):
        fix = "" if callable(A) else ", or A.gather()"
        raise TypeError(
            f"{op}: method={method!r} needs the whole matrix on one host. Use an iterative method{fix}."
        )
    return as_square(op, A)


@overload
def solve(
    A: SparseArray | ShardedCSR | Callable[[jax.Array], jax.Array],
    b: Any,
    *,
    method: str = ...,
    plan: Plan | None = ...,
    rtol: Any = ...,
    atol: Any = ...,
    maxiter: int | None = ...,
    restart: int | None = ...,
    x0: Any = ...,
    preconditioner: str | Callable[[jax.Array], jax.Array] | None = ...,
    full_output: Literal[False] = ...,
) -> jax.Array: ...
@overload
def solve(
    A: SparseArray | ShardedCSR | Callable[[jax.Array], jax.Array],
    b: Any,
    *,
    method: str = ...,
    plan: Plan | None = ...,
    rtol: Any = ...,
    atol: Any = ...,
    maxiter: int | None = ...,
    restart: int | None = ...,
    x0: Any = ...,
    preconditioner: str | Callable[[jax.Array], jax.Array] | None = ...,
    full_output: Literal[True],
) -> tuple[jax.Array, Info]: ...
@overload
def solve(
    A: SparseArray | ShardedCSR | Callable[[jax.Array], jax.Array],
    b: Any,
    *,
    method: str = ...,
    plan: Plan | None = ...,
    rtol: Any = ...,
    atol: Any = ...,
    maxiter: int | None = ...,
    restart: int | None = ...,
    x0: Any = ...,
    preconditioner: str | Callable[[jax.Array], jax.Array] | None = ...,
    full_output: bool,
) -> jax.Array | tuple[jax.Array, Info]: ...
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
) -> jax.Array | tuple[jax.Array, Info]:
    """Solve `A x = b`, and check the solution that is returned.

    An iterative method meets `norm(b - A @ x) <= max(rtol * norm(b), atol)` for each column.
    For `"lu"` with no plan, `rtol` bounds the backward error.

    Args:
      A: A square matrix, or a batch of them. The iterative methods also take a `ShardedCSR`, or a
        linear function of a vector, with derivatives in what it closes over.
      b: A vector, or a matrix with a right-hand side in each column. A sparse one is made dense.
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
      `x`, of the shape of `b` with the batch axes of both, in their common float dtype. With
      `full_output`, `(x, info)`, where `info` has `converged`, `iterations` and the `residual`
      relative to `b`, for each right-hand side.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or the arguments are concrete, and `factorize` would
        refuse `A`, a solve missed the tolerance or the solution does not fit its dtype. If they are
        traced, that solution or derivative is NaN.
      ValueError: `method` is unknown, an option does not suit it, a tolerance is negative, or `b` or
        `x0` has the wrong number of rows.
      TypeError: `"lu"` or `"cholesky"` is given a function or a `ShardedCSR`, or `"cholesky"` a traced
        pattern and no plan.

    Examples:
      >>> js.linalg.solve(js.diags([2., 4.]), jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
    """
    op = "solve"
    _check_options(op, method, plan, restart, maxiter, x0, preconditioner)
    rtol, atol = as_tolerance(op, "rtol", rtol), as_tolerance(op, "atol", atol)
    b = as_side(op, "b", b)

    if method in _DIRECT:
        A = _as_factorable(op, A, method)
        x = _direct.solve(op, A, b, method, plan, rtol)
        if not full_output:
            return x
        return x, _record(A, Batched(x, min(b.ndim, 2)), Batched(b.astype(x.dtype), 2))

    if callable(A):
        size = rows_of(b) if b.ndim else 1  # A scalar `b` is refused later.
        A = trace_function(op, A, size, b.dtype)
    else:
        A = as_matrix(op, A, square=True)
    M = as_preconditioner(op, A, preconditioner)
    start = None if x0 is None else Batched(as_columns(op, "x0", x0, A.shape), 2)
    maxiter = None if maxiter is None else as_size(op, "maxiter", maxiter)
    settings = Method(method, maxiter, int(restart or 20))
    options: dict[str, Any] = {"method": settings, "strict": not full_output}

    def solver(A: Any, b: jax.Array) -> Any:
        args = A, Batched(placed_for(A, b), 2), start, rtol, atol
        if M is None or isinstance(M, Preconditioner):
            return _iterate_each(*args, M, **options)
        # A function may close over traced arrays, so it cannot be a static argument.
        return over_batches(functools.partial(_by_iterating, M=M, **options), *args)

    cause = functools.partial(_cause, method, rtol)
    return run_solver(op, solver, A, b, cause, direct=False, full_output=full_output)
