"""A multigrid cycle with Chebyshev smoothing, on a hierarchy that PyAMG builds."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import constant_folded
from jsparse._core.extras import from_extra
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.vectors.dense import dot
from jsparse._ops.creation.asarray import asarray
from jsparse.io import to_scipy
from jsparse.linalg._errors import check_finite
from jsparse.linalg._operator import Matrix, Whole
from jsparse.linalg._precondition import chebyshev
from jsparse.linalg._precondition.chebyshev import Smoother

if TYPE_CHECKING:
    from scipy.sparse import sparray

# The smoother's degree, and the ratio of the largest eigenvalue to the least one that it damps.
_DEGREE, _SPAN = 2, 5
# A level this small is inverted densely.
_COARSEST = 300

# For each level its smoother, restriction and prolongation, and then the coarsest one's solver.
Hierarchy = tuple[list[tuple[Smoother, SparseArray, SparseArray]], Smoother | jax.Array]


def set_up(operator: Whole) -> tuple[Hierarchy, jax.Array]:
    op, A = "preconditioner", operator.entries
    with from_extra("amg"):
        import pyamg
    import scipy.sparse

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

    def as_csr(x: "sparray") -> SparseArray:
        return asarray(x.tocsr(), dtype=A.dtype)

    def smoother(x: "sparray") -> Smoother:
        return constant_folded(chebyshev.set_up)(Whole(as_csr(x * unit)))[0]

    ok = jnp.asarray(np.True_)
    levels = [(smoother(x.A), as_csr(x.R), as_csr(x.P)) for x in finer]
    if last.A.shape[0] > _COARSEST:  # Its unknowns are hardly coupled.
        return (levels, smoother(last.A)), ok
    inverse = np.linalg.pinv(last.A.toarray(), rtol=10 * np.finfo(A.dtype).eps) / unit
    return (levels, on_device(inverse.astype(A.dtype))), ok


def cycle(parts: Hierarchy, r: jax.Array) -> jax.Array:
    """One V-cycle from zero. It is Hermitian positive definite if the matrix is."""
    levels, coarsest = parts
    if not levels:
        if isinstance(coarsest, Smoother):
            return coarsest.smooth(r, _DEGREE, _SPAN)
        return dot(coarsest, r)
    own, restriction, prolongation = levels[0]
    A = Matrix.of(own.matrix)
    x = own.smooth(r, _DEGREE, _SPAN)
    coarse = cycle((levels[1:], coarsest), Whole(restriction).times(r - A.times(x)))
    x = x + Whole(prolongation).times(coarse)
    return x + own.smooth(r - A.times(x), _DEGREE, _SPAN)
