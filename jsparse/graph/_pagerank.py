"""PageRank, as the solution of a linear system."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense, as_operand, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.convert import to_format
from jsparse._core.values import nan_unless
from jsparse._kernels.jax_compat import is_concrete, vary_like, without_tangent
from jsparse._kernels.poison import poison
from jsparse._kernels.segments import accumulator
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.graph._arguments import as_matrices, check_concrete, check_weights

# The change is measured once in this many steps, since that takes two more passes over the nodes.
_STEPS_PER_CHECK = 4


def _iterate(
    step: Callable[[Any], Any], start: jax.Array, alpha: Any, tol: Any, maxiter: int | None
) -> jax.Array:
    """The fixed point of a `step` that shrinks errors by `alpha`, or NaN if `maxiter` is too few."""
    # After this many steps, what change is left is rounding.
    enough = (
        jnp.ceil(jnp.log(jnp.maximum(tol, jnp.finfo(start.dtype).eps) / 2) / jnp.log(alpha)) + 1
    )
    limit = jnp.minimum(enough, np.inf if maxiter is None else maxiter)

    def some_steps(state: Any) -> Any:
        x, _, count = state
        for _ in range(_STEPS_PER_CHECK):
            x, last = step(x), x
        return x, abs(x - last).sum() > tol * abs(x).sum(), count + _STEPS_PER_CHECK

    first = tuple(vary_like([start, jnp.asarray(True), jnp.zeros((), start.dtype)], [step(start)]))
    x, moving, count = jax.lax.while_loop(lambda s: s[1] & (s[2] < limit), some_steps, first)
    return poison(x, ~moving | (count >= enough))


@batched_jit
def _ranks(
    A: SparseArray, personal: Any, alpha: Any, tol: Any, *, maxiter: int | None
) -> jax.Array:
    """`A` is CSC, so that each step is a product by rows."""
    n, dtype = A._shape[0], jnp.exp(A.values[:0]).dtype
    wide = accumulator(dtype)
    personal = jnp.ones(n, wide) if personal is None else personal.astype(wide)
    alpha, weights = jnp.asarray(alpha, wide), A.values.astype(wide)
    tol = jnp.asarray(8 * jnp.finfo(wide).eps if tol is None else tol, wide)
    valid = ((weights >= 0) | ~A._mask()).all() & (personal >= 0).all() & (alpha >= 0) & (alpha < 1)

    def solve(weights: jax.Array, personal: jax.Array, alpha: jax.Array) -> jax.Array:
        sums = times_dense(A, jnp.ones(n, wide), values=weights)
        scales = alpha / jnp.where(sums == 0, 1, sums)
        limits = (jax.lax.stop_gradient(jnp.where(valid, alpha, 0)), tol, maxiter)

        def follow(x: jax.Array) -> jax.Array:
            return times_dense(A, scales * x, transposed=True, values=weights)

        def follow_back(x: jax.Array) -> jax.Array:
            return scales * times_dense(A, x, values=weights)

        # Walkers at a dead end jump as the others do, so leaving them out only scales the result.
        visits = jax.lax.custom_linear_solve(
            lambda x: x - follow(x),
            vary_like([personal], [personal, scales])[0],
            lambda _, b: _iterate(lambda x: b + follow(x), b / (1 - limits[0]), *limits),
            lambda _, b: _iterate(lambda x: b + follow_back(x), b / (1 - limits[0]), *limits),
        )
        return visits / visits.sum()

    return nan_unless(A._ok() & valid, solve, weights, personal, alpha).astype(dtype)


def pagerank(
    A: SparseArray,
    *,
    alpha: Any = 0.85,
    personalization: Any = None,
    tol: Any = None,
    maxiter: int | None = None,
) -> jax.Array:
    """The share of its time that a random walk spends at each node, as NetworkX defines it.

    It is differentiable in the weights, `alpha` and `personalization`, with no record of the steps.

    Args:
      A: A square matrix of weights, none negative.
      alpha: The chance, below 1, of following an edge. Otherwise, and from a dead end, the walk jumps.
      personalization: A weight for each node as the end of a jump. By default they are equal.
      tol: The iteration stops when a step changes the result by this share, in the 1-norm. By
        default, 8 times the dtype's precision.
      maxiter: The most steps, rounded up to a multiple of 4. By default, as many as `tol` can need.

    Returns:
      A number for each node. They add up to 1.

    Raises:
      ValueError: A number is negative or NaN, `alpha` is 1 or more, `personalization` is all zero, or
        `maxiter` is too few. If traced, the result is NaN instead.

    Examples:
      >>> js.graph.pagerank(js.eye(2, k=1), alpha=0.5)
      Array([0.4, 0.6], dtype=float32)
    """
    op = "pagerank"
    A = check_concrete(as_matrices(op, A))
    check_weights(op, A)
    personal, n = None, A._shape[0]
    if personalization is not None:
        personal = Batched(as_dense(op, "personalization", personalization), 1)
        if personal.array.shape[-1:] != (n,):
            raise ValueError(
                f"{op}: personalization must have shape ({n},), got {personal.array.shape}."
            )
    if jnp.ndim(alpha := as_operand(op, "alpha", alpha)):
        raise ValueError(f"{op}: alpha must be a scalar, got shape {alpha.shape}.")
    maxiter = None if maxiter is None else as_size(op, "maxiter", maxiter)
    ranks = _ranks(to_format(A, "csc"), personal, alpha, tol, maxiter=maxiter)
    if is_concrete(plain := without_tangent(ranks)) and np.isnan(np.asarray(plain)).any():
        raise ValueError(
            f"{op} has no result. It needs finite weights and a personalization that are not negative, "
            f"the latter not all zero, 0 <= alpha < 1, and enough steps; got alpha={alpha}, maxiter={maxiter}."
        )
    return ranks
