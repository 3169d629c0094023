"""XLA's gather and scatter, on NumPy arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jsparse._kernels.runtime.table import Shape

Axes = Sequence[int]
Mode = jax.lax.GatherScatterMode


class Windows(NamedTuple):
    """The parts of an operand that a gather reads or a scatter writes, as one array holds them all."""

    shape: Shape  # Of that array.
    within: Axes  # Its axes that run within a window. The others run along the indices.
    flat: Axes  # The operand's axes along which a window has one element, and no axis in `within`.
    indexed: Axes  # The operand's axis for each component of an index.
    batches: dict[int, int]  # For each batch axis of the operand, that of the indices.

    def _along(self, axis: int) -> np.ndarray:
        later = len(self.shape) - axis - 1
        return np.arange(self.shape[axis]).reshape(-1, *[1] * later)

    def places(
        self, sizes: Shape, indices: np.ndarray
    ) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Each element's index, with windows moved into the operand; and whether it lay there."""
        between = [axis for axis in range(len(self.shape)) if axis not in self.within]
        wide = [axis for axis in range(len(sizes)) if axis not in (*self.flat, *self.batches)]
        offsets = {axis: self._along(own) for axis, own in zip(wide, self.within, strict=True)}
        offsets |= {axis: self._along(between[own]) for axis, own in self.batches.items()}
        places = [offsets.get(axis, np.intp(0)) for axis in range(len(sizes))]
        inside = np.array(True)
        for component, axis in enumerate(self.indexed):
            start = np.expand_dims(indices[..., component], self.within)
            width = len(offsets[axis]) if axis in offsets else 1
            moved = np.clip(start, 0, sizes[axis] - width)
            inside = inside & (moved == start)
            places[axis] = places[axis] + moved if axis in offsets else moved
        return tuple(np.broadcast_to(x, self.shape) for x in places), inside


def gather(
    operand: np.ndarray,
    indices: np.ndarray,
    *,
    shape: Shape,
    numbers: jax.lax.GatherDimensionNumbers,
    mode: Mode,
    fill: np.ndarray,
) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, operand.dtype)
    batches = _paired(numbers.operand_batching_dims, numbers.start_indices_batching_dims)
    flat, indexed = numbers.collapsed_slice_dims, numbers.start_index_map
    places, inside = Windows(shape, numbers.offset_dims, flat, indexed, batches).places(
        operand.shape, indices
    )
    found = operand[places]
    return np.where(inside, found, fill) if mode == Mode.FILL_OR_DROP else found


def scatter(
    operand: np.ndarray,
    indices: np.ndarray,
    updates: np.ndarray,
    *,
    numbers: jax.lax.ScatterDimensionNumbers,
    mode: Mode,
    combine: np.ufunc | None,
) -> np.ndarray:
    """Updates of one element come in their order, as on XLA's CPU."""
    result = np.array(operand)
    if not result.size or not updates.size:
        return result
    batches = _paired(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims)
    flat, indexed = numbers.inserted_window_dims, numbers.scatter_dims_to_operand_dims
    windows = Windows(updates.shape, numbers.update_window_dims, flat, indexed, batches)
    places, inside = windows.places(operand.shape, indices)
    if mode != Mode.CLIP and not inside.all():
        inside = np.broadcast_to(inside, updates.shape)
        places, updates = tuple(x[inside] for x in places), updates[inside]
    if combine is None:
        result[places] = updates
    else:
        combine.at(result, places, updates)
    return result


def _paired(ours: Axes, theirs: Axes) -> dict[int, int]:
    return dict(zip(ours, theirs, strict=True))


def window(sizes: Shape, widths: Shape, starts: Sequence[np.ndarray]) -> tuple[slice, ...]:
    """Where a dynamic slice lies, once it is moved into its operand."""
    firsts = (min(max(int(i), 0), n - w) for i, n, w in zip(starts, sizes, widths, strict=True))
    return tuple(slice(first, first + w) for first, w in zip(firsts, widths, strict=True))
