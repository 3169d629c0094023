"""LU with no plan, by SuperLU on the host."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import Batchable
from jsparse._core.convert import swap_matrix_axes
from jsparse._core.values import nan_unless
from jsparse._kernels.factor import superlu, superlu_solve
from jsparse._kernels.factor.matching import traced_parity
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.pytrees import static
from jsparse._ops.creation.asarray import asarray
from jsparse._ops.indexing.diagonals import diagonal
from jsparse.linalg._arguments import working_dtype
from jsparse.linalg._direct.solver import Direct
from jsparse.linalg._direct.triangular import substitute
from jsparse.linalg._errors import SINGULAR, check_finite, fail
from jsparse.linalg._solve import Attempt


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class OnHost(Direct):
    """Each solve calls the host, which keeps the factors. So the pattern may be traced."""

    given: np.dtype = static()

    def apply(self, b: jax.Array, transposed: bool) -> Attempt:
        A = self.A.entries
        leaves = [*A._index_leaves, A.values]
        x, residual = superlu_solve.solve(A.format, leaves, b, self.given, transposed)
        return self.check(b, poison(x, A._ok()), residual, transposed)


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


def by_superlu(op: str, A: SparseArray) -> tuple[SparseArray | jax.Array, ...] | None:
    """The fields of `Triangles`, or None if the rows differ so much that no float holds those."""
    check_finite(op, A)
    dtype = working_dtype(A.dtype)
    indptr, indices, values = map(to_numpy, (*A._index_leaves, A.values))
    matrix = superlu.to_scipy(A.format, indptr, indices, values.astype(dtype))
    if (factors := superlu.factor(matrix, A.dtype)) is None:
        fail(op, SINGULAR)
    if not factors.can_be_stored(matrix, dtype):
        return None
    lower, upper = (asarray(x, dtype=dtype) for x in factors.triangles())
    rows = np.argsort(factors.lu.perm_r).astype(factors.lu.perm_r.dtype)
    return lower, upper, *on_device((rows, factors.lu.perm_c))
