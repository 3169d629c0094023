"""LU of one concrete matrix, kept as two sparse triangles."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import Batchable
from jsparse._core.convert import swap_matrix_axes
from jsparse._core.values import nan_unless
from jsparse._kernels.factor.matching import traced_parity
from jsparse._kernels.pivoting import superlu
from jsparse._kernels.pivoting.kernels import MOST_INDICES
from jsparse._kernels.pivoting.triangles import by_cpp
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.host import to_numpy
from jsparse._ops.creation.asarray import asarray
from jsparse._ops.indexing.diagonals import diagonal
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg._arguments import working_dtype
from jsparse.linalg._direct.condition import estimate_norm
from jsparse.linalg._direct.triangular import substitute
from jsparse.linalg._errors import SINGULAR, check_finite, fail


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Triangles(Batchable):
    """The factors of a concrete matrix: `A[rows] = (lower @ upper)[:, columns]`."""

    lower: SparseArray
    upper: SparseArray
    rows: jax.Array
    columns: jax.Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.lower.batch_shape

    def solve(self, b: jax.Array, transposed: bool) -> jax.Array:
        """For one member of a batch, and columns `b`."""

        def compute(lower: SparseArray, upper: SparseArray, b: jax.Array) -> jax.Array:
            if transposed:
                b = jnp.zeros_like(b).at[self.columns].add(b)
                y = substitute(swap_matrix_axes(upper), b, lower=True, unit=False)
                x = substitute(swap_matrix_axes(lower), y, lower=False, unit=True)
                return jnp.zeros_like(x).at[self.rows].add(x)
            y = substitute(lower, b.at[self.rows].get(unique_indices=True), lower=True, unit=True)
            x = substitute(upper, y, lower=False, unit=False)
            return x.at[self.columns].get(unique_indices=True)

        lower, upper = self.lower._member(), self.upper._member()
        return nan_unless(lower._ok() & upper._ok(), compute, lower, upper, b)

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        pivots = diagonal(self.upper)
        sign = (traced_parity(self.rows) * traced_parity(self.columns)).astype(pivots.dtype)
        return jnp.sign(sign * jnp.sign(pivots).prod()), jnp.log(abs(pivots)).sum()

    def _times(self, x: jax.Array, transposed: bool) -> jax.Array:
        lower, upper = self.lower._member(), self.upper._member()
        if transposed:
            halfway = times_dense(lower, x[self.rows], transposed=True)
            return times_dense(upper, halfway, transposed=True)[self.columns]
        product = times_dense(lower, times_dense(upper, jnp.zeros_like(x).at[self.columns].set(x)))
        return jnp.zeros_like(x).at[self.rows].set(product)

    def condition(self) -> jax.Array:
        like = jnp.zeros_like(self.rows, self.lower.dtype)
        return estimate_norm(self._times, like) * estimate_norm(self.solve, like)


def find_triangles(op: str, A: SparseArray) -> tuple[SparseArray | jax.Array, ...] | None:
    """The fields of `Triangles` for a CSR matrix, or None if its rows differ so much that no float holds those."""
    check_finite(op, A)
    dtype = working_dtype(A.dtype)
    indptr, indices, values = map(to_numpy, (*A._index_leaves, A.values))
    matrix = superlu.to_scipy(indptr, indices, values.astype(dtype))
    if matrix is None or not matrix.has_canonical_format:
        raise ValueError(f"{op}: the indices of A are damaged.")
    is_native = cpu.in_use() and 0 < len(A) + matrix.nnz < MOST_INDICES
    if (found := (by_cpp if is_native else superlu.triangles)(matrix, A.dtype)) is None:
        fail(op, SINGULAR)
    if not found.can_be_stored(matrix, dtype):
        return None
    lower, upper = (asarray(x, dtype=dtype) for x in found.unscaled())
    return lower, upper, *on_device((found.rows, found.columns))
