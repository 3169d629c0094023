"""The analysis of a Hermitian matrix with weak entries on its diagonal, as a saddle point has.

A weak unknown gets a mate that it is strongly coupled to. If the mate is weak too, the two are a 2 x 2
pivot. Otherwise the mate goes first, which fills in the weak diagonal entry.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jsparse._kernels.factor import analysis
from jsparse._kernels.factor.matching import has_fair_pivot
from jsparse.linalg._direct.orderings import analyze_in_order

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def _find_mates(matched: np.ndarray, is_weak: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weak unknowns and their mates, which are neighbours along the cycles of a matching."""
    following, weak = matched.tolist(), is_weak.tolist()
    is_seen = [False] * len(following)
    pairs = []
    # Starting after a strong unknown leaves that one out of a cycle of odd length.
    for start in np.concatenate([matched[~is_weak], np.flatnonzero(is_weak)]).tolist():
        i = start
        while not is_seen[i]:
            is_seen[i] = True
            if weak[i] and not is_seen[mate := following[i]]:
                is_seen[mate] = True
                pairs.append((i, mate))
                i = mate
            i = following[i]
    unknowns, mates = np.array(pairs, int).reshape(-1, 2).T
    return unknowns, mates


def _joined(n: int, unknowns: np.ndarray, mates: np.ndarray) -> csr_array:
    """Ones at `(i, group of i)`, where each unknown is in one group with its mate."""
    import scipy.sparse

    leaders = np.arange(n)
    leaders[unknowns] = mates
    _, groups = np.unique(leaders, return_inverse=True)
    return scipy.sparse.csr_array((np.ones(n), groups, np.arange(n + 1)), (n, n - len(mates)))


def _turns(op: str, graph: csr_array, groups: csr_array, ordering: ArrayLike) -> np.ndarray:
    """For each unknown, its place in an order that suits the graph of the groups."""
    if not isinstance(ordering, str) or ordering == "natural":
        return np.argsort(analyze_in_order(op, graph, ordering, 0)["permutation"])
    of_groups = (groups.T @ graph @ groups).tocsr().sorted_indices()
    return np.argsort(analyze_in_order(op, of_groups, ordering, 0)["permutation"])[groups.indices]


def analyze_in_pairs(
    op: str, sizes: csr_array, matched: np.ndarray, ordering: ArrayLike, max_entries: int
) -> tuple[analysis.Analysis, np.ndarray]:
    """The analysis of `sizes[rows]`, with the slots of `sizes`, and those rows.

    They exchange the two rows of each 2 x 2 pivot, which makes it two sound pivots for LU.
    """
    import scipy.sparse

    n, is_weak = len(matched), ~has_fair_pivot(sizes)
    unknowns, mates = _find_mates(matched, is_weak)
    is_pair = is_weak[mates]
    graph = analysis.graph_of(sizes) + scipy.sparse.eye_array(n, format="csr")
    pairs = _joined(n, unknowns[is_pair], mates[is_pair])
    turns = _turns(op, graph, pairs, ordering)
    turns[unknowns] = np.maximum(turns[unknowns], turns[mates])
    turns[mates[is_pair]] = turns[unknowns[is_pair]]
    is_second = np.isin(np.arange(n), unknowns)
    order = np.lexsort((is_second, turns))

    rows = np.arange(n)
    rows[unknowns[is_pair]], rows[mates[is_pair]] = mates[is_pair], unknowns[is_pair]
    # With the same neighbours, the two of a pair stay side by side in one supernode.
    blocks = (pairs @ (pairs.T @ graph @ pairs) @ pairs.T).tocsr()
    numbered = sizes.copy()
    numbered.data = np.arange(2, sizes.nnz + 2)
    padded = numbered[rows].maximum(blocks.sign().astype(int)).sorted_indices()
    found = analysis.analyze(padded, order, max_entries)
    return analysis.with_slots(found, padded.data - 2), rows
