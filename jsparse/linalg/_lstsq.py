"""`lstsq`."""

import functools
from typing import Literal, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jsparse._core.arguments import INT32_MAX, as_dense, as_size
from jsparse._core.batching import Batched, batched_jit_of_trees
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, vary_together
from jsparse._kernels.runtime.poison import guard
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._kernels.vectors.dense import Linear, length, map_columns, pseudorandom, safe_divide
from jsparse.linalg._arguments import MatrixLike, Vectors, as_choice, as_matrix, as_tolerance
from jsparse.linalg._direct.augmented import solve_augmented
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._errors import if_concrete
from jsparse.linalg._krylov.lsmr import lsmr
from jsparse.linalg._operator import Matrix
from jsparse.linalg._solve import Options, Solution, SolveInfo, invert, run

# Columns whose norms are within this ratio are left as they are.
_EVEN = 16
_PROBE_RTOL = 1e-11

Damp = jax.Array | None
Parts = tuple[jax.Array, ...]


def _stacked(A: Matrix, damp: Damp, x: jax.Array) -> jax.Array:
    """The product with `A` on top of a diagonal of `damp`, if there is one."""
    return A.times(x) if damp is None else jnp.concatenate([A.times(x), damp * x])


def _stacked_adjoint(A: Matrix, damp: Damp, y: jax.Array) -> jax.Array:
    m = A.shape[0]
    return A.adjoint_times(y[:m]) + (0 if damp is None else damp * y[m:])


def _products(A: Matrix, damp: Damp) -> tuple[Linear, Linear]:
    """With the stacked matrix and with its adjoint. They have no derivatives."""
    fixed = jax.lax.stop_gradient((A, damp))
    return functools.partial(_stacked, *fixed), functools.partial(_stacked_adjoint, *fixed)


def _in_units(A: Matrix, damp: Damp, units: jax.Array) -> tuple[Matrix, Damp]:
    """The problem for the unknowns `x / units`."""
    units = units.astype(A.dtype)
    return A.times_diagonal(units), None if damp is None else damp * units


def _has_independent_columns(
    A: Matrix, damp: Damp, is_used: jax.Array, maxiter: ArrayLike
) -> jax.Array:
    """Whether two typical vectors come back from their products, on the columns that are used."""
    B, adjoint = _products(A, damp)

    def comes_back(x: jax.Array) -> jax.Array:
        found, _ = lsmr(B, adjoint, B(x), _PROBE_RTOL, maxiter)
        return length(found - x) < jnp.finfo(x.dtype).eps ** (1 / 3)

    probes = jnp.where(is_used[:, None], pseudorandom(len(is_used), 2, dtype=A.dtype), 0)
    return jax.vmap(comes_back, 1)(A.placed(probes)).all()


def _choose_units(A: Matrix, damp: Damp, maxiter: int) -> tuple[jax.Array, jax.Array]:
    """Units for the unknowns that make the columns alike, and the columns' norms in those units.

    Units would change which solution is the shortest, so they are 1 unless there is only one.
    """
    A, damp = jax.lax.stop_gradient((A, damp))
    norms = A.column_norms() if damp is None else jnp.hypot(A.column_norms(), abs(damp))
    ones = jnp.ones_like(norms)
    if damp is None and A.shape[0] < A.shape[1]:
        return ones, norms
    units = safe_divide(ones, norms)
    is_uneven = _spread_of(norms) > 1
    scaled = _in_units(A, damp, units)
    is_unique = _has_independent_columns(*scaled, norms > 0, jnp.where(is_uneven, maxiter, 0))
    units = jnp.where(is_uneven & is_unique & (norms > 0), units, 1)
    return units, norms * units


def _spread_of(norms: jax.Array) -> jax.Array:
    """The ratio of the longest column to the shortest, as far as it is beyond `_EVEN`."""
    shortest = norms.min(where=norms > 0, initial=jnp.inf)
    return jnp.maximum(norms.max(initial=0) / shortest / _EVEN, 1)


def _fits_each_column(
    B: Linear, adjoint: Linear, b: jax.Array, x: jax.Array, norms: jax.Array, rtol: ArrayLike
) -> jax.Array:
    """Whether no column, however short, could take much more out of the residual."""
    r = b - B(x)
    eps = jnp.finfo(x.dtype).eps
    rounding = 100 * eps * (length(b) + length(abs(x) * norms))
    along = safe_divide(abs(adjoint(r)), norms).max(initial=0)
    return along <= jnp.sqrt(jnp.maximum(rtol, eps)) * length(b) + rounding


