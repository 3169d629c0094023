"""The factors that SuperLU finds for a concrete matrix, as a pytree."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.convert import swap_matrix_axes
from jsparse._core.values import nan_unless
from jsparse._kernels.factor import superlu
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.segments import accumulator, take
from jsparse._ops.creation.asarray import asarray
from jsparse._ops.indexing.diagonals import diagonal
from jsparse.linalg._system import SINGULAR, as_square, check_finite, run_solver
from jsparse.linalg._triangular import solve_member


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Factorization:
    """What `factorize` gives for one concrete matrix, with `"lu"` and no plan.

    `A[rows] = (lower @ upper)[:, columns]`, for permutations `rows` and `columns`.
    """

    __module__ = "jsparse.linalg._factorize"

    lower: SparseArray
    upper: SparseArray
    rows: jax.Array
    columns: jax.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    @property
    def dtype(self) -> np.dtype:
        return self.lower.dtype

    def solve(self, b: Any, *, transpose: bool = False) -> jax.Array:
        """Solve `A x = b`.

        Args:
          b: A vector, or a matrix with a right-hand side in each column.
          transpose: Whether to solve `A.T x = b` instead.

        Returns:
          The solution, of the shape of `b`, and differentiable in it.

        Raises:
          numpy.linalg.LinAlgError: `b` is concrete and the solution overflows. If it is traced, the
            solution is NaN.
        """
        solver = _solve_transposed if to_numpy(transpose) else _solve
        return run_solver(
            "solve",
            lambda lu, b: solver(lu, Batched(b, 2)),
            self,
            b,
            lambda _: "the solution overflows",
        )

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        """The sign of the determinant, and the logarithm of its size."""
        return _slogdet(self)


jax.export.register_pytree_node_serialization(
    Factorization,
    serialized_name="jsparse.Factorization",
    serialize_auxdata=lambda _: b"",
    deserialize_auxdata=lambda _: (),
)


@batched_jit
def _solve(lu: Factorization, b: jax.Array) -> tuple[jax.Array, None]:
    def compute(b: jax.Array) -> jax.Array:
        permuted = b.at[lu.rows].get(unique_indices=True)
        y = solve_member(lu.lower._member(), permuted, lower=True, unit=True)
        x = solve_member(lu.upper._member(), y, lower=False, unit=False)
        return x.at[lu.columns].get(unique_indices=True)

    return nan_unless(lu.lower._ok() & lu.upper._ok(), compute, b), None


@batched_jit
def _solve_transposed(lu: Factorization, b: jax.Array) -> tuple[jax.Array, None]:
    lower, upper = (swap_matrix_axes(x._member()) for x in (lu.upper, lu.lower))

    def compute(b: jax.Array) -> jax.Array:
        b = jnp.zeros_like(b).at[lu.columns].add(b)
        y = solve_member(lower, b, lower=True, unit=False)
        return jnp.zeros_like(y).at[lu.rows].add(solve_member(upper, y, lower=False, unit=True))

    return nan_unless(lu.lower._ok() & lu.upper._ok(), compute, b), None


def _parity(permutation: jax.Array) -> jax.Array:
    """1 or -1, from the number of cycles, whose smallest members are found by doubling the steps."""
    own = jnp.arange(len(permutation), dtype=permutation.dtype)

    def double(_: Any, state: Any) -> Any:
        smallest, ahead = state
        return jnp.minimum(smallest, take(smallest, ahead)), take(ahead, ahead)

    smallest, _ = jax.lax.fori_loop(0, len(own).bit_length(), double, (own, permutation))
    return 1 - 2 * ((smallest != own).sum() % 2)


@batched_jit
def _slogdet(lu: Factorization) -> tuple[jax.Array, jax.Array]:
    pivots = diagonal(lu.upper)
    sign = (_parity(lu.rows) * _parity(lu.columns)).astype(pivots.dtype)
    return jnp.sign(sign * jnp.sign(pivots).prod()), jnp.log(abs(pivots)).sum()


def by_superlu(op: str, A: SparseArray) -> Factorization:
    A = as_square(op, A)
    check_finite(op, A)
    dtype = accumulator(jnp.result_type(A.dtype, 1.0))
    indptr, indices, values = map(to_numpy, (*A._index_leaves, A.values))
    matrix = superlu.to_scipy(A.format, indptr, indices, values.astype(dtype))
    if (factors := superlu.factor(matrix, A.dtype)) is None:
        raise np.linalg.LinAlgError(f"{op}: {SINGULAR}.")
    lower, upper = (asarray(x, dtype=dtype) for x in factors.triangles())
    rows = np.argsort(factors.lu.perm_r).astype(factors.lu.perm_r.dtype)
    return Factorization(lower, upper, *on_device((rows, factors.lu.perm_c)))
