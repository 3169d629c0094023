"""`reshape`, `squeeze` and `expand_dims`, which keep every entry, and so the capacity."""

import math
from collections.abc import Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Axes, Shape, as_axes, as_ints
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import fold_batches, sparsify
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import in_format
from jsparse._core.coordinates import reshape_coords
from jsparse._core.entries import draft_moved
from jsparse._core.restructure import Draft, restructure
from jsparse._core.values import revalue, todense


def _draft_reshaped(x: SparseArray, *, shape: Shape, format: str) -> Draft:
    coords = reshape_coords(x._coords(), x._sparse_shape, shape)
    order = () if x._by_columns else range(len(shape))
    return draft_moved(x, coords, shape, order=order, format=format)


def _reshape_dense(x: SparseArray, *, shape: Shape) -> jax.Array:
    return x.values.reshape(x.capacity, *shape)


def _sparse_ranks(x: SparseArray, shape: Shape) -> tuple[int, int]:
    """The fewest leading axes of a member of `x`, and of `shape`, that hold the same cells."""
    for old in range(x.sparse_ndim, len(x._shape)):
        for new in range(1, len(shape)):
            if x.size and math.prod(x._shape[:old]) == math.prod(shape[:new]):
                return old, new
    return len(x._shape), len(shape)


def _complete(shape: Shape, old: Shape) -> Shape:
    """`shape` with its -1 worked out."""
    size, known = math.prod(old), math.prod(n for n in shape if n != -1)
    full = tuple(size // known if n == -1 and known > 0 else n for n in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != size:
        raise ValueError(f"reshape: shape {old} has {size} cells, which do not fill shape {shape}.")
    return full


@overload
def reshape(x: SparseArray, shape: tuple[()]) -> jax.Array: ...  # type: ignore[overload-overlap]
@overload
def reshape(x: SparseArray, shape: int | Sequence[int]) -> SparseArray: ...
def reshape(x: SparseArray, shape: int | Sequence[int]) -> Any:
    """The same cells, in row-major order, in another shape.

    Args:
      x: A sparse array. Its batch axes stay if the new shape starts with them, and its dense axes
        if it does not cut them. Otherwise they become sparse.
      shape: The new sizes, of which one may be -1.

    Returns:
      An array in the format of `x` if that can hold it, and otherwise COO. The capacity stays
      unless axes become sparse. The shape `()` gives a dense scalar.

    Raises:
      ValueError: `shape` has another number of cells.

    Examples:
      >>> js.reshape(js.eye(2), -1).todense()
      Array([1., 0., 0., 1.], dtype=float32)
    """
    x = as_sparse("reshape", x)
    shape = _complete(as_ints("reshape", "shape", shape), x.shape)
    if shape == x.shape:
        return x
    if not shape:
        return todense(x).reshape(())
    format, rank = x.format, len(x.batch_shape)
    if shape[:rank] != x.batch_shape or len(shape) == rank or x.size == 0:
        x, rank = fold_batches(x), 0
    shape = shape[rank:]
    old, new = _sparse_ranks(x, shape)
    x = sparsify(x, old)
    if x._dense_shape != shape[new:]:
        x = revalue(_reshape_dense, x, shape=shape[new:])
    if x._sparse_shape == shape[:new]:
        return in_format(x, format)
    options = {"shape": shape[:new], "format": format}
    return restructure("reshape", _draft_reshaped, [x], capacity=x.capacity, bound=None, **options)


def reshape_any(x: Any, shape: Shape) -> Any:
    return reshape(x, shape) if isinstance(x, SparseArray) else jnp.reshape(x, shape)


def squeeze(x: SparseArray, axis: Axes = None) -> SparseArray | Any:
    """Remove axes of size 1.

    Args:
      x: A sparse array.
      axis: The axes to remove; by default, all that have size 1.

    Returns:
      The array as `reshape` gives it. With no axis left, it is a dense scalar.

    Raises:
      ValueError: A named axis has another size.

    Examples:
      >>> js.squeeze(js.eye(1, 3)).shape
      (3,)
    """
    shape = expect_sparse("squeeze", x).shape
    axes = [i for i in as_axes("squeeze", axis, x.ndim) if axis is not None or shape[i] == 1]
    if any(shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {shape} must have size 1.")
    return reshape(x, [size for i, size in enumerate(shape) if i not in axes])


def expand_dims(x: SparseArray, axis: int | Sequence[int]) -> SparseArray:
    """Insert axes of size 1.

    Args:
      x: A sparse array.
      axis: Where each new axis is in the result.

    Returns:
      The array as `reshape` gives it, so COO unless it has two sparse axes.

    Raises:
      ValueError: An axis repeats or is out of range.

    Examples:
      >>> js.expand_dims(js.eye(2), 0).shape
      (1, 2, 2)
    """
    ndim = expect_sparse("expand_dims", x).ndim + len(as_ints("expand_dims", "axis", axis))
    axes, sizes = as_axes("expand_dims", axis, ndim), iter(x.shape)
    return reshape(x, [1 if i in axes else next(sizes) for i in range(ndim)])
