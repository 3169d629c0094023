"""Dependence through many steps of a `scan` that all pass it on alike.

Dependence adds up, so two parts are followed apart: that on the first carry and on what the steps
share, and the response to one step's input, which for any other step is the same but shifted. Each is
followed only until it repeats.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jsparse._kernels.runtime.table import Shape
from jsparse._transforms.dependence import MOST_ENTRIES, Tangent, TooDenseError, linked, union

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Tangents = Sequence[Tangent | None]
# From the shared operands, the carry and a step's inputs, to the next carry and the outputs.
Step = Callable[[Tangents, Tangents, Tangents], Tangents]


def digest(values: Sequence[object]) -> bytes:
    """What two lists share if their values have the same dependence."""
    summary = hashlib.sha256()
    for place, x in enumerate(values):
        if isinstance(x, Tangent) and x.rows.nnz:
            rows = x.rows.sorted_indices()
            summary.update(
                np.concatenate([[place], rows.indptr, rows.indices], dtype=int).tobytes()
            )
    return summary.digest()


class _Orbit(NamedTuple):
    """The results of steps until they repeat, and which of those each step has."""

    results: list[Tangents]
    of_step: np.ndarray

    def stacked(self, i: int, size: int, columns: int) -> "csr_array":
        """The rows of result `i`, which has `size` elements, for each of the distinct steps in turn."""
        import scipy.sparse

        empty = scipy.sparse.csr_array((size, columns), dtype=bool)
        return scipy.sparse.vstack([getattr(x[i], "rows", empty) for x in self.results], "csr")


def _orbit(
    advance: Callable[[Tangents], Tangents], first: Tangents, carried: int, length: int, keep: bool
) -> _Orbit:
    """From the results of the `first` step on. Unless told to `keep` them, only the last has its carry."""
    results, seen = [first], {digest(first[:carried]): 0}
    steps, end = np.arange(length), length - 1
    while len(results) <= end:
        latest = advance(results[-1][:carried])
        if not keep:
            results[-1] = [*[None] * carried, *results[-1][carried:]]
        now = len(results)
        results.append(latest)
        before = seen.setdefault(digest(latest[:carried]), now)
        if before < now and end == length - 1:
            # Going on to where the last step falls in the cycle leaves that step's carry at hand.
            period = now - before
            end = now + (length - 1 - now) % period
            steps = np.where(steps <= end, steps, end - (end - steps) % period)
    return _Orbit(results, steps)


def _shifted(
    response: _Orbit, i: int, size: int, inputs: Tangent, width: int, *, last_only: bool
) -> "csr_array":
    """The rows of result `i` for every step or the last, from its response to `width` inputs a step."""
    length = len(response.of_step)
    distinct = response.stacked(i, size, width)
    counts = (
        np.diff(distinct.indptr[:: max(size, 1)])[response.of_step]
        if size
        else np.zeros(length, int)
    )
    repeats = np.ones(length, int) if last_only else length - np.arange(length)
    if counts @ repeats > MOST_ENTRIES:
        raise TooDenseError
    by_lag = distinct[(response.of_step[:, None] * size + np.arange(size)).ravel()].tocoo()
    lags, targets = np.divmod(by_lag.row.astype(int), max(size, 1))
    if last_only:
        return linked(inputs, targets, (length - 1 - lags) * width + by_lag.col, size)
    # An entry at some lag holds for the input of each step that leaves room for that lag.
    entries = np.repeat(np.arange(len(lags)), repeats[lags])
    sources = np.arange(len(entries)) - (np.cumsum(repeats[lags]) - repeats[lags])[entries]
    targets = (sources + lags[entries]) * size + targets[entries]
    return linked(inputs, targets, sources * width + by_lag.col[entries], length * size)


def follow_steps(
    step: Step,
    shared: Tangents,
    carry: Tangents,
    inputs: Tangents,
    length: int,
    shapes: Sequence[Shape],
) -> list[Tangent | None]:
    """The last carry and the stacked outputs. `shapes` are those of one step's results."""
    import scipy.sparse

    carried, sizes = len(carry), list(map(math.prod, shapes))
    no_shared, no_carry, no_inputs = ([None] * len(x) for x in (shared, carry, inputs))
    parts: list[list[csr_array]] = [[] for _ in shapes]

    if given := [x for x in (*shared, *carry) if x]:
        first = step(shared, carry, no_inputs)
        orbit = _orbit(lambda now: step(shared, now, no_inputs), first, carried, length, keep=False)
        for i, size in enumerate(sizes):
            if i >= carried:
                distinct = Tangent(orbit.stacked(i, size, given[0].rows.shape[1]))
                sources = (orbit.of_step[:, None] * size + np.arange(size)).ravel()
                parts[i].append(linked(distinct, np.arange(sources.size), sources, sources.size))
            elif last := orbit.results[-1][i]:
                parts[i].append(last.rows)

    for place, x in enumerate(inputs):
        if x is None or not (width := x.rows.shape[0] // length):
            continue
        unit = Tangent(scipy.sparse.eye_array(width, dtype=bool, format="csr"))
        first = step(
            no_shared, no_carry, [unit if j == place else None for j in range(len(inputs))]
        )
        response = _orbit(
            lambda now: step(no_shared, now, no_inputs), first, carried, length, keep=True
        )
        for i, size in enumerate(sizes):
            parts[i].append(_shifted(response, i, size, x, width, last_only=i < carried))
    return [union([rows for rows in part if rows.nnz]) for part in parts]
