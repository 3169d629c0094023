"""`tril`, `triu`, `diagonal` and `trace`."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Shape, as_axis, as_int
from jsparse._core.array import SparseArray
from jsparse._core.axes import make_axes_sparse
from jsparse._core.batching import batched_jit
from jsparse._core.bsr import as_sparse
from jsparse._core.entries import draft_moved
from jsparse._core.restructure import Draft, apply_kernel, restructure
from jsparse._core.sharded import Sharded
from jsparse._core.values import todense
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.structure.search import Diagonal
from jsparse._kernels.structure.select import Band
from jsparse._ops import reductions


def _clip_offset(op: str, k: Any, rows: int, columns: int) -> int:
    return min(max(as_int(op, "the diagonal's offset", k), -rows), columns)


def _triangle(op: str, x: SparseArray, k: int, capacity: int | None) -> SparseArray:
    x = as_sparse(op, x)
    if x.ndim < 2:
        raise ValueError(f"{op} needs 2 or more axes, got shape {x.shape}.")
    rows, columns = x.shape[-2:]
    k = _clip_offset(op, k, rows, columns)
    low, high = (-rows, k) if op == "tril" else (k, columns)
    x, _ = make_axes_sparse(x, [x.ndim - 2, x.ndim - 1])
    kernel = Band(-high, -low) if x._by_columns else Band(low, high)
    return apply_kernel(op, kernel, [x], capacity=capacity, bound=x.capacity)


def tril(x: SparseArray, k: int = 0, *, capacity: int | None = None) -> SparseArray:
    """Keep the entries on or below diagonal `k` of the last two axes, stored zeros included.

    Args:
      x: A sparse array.
      k: The highest diagonal kept: 0 is the main one, and positive ones are above it.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete and
        `x.capacity` if it is traced.

    Returns:
      An array with the shape, dtype and format of `x`. A BSR gives a CSR.

    Raises:
      ValueError: `x` has fewer than two axes.
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.tril(js.asarray([[1, 2], [3, 0]])).values
      Array([1, 3], dtype=int32)
    """
    return _triangle("tril", x, k, capacity)


def triu(x: SparseArray, k: int = 0, *, capacity: int | None = None) -> SparseArray:
    """Keep the entries on or above diagonal `k` of the last two axes, stored zeros included.

    Args:
      x: A sparse array.
      k: The lowest diagonal kept: 0 is the main one, and positive ones are above it.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete and
        `x.capacity` if it is traced.

    Returns:
      An array with the shape, dtype and format of `x`. A BSR gives a CSR.

    Raises:
      ValueError: `x` has fewer than two axes.
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.triu(js.asarray([[1, 2], [3, 0]])).values
      Array([1, 2], dtype=int32)
    """
    return _triangle("triu", x, k, capacity)


def _draft_diagonal(x: SparseArray, *, k: int, axes: Shape, length: int) -> Draft:
    coords, rest = x._coords(), [axis for axis in range(x.sparse_ndim) if axis not in axes]
    rows, columns = (coords[axis] for axis in axes)
    kept = [*(coords[axis] for axis in rest), jnp.minimum(rows, columns)]
    shape = (*(x._shape[axis] for axis in rest), length)
    order = () if rest else [0]
    return draft_moved(x, kept, shape, order=order, keep=columns - rows == k, format="coo")


def _on_diagonal(op: str, x: SparseArray, offset: int, axis1: int, axis2: int) -> tuple[Any, int]:
    """A diagonal, sparse or dense, and the axis along which it runs."""
    x = as_sparse(op, x)
    axes = [as_axis(op, axis, x.ndim) for axis in (axis1, axis2)]
    if axes[0] == axes[1]:
        raise ValueError(f"{op}: axis1 and axis2 must differ, but both are {axes[0]}.")
    rows, columns = (x.shape[axis] for axis in axes)
    k = _clip_offset(op, offset, rows, columns)
    length = min(rows + min(k, 0), columns - max(k, 0))
    x, rank = make_axes_sparse(x, axes)
    if x._compressed:
        return _read_diagonal(x, k=k if axes[0] < axes[1] else -k), rank
    options: dict[str, Any] = {
        "k": k,
        "axes": tuple(axis - rank for axis in axes),
        "length": length,
    }
    line = restructure(op, _draft_diagonal, [x], capacity=x.capacity, bound=None, **options)
    return line, rank + line.sparse_ndim - 1


@batched_jit
def _read_diagonal(x: SparseArray, *, k: int) -> jax.Array:
    corner = (-min(k, 0), max(k, 0))
    return Diagonal(x._in_order(corner))(x._kernel_pattern, x.values, x._ok())


def diagonal(x: SparseArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> jax.Array:
    """Read a diagonal, as `numpy.diagonal` does.

    Args:
      x: A sparse array.
      offset: The diagonal: 0 is the main one, and positive ones are above it.
      axis1: The axis of the rows.
      axis2: The axis of the columns.

    Returns:
      A dense array with the other axes, and then the diagonal. Absent entries give zeros.

    Raises:
      ValueError: The two axes are the same, or out of range.

    Examples:
      >>> js.diagonal(js.asarray([[1, 2], [3, 0]]))
      Array([1, 0], dtype=int32)
    """
    if isinstance(x, Sharded) and (axis1, axis2) == (0, 1):
        return x.diagonal(offset)
    line, axis = _on_diagonal("diagonal", x, offset, axis1, axis2)
    dense = todense(line) if isinstance(line, SparseArray) else line
    return dense if axis == dense.ndim - 1 else jnp.moveaxis(dense, axis, -1)


def trace(x: SparseArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> jax.Array:
    """The sum along a diagonal.

    Args:
      x: A sparse array.
      offset: The diagonal: 0 is the main one, and positive ones are above it.
      axis1: The axis of the rows.
      axis2: The axis of the columns.

    Returns:
      A dense array with the other axes, so a scalar for a matrix.

    Raises:
      ValueError: The two axes are the same, or out of range.

    Examples:
      >>> js.trace(js.eye(3))
      Array(3., dtype=float32)
    """
    line, axis = _on_diagonal("trace", x, offset, axis1, axis2)
    if isinstance(line, SparseArray):
        return reductions.sum(line, axis)
    # An empty diagonal has no NaN to pass on.
    return poison(line.sum(axis), x.ok)
