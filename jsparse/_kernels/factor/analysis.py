"""The symbolic analysis of a factorisation, on the host: from a pattern to its `Supernodes`."""

import ctypes
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.runtime import cpu, direct

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# By name: the `permutation`, and the `counts` of the factor's columns. Unless the factor is too large,
# also the `order` of elimination, which fills in the same, the arrays of `Supernodes` up to
# `in_parent`, and for each entry of A + A.T + I on or below the diagonal, its place `in_panel`, its
# `entry_rows` and `entry_columns`, and the `slots` and `mirrors` that hold it and its transpose, or -1.
Analysis = dict[str, np.ndarray]

# The most cells of the fronts that plain JAX takes in one step.
_CELLS_AT_ONCE = 2**22


def analyze(matrix: "csr_array", permutation: np.ndarray | None, entry_limit: int) -> Analysis:
    """Analyse a canonical SciPy CSR matrix, by default in minimum degree order.

    A factor with more entries than `entry_limit` is only counted.
    """
    if not matrix.shape[0] or not cpu.in_use():
        return _in_python(matrix, permutation, entry_limit)
    arrays = [matrix.indptr, matrix.indices, permutation]
    pointers = [x if x is None else np.ascontiguousarray(x, np.int32).ctypes for x in arrays]
    task = f"analyse a matrix with {matrix.nnz} entries"
    limit = ctypes.c_int64(entry_limit)
    found = direct.collect("jsparse_analyze", task, matrix.shape[0], *pointers, limit)
    return {name: array.view(np.int32) for name, array in found.items()}


def graph_of(matrix: "csr_array") -> "csr_array":
    """The pattern of `matrix + matrix.T` without its diagonal, as ones."""
    import scipy.sparse

    leaves = (np.ones(matrix.nnz), matrix.indices, matrix.indptr)
    ones = scipy.sparse.csr_array(leaves, matrix.shape)
    lower = scipy.sparse.tril(ones + ones.T, -1).sign()
    return (lower + lower.T).tocsr()


def _minimum_degree(graph: "csr_array") -> np.ndarray:
    """SuperLU's ordering, which SciPy gives only with a factorisation. This one drops all it can."""
    import scipy.sparse.linalg

    dominant = (graph + scipy.sparse.diags_array(2 * graph.sum(1) + 1)).tocsc()
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    return np.argsort(scipy.sparse.linalg.spilu(dominant, drop_tol=1, **options).perm_c)


def _elimination_tree(graph: "csr_array") -> list[int]:
    """Each column's parent, or n for a root, by Liu's algorithm."""
    n = graph.shape[0]
    indices = graph.indices.tolist()
    parents, ancestors = [n] * n, [n] * n
    for j, (start, end) in enumerate(itertools.pairwise(graph.indptr.tolist())):
        for i in indices[start:end]:
            while i < j:
                parents[i] = min(parents[i], j)
                ancestors[i], i = j, ancestors[i]
    return parents


def _postorder(graph: "csr_array") -> tuple[np.ndarray, np.ndarray]:
    """The columns with each subtree of the elimination tree in a run, and their parents then, or n."""
    n = graph.shape[0]
    parents = _elimination_tree(graph)
    children: list[list[int]] = [[] for _ in range(n + 1)]
    for j, parent in enumerate(parents):
        children[parent].append(j)
    stack = [n]
    visited = []
    while stack:
        node = stack.pop()
        visited.append(node)
        stack += children[node]
    with_root = np.array(visited[::-1])
    order = with_root[:-1]
    new_number = np.argsort(with_root)
    return order, new_number[np.array(parents, int)[order]]


def _column_rows(graph: "csr_array", parents: np.ndarray) -> Iterator[set[int]]:
    """Yield the rows below the diagonal of each column of the factor, as a set that is then reused."""
    indices = graph.indices.tolist()
    inherited: dict[int, set[int]] = {}
    for j, (start, end) in enumerate(itertools.pairwise(graph.indptr.tolist())):
        rows = inherited.pop(j, set())
        rows.discard(j)
        rows.update(i for i in indices[start:end] if i > j)
        yield rows
        smaller, larger = sorted([rows, inherited.get(parents[j], set())], key=len)
        larger |= smaller
        inherited[parents[j]] = larger


def _in_python(matrix: "csr_array", permutation: np.ndarray | None, entry_limit: int) -> Analysis:
    """What the C++ does, but that a supernode stores no zeros."""
    n = matrix.shape[0]
    graph = graph_of(matrix)
    if permutation is None:
        permutation = _minimum_degree(graph) if n else np.zeros(0, int)
    postorder, parents = _postorder(graph[permutation][:, permutation])
    order = permutation[postorder]
    graph = graph[order][:, order]
    counts = np.array([len(rows) + 1 for rows in _column_rows(graph, parents)], int)
    found = {"permutation": permutation, "counts": counts}
    if counts.sum() <= entry_limit:
        found |= {"order": order, **_find_supernodes(graph, parents, counts)}
        found |= _find_entries(matrix, graph, found)
    return {name: x.astype(np.int32) for name, x in found.items()}


def _row_keys(row_starts: np.ndarray, rows: np.ndarray, n: int) -> np.ndarray:
    """A rising number for each entry of a compressed pattern, `n * run + row`, to search in."""
    return np.repeat(np.arange(len(row_starts) - 1), np.diff(row_starts)) * n + rows


