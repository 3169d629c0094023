"""Ops that keep the entries in a fixed region: slices, splits, triangles and diagonals."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_axis, as_int, as_ints
from jsparse._core.array import SparseArray
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import expose, fold_batches, resize
from jsparse._core.draft import Draft, moved, selected
from jsparse._core.restructure import at_most, restructure
from jsparse._core.sharded import Sharded
from jsparse._core.staging import staged
from jsparse._core.values import revalue, todense
from jsparse._kernels.poison import poison
from jsparse._kernels.search import Diagonal
from jsparse._kernels.selection import Band, Window
from jsparse._ops import reductions


def _describe_window(x: SparseArray, *, ranges: tuple[range, ...]) -> Draft:
    kernel = functools.partial(Window, ranges=tuple(ranges[axis] for axis in x._order))
    return selected(x, kernel, shape=tuple(map(len, ranges)))


def _describe_flipped(x: SparseArray, *, axes: Shape) -> Draft:
    coords = [x._shape[axis] - 1 - c if axis in axes else c for axis, c in enumerate(x._coords())]
    last = max(x._order.index(axis) for axis in axes)
    return moved(x, coords, x._sparse_shape, order=x._order[last + 1 :])


def _slice_dense(x: SparseArray, *, ranges: tuple[range, ...]) -> jax.Array:
    return x.values[:, *(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges)]


def _resolve(chosen: slice, size: int) -> range:
    """The indices that a slice picks, spelled so that no number is out of an index's range."""
    picked = range(size)[chosen]
    return picked if len(picked) > 1 else range(picked[0], picked[0] + 1) if picked else range(0)


def window(
    op: str, x: SparseArray, slices: Mapping[int, slice], capacity: int | None = None
) -> SparseArray:
    """`x` sliced along the axes that `slices` names."""
    ranges = [_resolve(slices.get(axis, slice(None)), size) for axis, size in enumerate(x.shape)]
    cut = [chosen != range(size) for chosen, size in zip(ranges, x.shape, strict=True)]
    if any(cut[: len(x.batch_shape)]):
        x = fold_batches(x)
    rank = len(x.batch_shape)
    end = rank + x.sparse_ndim
    if any(cut[end:]):
        x = revalue(_slice_dense, x, ranges=tuple(ranges[end:]))
    if not any(cut[:end]):
        return resize(op, x, capacity)
    rising = tuple(r if r.step > 0 else r[::-1] for r in ranges[rank:end])
    bound = at_most(x.capacity, tuple(map(len, rising)))
    x = restructure(op, _describe_window, [x], capacity=capacity, bound=bound, ranges=rising)
    if falling := tuple(axis for axis, r in enumerate(ranges[rank:end]) if r.step < 0):
        return restructure(
            op, _describe_flipped, [x], capacity=x.capacity, bound=None, axes=falling
        )
    return x


def _split(
    op: str, x: SparseArray, cuts: Any, axis: int, capacity: int | None
) -> list[SparseArray]:
    x = as_sparse(op, x)
    axis = as_axis(op, axis, x.ndim)
    size = x.shape[axis]
    if np.ndim(cuts) == 0:
        if (count := as_int(op, "the number of pieces", cuts)) < 1:
            raise ValueError(f"{op}: the number of pieces must be 1 or more, got {count}.")
        each, spare = divmod(size, count)
        if op == "split" and spare:
            raise ValueError(
                f"split: size {size} does not divide into {count} equal pieces. Use array_split."
            )
        cuts = [i * each + min(i, spare) for i in range(1, count)]
    if axis < len(x.batch_shape):
        x = fold_batches(x)
    edges = (0, *as_ints(op, "each cut", cuts), size)
    return [window(op, x, {axis: slice(*pair)}, capacity) for pair in itertools.pairwise(edges)]


def split(
    x: SparseArray,
    indices_or_sections: int | Sequence[int],
    axis: int = 0,
    *,
    capacity: int | None = None,
) -> list[SparseArray]:
    """Cut an array into equal pieces, or at the given indices. Indices restart at 0 in each piece.

    Args:
      x: A sparse array.
      indices_or_sections: The number of pieces, or where to cut.
      axis: The axis to cut.
      capacity: Slots in each piece. By default, its `nnz` if the pattern is concrete and
        `x.capacity` if it is traced.

    Examples:
      >>> [piece.todense().tolist() for piece in js.split(js.asarray([1, 0, 0, 4]), 2)]
      [[1, 0], [0, 4]]
    """
    return _split("split", x, indices_or_sections, axis, capacity)


def array_split(
    x: SparseArray,
    indices_or_sections: int | Sequence[int],
    axis: int = 0,
    *,
    capacity: int | None = None,
) -> list[SparseArray]:
    """As `split`, but the first pieces are one longer if the axis does not divide evenly.

    Examples:
      >>> [piece.shape for piece in js.array_split(js.eye(7), 2)]
      [(4, 7), (3, 7)]
    """
    return _split("array_split", x, indices_or_sections, axis, capacity)


