"""Orderings of a concrete SciPy matrix: to keep its factors sparse, and to give LU sound pivots."""

import importlib.util
from typing import Any

import numpy as np

from jsparse._core.extras import from_extra
from jsparse._kernels.factor import analysis
from jsparse._kernels.factor.matching import extend_matching
from jsparse._kernels.runtime.host import to_numpy

ORDERINGS = ("auto", "amd", "nested_dissection", "natural")

# From this many multiplications for each entry, one factorisation takes a good part of METIS's time.
_WORTH_DISSECTING = 1e4
# A diagonal entry is a fair pivot if, after balancing, it is this share of the largest in its row.
_FAIR_PIVOT, _BALANCING_SWEEPS = 1e-2, 4


def _nested_dissection(matrix: Any) -> np.ndarray:
    with from_extra("metis"):
        import pymetis

    graph = analysis.graph_of(matrix)
    if not graph.nnz:
        return np.arange(matrix.shape[0])
    leaves = (x.astype(pymetis.zero_copy_dtype()) for x in (graph.indptr, graph.indices))
    return to_numpy(pymetis.nested_dissection(pymetis.CSRAdjacency(*leaves))[0])


def _as_permutation(op: str, ordering: Any, n: int) -> np.ndarray:
    given = to_numpy(ordering)
    is_integer = given.dtype.kind in "iu" or not given.size
    if not (is_integer and given.shape == (n,) and (np.sort(given) == np.arange(n)).all()):
        raise ValueError(
            f"{op}: ordering must be one of {', '.join(map(repr, ORDERINGS))}, or a permutation "
            f"of range({n}), got {np.array2string(given, threshold=8)}."
        )
    return given.astype(int)


def _multiplications(found: analysis.Analysis) -> float:
    return np.square(found["counts"], dtype=float).sum()


def analyze_in_order(op: str, matrix: Any, ordering: Any, most: int) -> analysis.Analysis:
    """`analysis.analyze`, for the `ordering` that a user gave."""
    n = matrix.shape[0]
    name = ordering if isinstance(ordering, str) else None
    if name not in ORDERINGS:
        return analysis.analyze(matrix, _as_permutation(op, ordering, n), most)
    if name == "natural":
        return analysis.analyze(matrix, np.arange(n), most)
    if name == "nested_dissection":
        return analysis.analyze(matrix, _nested_dissection(matrix), most)
    found = analysis.analyze(matrix, None, most)
    is_costly = _multiplications(found) > _WORTH_DISSECTING * matrix.nnz
    if name == "auto" and is_costly and importlib.util.find_spec("pymetis"):
        dissected = analysis.analyze(matrix, _nested_dissection(matrix), most)
        return min(found, dissected, key=_multiplications)
    return found


def _balanced(entries: Any) -> np.ndarray:
    """The magnitudes of a COO matrix, scaled as Sinkhorn does, over the largest in their rows."""
    sizes = np.maximum(entries.data, np.finfo(float).tiny)
    for _ in range(_BALANCING_SWEEPS):
        for index in entries.coords:
            sizes = np.maximum(sizes / np.bincount(index, sizes)[index], np.finfo(float).tiny)
    largest = np.zeros(entries.shape[0])
    np.maximum.at(largest, entries.row, sizes)
    return sizes / largest[entries.row]


def match_rows(sizes: Any) -> np.ndarray | None:
    """The row to take each column's pivot from, given the entries' magnitudes, or None for the diagonal.

    Fair pivots on the diagonal come first, and then ever smaller entries.
    """
    entries = sizes.tocoo()
    rows, columns = entries.coords
    shares = _balanced(entries)
    matched = np.full(sizes.shape[0], -1)
    fair = rows[(rows == columns) & (shares > _FAIR_PIVOT)]
    matched[fair] = fair
    if len(fair) == len(matched):
        return None
    for least in (0.99, 0.5, 0.1, 1e-2, 1e-4, 1e-8, 1e-100, 0):
        matched = extend_matching(matched, rows[shares >= least], columns[shares >= least])
        if (matched >= 0).all():
            return matched
    return None
