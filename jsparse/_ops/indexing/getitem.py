"""`x[...]`, by NumPy's rules."""

import math
from typing import Any

import jax
import numpy as np

from jsparse._core.arguments import as_dense
from jsparse._core.array import SparseArray
from jsparse._core.axes import fold_batches, sparsify
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, trim
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._ops.indexing.take import as_positions, gather, take
from jsparse._ops.manipulation.batch import member
from jsparse._ops.manipulation.reshape import reshape_any
from jsparse._ops.manipulation.split import slice_axes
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
        return list(np.nonzero(to_numpy(mask)))
    flat = sparsify(in_format(fold_batches(without_blocks(mask.check())), "coo"), mask.ndim)
    return list(to_numpy(trim(eliminate_zeros(flat)).indices).T)


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if _is_mask(item) else 1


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
    used = sum(map(_axes_used, items))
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
    if n < 2 or max(x.ndim for x in arrays) != n:
        return False
    shapes = [(1,) * (n - x.ndim) + x.shape for x in arrays]
    return all(math.prod(shape) == shape[axis] for axis, shape in enumerate(shapes))


def _pick(x: SparseArray, indices: dict[int, Any]) -> tuple[Any, range]:
    """`x` at an index array for each of some axes, and where the arrays' own axes are in that."""
    if not indices:
        return x, range(0)
    if not _is_outer(list(indices.values())):
        result, start = gather("indexing", x, indices)
        return result, range(start, start + max(index.ndim for index in indices.values()))
    for axis, index in indices.items():
        x = take(x, np.ravel(index) if is_concrete(index) else index.ravel(), axis)
    start = min(indices)
    return move_axes(x, list(indices), start), range(start, start + len(indices))


def _slice_others(x: Any, picked: range, slices: list[slice]) -> Any:
    """Sparse or dense `x` with a slice taken of each axis that is not in `picked`."""
    others = [axis for axis in range(x.ndim) if axis not in picked]
    by_axis = dict(zip(others, slices, strict=True))
    if isinstance(x, SparseArray):
        return slice_axes("indexing", x, by_axis)
    return x[tuple(by_axis.get(axis, slice(None)) for axis in range(x.ndim))]


def _arrange(x: Any, picked: range, items: list[Any], adjoin: bool) -> Any:
    """`x` with a new axis for each None, and the axes `picked` where NumPy puts them.

    That is where the index arrays were, or first if they do not adjoin.
    """
    plain = [item for item in items if item is None or isinstance(item, slice)]
    place = next((i for i, item in enumerate(items) if hasattr(item, "dtype")), 0) if adjoin else 0
    x = move_axes(x, picked, sum(item is not None for item in plain[:place]))
    sizes = iter(x.shape)
    layout = [*plain[:place], *[slice(None)] * len(picked), *plain[place:]]
    return reshape_any(x, tuple(1 if item is None else next(sizes) for item in layout))


def getitem(x: SparseArray, key: Any) -> Any:
    """Index as NumPy does, with integers, slices, None, `...`, integer arrays and concrete masks.

    The result is sparse, unless it picks single entries, as `x[1, 2]` and `x[rows, columns]` do.
    """
    x = without_blocks(x)
    format = x.format
    items, adjoin = _parse(key, x.shape)
    if all(isinstance(item, slice) for item in items):
        return in_format(slice_axes("indexing", x, dict(enumerate(items))), format)
    by_axis = [item for item in items if item is not None]
    indices = {
        axis: as_positions("indexing", item, axis, x.shape[axis])
        for axis, item in enumerate(by_axis)
        if not isinstance(item, slice)
    }
    starts_with_integer = items[0] is not None and 0 in indices and is_concrete(indices[0])
    if x.batch_shape and starts_with_integer and not any(index.ndim for index in indices.values()):
        return getitem(member(x, int(indices[0])), tuple(items[1:]))
    result, picked = _pick(x, indices)
    # A sampler calls `x[ids]` so often that the steps below would be much of its time.
    only_ids = indices and not isinstance(key, tuple) and picked.start == 0
    if not (only_ids and isinstance(result, SparseArray)):
        result = _slice_others(result, picked, [item for item in items if isinstance(item, slice)])
        result = _arrange(result, picked, items, adjoin)
    return in_format(result, format) if isinstance(result, SparseArray) else result