def _solve_vector(
    A: Matrix, damp: Damp, norms: jax.Array, rtol: ArrayLike, maxiter: int, b: jax.Array
) -> tuple[jax.Array, SolveInfo]:
    """The last iterate, with the solution's derivatives, and the record."""
    n, spread = A.shape[1], _spread_of(norms)
    B, adjoint = _products(A, damp)

    def checked(x: jax.Array, info: SolveInfo) -> jax.Array:
        return jnp.where(info.converged, x, jnp.nan)

    def inverse(y: jax.Array) -> jax.Array:
        return checked(*lsmr(B, adjoint, y, rtol, maxiter, spread))

    def inverse_adjoint(x: jax.Array) -> jax.Array:
        return checked(*lsmr(adjoint, B, x, rtol, maxiter, spread))

    padded = b if damp is None else jnp.pad(b, (0, n))
    fixed = jax.lax.stop_gradient(padded)
    last, info = lsmr(B, adjoint, fixed, rtol, maxiter, spread)
    fits = _fits_each_column(B, adjoint, fixed, last, norms, rtol)
    info = info._replace(converged=info.converged & fits)
    padded, A, damp = guard((padded, A, damp), info.converged)

    # The residual r, the solution x, and the y that makes it the shortest solve these equations. They
    # are singular but consistent while the rank stays, so they give derivatives of every order.
    # The last unknown and the third equation only make the system square.
    def equations(unknowns: Parts) -> Parts:
        r, x, y, _ = unknowns
        fit = r + _stacked(A, damp, x)
        optimality = _stacked_adjoint(A, damp, r)
        shortness = x - _stacked_adjoint(A, damp, y)
        return fit, optimality, jnp.zeros_like(y), shortness

    def solve(parts: Parts) -> Parts:
        f, g, _, h = parts
        x = inverse(f - inverse_adjoint(g) - B(h))
        return f - B(x + h), x + h, inverse_adjoint(x), jnp.zeros_like(h)

    def solve_transposed(parts: Parts) -> Parts:
        r, x, y, _ = (part.conj() for part in parts)
        x = x - adjoint(r)
        q = inverse_adjoint(x + inverse(y))
        return tuple(z.conj() for z in (r + q, -inverse(q), jnp.zeros_like(y), x - adjoint(q)))

    # This correction is zero and takes no iterations, but has the solution's derivatives.
    x, zeros = checked(last, info), jnp.zeros_like(last)
    known = jax.lax.stop_gradient((padded - B(x), x, inverse_adjoint(x), zeros))
    flat, unflatten = ravel_pytree(known)

    # As one vector, since JAX cannot transpose a solve whose right-hand sides are not all linear.
    def product(flat: jax.Array) -> jax.Array:
        return jnp.concatenate(equations(unflatten(flat)))

    def solve_flat(flat: jax.Array, transposed: bool) -> jax.Array:
        return jnp.concatenate((solve_transposed if transposed else solve)(unflatten(flat)))

    misfit = jnp.pad(padded, (0, len(flat) - len(padded))) - product(flat)
    corrections = invert(product, misfit - jax.lax.stop_gradient(misfit), solve_flat)
    _, correction, _, _ = unflatten(corrections)
    return with_derivative_of(last, correction), info


@batched_jit_of_trees
def _solve(
    A: Matrix, b: jax.Array, damp: Damp, rtol: ArrayLike, *, maxiter: int, strict: bool
) -> tuple[jax.Array, SolveInfo]:
    A, b, damp, rtol = vary_together(A, A.placed(b), damp, rtol)
    if damp is not None:
        damp = damp.astype(b.dtype)
    units, norms = _choose_units(A, damp, maxiter)
    A, damp = _in_units(A, damp, units)
    A = A.for_loop().for_loop(transposed=True)
    solve = functools.partial(_solve_vector, A, damp, norms, rtol, maxiter)
    x, info = map_columns(solve, b)
    x *= units.astype(x.dtype)[:, None]
    is_returned = info.converged | (not strict)
    return x * jnp.where(is_returned, 1, jnp.nan).astype(x.dtype)[None], info


def _cause(iterations: np.ndarray) -> str:
    return (
        f"LSMR did not converge in {iterations.max()} iterations. Raise maxiter or rtol, "
        "scale the columns of A alike, or pass damp"
    )


