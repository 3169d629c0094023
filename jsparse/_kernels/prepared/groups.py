"""A matrix with its rows in groups of like length, which is the layout for an accelerator.

A group's product is a gather and a dense sum. That takes no atomics, so each run gives the same bits.
"""

import dataclasses
import itertools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.prepared.cells import Sources
from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import Shape, expect

# Each group is a kernel to launch, which is worth this many cells of padding, or this share of the entries.
_GROUP_CELLS, _GROUP_SHARE = 256, 1 / 128


def _choose_widths(lengths: np.ndarray) -> list[int]:
    """The length of each group's longest row, ascending. The first is 0."""
    distinct, counts = np.unique(lengths[lengths > 0], return_counts=True)
    allowance = max(_GROUP_CELLS, _GROUP_SHARE * int(lengths.sum()))
    widths: list[int] = []
    padding = np.inf
    for length, count in zip(distinct[::-1].tolist(), counts[::-1].tolist(), strict=True):
        padding += (widths[-1] - length) * count if widths else 0
        if padding > allowance:
            widths.append(length)
            padding = 0
    return [0, *widths[::-1]]


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Groups:
    """The cells of a group are the first entry of each of its rows, then the second, and so on."""

    columns: jax.Array  # Of each cell, or -1.
    places: jax.Array  # Of each row, among those of all groups.
    shapes: tuple[Shape, ...] = static()  # Each group's width, and its count of rows.

    @classmethod
    def of(
        cls, indptr: np.ndarray, indices: np.ndarray, slots: np.ndarray | None, shape: Shape
    ) -> tuple[Self, Sources]:
        """As `Slices.of`."""
        lengths = np.diff(indptr)
        widths = _choose_widths(lengths)
        numbers = np.searchsorted(widths, lengths).astype(np.uint16)
        order = np.argsort(numbers, kind="stable")
        counts = np.bincount(numbers, minlength=len(widths)).tolist()
        parts = []
        for width, rows in zip(
            widths, np.split(order, np.cumsum(counts[:-1], dtype=int)), strict=True
        ):
            steps = np.arange(width, dtype=np.int32)[:, None]
            parts.append(np.where(steps < lengths[rows], indptr[rows] + steps, -1).ravel())
        entries = np.concatenate(parts)
        places = np.empty(shape[0], np.int32)
        places[order] = np.arange(shape[0])

        def at_cells(of_entries: np.ndarray) -> np.ndarray:
            return np.append(of_entries, np.int32(-1))[entries]

        shapes = tuple(zip(widths, counts, strict=True))
        sources = Sources(jax.device_put(entries if slots is None else at_cells(slots)))
        return cls(jax.device_put(at_cells(indices)), jax.device_put(places), shapes), sources

    @property
    def cells(self) -> int:
        return sum(width * count for width, count in self.shapes)

    def check(self) -> None:
        expect("columns", self.columns, [self.cells], np.int32)
        expect("places", self.places, [sum(count for _, count in self.shapes)], np.int32)

    def product(self, cells: jax.Array, x: jax.Array) -> jax.Array:
        """With the columns of `x`. An absent cell reads zeros, whatever `x` holds."""
        cuts = list(itertools.accumulate(width * count for width, count in self.shapes[:-1]))
        groups = zip(
            self.shapes, jnp.split(cells, cuts), jnp.split(self.columns, cuts), strict=True
        )
        sums = [
            (values.reshape(*shape, 1) * take(x, columns.reshape(shape))).sum(0, dtype=x.dtype)
            for shape, values, columns in groups
        ]
        return take(jnp.concatenate(sums), self.places)
