"""`solve`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_size
from jsparse._core.array import SparseArray
from jsparse._core.staging import Batched, over_batches, staged
from jsparse._core.values import failing_with
from jsparse._kernels.unstable import is_concrete, vary_like
from jsparse._ops.dense_products import times_dense
from jsparse._ops.slicing import diagonal
from jsparse.linalg import _superlu
from jsparse.linalg._iterative import METHODS, length, solve_vector
from jsparse.linalg._system import SINGULAR, as_columns, as_square, nan_unless_finite, run_solver
from jsparse.sharding import ShardedCSR


def _call_on_host(
    f: Callable[..., Any], types: Sequence[Any], *arrays: jax.Array
) -> list[jax.Array]:
    """`jax.pure_callback` on 32-bit words, since its thread does not see a `jax.enable_x64` block."""
    dtypes = [x.dtype for x in arrays]

    def on_words(*words: Any) -> list[np.ndarray]:
        results = f(
            *(np.ascontiguousarray(x).view(dtype) for x, dtype in zip(words, dtypes, strict=True))
        )
        return [np.ascontiguousarray(x).view(np.uint32) for x in results]

    shapes = [
        jax.ShapeDtypeStruct((*shape[:-1], shape[-1] * dtype.itemsize // 4), np.uint32)
        for shape, dtype in types
    ]
    words = jax.pure_callback(
        on_words, shapes, *(x.view(np.uint32) for x in arrays), vmap_method="expand_dims"
    )
    return [x.view(dtype) for x, (_, dtype) in zip(words, types, strict=True)]


@staged
def _by_lu(A: SparseArray, b: jax.Array, rtol: Any, atol: Any) -> tuple[jax.Array, Any]:
    def solve(transposed: bool, _: Any, side: jax.Array) -> tuple[jax.Array, jax.Array]:
        on_host = functools.partial(_superlu.solve, format=A.format, transposed=transposed)
        types = [(side.shape, side.dtype), (side.shape[1:], side.real.dtype)]
        x, size = vary_like(_call_on_host(on_host, types, *A._leaves, A.values, side), [side])
        return nan_unless_finite(jnp.where((size <= rtol * length(side))[None], x, jnp.nan)), size

    def compute(A: SparseArray, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        solvers = functools.partial(solve, False), functools.partial(solve, True)
        return jax.lax.custom_linear_solve(
            functools.partial(times_dense, A), b, *solvers, has_aux=True
        )

    (b,) = vary_like([b], [b, *jax.tree.leaves(A)])
    if b.size == 0:
        return b, (length(b), length(b))
    # `atol` counts relative to `b`, so that it cannot swallow the whole of a tiny cotangent.
    sizes = jax.lax.stop_gradient(length(b))
    rtol = jnp.maximum(rtol, atol / jnp.where(sizes > 0, sizes, jnp.inf))
    x, size = failing_with(A._ok(), compute, A, b)
    return x, (jax.lax.stop_gradient(size), sizes)


def _product(A: Any, x: jax.Array) -> jax.Array:
    return A._times_like(x) if isinstance(A, ShardedCSR) else times_dense(A, x)


def _by_iterating(
    A: Any, b: jax.Array, x0: Any, rtol: Any, atol: Any, *, preconditioner: Any, **options: Any
) -> Any:
    if isinstance(preconditioner, str):
        pivots = jax.lax.stop_gradient(A._diagonal() if isinstance(A, ShardedCSR) else diagonal(A))
        preconditioner = functools.partial(jnp.multiply, 1 / jnp.where(pivots == 0, 1, pivots))

    def solve(b: jax.Array, x0: Any) -> tuple[jax.Array, jax.Array]:
        return solve_vector(_product, A, b, x0, preconditioner, rtol, atol, **options)

    (b,) = vary_like([b], [b, *jax.tree.leaves(A)])
    x0 = None if x0 is None else jnp.broadcast_to(x0, b.shape).astype(b.dtype)
    if b.shape[1] == 1:  # A loop under `vmap` pays for a select on every vector.
        x, size = (out[..., None] for out in solve(b[:, 0], None if x0 is None else x0[:, 0]))
    else:
        x, size = jax.vmap(solve, 1, (1, 0))(b, x0)
    return x, (size, jax.lax.stop_gradient(length(b)))


_staged_iterating = staged(_by_iterating)


def _cause(method: str, rtol: Any, atol: Any, report: Any) -> str:
    residuals, sides = np.broadcast_arrays(*report)
    targets = np.maximum(np.asarray(rtol) * sides, np.asarray(atol))
    worst = np.argmax(np.where(np.isnan(residuals), np.inf, residuals - targets))
    residual, target = residuals.flat[worst], targets.flat[worst]
    if method == "lu" and not residual > target:
        return f"{SINGULAR}, or the solution overflows"
    figures = f"the residual is {residual:.3g}, and should be at most {target:.3g}"
    if method == "lu":
        return f"the matrix is too near singular: {figures}"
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
    rtol: Any = 1e-5,
    atol: Any = 0,
    maxiter: int | None = None,
    x0: Any = None,
    preconditioner: str | Callable[[jax.Array], jax.Array] | None = None,
) -> jax.Array:
    """Solve `A x = b`, so that `norm(b - A @ x) <= max(rtol * norm(b), atol)` for each column.

    Args:
      A: A square matrix, or a batch of them. The iterative methods also take a `ShardedCSR`.
      b: A vector, or a matrix with a right-hand side in each column.
      method: `"lu"` runs SuperLU on the host, and so cannot be exported. `"cg"`, for Hermitian
        positive definite `A`, `"bicgstab"` and `"gmres"` iterate on the device.
      rtol: The relative tolerance, which the solves for derivatives meet too.
      atol: The absolute tolerance.
      maxiter: The most iterations, or for GMRES restarts of 20. By default, 10 for each unknown.
      x0: Where to start iterating.
      preconditioner: `"jacobi"`, or a linear JAX function of a vector that is close to `A`'s inverse.

    Raises:
      numpy.linalg.LinAlgError: The arguments are concrete, and `A` is singular or a solve missed
        the tolerance. If they are traced, that solution or derivative is NaN.

    Examples:
      >>> js.linalg.solve(js.diags([2., 4.]), jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
    """
    op = "solve"
    if method not in ("lu", *METHODS):
        raise ValueError(f"{op}: method must be 'lu', 'cg', 'bicgstab' or 'gmres', got {method!r}.")
    if not (preconditioner is None or callable(preconditioner) or preconditioner == "jacobi"):
        raise ValueError(
            f"{op}: preconditioner must be 'jacobi' or a function, got {preconditioner!r}."
        )
    if method == "lu" and any(option is not None for option in (maxiter, x0, preconditioner)):
        raise ValueError(
            f"{op}: maxiter, x0 and preconditioner are for the iterative methods. Pass method= too."
        )
    if any(jnp.ndim(t) or (is_concrete(t) and not np.asarray(t) >= 0) for t in (rtol, atol)):
        raise ValueError(
            f"{op}: rtol and atol must be scalars of 0 or more, got {rtol} and {atol}."
        )
    if not isinstance(A, ShardedCSR):
        A = as_square(op, A)
    elif A.shape[0] != A.shape[1]:
        raise np.linalg.LinAlgError(f"{op}: A must be square, got shape {A.shape}.")
    elif method == "lu":
        raise TypeError(
            f"{op}: method='lu' needs the whole matrix on one host. Use an iterative method, or A.gather()."
        )
    start = None if x0 is None else Batched(as_columns(op, "x0", x0, A.shape), 2)
    options: dict[str, Any] = {
        "method": method,
        "maxiter": maxiter and as_size(op, "maxiter", maxiter),
        "preconditioner": preconditioner,
    }

    def solver(A: Any, b: jax.Array) -> Any:
        if method == "lu":
            return _by_lu(A, Batched(b, 2), rtol, atol)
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

    return run_solver(op, solver, A, b, functools.partial(_cause, method, rtol, atol))
