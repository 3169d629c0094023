"""`split` and `array_split`, and the slices that they and `x[...]` take."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jsparse._core.arguments import Shape, as_axis, as_int, as_ints, on_host
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import resize
from jsparse._core.entries import draft_moved
from jsparse._core.restructure import Draft, apply_kernel, at_most, restructure
from jsparse._core.values import revalue
from jsparse._kernels.structure.select import Window


def _draft_flipped(x: SparseArray, *, axes: Shape) -> Draft:
    coords = [x._shape[axis] - 1 - c if axis in axes else c for axis, c in enumerate(x._coords())]
    last = max(x._order.index(axis) for axis in axes)
    return draft_moved(x, coords, x._sparse_shape, order=x._order[last + 1 :])


def _slice_dense(x: SparseArray, *, ranges: tuple[range, ...]) -> jax.Array:
    return x.values[:, *(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges)]


def _resolve(chosen: slice, size: int) -> range:
    """The indices that a slice picks, spelled so that no number is out of an index's range."""
    start, stop, step = map(on_host, (chosen.start, chosen.stop, chosen.step))
    picked = range(size)[start:stop:step]
    if len(picked) == 1:
        return range(picked[0], picked[0] + 1)
    return picked or range(0)


def slice_axes(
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
    shape = tuple(map(len, rising))
    kernel, bound = Window(x._in_order(rising)), at_most(x.capacity, shape)
    x = apply_kernel(op, kernel, [x], capacity=capacity, bound=bound, shape=shape)
    if falling := tuple(axis for axis, r in enumerate(ranges[rank:end]) if r.step < 0):
        return restructure(op, _draft_flipped, [x], capacity=x.capacity, bound=None, axes=falling)
    return x


def _even_cuts(op: str, size: int, count: int) -> list[int]:
    if count < 1:
        raise ValueError(f"{op}: the number of pieces must be 1 or more, got {count}.")
    each, spare = divmod(size, count)
    if op == "split" and spare:
        raise ValueError(
            f"split: size {size} does not divide into {count} equal pieces. Use array_split."
        )
    return [i * each + min(i, spare) for i in range(1, count)]


def _split(
    op: str, x: SparseArray, cuts: Any, axis: int, capacity: int | None
) -> list[SparseArray]:
    x = as_sparse(op, x)
    axis = as_axis(op, axis, x.ndim)
    size = x.shape[axis]
    if np.ndim(cuts) == 0:
        cuts = _even_cuts(op, size, as_int(op, "the number of pieces", cuts))
    if axis < len(x.batch_shape):
        x = fold_batches(x)
    edges = (0, *as_ints(op, "each cut", cuts), size)
    return [slice_axes(op, x, {axis: slice(*pair)}, capacity) for pair in itertools.pairwise(edges)]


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

    Returns:
      The pieces, in the format of `x`.

    Raises:
      ValueError: The axis does not divide into that many equal pieces.
      CapacityError: The pattern is concrete and a piece does not fit. A traced result has `ok`
        false instead.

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

    Args:
      x: A sparse array.
      indices_or_sections: The number of pieces, or where to cut.
      axis: The axis to cut.
      capacity: Slots in each piece. By default, its `nnz` if the pattern is concrete and
        `x.capacity` if it is traced.

    Returns:
      The pieces, in the format of `x`.

    Raises:
      ValueError: The number of pieces is below 1.
      CapacityError: The pattern is concrete and a piece does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> [piece.shape for piece in js.array_split(js.eye(7), 2)]
      [(4, 7), (3, 7)]
    """
    return _split("array_split", x, indices_or_sections, axis, capacity)
