"""PageRank, as the solution of a linear system."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense, as_operand, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.convert import swap_matrix_axes, to_format
from jsparse._core.dtypes import inexact_dtype, working_floats
from jsparse._core.values import nan_unless
from jsparse._kernels.runtime.floats import unit_scale
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import (
    is_concrete,
    vary_like,
    vary_together,
    without_tangent,
)
from jsparse._kernels.runtime.poison import poison
from jsparse._ops.linear_algebra.copies import copied_for_loop
from jsparse._ops.linear_algebra.prepared import Prepared, unprepared
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse._ops.reductions.lines import weighted_sums
from jsparse._ops.reductions.reducers import Groups
from jsparse.graph._arguments import as_matrices, check_if_concrete, check_weights

# The change is measured once in this many steps, since that takes two more passes over the nodes.
_STEPS_PER_CHECK = 4


def _fixed_point(
    step: Callable[[Any], Any], start: jax.Array, alpha: Any, tol: Any, maxiter: int | None
) -> jax.Array:
    """The fixed point of a `step` that shrinks errors by `alpha`, or NaN if `maxiter` is too few."""
    accuracy = jnp.maximum(tol, jnp.finfo(start.dtype).eps)
    # After this many steps, what change is left is rounding.
    enough = jnp.ceil(jnp.log(accuracy / 2) / jnp.log(alpha)) + 1
    limit = jnp.minimum(enough, np.inf if maxiter is None else maxiter)

    def keep_going(state: Any) -> jax.Array:
        _, moving, count = state
        return moving & (count < limit)

    def some_steps(state: Any) -> Any:
        x, _, count = state
        for _ in range(_STEPS_PER_CHECK):
            previous = x
            x = step(x)
        moving = abs(x - previous).sum() > tol * abs(x).sum()
        return x, moving, count + _STEPS_PER_CHECK

    initial = vary_like([start, jnp.asarray(True), jnp.zeros((), start.dtype)], [step(start)])
    x, moving, count = jax.lax.while_loop(keep_going, some_steps, tuple(initial))
    return poison(x, ~moving | (count >= enough))


def _for_loop(rows: SparseArray) -> Callable[[jax.Array], jax.Array]:
    """The product with a CSR, for many vectors in turn."""
    if copies := copied_for_loop(rows, transposed=False):
        return functools.partial(copies.times, rows, careful=True)
    return functools.partial(weighted_sums, rows, rows.values)


@batched_jit
def _ranks(
    A: SparseArray, personal: Any, alpha: Any, tol: Any, *, maxiter: int | None
) -> jax.Array:
    """`A` is CSC, so that each step is a product by rows."""
    n = A._shape[0]
    weights = working_floats(A.values)
    wide = weights.dtype
    personal = jnp.ones(n, wide) if personal is None else personal.astype(wide)
    alpha = jnp.asarray(alpha, wide)
    tol = jnp.asarray(8 * jnp.finfo(wide).eps if tol is None else tol, wide)
    A, weights, personal, alpha, tol = vary_together(A, weights, personal, alpha, tol)
    none_negative = ((weights >= 0) | ~A._mask()).all() & (personal >= 0).all()
    valid = none_negative & (alpha >= 0) & (alpha < 1)

    def solve(weights: jax.Array, personal: jax.Array, alpha: jax.Array) -> jax.Array:
        # Only the ratios within a row count. Near 1, neither a degree nor its inverse overflows.
        rows = Groups(A.indices, n, n)
        rough_degrees = times_dense(A, jnp.ones(n, wide), values=jax.lax.stop_gradient(weights))
        weights = weights * rows.spread(unit_scale(jnp.where(rough_degrees == 0, 1, rough_degrees)))
        personal = personal * unit_scale(personal.max(initial=0))
        degrees = rows.float_sum(weights)
        scales = alpha / jnp.where(degrees == 0, 1, degrees)
        contraction = jax.lax.stop_gradient(jnp.where(valid, alpha, 0))
        by_columns = A._with_raw_values(weights)
        forward = _for_loop(swap_matrix_axes(by_columns))
        # Only a gradient uses this, and otherwise XLA drops it.
        backward = _for_loop(to_format(by_columns, "csr"))

        def follow(x: jax.Array) -> jax.Array:
            return forward(scales * x)

        def follow_back(x: jax.Array) -> jax.Array:
            return scales * backward(x)

        def all_walks(step: Callable[[jax.Array], jax.Array], b: jax.Array) -> jax.Array:
            """`b + step(b) + step(step(b)) + ...`, which solves `x - step(x) = b`."""
            guess = b / (1 - contraction)
            return _fixed_point(lambda x: b + step(x), guess, contraction, tol, maxiter)

        # Walkers at a dead end jump as the others do, so leaving them out only scales the result.
        visits = jax.lax.custom_linear_solve(
            lambda x: x - follow(x),
            personal,
            solve=lambda _, b: all_walks(follow, b),
            transpose_solve=lambda _, b: all_walks(follow_back, b),
        )
        return visits / visits.sum()

    ranks = nan_unless(A._ok() & valid, solve, weights, personal, alpha)
    return ranks.astype(inexact_dtype(A.dtype))


def pagerank(
    A: SparseArray | Prepared,
    *,
    alpha: Any = 0.85,
    personalization: Any = None,
    tol: Any = None,
    maxiter: int | None = None,
) -> jax.Array:
    """The share of its time that a random walk spends at each node, as NetworkX defines it.

    It is differentiable in the weights, `alpha` and `personalization`, with no record of the steps.

    Args:
      A: A square matrix of weights, none negative. It may be prepared.
      alpha: The chance, below 1, of following an edge. Otherwise, and from a dead end, the walk jumps.
      personalization: A weight for each node as the end of a jump. By default they are equal.
      tol: The iteration stops when a step changes the result by this share, in the 1-norm. By
        default, 8 times the dtype's precision.
      maxiter: The most steps, rounded up to a multiple of 4. By default, as many as `tol` can need.

    Returns:
      Floats of shape `(n,)`, after any batch axes. They add up to 1.

    Raises:
      TypeError: `A` is not sparse, is complex, or has dense axes.
      ValueError: `A` is not square, or another argument has the wrong shape. Also if a number is
        negative or NaN, `alpha` is 1 or more, `personalization` is all zero, or `maxiter` is too few;
        if traced, those give NaN instead.

    Examples:
      >>> js.graph.pagerank(js.eye(2, k=1), alpha=0.5)
      Array([0.4, 0.6], dtype=float32)
    """
    op = "pagerank"
    A = check_if_concrete(as_matrices(op, unprepared(A)))
    check_weights(op, A)
    n = A._shape[0]
    personal = None
    if personalization is not None:
        personal = Batched(as_dense(op, "personalization", personalization), 1)
        if personal.array.shape[-1:] != (n,):
            raise ValueError(
                f"{op}: personalization must have shape ({n},), got {personal.array.shape}."
            )
    alpha = as_operand(op, "alpha", alpha)
    if jnp.ndim(alpha):
        raise ValueError(f"{op}: alpha must be a scalar, got shape {alpha.shape}.")
    maxiter = None if maxiter is None else as_size(op, "maxiter", maxiter)
    ranks = _ranks(to_format(A, "csc"), personal, alpha, tol, maxiter=maxiter)
    primal = without_tangent(ranks)
    if is_concrete(primal) and np.isnan(to_numpy(primal)).any():
        raise ValueError(
            f"{op} has no result. It needs finite weights and a personalization that are not negative, "
            f"the latter not all zero, 0 <= alpha < 1, and enough steps; got alpha={alpha}, maxiter={maxiter}."
        )
    return ranks
