"""Orderings of a concrete SciPy matrix: to keep its factors sparse, and to give LU sound pivots."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jsparse._core.extras import from_extra
from jsparse._kernels.factor import analysis
from jsparse._kernels.runtime.host import to_numpy

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ORDERINGS = ("auto", "amd", "nested_dissection", "natural")

# From this many multiplications for each entry, one factorisation takes a good part of METIS's time.
_WORTH_DISSECTING = 1e4


def _nested_dissection(matrix: csr_array) -> np.ndarray:
    with from_extra("metis"):
        import pymetis

    graph = analysis.graph_of(matrix)
    if not graph.nnz:
        return np.arange(matrix.shape[0])
    leaves = (x.astype(pymetis.zero_copy_dtype()) for x in (graph.indptr, graph.indices))
    return to_numpy(pymetis.nested_dissection(pymetis.CSRAdjacency(*leaves))[0])


def _as_permutation(op: str, ordering: ArrayLike, n: int) -> np.ndarray:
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


def analyze_in_order(
    op: str, matrix: csr_array, ordering: ArrayLike, max_entries: int
) -> analysis.Analysis:
    """`analysis.analyze`, for the `ordering` that a user gave."""
    n = matrix.shape[0]
    name = ordering if isinstance(ordering, str) else None
    if name not in ORDERINGS:
        return analysis.analyze(matrix, _as_permutation(op, ordering, n), max_entries)
    if name == "natural":
        return analysis.analyze(matrix, np.arange(n), max_entries)
    if name == "nested_dissection":
        return analysis.analyze(matrix, _nested_dissection(matrix), max_entries)
    found = analysis.analyze(matrix, None, max_entries)
    is_costly = _multiplications(found) > _WORTH_DISSECTING * matrix.nnz
    if name == "auto" and is_costly and importlib.util.find_spec("pymetis"):
        dissected = analysis.analyze(matrix, _nested_dissection(matrix), max_entries)
        return min(found, dissected, key=_multiplications)
    return found
