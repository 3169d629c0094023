"""`lstsq`."""

import functools
from collections.abc import Callable
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jsparse._core.arguments import INT32_MAX, as_dense, as_size
from jsparse._core.batching import Batched, batched_jit
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, vary_together
from jsparse._kernels.runtime.poison import guard
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._ops.elementwise.binary import multiply
from jsparse.linalg._iterative import Info
from jsparse.linalg._linear import (
    Linear,
    adjoint_times,
    as_matrix,
    column_norms,
    length,
    placed_for,
    pseudorandom,
    safe_divide,
    times,
)
from jsparse.linalg._lsmr import lsmr
from jsparse.linalg._system import as_tolerance, map_columns, run_solver

# Columns whose norms are within this ratio are left as they are.
_EVEN = 16
_PROBE_RTOL = 1e-11


def _stacked(A: Any, damp: Any, x: jax.Array) -> jax.Array:
    """The product with `A` on top of a diagonal of `damp`, if there is one."""
    return times(A, x) if damp is None else jnp.concatenate([times(A, x), damp * x])


def _stacked_adjoint(A: Any, damp: Any, y: jax.Array) -> jax.Array:
    m = A.shape[0]
    return adjoint_times(A, y[:m]) + (0 if damp is None else damp * y[m:])


def _products(A: Any, damp: Any) -> tuple[Linear, Linear]:
    """With the stacked matrix and with its adjoint. They have no derivatives."""
    fixed = jax.lax.stop_gradient((A, damp))
    return functools.partial(_stacked, *fixed), functools.partial(_stacked_adjoint, *fixed)


def _in_units(A: Any, damp: Any, units: jax.Array) -> tuple[Any, Any]:
    """The problem for the unknowns `x / units`."""
    units = units.astype(A.dtype)
    return multiply(A, units[None]), None if damp is None else damp * units


def _has_independent_columns(A: Any, damp: Any, is_used: jax.Array, most: Any) -> jax.Array:
    """Whether two typical vectors come back from their products, on the columns that are used."""
    B, adjoint = _products(A, damp)

    def comes_back(x: jax.Array) -> jax.Array:
        found, _ = lsmr(B, adjoint, B(x), _PROBE_RTOL, most)
        return length(found - x) < jnp.finfo(x.dtype).eps ** (1 / 3)

    probes = jnp.where(is_used[:, None], pseudorandom(len(is_used), 2, dtype=A.dtype), 0)
    return jax.vmap(comes_back, 1)(placed_for(A, probes)).all()


def _choose_units(A: Any, damp: Any, most: int) -> tuple[jax.Array, jax.Array]:
    """Units for the unknowns that make the columns alike, and the columns' norms in those units.

    Units would change which solution is the shortest, so they are 1 unless there is only one.
    """
    A, damp = jax.lax.stop_gradient((A, damp))
    norms = column_norms(A) if damp is None else jnp.hypot(column_norms(A), abs(damp))
    ones = jnp.ones_like(norms)
    if damp is None and A.shape[0] < A.shape[1]:
        return ones, norms
    units = safe_divide(ones, norms)
    is_uneven = _spread_of(norms) > 1
    scaled = _in_units(A, damp, units)
    is_unique = _has_independent_columns(*scaled, norms > 0, jnp.where(is_uneven, most, 0))
    units = jnp.where(is_uneven & is_unique & (norms > 0), units, 1)
    return units, norms * units


def _spread_of(norms: jax.Array) -> jax.Array:
    """The ratio of the longest column to the shortest, as far as it is beyond `_EVEN`."""
    shortest = norms.min(where=norms > 0, initial=jnp.inf)
    return jnp.maximum(norms.max(initial=0) / shortest / _EVEN, 1)


def _fits_each_column(
    B: Linear, adjoint: Linear, b: jax.Array, x: jax.Array, norms: jax.Array, rtol: Any
) -> jax.Array:
    """Whether no column, however short, could take much more out of the residual."""
    r = b - B(x)
    eps = jnp.finfo(x.dtype).eps
    rounding = 100 * eps * (length(b) + length(abs(x) * norms))
    along = safe_divide(abs(adjoint(r)), norms).max(initial=0)
    return along <= jnp.sqrt(jnp.maximum(rtol, eps)) * length(b) + rounding


def _solve_vector(
    A: Any, damp: Any, norms: jax.Array, rtol: Any, most: int, b: jax.Array
) -> tuple[jax.Array, Info]:
    """The last iterate, with the solution's derivatives, and the record."""
    n, spread = A.shape[1], _spread_of(norms)
    B, adjoint = _products(A, damp)

    def checked(x: jax.Array, info: Info) -> jax.Array:
        return jnp.where(info.converged, x, jnp.nan)

    def inverse(y: jax.Array) -> jax.Array:
        return checked(*lsmr(B, adjoint, y, rtol, most, spread))

    def inverse_adjoint(x: jax.Array) -> jax.Array:
        return checked(*lsmr(adjoint, B, x, rtol, most, spread))

    side = b if damp is None else jnp.pad(b, (0, n))
    fixed_side = jax.lax.stop_gradient(side)
    last, info = lsmr(B, adjoint, fixed_side, rtol, most, spread)
    fits = _fits_each_column(B, adjoint, fixed_side, last, norms, rtol)
    info = info._replace(converged=info.converged & fits)
    side, A, damp = guard((side, A, damp), info.converged)

    # The residual r, the solution x, and the y that makes it the shortest solve these equations. They
    # are singular but consistent while the rank stays, so they give derivatives of every order.
    # The last unknown and the third equation only make the two sides alike in shape.
    def equations(unknowns: Any) -> Any:
        r, x, y, _ = unknowns
        fit = r + _stacked(A, damp, x)
        optimality = _stacked_adjoint(A, damp, r)
        shortness = x - _stacked_adjoint(A, damp, y)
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
    units, norms = _choose_units(A, damp, most)
    solve = functools.partial(_solve_vector, *_in_units(A, damp, units), norms, rtol, most)
    x, info = map_columns(solve, b)
    x *= units.astype(x.dtype)[:, None]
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
    Independent columns of unlike norms are scaled alike first, so their units do not matter.

    Args:
      A: A matrix of any shape and rank, a batch of them, or a `ShardedCSR`.
      b: A vector, or a matrix with a right-hand side in each column. A sparse one is made dense.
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
    if is_concrete(damp) and to_numpy(damp) == 0:
        damp = None

    def solver(A: Any, b: jax.Array) -> Any:
        return _solve(A, Batched(b, 2), damp, rtol, most=most, strict=not full_output)

    return run_solver(op, solver, A, b, _cause, direct=False, full_output=full_output)
