"""Matrices that are made from a graph's degrees."""

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.dtypes import inexact_dtype, working_floats
from jsparse._core.values import astype, revalue
from jsparse._kernels.segments import masked
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.reductions.reducers import Groups
from jsparse.graph._arguments import as_matrices, check_weights


def _lines(A: SparseArray, axis: int) -> Groups:
    """The entries grouped by their rows, or with `axis=1` by their columns."""
    return Groups(A._coords()[axis], A._shape[axis], A._shape[1 - axis])


def _inverse(sums: jax.Array, *, root: bool) -> jax.Array:
    """`1 / sums` or its square root, but 0 for a sum of 0, with a finite gradient."""
    safe = jnp.where(sums == 0, 1, sums)
    return jnp.where(sums == 0, 0, jax.lax.rsqrt(safe) if root else 1 / safe)


def _normalized(A: SparseArray, *, axes: tuple[int, ...]) -> jax.Array:
    weights = working_floats(A._clean_values())
    scaled = weights
    for axis in axes:
        lines = _lines(A, axis)
        scales = _inverse(lines.sum(weights), root=len(axes) == 2)
        scaled *= lines.spread(scales)
    return scaled.astype(inexact_dtype(A.dtype))


def normalize(A: SparseArray, *, kind: str = "symmetric") -> SparseArray:
    """Divide each weight by the sum of its row, of its column, or by the square roots of both.

    Args:
      A: A matrix, which need not be square. A sum of zero scales by zero.
      kind: `"row"`, `"column"` or `"symmetric"`, for which a negative sum gives NaN.

    Returns:
      Floats with the shape, format, pattern and capacity of `A`. A `BSR` gives a CSR of its entries.

    Raises:
      TypeError: `A` is not sparse.
      ValueError: `A` is no matrix, or `kind` is none of those.

    Examples:
      >>> js.graph.normalize(js.asarray([[1, 3], [0, 0]]), kind="row").values
      Array([0.25, 0.75], dtype=float32)
    """
    axes = {"row": (0,), "column": (1,), "symmetric": (0, 1)}.get(kind)
    if axes is None:
        raise ValueError(f"normalize: kind must be 'row', 'column' or 'symmetric', got {kind!r}.")
    return revalue(_normalized, as_matrices("normalize", A, square=False), axes=axes)


def _laplacian(A: SparseArray, *, normed: bool) -> jax.Array:
    """`A` stores its whole diagonal."""
    rows, columns = (Groups(index, A._shape[0], A._shape[0]) for index in A._coords())
    on_diagonal = rows.ids == columns.ids
    weights = masked(A._mask() & ~on_diagonal, A.values)
    if normed:
        weights = working_floats(weights)
    degrees = columns.sum(weights)
    if normed:
        scales = jax.lax.rsqrt(jnp.where(degrees == 0, 1, degrees))
        weights *= columns.spread(scales) * rows.spread(scales)
        degrees = (degrees != 0).astype(weights.dtype)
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
