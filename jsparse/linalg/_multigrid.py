"""Chebyshev smoothing, and the multigrid cycle on a hierarchy that PyAMG builds."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.extras import from_extra
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.segments import rowwise
from jsparse._ops.creation.asarray import asarray
from jsparse.io import to_scipy
from jsparse.linalg._linear import diagonal_of, dot, row_sizes, times
from jsparse.linalg._system import check_finite

# The smoother's degree, and the ratio of the largest eigenvalue to the least one that it damps.
_DEGREE, _SPAN = 2, 5
# A level this small is inverted densely.
_COARSEST = 300


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Smoother:
    """`scales * matrix` has its eigenvalues within 1."""

    matrix: Any
    scales: jax.Array

    def smooth(self, r: jax.Array, degree: int, span: float) -> jax.Array:
        """Chebyshev's iteration from zero, for the eigenvalues from `1 / span` to 1."""
        centre, radius = (1 + 1 / span) / 2, (1 - 1 / span) / 2
        scales = rowwise(self.scales, r)
        rho = radius / centre
        x = step = scales * r / centre
        for _ in range(degree - 1):
            before, rho = rho, 1 / (2 * centre / radius - rho)
            step = rho * before * step + 2 * rho / radius * scales * (r - times(self.matrix, x))
            x = x + step
        return x


def inverse_diagonal(A: Any) -> jax.Array:
    pivots = diagonal_of(A)
    return 1 / jnp.where(pivots == 0, 1, pivots)


def smoother(A: Any) -> Smoother:
    """Each row is divided by the sum of its magnitudes, with the sign of its diagonal."""
    sizes = row_sizes(A)
    signs = jnp.sign(inverse_diagonal(A))
    return Smoother(A, signs / jnp.where(sizes == 0, 1, sizes).astype(A.dtype))


_constant_smoother = constant_folded(batched_jit(smoother))


def hierarchy(op: str, A: SparseArray) -> tuple[list[Any], Any]:
    """For each level its smoother, restriction and prolongation, and then the coarsest one's solver."""
    with from_extra("amg"):
        import pyamg
    import scipy.sparse

    A = jax.tree.map(without_tangent, A)
    if not is_concrete(A) or A.batch_shape:
        raise TypeError(
            f"{op}: 'amg' needs one concrete matrix, got {A!r}. Call js.linalg.preconditioner "
            "outside jit, on typical values, and pass its result."
        )
    check_finite(op, A)
    matrix = to_scipy(A).tocsr().astype(np.result_type(A.dtype, float))
    matrix.indices, matrix.indptr = scipy.sparse.safely_cast_index_arrays(matrix, np.int32)
    unit = abs(matrix.data).max(initial=0) or 1
    is_hermitian = abs((matrix - matrix.conj().T).data).max(initial=0) <= 1e-6 * unit
    *finer, last = pyamg.smoothed_aggregation_solver(
        matrix / unit,
        symmetry="hermitian" if is_hermitian else "nonsymmetric",
        # The default weights come from NumPy's global random numbers.
        smooth=("jacobi", {"weighting": "local"}),
        presmoother=None,
        postsmoother=None,
        max_coarse=_COARSEST,
    ).levels

    def as_csr(x: Any) -> SparseArray:
        return asarray(x.tocsr(), dtype=A.dtype)

    levels = [(_constant_smoother(as_csr(x.A * unit)), as_csr(x.R), as_csr(x.P)) for x in finer]
    if last.A.shape[0] > _COARSEST:  # Its unknowns are hardly coupled.
        return levels, _constant_smoother(as_csr(last.A * unit))
    inverse = np.linalg.pinv(last.A.toarray(), rtol=10 * np.finfo(A.dtype).eps) / unit
    return levels, on_device(inverse.astype(A.dtype))


def cycle(parts: tuple[list[Any], Any], r: jax.Array) -> jax.Array:
    """One V-cycle from zero. It is Hermitian positive definite if the matrix is."""
    levels, coarsest = parts
    if not levels and isinstance(coarsest, Smoother):
        return coarsest.smooth(r, _DEGREE, _SPAN)
    if not levels:
        return dot(coarsest, r)
    own, restriction, prolongation = levels[0]
    x = own.smooth(r, _DEGREE, _SPAN)
    restricted = times(restriction, r - times(own.matrix, x))
    coarse = cycle((levels[1:], coarsest), restricted)
    x = x + times(prolongation, coarse)
    return x + own.smooth(r - times(own.matrix, x), _DEGREE, _SPAN)
