"""Triangular systems."""

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.factor.triangular import Substitute
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.vectors.dense import nan_unless_finite
from jsparse._ops.linear_algebra.prepared import Prepared
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg._arguments import Vectors, as_compressed
from jsparse.linalg._solve import Solution, invert, run


def substitute(A: SparseArray, b: jax.Array, *, lower: bool, unit: bool) -> jax.Array:
    """Under `batched_jit`, the solution for one triangle of a compressed matrix and columns `b`.

    Substitution is backward stable, so a solution that is finite needs no further check.
    """
    A, b = vary_together(A, b)
    rows, columns = A._coords()
    inside = columns < rows if lower else columns > rows
    if not unit:
        inside |= rows == columns
    used = A._mask() & inside

    def product(x: jax.Array) -> jax.Array:
        y = times_dense(A, x, values=jnp.where(used, A.values, 0))
        return y + x if unit else y

    def solve(b: jax.Array, transposed: bool) -> jax.Array:
        # The kernel reads rows, so to it a matrix stored by columns is its transpose.
        kernel = Substitute(lower != A._by_columns, unit, transposed != A._by_columns)
        return nan_unless_finite(kernel(A._kernel_pattern, A.values, b))

    return invert(product, b, solve)


@batched_jit
def _solve(A: SparseArray, b: jax.Array, *, lower: bool, unit: bool) -> jax.Array:
    return nan_unless(A._ok(), lambda A, b: substitute(A, b, lower=lower, unit=unit), A, b)


def solve_triangular(
    A: SparseArray | Prepared, b: Vectors, *, lower: bool = False, unit_diagonal: bool = False
) -> jax.Array:
    """Solve `A x = b` with one triangle of `A`. Entries in the other are ignored.

    Args:
      A: A square matrix, or a batch of them.
      b: A vector, or a matrix with a right-hand side in each column. A sparse one is made dense.
      lower: Whether to use the lower triangle rather than the upper.
      unit_diagonal: Whether to take the diagonal as ones.

    Returns:
      `x`, of the shape of `b` with the batch axes of both, in their common float dtype.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or the arguments are concrete, and the diagonal has a
        zero or the solution is not finite. If they are traced, the solution is NaN.
      ValueError: `b` has the wrong number of rows.

    Examples:
      >>> js.linalg.solve_triangular(js.asarray([[2., 0.], [1., 1.]]), jnp.array([2., 3.]), lower=True)
      Array([1., 2.], dtype=float32)
    """
    op = "solve_triangular"

    def solve(A: SparseArray, b: jax.Array) -> Solution:
        x = _solve(A, Batched(b, 2), lower=bool(lower), unit=bool(unit_diagonal))
        cause = "the matrix is singular: its diagonal has a zero, or the solution overflows"
        return Solution(x, lambda: cause)

    return run(op, solve, as_compressed(op, A), b)[0]