def _by_lsmr(op: str, damp: jax.Array, options: Options, A: Matrix, b: jax.Array) -> Solution:
    if options.plan is not None:
        raise ValueError(f"{op}: plan is for method='ldl'.")
    weight = None if is_concrete(damp) and to_numpy(damp) == 0 else damp
    maxiter = options.maxiter
    limit = 40 * min(A.shape[-2:]) if maxiter is None else as_size(op, "maxiter", maxiter)
    static = {"maxiter": min(limit, INT32_MAX), "strict": not options.full_output}
    x, info = _solve(A, Batched(b, 2), weight, options.rtol, **static)
    return Solution(x, lambda: _cause(to_numpy(if_concrete(info.iterations))), info)


_METHODS = {"lsmr": _by_lsmr, "ldl": solve_augmented}


class _Keywords(TypedDict, total=False):
    method: str | None
    plan: Plan | None
    damp: ArrayLike
    rtol: ArrayLike
    maxiter: int | None


@overload
def lstsq(
    A: MatrixLike, b: Vectors, *, full_output: Literal[False] = ..., **_: Unpack[_Keywords]
) -> jax.Array: ...
@overload
def lstsq(
    A: MatrixLike, b: Vectors, *, full_output: Literal[True], **_: Unpack[_Keywords]
) -> tuple[jax.Array, SolveInfo]: ...
@overload
def lstsq(
    A: MatrixLike, b: Vectors, *, full_output: bool, **_: Unpack[_Keywords]
) -> jax.Array | tuple[jax.Array, SolveInfo]: ...
def lstsq(
    A: MatrixLike,
    b: Vectors,
    *,
    method: str | None = None,
    plan: Plan | None = None,
    damp: ArrayLike = 0,
    rtol: ArrayLike = 1e-5,
    maxiter: int | None = None,
    full_output: bool = False,
) -> jax.Array | tuple[jax.Array, SolveInfo]:
    """The shortest `x` that minimises `norm(A @ x - b)**2 + damp**2 * norm(x)**2`.

    LSMR stops once the residual `r` is within `rtol * norm(b)`, or `A^H r` is within
    `rtol * norm(A) * norm(r)`. With `damp`, those are of `A` stacked on `damp` times the identity.
    Independent columns of unlike norms are scaled alike first, so their units do not matter.

    `"ldl"` factorises the augmented system and refines, so it does not square the condition number.
    It needs full rank or `damp`, and `rtol` bounds that system's backward error.

    Args:
      A: A matrix of any shape and rank, a batch of them, or a `ShardedCSR`.
      b: A vector, or a matrix with a right-hand side in each column. A sparse one is made dense.
      method: `"lsmr"`, which iterates, or `"ldl"`. By default `"lsmr"`, unless there is a plan.
      plan: For `"ldl"`, from `analyze(A, kind="lstsq")`. Without it the pattern must be concrete.
      damp: A real scalar, which may be traced.
      rtol: The tolerance, which the solves for derivatives meet too. Derivatives take the rank as fixed.
      maxiter: The most iterations of LSMR. By default, 40 for each row or column, whichever are fewer.
      full_output: Return the last iterate whether or not it converged, and a record.

    Returns:
      `x`, with a row for each column of `A` and the columns of `b`, in their common float dtype. With
      `full_output`, `(x, info)`, as from `solve`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not a matrix. Or the arguments are concrete, and not finite, or
        LSMR did not converge, or for `"ldl"` `A` lacks full rank or is not on the plan's pattern. If they
        are traced, the solution is NaN.
      ValueError: `method` is unknown or an option does not suit it, `b` has the wrong number of rows,
        `damp` is not a real scalar, or `rtol` or `maxiter` is negative.
      TypeError: `"ldl"` is given a `ShardedCSR`, or a traced pattern and no plan.

    Examples:
      >>> js.linalg.lstsq(js.asarray([[1.], [1.]]), jnp.array([1., 3.])).round(4)
      Array([2.], dtype=float32)
      >>> js.linalg.lstsq(js.asarray([[1., 1.]]), jnp.array([4.]), method="ldl")
      Array([2., 2.], dtype=float32)
    """
    op = "lstsq"
    matrix = as_matrix(op, A)
    rtol = as_tolerance(op, "rtol", rtol)
    weight = as_dense(op, "damp", damp)
    if weight.ndim or jnp.iscomplexobj(weight):
        raise ValueError(f"{op}: damp must be a real scalar, got {weight}.")
    name = ("lsmr" if plan is None else "ldl") if method is None else method
    options = Options(matrix.dtype, plan, rtol, maxiter=maxiter, full_output=full_output)
    solve = functools.partial(as_choice(op, "method", name, _METHODS), op, weight, options)
    x, info = run(op, solve, matrix, b, exact=False, full_output=full_output)
    return x if info is None else (x, info)
