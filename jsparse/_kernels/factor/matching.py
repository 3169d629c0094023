"""Matchings of a concrete matrix's rows to its columns.

They are found as maximum flows, since SciPy's own matchings, and so its `structural_rank`, take
minutes on a grid's matrix whose rows have been shuffled.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime.segments import take

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array

# A diagonal entry is a fair pivot if, after balancing, it is this share of the largest in its row.
_FAIR_PIVOT, _BALANCING_SWEEPS = 1e-2, 4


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


def has_full_rank(entries: coo_array) -> bool:
    """Whether some order of the rows of a square COO matrix puts entries all along the diagonal."""
    matched = np.where(entries.diagonal() != 0, np.arange(entries.shape[0]), -1)
    if (matched < 0).any():
        matched = extend_matching(matched, *entries.coords)
    return bool((matched >= 0).all())


def _balanced(entries: coo_array) -> np.ndarray:
    """The magnitudes of a COO matrix, scaled as Sinkhorn does, over the largest in their rows."""
    sizes = np.maximum(entries.data, np.finfo(float).tiny)
    for _ in range(_BALANCING_SWEEPS):
        for index in entries.coords:
            sizes = np.maximum(sizes / np.bincount(index, sizes)[index], np.finfo(float).tiny)
    largest = np.zeros(entries.shape[0])
    np.maximum.at(largest, entries.row, sizes)
    return sizes / largest[entries.row]


def _is_fair(entries: coo_array, shares: np.ndarray) -> np.ndarray:
    is_fair = np.zeros(entries.shape[0], bool)
    is_fair[entries.row[(entries.row == entries.col) & (shares > _FAIR_PIVOT)]] = True
    return is_fair


def has_fair_pivot(sizes: csr_array) -> np.ndarray:
    """For each row, whether its diagonal entry would be a fair pivot, given the entries' magnitudes."""
    entries = sizes.tocoo()
    return _is_fair(entries, _balanced(entries))


def match_rows(sizes: csr_array) -> np.ndarray | None:
    """The row to take each column's pivot from, given the entries' magnitudes, or None for the diagonal.

    Fair pivots on the diagonal come first, and then ever smaller entries.
    """
    entries = sizes.tocoo()
    rows, columns = entries.coords
    shares = _balanced(entries)
    matched = np.where(_is_fair(entries, shares), np.arange(sizes.shape[0]), -1)
    if (matched >= 0).all():
        return None
    for least in (0.99, 0.5, 0.1, 1e-2, 1e-4, 1e-8, 1e-100, 0):
        matched = extend_matching(matched, rows[shares >= least], columns[shares >= least])
        if (matched >= 0).all():
            return matched
    return None


def parity(permutation: np.ndarray) -> int:
    """The determinant of a permutation's matrix."""
    import scipy.sparse.csgraph

    n = len(permutation)
    moves = scipy.sparse.csr_array((np.ones(n), permutation, np.arange(n + 1)), (n, n))
    cycles = scipy.sparse.csgraph.connected_components(moves, return_labels=False)
    return (-1) ** (n - cycles)


def traced_parity(permutation: jax.Array) -> jax.Array:
    """`parity` in a program. Each cycle is counted by its smallest member, found by doubling the steps."""
    own = jnp.arange(len(permutation), dtype=permutation.dtype)

    def double(_: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        smallest, ahead = state
        return jnp.minimum(smallest, take(smallest, ahead)), take(ahead, ahead)

    smallest, _ = jax.lax.fori_loop(0, len(own).bit_length(), double, (own, permutation))
    return 1 - 2 * ((smallest != own).sum() % 2)
