"""`expm_multiply`, by Taylor's series over short steps, as Al-Mohy and Higham do it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse.linalg._linear import as_matrix, diagonal_of, placed_for, row_sizes, times, while_loop
from jsparse.linalg._system import (
    as_columns,
    as_side,
    check_gradients,
    in_dtype,
    raise_unless,
    working_dtype,
)


class _Series(NamedTuple):
    degree: int
    norm: float  # The largest for which that degree suffices.


# By precision. Single precision takes shorter steps, since terms as large as exp(norm) may cancel.
_SERIES = {32: _Series(16, 2.5), 64: _Series(50, 8.5)}
_MOST_STEPS = 2**22
# A derivative keeps this many states at each of so many depths, and computes the others again.
_STATES, _DEPTHS = 32, 3


@jax.custom_batching.custom_vmap
def _batch_max(steps: jax.Array) -> jax.Array:
    """One count for all members of a batch, so that a `cond` on it stays a branch."""
    return steps


@_batch_max.def_vmap
def _(size: int, batched: Any, steps: jax.Array) -> tuple[jax.Array, bool]:
    return _batch_max(steps.max(0, initial=0)), False


def _repeat_reversibly(f: Callable[..., Any], count: jax.Array, x: jax.Array, depth: int) -> Any:
    """`f` applied `count` times, up to `_STATES ** depth`, in loops of static length."""
    if not depth:
        return f(x)
    stride = _STATES ** (depth - 1)

    @jax.checkpoint
    def step(x: jax.Array, done: jax.Array) -> tuple[jax.Array, None]:
        inner = functools.partial(_repeat_reversibly, f, count - done, depth=depth - 1)
        return jax.lax.cond(done < count, inner, lambda x: x, x), None

    return jax.lax.scan(step, x, stride * jnp.arange(_STATES, dtype=jnp.int32))[0]


class _Stepper(NamedTuple):
    """Applies `expm(A)` so many times, by the series of `A - shift`, which has the smaller norm."""

    A: Any
    shift: jax.Array
    steps: jax.Array

    def _next_term(self, j: jax.Array, term: jax.Array) -> jax.Array:
        return (times(self.A, term) - self.shift * term) * (1 / j.astype(term.dtype))

    def adaptive(self, x: jax.Array) -> jax.Array:
        """Each series ends once its terms are negligible."""
        if x.shape[1:] == (1,):  # XLA reduces a vector far faster than one column.
            return self.adaptive(x[:, 0])[:, None]
        limits = jnp.finfo(x.dtype)

        def add_two(state: Any) -> Any:
            j, total, term, _ = state
            term = self._next_term(j, term)
            last = self._next_term(j + 1, term)
            total = total + term + last
            added = (abs(term) + abs(last)).max(0)
            matters = (added > limits.eps / 2 * abs(total).max(0)).any()
            return j + 2, total, last, matters

        def goes_on(state: Any) -> jax.Array:
            j, _, _, matters = state
            return matters & (j < _SERIES[limits.bits].degree)

        def step(_: Any, x: jax.Array) -> jax.Array:
            _, total, _, _ = while_loop(goes_on, add_two, (jnp.int32(1), x, x, jnp.bool_(True)), x)
            return jnp.exp(self.shift) * total

        return jax.lax.fori_loop(jnp.int32(0), self.steps, step, x)

    def reversible(self, x: jax.Array) -> jax.Array:
        """The same, in a form that JAX can differentiate in reverse."""
        orders = jnp.arange(_SERIES[jnp.finfo(x.dtype).bits].degree, 0, -1, dtype=jnp.int32)

        def step(x: jax.Array) -> jax.Array:
            def horner(total: jax.Array, j: jax.Array) -> tuple[jax.Array, None]:
                return x + self._next_term(j, total), None

            total, _ = jax.lax.scan(horner, x, orders)
            return jnp.exp(self.shift) * total

        in_reach = jnp.where(self.steps <= _STATES**_DEPTHS, 1, jnp.nan).astype(x.dtype)
        return _repeat_reversibly(step, self.steps, x, _DEPTHS) * in_reach


def _shift_and_rate(A: Any, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """The mean of the diagonal, and the steps for a unit of time once that is taken out."""
    diagonal, rows = diagonal_of(A), row_sizes(A)
    shift = diagonal.mean()
    norm = (rows - abs(diagonal) + abs(diagonal - shift)).max()
    norm = jnp.where(jnp.isfinite(rows).all(), norm, jnp.nan)
    return shift, norm / _SERIES[jnp.finfo(dtype).bits].norm


@batched_jit
def _evolve(A: Any, b: jax.Array, instants: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The result for each time, and the steps that the longest takes."""
    A, b, instants = vary_together(A, placed_for(A, b), instants)
    shift, rate = _shift_and_rate(jax.lax.stop_gradient(A), b.dtype)
    # A time goes on from the one before it in its direction, and so never backwards.
    fixed = jax.lax.stop_gradient(instants)
    directions, sizes = jnp.angle(fixed), abs(fixed)
    order = jnp.lexsort((sizes, directions))
    longest = rate * sizes.max()
    ok = longest <= _MOST_STEPS
    goes_on = jnp.append(False, jnp.diff(directions[order]) == 0)

    def evolve(A: Any, b: jax.Array, ends: jax.Array) -> jax.Array:
        def reach(x: jax.Array, target: Any) -> tuple[jax.Array, jax.Array]:
            span, continues = target
            needed = jnp.where(ok, jnp.ceil(rate * abs(jax.lax.stop_gradient(span))), 1)
            steps = _batch_max(jnp.maximum(needed, 1).astype(jnp.int32))
            h = span / steps.astype(span.dtype)
            x = jnp.where(continues, x, b)
            stepper = _Stepper(A.with_values(h * A.values), h * shift, steps)
            value = _Stepper.adaptive(*jax.lax.stop_gradient((stepper, x)))
            x = with_derivative_of(value, stepper.reversible(x))
            return x, x

        spans = ends - jnp.where(goes_on, jnp.roll(ends, 1), 0)
        _, results = jax.lax.scan(reach, b, (spans, goes_on))
        return results[jnp.argsort(order)]

    x = nan_unless(ok, evolve, A, b, instants[order])
    return x * jnp.where(jnp.isfinite(x).all(), 1, jnp.nan).astype(x.dtype), longest


