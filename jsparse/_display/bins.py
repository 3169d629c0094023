"""A pattern counted into a small grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jsparse._core.array import SparseArray
from jsparse._kernels.runtime.host import to_numpy

_CHUNK = 1 << 22


class Picture(NamedTuple):
    """How many entries fall in each bin."""

    counts: np.ndarray
    shape: tuple[int, int]  # What the grid covers.
    caption: str


def _first_two_coords(x: SparseArray, leaves: list[np.ndarray], slots: np.ndarray) -> Sequence[Any]:
    """For some slots, from leaves on the host. A vector counts as one row."""
    if x._compressed:
        indptr, indices = leaves
        major = np.searchsorted(indptr, slots.astype(indptr.dtype), "right") - 1
        return x._in_order([major, indices[slots]])
    coords = list(leaves[0][slots].T)
    return coords[:2] if x.sparse_ndim > 1 else [np.zeros_like(slots), *coords]


def _bin_of(index: np.ndarray, size: int, bins: int) -> np.ndarray:
    return ((index + 0.5) * (bins / size)).astype(np.int64).clip(0, bins - 1)


def _caption(x: SparseArray, step: int) -> str:
    """What the picture leaves out."""
    notes = []
    if x.batch_shape:
        notes.append("first member")
    if x.sparse_ndim > 2:
        notes.append("first two sparse axes")
    if step > 1:
        notes.append(f"one entry in {step:,}")
    return ", ".join(notes)


def picture(x: SparseArray, side: int, most: int | None = None) -> Picture:
    """The first two sparse axes of the first member, in at most `side` bins each, from at most `most` entries."""
    first = (0,) * len(x.batch_shape)
    shape = (1, *x._shape[:1]) if x.sparse_ndim == 1 else (x._shape[0], x._shape[1])
    counts = np.zeros([max(1, min(side, size)) for size in shape], np.int64)
    nnz = 0 if 0 in x.batch_shape else int(to_numpy(x._slots_used)[first])
    step = 1 if most is None else max(1, -(-nnz // most))
    leaves = [to_numpy(leaf)[first] for leaf in x._index_leaves] if nnz else []
    for start in range(0, nnz, step * _CHUNK):
        slots = np.arange(start, min(nnz, start + step * _CHUNK), step)
        rows, columns, *_ = _first_two_coords(x, leaves, slots)
        row_bins = _bin_of(rows, shape[0], counts.shape[0])
        column_bins = _bin_of(columns, shape[1], counts.shape[1])
        bins = row_bins * counts.shape[1] + column_bins
        counts += np.bincount(bins, minlength=counts.size).reshape(counts.shape)
    height, width = (1, *x._cells_per_slot)[-2:]
    return Picture(counts, (shape[0] * height, shape[1] * width), _caption(x, step))
