"""Greedy colourings of a concrete pattern, on the host. Their time is linear, even with dense rows.

Each vertex in `order` gets the lowest colour that it can. The result is None if that needs more than
`limit` colours. A set of colours is an integer, with a bit for each.
"""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import numpy as np

from jsparse._kernels.runtime import cpu, direct

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_InPython = Callable[[list[list[int]], list[int], int, int], list[int]]


def _lowest_absent(colours: int) -> int:
    return (~colours & (colours + 1)).bit_length() - 1


def _columns_in_python(
    columns: list[list[int]], order: list[int], rows: int, limit: int
) -> list[int]:
    colours, in_row = [-1] * len(columns), [0] * rows
    for column in order:
        taken = 0
        for row in columns[column]:
            taken |= in_row[row]
        if (colour := _lowest_absent(taken)) >= limit:
            break
        colours[column] = colour
        for row in columns[column]:
            in_row[row] |= 1 << colour
    return colours


def _stars_in_python(
    neighbours: list[list[int]], order: list[int], size: int, limit: int
) -> list[int]:
    # For each vertex: the colours that its neighbours have, those that two of them have, and those of
    # the hubs of which it is a leaf. A hub has two or more leaves of one colour.
    once, twice, hubs = [0] * size, [0] * size, [0] * size
    bits = [0] * size  # Of each vertex's own colour, once it has one.
    for v in order:
        taken = once[v]
        for w in neighbours[v]:
            if bits[w]:
                taken |= once[w] if twice[v] & bits[w] else hubs[w]
        if (colour := _lowest_absent(taken)) >= limit:
            break
        bits[v] = own = 1 << colour
        for w in neighbours[v]:
            if twice[v] & bits[w]:
                hubs[w] |= own
            if once[w] & own:
                for leaf in [v] if twice[w] & own else neighbours[w]:
                    hubs[leaf] |= bits[w] if bits[leaf] == own else 0
                twice[w] |= own
            once[w] |= own
    return [bit.bit_length() - 1 for bit in bits]


def _greedily(
    kernel: str,
    in_python: _InPython,
    pattern: "csr_array | csc_array",
    order: np.ndarray,
    limit: int,
) -> np.ndarray | None:
    indptr, indices, rows = pattern.indptr, pattern.indices, pattern.shape[0]
    if cpu.can_call_directly():
        result = jax.ShapeDtypeStruct(order.shape, indices.dtype)
        operands = [True, indptr, indices, order.astype(indices.dtype)]
        (colours,) = direct.call(kernel, [result], operands, [rows, limit, 0], in_place=0)
    else:
        lists = [indices[start:end].tolist() for start, end in itertools.pairwise(indptr)]
        colours = np.array(in_python(lists, order.tolist(), rows, limit), indices.dtype)
    return None if (colours < 0).any() else colours


def colour_columns(pattern: "csc_array", order: np.ndarray, limit: int) -> np.ndarray | None:
    """No two columns of one colour share a row."""
    return _greedily("colour_columns", _columns_in_python, pattern, order, limit)


def colour_stars(graph: "csr_array", order: np.ndarray, limit: int) -> np.ndarray | None:
    """For a symmetric graph with no loops: neighbours differ, and any two colours form only stars.

    So of the two ends of an edge, one has no other neighbour of the other's colour. The colours are
    those of Gebremedhin, Tarafdar, Manne and Pothen's method.
    """
    return _greedily("colour_stars", _stars_in_python, graph, order, limit)
