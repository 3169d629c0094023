"""An order of a matrix's rows and columns that suits equal blocks of rows."""

import importlib.util
from typing import Any

import numpy as np

from jsparse._core.arguments import as_int, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import to_format
from jsparse._kernels.factor.analysis import graph_of
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now
from jsparse._ops.linear_algebra.times_dense import is_matrix
from jsparse.sharding._plan import share_of

# Rows are swapped until no part has more than this many times the mean number of entries.
_BALANCE = 1.05
_MOST_SWAPPING_PASSES = 16  # For each part.


def _by_metis(graph: Any, parts: int) -> np.ndarray:
    import pymetis

    leaves = (x.astype(pymetis.zero_copy_dtype()) for x in (graph.indptr, graph.indices))
    return np.array(pymetis.part_graph(parts, pymetis.CSRAdjacency(*leaves))[1])


def _assigned(order: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's part, if row `order[i]` gets `labels[i]`."""
    return labels[np.argsort(order)]


def _by_degree(entries: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The fullest rows first, dealt to the parts in turn."""
    turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
    back_and_forth = np.lexsort((np.where(turns % 2, -labels, labels), turns))
    return _assigned(np.argsort(-entries, kind="stable"), labels[back_and_forth])


def _gain_of_moving(graph: Any, part: np.ndarray, rows: np.ndarray, target: int) -> np.ndarray:
    """How many fewer edges are cut if one of `rows`, which share a part, moves to `target`."""
    return graph[rows] @ ((part == target).astype(float) - (part == part[rows[0]]))


def _balance_rows(graph: Any, part: np.ndarray, sizes: np.ndarray) -> None:
    """Move the rows that cost the least to move, until each part has its size."""
    while (excess := np.bincount(part, minlength=len(sizes)) - sizes).any():
        source, target = excess.argmax(), excess.argmin()
        rows = np.flatnonzero(part == source)
        # Half at a time, so that later rows can follow their neighbours.
        count = (min(excess[source], -excess[target]) + 1) // 2
        best_first = np.argsort(-_gain_of_moving(graph, part, rows, target), kind="stable")
        part[rows[best_first[:count]]] = target


def _balance_entries(graph: Any, part: np.ndarray, entries: np.ndarray, parts: int) -> None:
    """Swap full rows of the fullest part for sparse rows of the emptiest, while that helps."""
    used = part.max() + 1
    for _ in range(_MOST_SWAPPING_PASSES * parts):
        loads = np.bincount(part, entries, used)
        source = loads.argmax()
        if loads[source] <= _BALANCE * loads.sum() / parts:
            return
        for target in np.argsort(loads)[:-1]:
            if _swap(graph, part, entries, source, target, (loads[source] - loads[target]) / 2):
                break
        else:
            return


def _swap(
    graph: Any, part: np.ndarray, entries: np.ndarray, source: Any, target: Any, most: float
) -> bool:
    """Shift up to `most` entries from `source` to `target` by swaps. False if none would."""
    given, taken = np.flatnonzero(part == source), np.flatnonzero(part == target)
    typical = np.median(entries[taken])
    given = given[(entries[given] > entries[taken].min()) & (entries[given] - typical <= most)]
    if not len(given):
        return False
    # First come the rows that cut the fewest edges for each entry that they shift.
    typical_shifts = np.maximum(entries[given] - typical, 0.5)
    worth = (_gain_of_moving(graph, part, given, target) - 1) / typical_shifts
    given = given[np.argsort(-worth, kind="stable")][: len(taken)]
    sparsest_first = np.lexsort((-_gain_of_moving(graph, part, taken, source), entries[taken]))
    taken = taken[sparsest_first][: len(given)]
    shifts = entries[given] - entries[taken]
    chosen = (shifts > 0) & (np.cumsum(np.maximum(shifts, 0)) <= most)
    part[given[chosen]], part[taken[chosen]] = target, source
    return bool(chosen.any())


def _cost(matrix: Any, part: np.ndarray, parts: int) -> tuple[float, int]:
    """The imbalance, if it matters, and then the rows that the parts need from each other."""
    readers = np.repeat(part, np.diff(matrix.indptr)).astype(np.int64)
    fullest = np.bincount(readers).max() * parts / matrix.nnz
    remote = readers != part[matrix.indices]
    needed = (readers * len(part) + matrix.indices)[remote]
    return max(fullest, 1.05 * _BALANCE), len(np.unique(needed))


def _in_order(matrix: Any, part: np.ndarray, parts: int) -> np.ndarray:
    """The rows by part. Those that the same parts need lie together, and so travel as one run."""
    readers = np.repeat(part, np.diff(matrix.indptr))
    remote = readers != part[matrix.indices]
    first, last = np.full(len(part), parts), np.full(len(part), -1)
    np.minimum.at(first, matrix.indices[remote], readers[remote])
    np.maximum.at(last, matrix.indices[remote], readers[remote])
    return np.lexsort((last, first, part))


def _parts_of(matrix: Any, parts: int) -> np.ndarray:
    """Each row's part: the best of a few splits, each brought to the right sizes and balanced."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    graph = graph_of(matrix)
    entries = np.diff(matrix.indptr)
    labels = np.arange(len(entries)) // share_of(len(entries), parts)
    sizes = np.bincount(labels)
    splits = [labels.copy(), _by_degree(entries, labels)]
    if graph.nnz and importlib.util.find_spec("pymetis"):
        splits.append(_by_metis(graph, len(sizes)))
    else:
        splits.append(_assigned(reverse_cuthill_mckee(graph, symmetric_mode=True), labels))
    for part in splits:
        _balance_rows(graph, part, sizes)
        _balance_entries(graph, part, entries, parts)
    return min(splits, key=lambda part: _cost(matrix, part, parts))


def partition(A: SparseArray, parts: int) -> np.ndarray:
    """A permutation `p` for which `shard_rows(A[p][:, p], ...)` is balanced and needs little traffic.

    It runs on the host, with METIS if the extra `metis` is installed, and otherwise from the reverse
    Cuthill-McKee or degree order. Balance comes first. With several processes, compute it on one.

    Args:
      A: A square matrix with a concrete pattern, which need not be symmetric.
      parts: The number of devices. Each gets `ceil(rows / parts)` rows, while they last.

    Returns:
      A NumPy vector of integers: the old row at each new place. Features go in as `x[p]`, and results
      come back as `y[np.argsort(p)]`.

    Raises:
      ValueError: `A` is not one square matrix, or `parts` is less than 1.
      TypeError: The pattern is traced.

    Examples:
      >>> A = js.diags([1., 1.], [-2, 2], shape=(4, 4))
      >>> sorted(np.sort(js.sharding.partition(A, 2).reshape(2, 2)).tolist())
      [[0, 2], [1, 3]]
    """
    import scipy.sparse

    op = "partition"
    A, parts = as_sparse(op, A, "A"), as_int(op, "parts", parts)
    if not is_matrix(A) or A.batch_shape or A.shape[0] != A.shape[1]:
        raise ValueError(f"{op}: A must be one square matrix with no dense axes, got {A!r}.")
    if parts < 1:
        raise ValueError(f"{op}: parts must be 1 or more, got {parts}.")
    if not is_concrete(A._pattern()):
        raise TypeError(f"{op}: the pattern of A is traced. Call partition outside jit.")
    with run_now():
        pattern = to_format(A.check()._with_raw_values(np.ones(A.capacity, bool)), "csr")
    indptr, indices = map(to_numpy, pattern._index_leaves)
    nnz = indptr[-1]
    dtype = index_dtype(A.shape)
    if not nnz or parts == 1:
        return np.arange(len(A), dtype=dtype)
    matrix = scipy.sparse.csr_array((np.ones(nnz, bool), indices[:nnz], indptr), A.shape)
    return _in_order(matrix, _parts_of(matrix, parts), parts).astype(dtype)
