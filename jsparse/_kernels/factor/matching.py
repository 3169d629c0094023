"""Matchings of a concrete matrix's rows to its columns.

They are found as maximum flows, since SciPy's own matchings, and so its `structural_rank`, take
minutes on a grid's matrix whose rows have been shuffled.
"""

from typing import Any

import numpy as np


def extend_matching(matched: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A largest matching on the entries `(rows, columns)`, which changes `matched` only where it must.

    A matching holds each column's row, or -1.
    """
    import scipy.sparse.csgraph

    n = len(matched)
    is_taken = matched >= 0
    is_new = matched[columns] != rows
    free_rows = np.setdiff1d(np.arange(n), matched)
    free_columns = np.flatnonzero(~is_taken)
    # The residual network, whose nodes are the rows, the columns and these two.
    source, sink = 2 * n, 2 * n + 1
    edges = [
        (source, free_rows),
        (rows[is_new], n + columns[is_new]),
        (n + np.flatnonzero(is_taken), matched[is_taken]),
        (n + free_columns, sink),
    ]
    ends = np.hstack([np.broadcast_arrays(*edge) for edge in edges]).astype(np.int32)
    network = scipy.sparse.csr_array((np.ones_like(ends[0]), tuple(ends)), (sink + 1, sink + 1))
    flow = scipy.sparse.csgraph.maximum_flow(network, source, sink).flow[:n, n : 2 * n]
    new_rows, new_columns = (flow > 0).nonzero()
    extended = matched.copy()
    extended[new_columns] = new_rows
    return extended


def has_full_rank(entries: Any) -> bool:
    """Whether some order of the rows of a square COO matrix puts entries all along the diagonal."""
    matched = np.where(entries.diagonal() != 0, np.arange(entries.shape[0]), -1)
    if (matched < 0).any():
        matched = extend_matching(matched, *entries.coords)
    return bool((matched >= 0).all())
