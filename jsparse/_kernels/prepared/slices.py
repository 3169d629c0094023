"""A matrix in slices of 8 rows, one vector high, which is the layout for a CPU.

A slice is a list of *steps*, each with a *cell* for every row. A step is a piece of a diagonal, which takes
one load from a vector; a piece of a column, which takes a broadcast; or a gather. Rows with no such pieces
are sorted by length within a *window*, and a long one takes all 8 lanes. slices.h has the details.
"""

import dataclasses
from typing import Self

import jax
import numpy as np

from jsparse._kernels.prepared.cells import HEIGHT, Sources
from jsparse._kernels.runtime import direct
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.table import Shape, Type, expect

# Positions in the arrays are 32-bit. A row or an entry takes at most 16 words of any.
MOST_INDICES = 2**27
_WINDOW_FIELDS = 7


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Slices:
    """Each array may go on beyond the last window."""

    windows: jax.Array
    heads: jax.Array
    starts: jax.Array
    offsets: jax.Array
    masks: jax.Array  # For each step, a bit for each cell that holds an entry.

    @classmethod
    def of(
        cls, indptr: np.ndarray, indices: np.ndarray, slots: np.ndarray | None, shape: Shape
    ) -> tuple[Self, Sources]:
        """For sound int32 rows, on the host. `slots` has each entry's, if that is not its own."""
        arrays = (x if x is None else x.ctypes for x in (indptr, indices, slots))
        task = f"prepare a matrix with {indptr[-1]} entries"
        found = direct.collect("jsparse_slice", task, *shape, *arrays, direct.threads())
        dtypes = dict.fromkeys(["windows", "starts", "least"], "int32")
        dtypes |= {"heads": "uint16", "offsets": "uint16", "masks": "uint8"}
        dtypes["slots"] = "uint16" if "least" in found else "int32"
        fields = jax.device_put({name: data.view(dtypes[name]) for name, data in found.items()})
        sources = Sources(fields.pop("slots"), fields.pop("least", None))
        return cls(**fields), sources

    @property
    def cells(self) -> int:
        return HEIGHT * self.masks.size

    def check(self) -> None:
        expect("windows", self.windows, [None], np.int32)
        expect("heads", self.heads, [None], np.uint16)
        expect("starts", self.starts, [None], np.int32)
        expect("offsets", self.offsets, [None], np.uint16)
        expect("masks", self.masks, [None], np.uint8)
        if self.windows.size < _WINDOW_FIELDS:
            raise ValueError("the windows have no end.")


def room_for(shape: Shape, capacity: int) -> Slices:
    """Types that hold the slices of any such matrix, by the constants in slicer.cc."""
    rows, columns = shape
    # Of three windows in a row, one has 1,024 rows, or together they have over 2^14 entries.
    windows = 3 * (rows // 1024 + capacity // 2**14 + 1)
    # No slice is over half as large again as its entries, but sorting can waste one of 32 steps.
    steps = 3 * capacity // (2 * HEIGHT) + 32 * windows
    # A head has 5 words and may list its rows. A row in pieces has at least 32 entries for each.
    heads = 13 * (rows // HEIGHT + windows) + 5 * capacity // 32
    words = 1 if columns <= 2**16 else 2
    sizes = (windows + 1) * _WINDOW_FIELDS, heads, steps, steps * HEIGHT * words, steps
    dtypes = np.int32, np.uint16, np.int32, np.uint16, np.uint8
    return Slices(*(Type((size,), dtype) for size, dtype in zip(sizes, dtypes, strict=True)))  # type: ignore[arg-type]
