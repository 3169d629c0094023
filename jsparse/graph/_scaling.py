"""Matrices that are made from a graph's degrees."""

import math

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches, without_dense_axes
from jsparse._core.dtypes import inexact_dtype, working_floats
from jsparse._core.values import astype, revalue
from jsparse._kernels.runtime.floats import unit_scale
from jsparse._kernels.runtime.segments import masked
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.indexing.sample import sample
from jsparse._ops.reductions.lines import lines_along
from jsparse._ops.reductions.reducers import Groups
from jsparse.graph._arguments import as_edges, as_matrices, check_weights


def _scaled_sums(lines: Groups, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sum of each line in units that bring it near 1, and the square root of each line's scale.

    Neither such a sum nor the derivative of its inverse overflows. The scales are powers of two.
    """
    sizes = lines.sum(abs(jax.lax.stop_gradient(weights)))
    sizes = jnp.where(sizes == 0, 1, jnp.minimum(sizes, jnp.finfo(sizes.dtype).max))
    roots = unit_scale(jnp.sqrt(sizes))
    return lines.sum(weights * lines.spread(roots**2)), roots


def _inverse(sums: jax.Array, *, root: bool) -> jax.Array:
    """`1 / sums` or its square root, but 0 for a sum of 0, with a finite gradient."""
    safe = jnp.where(sums == 0, 1, sums)
    return jnp.where(sums == 0, 0, jax.lax.rsqrt(safe) if root else 1 / safe)


def _normalized(A: SparseArray, *, along: tuple[int, ...]) -> jax.Array:
    """`along` has the sparse axes to sum along, counted from the last."""
    weights = working_floats(A._clean_values())
    is_symmetric = len(along) == 2
    scaled, factors = weights, []
    for axis in along:
        lines = lines_along(A, A.sparse_ndim + axis)
        sums, roots = _scaled_sums(lines, weights)
        scaled *= lines.spread(roots if is_symmetric else roots**2)
        factors.append(lines.float_spread(_inverse(sums, root=is_symmetric)))
    return math.prod(factors, start=scaled).astype(inexact_dtype(A.dtype))


def normalize(A: SparseArray, *, kind: str = "symmetric") -> SparseArray:
    """Divide each weight by the sum of its row, of its column, or by the square roots of both.

    Args:
      A: A matrix, which need not be square, or a stack of them. A sum of zero scales by zero.
      kind: `"row"`, `"column"` or `"symmetric"`, for which a negative sum gives NaN.

    Returns:
      Floats with the shape, format, pattern and capacity of `A`. A `BSR` gives a CSR of its edges.

    Raises:
      TypeError: `A` is not sparse.
      ValueError: `A` is no matrix, or `kind` is none of those.

    Examples:
      >>> js.graph.normalize(js.asarray([[1, 3], [0, 0]]), kind="row").values
      Array([0.25, 0.75], dtype=float32)
    """
    op = "normalize"
    along = {"row": (-1,), "column": (-2,), "symmetric": (-1, -2)}.get(kind)
    if along is None:
        raise ValueError(f"{op}: kind must be 'row', 'column' or 'symmetric', got {kind!r}.")
    A = as_edges(op, A)
    if A.ndim < 2:
        raise ValueError(f"{op}: A must be a matrix, got shape {A.shape}.")
    if A.sparse_ndim == 2 or (A.sparse_ndim > 2 and not A._dense_shape):
        return revalue(_normalized, A, along=along)
    # An axis of the matrices is a dense or a batch axis.
    entries = without_dense_axes(A if A._dense_shape else fold_batches(A))
    return sample(revalue(_normalized, entries, along=along), A)


def _laplacian(A: SparseArray, *, normed: bool) -> jax.Array:
    """`A` stores its whole diagonal."""
    rows, columns = (Groups(index, A._shape[0], A._shape[0]) for index in A._coords())
    on_diagonal = rows.ids == columns.ids
    weights = masked(A._mask() & ~on_diagonal, A.values)
    if normed:
        weights = working_floats(weights)
        degrees, roots = _scaled_sums(columns, weights)
        roots = jnp.where(degrees == 0, 1, roots)
        factors = jax.lax.rsqrt(jnp.where(degrees == 0, 1, degrees))
        weights = weights * columns.spread(roots) * rows.spread(roots)
        weights *= columns.float_spread(factors) * rows.float_spread(factors)
        degrees = (degrees != 0).astype(weights.dtype)
    else:
        degrees = columns.sum(weights)
    values = jnp.where(on_diagonal, columns.spread(degrees), -weights)
    return values.astype(inexact_dtype(A.dtype) if normed else A.dtype)


def laplacian(A: SparseArray, *, normed: bool = False) -> SparseArray:
    """`D - A`, as SciPy's: self-loops are ignored, and `D` has the sums of the columns.

    Args:
      A: A square matrix.
      normed: Whether to scale by the inverse square root of `D` on both sides.

    Returns:
      A matrix that stores the entries of `A` and the diagonal, in its format, but a `BSR` gives CSR.
      It holds floats if `normed`. Otherwise booleans, and integers that are narrow or unsigned, become
      JAX's default integers. The capacity is its `nnz`, or if `A` is traced at most `A.capacity + n`.

    Raises:
      TypeError: `A` is not sparse, or has dense axes.
      ValueError: `A` is not square.

    Examples:
      >>> js.graph.laplacian(js.asarray([[0, 2], [2, 0]])).todense().tolist()
      [[2, -2], [-2, 2]]
    """
    A = as_matrices("laplacian", A)
    check_weights("laplacian", A, real=False)
    if A.dtype.kind in "bu" or (A.dtype.kind == "i" and A.dtype.itemsize < 4):
        A = astype(A, jax.dtypes.canonicalize_dtype(int))
    filled = add(A, eye(A._shape[0], dtype=A.dtype, format=A.format))
    return revalue(_laplacian, filled, normed=bool(normed))
