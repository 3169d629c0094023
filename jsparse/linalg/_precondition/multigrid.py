"""A multigrid cycle with Chebyshev smoothing, on a hierarchy that PyAMG builds."""

from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.arguments import as_dense
from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import constant_folded
from jsparse._core.extras import from_extra
from jsparse._core.values import astype
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._kernels.vectors.dense import dot
from jsparse._ops.creation.asarray import asarray
from jsparse._ops.indexing.sample import sample
from jsparse._ops.linear_algebra.matmul import matmul
from jsparse._ops.linear_algebra.sampled_matmul import sampled_matmul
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
_MOST_MODES = 100

# For each level its smoother, restriction and prolongation, and then the coarsest one's solver.
Hierarchy = tuple[list[tuple[Smoother, SparseArray, SparseArray]], Smoother | jax.Array]


def _as_modes(op: str, given: ArrayLike, matrix: "sparray") -> np.ndarray:
    """The columns of a near null space, on the host."""
    if not is_concrete(given := without_tangent(given)):
        raise TypeError(
            f"{op}: near_null_space must be concrete. Make the preconditioner outside jit."
        )
    modes = to_numpy(as_dense(op, "near_null_space", given))
    modes = modes[:, None] if modes.ndim == 1 else modes
    n = matrix.shape[0]
    if modes.ndim != 2 or len(modes) != n or not 0 < modes.shape[1] <= _MOST_MODES:
        raise ValueError(
            f"{op}: near_null_space must have {n} rows and 1 to {_MOST_MODES} columns, got shape {modes.shape}."
        )
    sizes = abs(modes).max(0, initial=0)
    if not (np.isfinite(sizes) & (sizes > 0)).all() or not np.can_cast(modes.dtype, matrix.dtype):
        raise ValueError(
            f"{op}: each column of near_null_space must be finite and not zero, and real if A is."
        )
    return (modes / sizes).astype(matrix.dtype)


def set_up(
    operator: Whole, near_null_space: ArrayLike | None = None, blocksize: int = 1
) -> tuple[Hierarchy, jax.Array]:
    """The unknowns of one block stay together in an aggregate."""
    op, A = "preconditioner", operator.entries
    with from_extra("amg"):
        import pyamg
    import scipy.sparse

    if not is_concrete(A) or A.batch_shape:
        raise TypeError(
            f"{op}: 'amg' needs one concrete matrix, got {A!r}. Call js.linalg.preconditioner "
            "outside jit, on typical values, and pass its result. Its with_matrix takes new values."
        )
    check_finite(op, A)
    matrix = to_scipy(A).tocsr().astype(np.result_type(A.dtype, float))
    matrix.indices, matrix.indptr = scipy.sparse.safely_cast_index_arrays(matrix, np.int32)
    unit = abs(matrix.data).max(initial=0) or 1
    is_hermitian = abs((matrix - matrix.conj().T).data).max(initial=0) <= 1e-6 * unit
    # Jacobi's default weights come from NumPy's global random numbers.
    options: dict[str, object] = {"smooth": ("jacobi", {"weighting": "local"})}
    per_aggregate = blocksize
    if near_null_space is not None:
        modes = _as_modes(op, near_null_space, matrix)
        # Minimising the energy keeps the modes exactly, and takes a third fewer iterations.
        smooth = ("energy", {"krylov": "cg" if is_hermitian else "gmres"})
        options, per_aggregate = (
            {"B": modes, "smooth": smooth, "improve_candidates": None},
            modes.shape[1],
        )
    *finer, last = pyamg.smoothed_aggregation_solver(
        (matrix if blocksize == 1 else matrix.tobsr((blocksize, blocksize))) / unit,
        symmetry="hermitian" if is_hermitian else "nonsymmetric",
        presmoother=None,
        postsmoother=None,
        max_coarse=_COARSEST // max(per_aggregate, blocksize),  # It counts blocks.
        **options,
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


def with_matrix(parts: Hierarchy, A: SparseArray) -> tuple[Hierarchy, jax.Array]:
    """For one member: the same restrictions and prolongations, and each level's matrix made from `A`."""
    levels, coarsest = parts
    if not levels:
        if isinstance(coarsest, Smoother):
            smoother, ok = _refilled(coarsest, A)
            return ([], smoother), ok
        dense = A.todense().astype(coarsest.dtype)
        inverse = jnp.linalg.pinv(dense, rtol=10 * float(jnp.finfo(dense.dtype).eps))
        return ([], inverse), jnp.isfinite(dense).all()
    (old, restriction, prolongation), *coarser = levels
    own, ok = _refilled(old, A)
    fine, coarse = prolongation.shape
    below = coarser[0][0] if coarser else coarsest
    entries = cast(SparseArray, below.matrix).capacity if isinstance(below, Smoother) else coarse**2
    # A row of the first product lies within a row of the second, and is mostly far shorter.
    room = fine * min(coarse, -(-2 * entries // coarse))
    half = matmul(cast(SparseArray, own.matrix), prolongation, capacity=room)
    if isinstance(below, Smoother):
        product = sampled_matmul(restriction, half, cast(SparseArray, below.matrix))
    else:
        product = matmul(restriction, half, capacity=entries)
    (coarser, coarsest), is_rest_ok = with_matrix((coarser, coarsest), product)
    return ([(own, restriction, prolongation), *coarser], coarsest), ok & is_rest_ok


def _refilled(smoother: Smoother, A: SparseArray) -> tuple[Smoother, jax.Array]:
    pattern = cast(SparseArray, smoother.matrix)
    return chebyshev.set_up(Whole(astype(sample(A, pattern), pattern.dtype)))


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