def _cause(steps: np.ndarray) -> str:
    if (steps > _MOST_STEPS).any():
        return (
            f"t * A is so large that it would take {np.nanmax(steps):.3g} steps, and the limit is "
            f"{_MOST_STEPS}. Use an implicit method, with js.linalg.factorize"
        )
    return "the result overflows, or b or t holds NaN or infinity"


def expm_multiply(A: Any, b: Any, t: Any = 1.0) -> jax.Array:
    """`expm(t * A) @ b`, to rounding, without forming the exponential.

    The time goes with the largest row sum of `abs(t * A)`. Derivatives in `A`, `b` and `t` need that
    below 270,000 in float64 and 80,000 in float32, and the memory of 150 copies of `b`.

    Args:
      A: A square matrix, a batch of them, or a `ShardedCSR`.
      b: A vector, or a matrix with one in each column. A sparse one is made dense.
      t: A time, or a vector of them in any order. They may be negative or complex.

    Returns:
      An array of the shape of `b`, with the batch axes of both. A vector `t` adds a leading axis. The
      dtype is the common float dtype of `A` and `b`, made complex if `t` is.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or the arguments are concrete, and not finite, or the
        result overflows or would take over 2^22 steps. If they are traced, the result is NaN.
      ValueError: `b` has the wrong number of rows, or `t` has more than one axis.

    Examples:
      >>> js.linalg.expm_multiply(js.asarray([[0., 1.], [0., 0.]]), jnp.ones(2), jnp.array([1., 2.]))
      Array([[2., 1.],
             [3., 1.]], dtype=float32)
    """
    op = "expm_multiply"
    A, b = as_matrix(op, A, square=True), as_side(op, "b", b)
    columns = as_columns(op, "b", b, A.shape)
    dtype = jnp.result_type(A.dtype, columns, 1j if jnp.iscomplexobj(t) else 1.0)
    t = as_dense(op, "t", t)
    if t.ndim > 1:
        raise ValueError(f"{op}: t must be a scalar or a vector, got shape {t.shape}.")
    if not (t.size and columns.size):
        batch = jnp.broadcast_shapes(A.shape[:-2], b.shape[:-2])
        return jnp.zeros(t.shape + batch + b.shape[-2:], dtype)

    wide = working_dtype(dtype)
    operands = in_dtype(A, wide), columns.astype(wide), t.astype(wide).ravel()
    matrix, columns, instants = check_gradients(op, operands)
    x, steps = _evolve(matrix, Batched(columns, 2), instants)
    x = x.astype(dtype)
    raise_unless(op, jnp.isfinite(x).all(), A, _cause, steps)
    x = jnp.moveaxis(x, -3, 0) if t.ndim else x[..., 0, :, :]
    return x[..., 0] if b.ndim == 1 else x
