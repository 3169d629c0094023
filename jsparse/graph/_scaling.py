"""Matrices that are made from a graph's degrees."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.values import astype, revalue
from jsparse._kernels.segments import accumulator, masked
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse._ops.reductions.reducers import Groups
from jsparse.graph._arguments import as_matrices, check_weights


def _sums(A: SparseArray, values: jax.Array, axis: int) -> tuple[Groups, jax.Array]:
    """The rows, or with `axis=1` the columns, and the sum of `values` in each."""
    lines = Groups(A._coords()[axis], A._shape[axis], A._shape[1 - axis])
    return lines, lines.sum(values)


def _inverse(sums: jax.Array, *, root: bool) -> jax.Array:
    """0 for a sum of 0, with a finite gradient."""
    safe = jnp.where(sums == 0, 1, sums)
    return jnp.where(sums == 0, 0, jax.lax.rsqrt(safe) if root else 1 / safe)


def _as_floats(values: jax.Array) -> tuple[jax.Array, Any]:
    dtype = jnp.exp(values[:0]).dtype
    return values.astype(accumulator(dtype)), dtype


def _normalized(A: SparseArray, *, axes: tuple[int, ...]) -> jax.Array:
    weights, dtype = _as_floats(A._clean_values())
    scaled = weights
    for axis in axes:
        lines, sums = _sums(A, weights, axis)
        scaled *= lines.spread(_inverse(sums, root=len(axes) == 2))
    return scaled.astype(dtype)


def normalize(A: SparseArray, *, kind: str = "symmetric") -> SparseArray:
    """Divide each weight by the sum of its row, of its column, or by the square roots of both.

    Args:
      A: A matrix, which need not be square. A sum of zero scales by zero.
      kind: `"row"`, `"column"` or `"symmetric"`, for which a negative sum gives NaN.

    Returns:
      Floats, with the pattern and capacity of `A`.

    Raises:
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
    rows, columns = A._coords()
    weights, dtype = masked(A._mask() & (rows != columns), A.values), A.dtype
    if normed:
        weights, dtype = _as_floats(weights)
    lines, degrees = _sums(A, weights, 1)
    if normed:
        scales = jax.lax.rsqrt(jnp.where(degrees == 0, 1, degrees))
        weights *= lines.spread(scales) * Groups(rows, lines.count, lines.cells).spread(scales)
        degrees = (degrees != 0).astype(weights.dtype)
    return jnp.where(rows == columns, lines.spread(degrees), -weights).astype(dtype)


def laplacian(A: SparseArray, *, normed: bool = False) -> SparseArray:
    """`D - A`, as SciPy's: self-loops are ignored, and `D` has the sums of the columns.

    Args:
      A: A square matrix.
      normed: Whether to scale by the inverse square root of `D` on both sides.

    Returns:
      A matrix that stores the entries of `A` and the diagonal. Booleans, and integers that are
      narrow or unsigned, become JAX's default integers. The capacity is as for `add`.

    Raises:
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
