"""`expm_multiply`, by Taylor's series over short steps, as Al-Mohy and Higham do it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jsparse._core.arguments import as_dense
from jsparse._core.batching import Batched, batched_jit_of_trees
from jsparse._core.values import nan_unless
from jsparse._kernels.runtime import loops
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse.linalg._arguments import (
    MatrixLike,
    Vectors,
    as_columns,
    as_matrix,
    as_vectors,
    widened,
)
from jsparse.linalg._errors import check_gradients, raise_unless
from jsparse.linalg._operator import Matrix


class _Series(NamedTuple):
    degree: int
    norm: float  # The largest for which that degree suffices.


# By precision. Single precision takes shorter steps, since terms as large as exp(norm) may cancel.
_SERIES = {32: _Series(16, 2.5), 64: _Series(50, 8.5)}
_STEP_LIMIT = 2**22


class _Stepper(NamedTuple):
    """Applies `expm(A)` so many times, by the series of `A - shift`, which has the smaller norm."""

    A: Matrix
    shift: jax.Array
    steps: jax.Array

    def _next_term(self, j: jax.Array, term: jax.Array) -> jax.Array:
        return (self.A.times(term) - self.shift * term) * (1 / j.astype(term.dtype))

    def adaptive(self, x: jax.Array) -> jax.Array:
        """Each series ends once its terms are negligible."""
        if x.shape[1:] == (1,):  # XLA reduces a vector far faster than one column.
            return self.adaptive(x[:, 0])[:, None]
        limits = jnp.finfo(x.dtype)

        def add_two(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            j, total, term, _ = state
            term = self._next_term(j, term)
            last = self._next_term(j + 1, term)
            total = total + term + last
            added = (abs(term) + abs(last)).max(0)
            matters = (added > limits.eps / 2 * abs(total).max(0)).any()
            return j + 2, total, last, matters

        def goes_on(state: tuple[jax.Array, ...]) -> jax.Array:
            j, _, _, matters = state
            return matters & (j < _SERIES[limits.bits].degree)

        def step(_: jax.Array, x: jax.Array) -> jax.Array:
            start: tuple[jax.Array, ...] = jnp.int32(1), x, x, jnp.bool_(True)
            _, total, _, _ = loops.while_loop(goes_on, add_two, start, x)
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

        in_reach = jnp.where(self.steps <= loops.REVERSIBLE_STEPS, 1, jnp.nan).astype(x.dtype)
        return loops.repeat_reversibly(step, self.steps, x) * in_reach


def _shift_and_rate(A: Matrix, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    """The mean of the diagonal, and the steps for a unit of time once that is taken out."""
    diagonal, rows = A.diagonal(), A.row_sizes()
    shift = diagonal.mean()
    norm = (rows - abs(diagonal) + abs(diagonal - shift)).max()
    norm = jnp.where(jnp.isfinite(rows).all(), norm, jnp.nan)
    return shift, norm / _SERIES[jnp.finfo(dtype).bits].norm


@batched_jit_of_trees
def _evolve(A: Matrix, b: jax.Array, instants: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The result for each time, and the steps that the longest takes."""
    A, b, instants = vary_together(A, A.placed(b), instants)
    shift, rate = _shift_and_rate(jax.lax.stop_gradient(A), b.dtype)
    # A time goes on from the one before it in its direction, and so never backwards.
    fixed = jax.lax.stop_gradient(instants)
    directions, sizes = jnp.angle(fixed), abs(fixed)
    order = jnp.lexsort((sizes, directions))
    longest = rate * sizes.max()
    ok = longest <= _STEP_LIMIT
    goes_on = jnp.append(False, jnp.diff(directions[order]) == 0)

    def evolve(A: Matrix, b: jax.Array, ends: jax.Array) -> jax.Array:
        def reach(x: jax.Array, target: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            span, continues = target
            needed = jnp.where(ok, jnp.ceil(rate * abs(jax.lax.stop_gradient(span))), 1)
            steps = loops.batch_max(jnp.maximum(needed, 1).astype(jnp.int32))
            h = span / steps.astype(span.dtype)
            x = jnp.where(continues, x, b)
            stepper = _Stepper(A.scaled(h), h * shift, steps)
            value = _Stepper.adaptive(*jax.lax.stop_gradient((stepper, x)))
            x = with_derivative_of(value, stepper.reversible(x))
            return x, x

        spans = ends - jnp.where(goes_on, jnp.roll(ends, 1), 0)
        _, results = jax.lax.scan(reach, b, (spans, goes_on))
        return results[jnp.argsort(order)]

    x = nan_unless(ok, evolve, A.for_loop(), b, instants[order])
    return x * jnp.where(jnp.isfinite(x).all(), 1, jnp.nan).astype(x.dtype), longest


def _cause(steps: np.ndarray) -> str:
    if (steps > _STEP_LIMIT).any():
        return (
            f"t * A is so large that it would take {np.nanmax(steps):.3g} steps, and the limit is "
            f"{_STEP_LIMIT}. Use an implicit method, with js.linalg.factorize"
        )
    return "the result overflows, or b or t holds NaN or infinity"


def expm_multiply(A: MatrixLike, b: Vectors, t: jax.Array | npt.ArrayLike = 1.0) -> jax.Array:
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
    operator, b = as_matrix(op, A, square=True), as_vectors(op, "b", b)
    columns = as_columns(op, "b", b, operator.shape)
    dtype = jnp.result_type(operator.dtype, columns, 1j if jnp.iscomplexobj(t) else 1.0)
    times = as_dense(op, "t", t)
    if times.ndim > 1:
        raise ValueError(f"{op}: t must be a scalar or a vector, got shape {times.shape}.")
    if not (times.size and columns.size):
        batch = jnp.broadcast_shapes(operator.shape[:-2], b.shape[:-2])
        return jnp.zeros(times.shape + batch + b.shape[-2:], dtype)

    operator = widened(operator, dtype)
    operands = operator, columns.astype(operator.dtype), times.astype(operator.dtype).ravel()
    matrix, columns, instants = check_gradients(op, operands)
    x, steps = _evolve(matrix, Batched(columns, 2), instants)
    x = x.astype(dtype)
    raise_unless(op, jnp.isfinite(x).all(), operator, _cause, steps)
    x = jnp.moveaxis(x, -3, 0) if times.ndim else x[..., 0, :, :]
    return x[..., 0] if b.ndim == 1 else x
