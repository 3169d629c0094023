"""Greedy colouring of a concrete pattern's columns, so that no two of a colour share a row."""

import itertools

import jax
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.structure.pattern import Leaves


def colour_columns(by_rows: Leaves, by_columns: Leaves) -> np.ndarray:
    """Each column's colour, from the pattern compressed both ways."""
    count = len(by_columns[0]) - 1
    dtype = by_rows[1].dtype
    if jax.default_backend() == "cpu" and cpu.in_use():
        result = jax.ShapeDtypeStruct((count,), dtype)
        return to_numpy(cpu.call("colour", [result], *by_rows, *by_columns)[0])
    indptr, rows = (to_numpy(leaf).tolist() for leaf in by_columns)
    colours = np.zeros(count, dtype)
    used = [0] * (len(by_rows[0]) - 1)  # For each row, a bit for each colour in it.
    for column, (start, end) in enumerate(itertools.pairwise(indptr)):
        taken = 0
        for row in rows[start:end]:
            taken |= used[row]
        lowest_free = ~taken & (taken + 1)
        colours[column] = lowest_free.bit_length() - 1
        for row in rows[start:end]:
            used[row] |= lowest_free
    return colours
