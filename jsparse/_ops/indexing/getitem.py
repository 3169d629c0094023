"""`x[...]`, by NumPy's rules."""

from typing import Any

import jax
import numpy as np

from jsparse._core.arguments import as_dense
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches, sparsify
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, trim
from jsparse._kernels.jax_compat import is_concrete
from jsparse._ops.indexing.take import as_positions, gather, take
from jsparse._ops.manipulation.batch import member
from jsparse._ops.manipulation.reshape import reshape_any
from jsparse._ops.manipulation.split import window
from jsparse._ops.manipulation.transpose import move_axes
from jsparse._ops.searching.retain import eliminate_zeros


def _is_mask(item: Any) -> bool:
    return getattr(item, "dtype", None) == np.bool_


def _true_positions(mask: Any, shape: tuple[int, ...]) -> list[Any]:
    if not is_concrete(mask):
        raise TypeError(
            "A traced boolean index gives a result of unknown shape. Multiply by it, or use js.retain."
        )
    if mask.ndim == 0 or mask.shape != shape[: mask.ndim]:
        raise IndexError(
            f"A boolean index of shape {mask.shape} does not match axes of shape {shape}."
        )
    if not isinstance(mask, SparseArray):
        return list(np.nonzero(np.asarray(mask)))
    flat = sparsify(in_format(fold_batches(without_blocks(mask.check())), "coo"), mask.ndim)
    return list(np.asarray(trim(eliminate_zeros(flat)).indices).T)


def _parse(key: Any, shape: tuple[int, ...]) -> tuple[list[Any], bool]:
    """A slice or an index array for each axis, with None among them; and whether the arrays adjoin."""
    items: list[Any] = [
        item
        if item is None or item is ... or isinstance(item, slice | SparseArray)
        else as_dense("indexing", "an index", item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    arrays = [i for i, item in enumerate(items) if hasattr(item, "dtype")]
    adjoin = not arrays or arrays[-1] - arrays[0] == len(arrays) - 1
    used = sum(
        item.ndim if _is_mask(item) else item is not None and item is not ... for item in items
    )
    ellipses = sum(item is ... for item in items)
    if used > len(shape) or ellipses > 1:
        raise IndexError(
            f"Shape {shape} takes at most {len(shape)} indices and one ellipsis, got {used} and {ellipses}."
        )
    parsed: list[Any] = []
    for item in items if ellipses else [*items, ...]:
        if item is ...:
            parsed += [slice(None)] * (len(shape) - used)
        elif _is_mask(item):
            parsed += _true_positions(item, shape[sum(p is not None for p in parsed) :])
        else:
            parsed.append(item)
    return parsed, adjoin


def _is_outer(arrays: list[jax.Array]) -> bool:
    """Whether each array runs along an axis of its own, as those of `numpy.ix_` do."""
    n = len(arrays)
    return (
        n > 1
        and max(x.ndim for x in arrays) == n
        and all(x.size == ((1,) * (n - x.ndim) + x.shape)[i] for i, x in enumerate(arrays))
    )


def getitem(x: SparseArray, key: Any) -> Any:
    """Index as NumPy does, with integers, slices, None, `...`, integer arrays and concrete masks.

    The result is sparse, unless it picks single entries, as `x[1, 2]` and `x[rows, columns]` do.
    """
    x = without_blocks(x)
    format = x.format
    items, adjoin = _parse(key, x.shape)
    if all(isinstance(item, slice) for item in items):
        return in_format(window("indexing", x, dict(enumerate(items))), format)
    by_axis = [item for item in items if item is not None]
    indices = {
        axis: as_positions("indexing", item, axis, x.shape[axis])
        for axis, item in enumerate(by_axis)
        if not isinstance(item, slice)
    }
    if (
        x.batch_shape
        and items[0] is not None
        and 0 in indices
        and is_concrete(indices[0])
        and not any(i.ndim for i in indices.values())
    ):
        return getitem(member(x, int(indices[0])), tuple(items[1:]))

    result: Any = x
    start = count = 0
    if _is_outer(list(indices.values())):
        for axis, index in indices.items():
            result = take(result, np.ravel(index) if is_concrete(index) else index.ravel(), axis)
        start, count = min(indices), len(indices)
        result = move_axes(result, list(indices), start)
    elif indices:
        result, start = gather("indexing", x, indices)
        count = max(index.ndim for index in indices.values())
        # A sampler calls `x[ids]` so often that the steps below would be much of its time.
        if not isinstance(key, tuple) and start == 0 and isinstance(result, SparseArray):
            return in_format(result, format)

    others = [axis for axis in range(result.ndim) if not start <= axis < start + count]
    slices = dict(zip(others, (item for item in by_axis if isinstance(item, slice)), strict=True))
    if isinstance(result, SparseArray):
        result = window("indexing", result, slices)
    else:
        result = result[tuple(slices.get(axis, slice(None)) for axis in range(result.ndim))]

    # NumPy puts the arrays' axes where the arrays were, or first if they do not adjoin.
    plain = [item for item in items if item is None or isinstance(item, slice)]
    place = next((i for i, item in enumerate(items) if hasattr(item, "dtype")), 0) if adjoin else 0
    result = move_axes(
        result, range(start, start + count), sum(item is not None for item in plain[:place])
    )
    sizes = iter(result.shape)
    layout = [*plain[:place], *[slice(None)] * count, *plain[place:]]
    result = reshape_any(result, tuple(1 if item is None else next(sizes) for item in layout))
    return in_format(result, format) if isinstance(result, SparseArray) else result
