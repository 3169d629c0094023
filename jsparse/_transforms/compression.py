"""Which columns and rows of a sparse derivative can share a product.

A forward product gives the sum of the columns of one colour, and a reverse product that of the rows of
one colour. An entry can be read from a sum to which nothing else adds at its place. Several greedy
colourings are tried, and the one with the fewest products is kept.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jsparse._kernels.graph.colouring import colour_columns, colour_stars

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_FIRST_LIMIT = 63  # Sets of so many colours take one word.
# With more pairs of entries that share a row, a column's conflicts are only estimated.
_MOST_PAIRS = 1 << 25


class Colouring(NamedTuple):
    """The colour of each column and each row, or -1 for one that is in no product."""

    columns: np.ndarray
    rows: np.ndarray

    @property
    def counts(self) -> tuple[int, int]:
        """The forward and the reverse products."""
        return _count(self.columns), _count(self.rows)


def is_alone(lines: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """For entries in these lines and of these colours, whether each has a colour that no other in its line has."""
    keys = lines.astype(np.int64) * (_count(colours) + 1) + (colours + 1)
    return (np.bincount(keys)[keys] == 1) & (colours >= 0)


def is_symmetric(pattern: "csr_array") -> bool:
    return pattern.shape[0] == pattern.shape[1] and not (pattern != pattern.T).nnz


def _none(size: int) -> np.ndarray:
    return np.full(size, -1, np.int32)


def _count(colours: np.ndarray) -> int:
    return int(colours.max(initial=-1)) + 1


def _largest_first(degrees: np.ndarray) -> np.ndarray:
    return np.argsort(-degrees, kind="stable")


def _conflicts(pattern: "csc_array", lengths: np.ndarray) -> np.ndarray:
    """How many columns share a row with each, given the `lengths` of the rows."""
    if lengths @ lengths > _MOST_PAIRS:
        return lengths @ pattern
    return np.diff((pattern.T @ pattern).indptr)


def _of_columns(pattern: "csr_array", limit: int) -> np.ndarray | None:
    """Colours, at most `limit`, from which every entry can be read by its column."""
    lengths = np.diff(pattern.indptr).astype(np.int64)
    if (least := lengths.max(initial=0)) > limit:
        return None
    if not least:
        return _none(pattern.shape[1])
    by_columns = pattern.tocsc()
    best = colour_columns(by_columns, np.arange(pattern.shape[1]), limit)
    limit = limit if best is None else _count(best) - 1
    if limit < least:
        return best
    better = colour_columns(by_columns, _largest_first(_conflicts(by_columns, lengths)), limit)
    return best if better is None else better


def _with_long_rows_reversed(pattern: "csr_array", limit: int) -> Iterator[Colouring]:
    """The rows above some length are read in reverse, and the others forward."""
    lengths = np.diff(pattern.indptr)
    # One cut at each power of two that parts some rows from others, and one below all.
    classes = np.ceil(np.log2(np.maximum(lengths, 0.5)))
    for cut in np.unique(classes[lengths > 0])[::-1]:
        is_long = classes >= cut
        if (columns := _of_columns(pattern[~is_long], limit - 1)) is None:
            continue
        if (colours := _of_columns(pattern[is_long].T.tocsr(), limit - _count(columns))) is None:
            continue
        rows = _none(len(lengths))
        rows[is_long] = colours
        limit = _count(columns) + _count(colours) - 1
        yield Colouring(columns, rows)


def _star_colourings(graph: "csr_array", limit: int) -> Iterator[np.ndarray]:
    for order in (np.arange(graph.shape[0]), _largest_first(np.diff(graph.indptr))):
        if (colours := colour_stars(graph, order, limit)) is not None:
            yield colours


def _without_idle_colours(pattern: "csr_array", colours: np.ndarray) -> np.ndarray:
    """A star colouring of a symmetric pattern, less the colours from which nothing need be read."""
    rows, columns = pattern.tocoo().coords
    from_column = is_alone(rows, colours[columns])
    from_row = is_alone(columns, colours[rows])
    is_used = np.zeros(_count(colours), bool)
    is_used[colours[columns[(from_column & ~from_row) | (rows == columns)]]] = True
    # What is left can be read from either end, so it is read from the lower colour.
    ends = np.stack([colours[rows], colours[columns]])
    is_used[ends.min(0)[~is_used[ends].any(0)]] = True
    return np.where(is_used, np.cumsum(is_used) - 1, -1)[colours].astype(np.int32)


def _by_bipartite_stars(pattern: "csr_array", limit: int) -> Iterator[Colouring]:
    """From star colourings of the graph in which each column is joined to its rows."""
    import scipy.sparse

    n = pattern.shape[1]
    graph = scipy.sparse.block_array([[None, pattern.T], [pattern, None]], format="csr")
    is_row = np.arange(graph.shape[0]) >= n
    for colours in _star_colourings(graph, limit + 2):
        # A colour of columns is another product than the same colour of rows.
        kept = _without_idle_colours(graph, np.where(is_row, colours + _count(colours), colours))
        columns, rows = kept[:n], kept[n:]
        yield Colouring(columns, np.where(rows < 0, -1, rows - _count(columns)))


def _fewest(*methods: Callable[[int], Iterator[Colouring]]) -> Colouring:
    """The best that these give within a limit. That grows, so none spends long on a hopeless pattern."""
    limit, best = _FIRST_LIMIT, None
    while best is None:
        for method in methods:
            for colouring in method(limit):
                if sum(colouring.counts) <= limit:
                    best, limit = colouring, sum(colouring.counts) - 1
        limit = 4 * limit + 3
    return best


def _forward_alone(pattern: "csr_array", limit: int) -> Iterator[Colouring]:
    if (columns := _of_columns(pattern, limit)) is not None:
        yield Colouring(columns, _none(pattern.shape[0]))


def colour_forward(pattern: "csr_array") -> Colouring:
    """With no reverse product."""
    return _fewest(lambda limit: _forward_alone(pattern, limit))


def colour_both_ways(pattern: "csr_array") -> Colouring:
    """With reverse products too, if that makes fewer in all."""
    # The products must hold as many numbers as there are entries.
    least = pattern.nnz / max(*pattern.shape, 1)

    def with_reverse(limit: int) -> Iterator[Colouring]:
        if limit < max(least, 1):
            return
        yield from _with_long_rows_reversed(pattern, limit)
        for rows, columns in _with_long_rows_reversed(pattern.T.tocsr(), limit):
            yield Colouring(columns, rows)
        yield from _by_bipartite_stars(pattern, limit)

    best = _fewest(lambda limit: _forward_alone(pattern, limit), with_reverse)
    forward, reverse = best.counts
    # Forward products are the cheaper, and a symmetric pattern can have either.
    return (
        Colouring(best.rows, best.columns) if reverse > forward and is_symmetric(pattern) else best
    )


def colour_symmetric(pattern: "csr_array") -> Colouring:
    """With no reverse product, for a symmetric matrix, in which the sums of columns are those of rows too."""
    import scipy.sparse

    graph = (scipy.sparse.triu(pattern, 1) + scipy.sparse.tril(pattern, -1)).tocsr()

    def by_stars(limit: int) -> Iterator[Colouring]:
        for colours in _star_colourings(graph, limit + 1):
            yield Colouring(_without_idle_colours(pattern, colours), _none(len(colours)))

    return _fewest(lambda limit: _forward_alone(pattern, limit), by_stars)
