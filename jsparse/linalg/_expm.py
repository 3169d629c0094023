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
from jsparse._kernels.segments import with_derivative_of
from jsparse.linalg._linear import as_matrix, diagonal_of, loop, row_sizes, times, whole
from jsparse.linalg._system import (
    as_columns,
    in_dtype,
    raise_unless,
    vary_together,
    with_alarm,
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
def _most_in_batch(steps: jax.Array) -> jax.Array:
    """One count for all members of a batch, so that a `cond` on it stays a branch."""
    return steps


@_most_in_batch.def_vmap
def _(size: int, batched: Any, steps: jax.Array) -> tuple[jax.Array, bool]:
    return _most_in_batch(steps.max(0, initial=0)), False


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


class _Leg(NamedTuple):
    """Applies `expm(A)` so many times, by the series of `A - shift`, which has the smaller norm."""

    A: Any
    shift: jax.Array
    steps: jax.Array

    def _next_term(self, j: jax.Array, term: jax.Array) -> jax.Array:
        return (times(self.A, term) - self.shift * term) * (1 / j.astype(term.dtype))

    def quickly(self, x: jax.Array) -> jax.Array:
        """Each series ends once its terms are negligible."""
        if x.shape[1:] == (1,):  # XLA reduces a vector far faster than one column.
            return self.quickly(x[:, 0])[:, None]
        limits = jnp.finfo(x.dtype)

        def add_two(state: Any) -> Any:
            j, total, term, _ = state
            last = self._next_term(j + 1, term := self._next_term(j, term))
            total, sizes = total + term + last, (abs(term) + abs(last)).max(0)
            return j + 2, total, last, (sizes > limits.eps / 2 * abs(total).max(0)).any()

        def goes_on(state: Any) -> jax.Array:
            return state[3] & (state[0] < _SERIES[limits.bits].degree)

        def step(_: Any, x: jax.Array) -> jax.Array:
            total = loop(goes_on, add_two, (jnp.int32(1), x, x, jnp.bool_(True)), x)[1]
            return jnp.exp(self.shift) * total

        return jax.lax.fori_loop(jnp.int32(0), self.steps, step, x)

    def reversibly(self, x: jax.Array) -> jax.Array:
        """The same, in a form that JAX can differentiate in reverse."""
        orders = jnp.arange(_SERIES[jnp.finfo(x.dtype).bits].degree, 0, -1, dtype=jnp.int32)

        def step(x: jax.Array) -> jax.Array:
            total = jax.lax.scan(lambda total, j: (x + self._next_term(j, total), None), x, orders)[
                0
            ]
            return jnp.exp(self.shift) * total

        in_reach = jnp.where(self.steps <= _STATES**_DEPTHS, 1, jnp.nan).astype(x.dtype)
        return _repeat_reversibly(step, self.steps, x, _DEPTHS) * in_reach


@batched_jit
def _evolve(A: Any, b: jax.Array, moments: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The result for each time, and the steps that the longest takes."""
    A, b, moments = vary_together(A, whole(A, b), moments)
    fixed = jax.lax.stop_gradient(A)
    pivots, rows = diagonal_of(fixed), row_sizes(fixed)
    shift = pivots.mean()
    norm = (rows - abs(pivots) + abs(pivots - shift)).max()
    rate = (
        jnp.where(jnp.isfinite(rows).all(), norm, jnp.nan) / _SERIES[jnp.finfo(b.dtype).bits].norm
    )
    # A time goes on from the one before it in its direction, and so never backwards.
    directions, sizes = (
        jnp.angle(jax.lax.stop_gradient(moments)),
        abs(jax.lax.stop_gradient(moments)),
    )
    order, longest = jnp.lexsort((sizes, directions)), rate * sizes.max()
    ok = longest <= _MOST_STEPS
    goes_on = jnp.append(False, jnp.diff(directions[order]) == 0)

    def evolve(A: Any, b: jax.Array, ends: jax.Array) -> jax.Array:
        def reach(x: jax.Array, target: Any) -> tuple[jax.Array, jax.Array]:
            span, continues = target
            needed = jnp.where(ok, jnp.ceil(rate * abs(jax.lax.stop_gradient(span))), 1)
            steps = _most_in_batch(jnp.maximum(needed, 1).astype(jnp.int32))
            h, x = span / steps.astype(span.dtype), jnp.where(continues, x, b)
            leg = _Leg(A.with_values(h * A.values), h * shift, steps)
            value = _Leg.quickly(*jax.lax.stop_gradient((leg, x)))
            x = with_derivative_of(value, leg.reversibly(x))
            return x, x

        spans = ends - jnp.where(goes_on, jnp.roll(ends, 1), 0)
        return jax.lax.scan(reach, b, (spans, goes_on))[1][jnp.argsort(order)]

    x = nan_unless(ok, evolve, A, b, moments[order])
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
      b: A vector, or a matrix with one in each column.
      t: A time, or a vector of them in any order. They may be negative or complex.

    Returns:
      An array of the shape of `b`. A vector `t` adds a leading axis.

    Raises:
      numpy.linalg.LinAlgError: The arguments are concrete, and not finite, or the result overflows or
        would take over 2^22 steps. If they are traced, the result is NaN.

    Examples:
      >>> js.linalg.expm_multiply(js.asarray([[0., 1.], [0., 0.]]), jnp.ones(2), jnp.array([1., 2.]))
      Array([[2., 1.],
             [3., 1.]], dtype=float32)
    """
    op = "expm_multiply"
    A, b = as_matrix(op, A, square=True), as_dense(op, "b", b)
    columns = as_columns(op, "b", b, A.shape)
    dtype = jnp.result_type(A.dtype, columns, 1j if jnp.iscomplexobj(t) else 1.0)
    wide, t = working_dtype(dtype), as_dense(op, "t", t)
    if t.ndim > 1:
        raise ValueError(f"{op}: t must be a scalar or a vector, got shape {t.shape}.")
    if not (t.size and columns.size):
        batch = jnp.broadcast_shapes(A.shape[:-2], b.shape[:-2])
        return jnp.zeros(t.shape + batch + b.shape[-2:], dtype)
    operands = with_alarm(op, (in_dtype(A, wide), columns.astype(wide), t.astype(wide).ravel()))
    x, steps = _evolve(operands[0], Batched(operands[1], 2), operands[2])
    raise_unless(op, jnp.isfinite(x := x.astype(dtype)).all(), A, _cause, steps)
    x = jnp.moveaxis(x, -3, 0) if t.ndim else x[..., 0, :, :]
    return x[..., 0] if b.ndim == 1 else x