def _clip_offset(op: str, k: Any, rows: int, columns: int) -> int:
    return min(max(as_int(op, "the diagonal's offset", k), -rows), columns)


def _describe_triangle(x: SparseArray, *, k: int, lower: bool) -> Draft:
    rows, columns = x._shape[-2:]
    low, high = (-rows, k) if lower else (k, columns)
    low, high = (-high, -low) if x.format == "csc" else (low, high)
    return selected(x, functools.partial(Band, low=low, high=high))


def _triangle(op: str, x: SparseArray, k: int, capacity: int | None) -> SparseArray:
    x = as_sparse(op, x)
    if x.ndim < 2:
        raise ValueError(f"{op} needs 2 or more axes, got shape {x.shape}.")
    k = _clip_offset(op, k, *x.shape[-2:])
    x, _ = expose(x, [x.ndim - 2, x.ndim - 1])
    return restructure(
        op, _describe_triangle, [x], capacity=capacity, bound=x.capacity, k=k, lower=op == "tril"
    )


def tril(x: SparseArray, k: int = 0, *, capacity: int | None = None) -> SparseArray:
    """Keep the entries on or below diagonal `k` of the last two axes, stored zeros included.

    The default capacity is the result's `nnz`, or `x.capacity` if the pattern is traced.

    Examples:
      >>> js.tril(js.asarray([[1, 2], [3, 0]])).values
      Array([1, 3], dtype=int32)
    """
    return _triangle("tril", x, k, capacity)


def triu(x: SparseArray, k: int = 0, *, capacity: int | None = None) -> SparseArray:
    """Keep the entries on or above diagonal `k` of the last two axes, as `tril` does below.

    Examples:
      >>> js.triu(js.asarray([[1, 2], [3, 0]])).values
      Array([1, 2], dtype=int32)
    """
    return _triangle("triu", x, k, capacity)


def _describe_diagonal(x: SparseArray, *, k: int, axes: Shape, length: int) -> Draft:
    coords, rest = x._coords(), [axis for axis in range(x.sparse_ndim) if axis not in axes]
    rows, columns = (coords[axis] for axis in axes)
    kept, shape = (
        [*(coords[axis] for axis in rest), jnp.minimum(rows, columns)],
        (*(x._shape[axis] for axis in rest), length),
    )
    return moved(x, kept, shape, order=() if rest else [0], keep=columns - rows == k, format="coo")


def _on_diagonal(op: str, x: SparseArray, offset: int, axis1: int, axis2: int) -> tuple[Any, int]:
    """A diagonal, sparse or dense, and the axis along which it runs."""
    x = as_sparse(op, x)
    axes = [as_axis(op, axis, x.ndim) for axis in (axis1, axis2)]
    if axes[0] == axes[1]:
        raise ValueError(f"{op}: axis1 and axis2 must differ, but both are {axes[0]}.")
    rows, columns = (x.shape[axis] for axis in axes)
    k = _clip_offset(op, offset, rows, columns)
    length = min(rows + min(k, 0), columns - max(k, 0))
    x, rank = expose(x, axes)
    if x.format != "coo":
        return _read_diagonal(x, k=k if axes[0] < axes[1] else -k), rank
    options: dict[str, Any] = {
        "k": k,
        "axes": tuple(axis - rank for axis in axes),
        "length": length,
    }
    line = restructure(op, _describe_diagonal, [x], capacity=x.capacity, bound=None, **options)
    return line, rank + line.sparse_ndim - 1


@staged
def _read_diagonal(x: SparseArray, *, k: int) -> jax.Array:
    corner = (-min(k, 0), max(k, 0))
    return Diagonal(tuple(corner[axis] for axis in x._order))(x._stored, x.values, x._ok())


def diagonal(x: SparseArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> jax.Array:
    """A diagonal as a dense array, along a new last axis, as `numpy.diagonal` gives it.

    Examples:
      >>> js.diagonal(js.asarray([[1, 2], [3, 0]]))
      Array([1, 0], dtype=int32)
    """
    if isinstance(x, Sharded) and (axis1, axis2) == (0, 1):
        return x.diagonal(offset)
    line, axis = _on_diagonal("diagonal", x, offset, axis1, axis2)
    return jnp.moveaxis(todense(line) if isinstance(line, SparseArray) else line, axis, -1)


def trace(x: SparseArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> jax.Array:
    """The sum along a diagonal, as a dense array.

    Examples:
      >>> js.trace(js.eye(3))
      Array(3., dtype=float32)
    """
    line, axis = _on_diagonal("trace", x, offset, axis1, axis2)
    if isinstance(line, SparseArray):
        return reductions.sum(line, axis)
    # An empty diagonal has no NaN to pass on.
    return poison(line.sum(axis), x.ok)
