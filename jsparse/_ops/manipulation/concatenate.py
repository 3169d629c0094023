"""`concatenate`, `stack`, `hstack`, `vstack` and `pad`, which place arrays in a larger one."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_axis, as_dense, as_format
from jsparse._core.array import SparseArray
from jsparse._core.axes import align_batch_axes, make_axes_sparse, sparsify
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import in_format, to_format
from jsparse._core.foreign import from_scipy
from jsparse._core.from_dense import store_every_cell
from jsparse._core.restructure import apply_kernel, at_most
from jsparse._core.values import astype
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.structure.stack import Stack
from jsparse._ops.manipulation.reshape import expand_dims


def place(
    op: str,
    arrays: Sequence[SparseArray],
    corners: Iterable[Shape],
    shape: Shape,
    format: str,
    capacity: int | None,
) -> SparseArray:
    """An array of sparse axes `shape` that has each of `arrays` at its corner, after the one before."""
    arrays = [in_format(x, format) for x in arrays]
    first, slots = arrays[0], sum(x.capacity for x in arrays)
    first._check_size(shape, slots)
    kernel = Stack(first._in_order(shape), tuple(map(first._in_order, corners)))
    bound = at_most(slots, shape)
    return apply_kernel(op, kernel, arrays, capacity=capacity, bound=bound, shape=shape)


def as_sparse_list(op: str, arrays: Iterable[Any]) -> list[SparseArray]:
    given = [as_sparse(op, x, "each of arrays") for x in arrays]
    if not given:
        raise ValueError(f"{op} needs at least one array.")
    return given


def sparse_operand(op: str, x: Any) -> SparseArray:
    """`x` if it is sparse, and otherwise an array that stores its every cell."""
    if isinstance(x, SparseArray):
        return x
    dense = jnp.atleast_1d(as_dense(op, "the dense operand", x))
    return store_every_cell(dense, dense.ndim)


def _check_joinable(op: str, arrays: Sequence[SparseArray], axis: int) -> None:
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in arrays}) > 1:
        shapes = ", ".join(str(x.shape) for x in arrays)
        raise ValueError(f"{op}: shapes may differ only along axis {axis}, got {shapes}.")


def _aligned(arrays: Sequence[SparseArray], axis: int) -> list[SparseArray]:
    """Arrays of one rank with the same kinds of axes, of which `axis` is sparse."""
    if all(x.sparse_ndim == x.ndim for x in arrays):
        return list(arrays)
    arrays = [make_axes_sparse(x, [axis])[0] for x in align_batch_axes(*arrays)]
    arrays = align_batch_axes(*arrays)
    sparse_ndim = max(x.sparse_ndim for x in arrays)
    return [sparsify(x, sparse_ndim) for x in arrays]


def _join(
    op: str, arrays: Sequence[SparseArray], axis: int, format: str, capacity: int | None
) -> SparseArray:
    arrays = _aligned(arrays, axis)
    axis -= len(arrays[0].batch_shape)
    shape = arrays[0]._sparse_shape
    *starts, total = itertools.accumulate((x._shape[axis] for x in arrays), initial=0)
    corners = [tuple(start if i == axis else 0 for i in range(len(shape))) for start in starts]
    return place(op, arrays, corners, (*shape[:axis], total, *shape[axis + 1 :]), format, capacity)


def concatenate(
    arrays: Iterable[SparseArray], axis: int = 0, *, capacity: int | None = None
) -> SparseArray:
    """Join arrays along an axis.

    Args:
      arrays: Sparse arrays whose shapes differ only along `axis`.
      axis: A batch or dense axis becomes sparse.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the
        sum of the capacities if they are traced.

    Returns:
      An array with the first one's format and the promoted dtype.

    Raises:
      ValueError: There are no arrays, or their shapes differ along another axis.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.concatenate([js.eye(2), js.eye(2, 1)], axis=1).todense()
      Array([[1., 0., 1.],
             [0., 1., 0.]], dtype=float32)
    """
    arrays = as_sparse_list("concatenate", arrays)
    axis = as_axis("concatenate", axis, arrays[0].ndim)
    _check_joinable("concatenate", arrays, axis)
    return _join("concatenate", arrays, axis, arrays[0].format, capacity)


def _stack_along(
    op: str, arrays: Iterable[Any], axis: int, format: str | None, dtype: Any, capacity: int | None
) -> SparseArray:
    """`hstack` for axis 1 and `vstack` for axis 0."""
    given = [from_scipy(x) for x in arrays]
    if given and not any(isinstance(x, SparseArray) for x in given):
        raise TypeError(f"{op} needs a sparse array. Use jax.numpy.{op}, or js.asarray.")
    blocks = as_sparse_list(op, (sparse_operand(op, x) for x in given))
    leading = next(y for x, y in zip(given, blocks, strict=True) if isinstance(x, SparseArray))
    if axis == 0:
        blocks = [expand_dims(x, 0) if x.ndim == 1 else x for x in blocks]
    if dtype is not None:
        blocks = [astype(x, dtype) for x in blocks]
    axis = min(axis, blocks[0].ndim - 1)
    _check_joinable(op, blocks, axis)
    joined = _join(op, blocks, axis, leading.format, capacity)
    return joined if format is None else to_format(joined, as_format(op, format))


def hstack(
    arrays: Iterable[Any],
    *,
    format: str | None = None,
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """Join arrays side by side: along axis 1, or end to end if they are vectors.

    Args:
      arrays: Sparse arrays, SciPy's too. A dense one among them has every cell stored.
      format: `"coo"`, `"csr"` or `"csc"`. By default, the first sparse array's.
      dtype: By default, the promoted dtype.
      capacity: As for `concatenate`.

    Returns:
      A sparse array with the columns of each in turn.

    Raises:
      ValueError: The shapes differ along another axis.
      CapacityError: The patterns are concrete and the result does not fit.

    Examples:
      >>> js.hstack([js.eye(2), jnp.ones((2, 1))]).todense()
      Array([[1., 0., 1.],
             [0., 1., 1.]], dtype=float32)
    """
    return _stack_along("hstack", arrays, 1, format, dtype, capacity)


def vstack(
    arrays: Iterable[Any],
    *,
    format: str | None = None,
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """Join arrays one below the other, along axis 0. A vector counts as one row.

    Args:
      arrays: As for `hstack`.
      format: As for `hstack`.
      dtype: As for `hstack`.
      capacity: As for `concatenate`.

    Returns:
      A sparse array with the rows of each in turn.

    Raises:
      ValueError: The shapes differ along another axis.
      CapacityError: The patterns are concrete and the result does not fit.

    Examples:
      >>> js.vstack([js.eye(2), js.asarray([0., 5.])]).todense()
      Array([[1., 0.],
             [0., 1.],
             [0., 5.]], dtype=float32)
    """
    return _stack_along("vstack", arrays, 0, format, dtype, capacity)


def stack(
    arrays: Iterable[SparseArray], axis: int = 0, *, capacity: int | None = None
) -> SparseArray:
    """Join arrays of one shape along a new sparse axis. For a batch axis, use `batch`.

    Args:
      arrays: Sparse arrays of one shape.
      axis: Where the new axis goes in the result.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the sum
        of the capacities if they are traced.

    Returns:
      An array with the promoted dtype. It is COO, since a stack of matrices has three sparse axes.

    Raises:
      ValueError: There are no arrays, or their shapes differ.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.stack([js.eye(2), js.eye(2)])
      COO(float32[2,2,2], nnz=4, capacity=4)
    """
    arrays = as_sparse_list("stack", arrays)
    axis = as_axis("stack", axis, arrays[0].ndim + 1)
    if len({x.shape for x in arrays}) > 1:
        raise ValueError(
            f"stack: the shapes must be equal, got {', '.join(str(x.shape) for x in arrays)}."
        )
    return _join("stack", [expand_dims(x, axis) for x in arrays], axis, arrays[0].format, capacity)


def _as_widths(pad_width: Any, ndim: int) -> list[list[int]]:
    widths = to_numpy(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad: pad_width must be integers, got {pad_width!r}.")
    allowed = [(), (1,), (2,), (1, 1), (1, 2), (ndim, 1), (ndim, 2)]
    if widths.shape not in allowed or widths.min() < 0:
        raise ValueError(
            f"pad: pad_width must give 0 or more before and after each of {ndim} axes, got {pad_width}."
        )
    return np.broadcast_to(widths, (ndim, 2)).tolist()


def pad(x: SparseArray, pad_width: Any, *, capacity: int | None = None) -> SparseArray:
    """Add absent entries before and after each axis.

    Args:
      x: A sparse array. A batch or dense axis that is padded becomes sparse.
      pad_width: As for `numpy.pad`: a `(before, after)` for each axis, or one pair or number for
        all.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete and
        `x.capacity` if it is traced.

    Returns:
      A larger array with the same entries, in the format of `x` if that can hold it.

    Raises:
      ValueError: A width is negative, or `pad_width` does not suit the number of axes.
      TypeError: A width is not an integer.
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.pad(js.asarray([7]), (1, 2)).todense()
      Array([0, 7, 0, 0], dtype=int32)
    """
    x = as_sparse("pad", x)
    format, pairs = x.format, _as_widths(pad_width, x.ndim)
    widened = [axis for axis, pair in enumerate(pairs) if any(pair)]
    x, rank = make_axes_sparse(x, widened or [len(x.batch_shape)])
    pairs = pairs[rank:][: x.sparse_ndim]
    shape = tuple(size + sum(pair) for size, pair in zip(x._sparse_shape, pairs, strict=True))
    return place("pad", [x], [tuple(before for before, _ in pairs)], shape, format, capacity)