def _find_supernodes(graph: "csr_array", parents: np.ndarray, counts: np.ndarray) -> Analysis:
    """Join each column to the one before, if it is that one's parent and has the same rows."""
    n = len(counts)
    begins = np.ones(n + 1, bool)
    begins[1:n] = (parents[:-1] != np.arange(1, n)) | (counts[:-1] != counts[1:] + 1)
    columns = np.flatnonzero(begins)
    owners = np.append(np.cumsum(begins[:n]) - 1, -1)
    listed = (
        [j, *sorted(rows)] for j, rows in enumerate(_column_rows(graph, parents)) if begins[j]
    )
    rows = np.fromiter(itertools.chain.from_iterable(listed), int)
    heights = counts[columns[:-1]]
    last_columns = columns[1:] - 1
    above = owners[parents[last_columns]]
    row_starts = np.append(0, np.cumsum(heights))
    parent_of_row = np.repeat(above, heights)
    in_rows = np.searchsorted(_row_keys(row_starts, rows, n), parent_of_row * n + rows)
    in_parent = in_rows - row_starts[parent_of_row]
    return dict(
        columns=columns, parents=above, row_starts=row_starts, rows=rows, in_parent=in_parent
    )


def _find_entries(matrix: "csr_array", graph: "csr_array", found: Analysis) -> Analysis:
    """Where the matrix's own entries are, in the panels and in its slots."""
    import scipy.sparse

    n = graph.shape[0]
    order, row_starts = found["order"], found["row_starts"]
    columns, rows = scipy.sparse.triu(graph + scipy.sparse.eye_array(n), format="csr").nonzero()
    owners = np.searchsorted(found["columns"], columns, "right") - 1
    in_rows = np.searchsorted(_row_keys(row_starts, found["rows"], n), owners * n + rows)
    before = (columns - found["columns"][owners]) * np.diff(row_starts)[owners]
    stored = np.append(_row_keys(matrix.indptr, matrix.indices, n), n * n)

    def slots(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        keys = order[i].astype(int) * n + order[j]
        places = np.searchsorted(stored, keys)
        return np.where(stored[places] == keys, places, -1)

    return {
        "entry_starts": np.searchsorted(owners, np.arange(len(row_starts))),
        "entry_rows": rows,
        "entry_columns": columns,
        "in_panel": before + in_rows - row_starts[owners],
        "slots": slots(rows, columns),
        "mirrors": slots(columns, rows),
    }


def with_slots(found: Analysis, sources: np.ndarray) -> Analysis:
    """`found`, for a matrix whose entries are at the slots `sources` of another, or at -1 if it lacks them."""
    sources = np.append(sources, -1)
    return found | {name: sources[found[name]] for name in {"slots", "mirrors"} & set(found)}


def sizes_of(found: Analysis) -> tuple[np.ndarray, np.ndarray]:
    """The supernodes' widths and heights."""
    return np.diff(found["columns"]).astype(int), np.diff(found["row_starts"]).astype(int)


def _schedule(
    parents: np.ndarray, widths: np.ndarray, below: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[tuple[int, int, int], ...]]:
    """The `queue`, `queue_starts` and `buckets` of `Supernodes`."""
    heights = [0] * (len(parents) + 1)
    for node, parent in enumerate(parents.tolist()):
        if heights[parent] <= heights[node]:
            heights[parent] = heights[node] + 1
    levels = np.array(heights[:-1], int)
    scales = np.ceil(np.log2(np.maximum(np.maximum(widths, below), 8)))
    used, bucket_of = np.unique(scales, return_inverse=True)
    buckets = []
    for bucket in range(len(used)):
        members = bucket_of == bucket
        width, rows_below = int(widths[members].max()), int(below[members].max())
        # With a level's mean count at once, padding at most doubles the work.
        mean = int(members.sum()) // len(np.unique(levels[members]))
        fitting = max(1, _CELLS_AT_ONCE // (width + rows_below) ** 2)
        at_once = min(mean, fitting)
        buckets.append((at_once, width, rows_below))
    keys = levels * len(used) + bucket_of
    starts = np.append(0, np.cumsum(np.bincount(keys, minlength=heights[-1] * len(used))))
    return np.argsort(keys, kind="stable"), starts, tuple(buckets)


def supernodes_of(found: Analysis) -> Supernodes:
    """The layout of the factor that an analysis found, with NumPy arrays for leaves."""
    widths, heights = sizes_of(found)
    panel_starts = np.append(0, np.cumsum(widths * heights))
    within = np.arange(len(found["order"])) - np.repeat(found["columns"][:-1], widths)
    queue, queue_starts, buckets = _schedule(found["parents"], widths, heights - widths)
    first_places = panel_starts[:-1]
    arrays = {
        "columns": found["columns"],
        "row_starts": found["row_starts"],
        "panel_starts": panel_starts,
        "entry_starts": found["entry_starts"],
        "parents": found["parents"],
        "rows": found["rows"],
        "in_parent": found["in_parent"],
        "places": np.repeat(first_places, np.diff(found["entry_starts"])) + found["in_panel"],
        "entry_rows": found["entry_rows"],
        "entry_columns": found["entry_columns"],
        "diagonal": np.repeat(first_places, widths) + within * np.repeat(heights + 1, widths),
        "queue": queue,
        "queue_starts": queue_starts,
    }
    leaves: dict[str, Any] = {name: x.astype(np.int32, copy=False) for name, x in arrays.items()}
    return Supernodes(**leaves, size=int(panel_starts[-1]), buckets=buckets)
