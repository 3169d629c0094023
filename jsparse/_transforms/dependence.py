"""How the elements of a primitive's results depend on those of its operands.

Only primitives that a derivative applies to tangents matter. Most of them move elements about,
which is followed by running them on the elements' numbers.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import bind
from jsparse._kernels.runtime.jaxprs import ELEMENTWISE

MOST_ENTRIES = 2**27


class TooDenseError(MemoryError):
    """Over `MOST_ENTRIES` derivatives could be non-zero."""


@dataclasses.dataclass(frozen=True)
class Tangent:
    """An array that depends on the input's tangent. `rows` has a sparse row of booleans for each element.

    Any other value is an array if it is the same for every input, and otherwise None.
    """

    rows: Any


def numbered(shape: Sequence[int]) -> np.ndarray:
    """Each element's number, which is its row in a `Tangent`."""
    return np.arange(math.prod(shape)).reshape(shape)


def linked(x: Tangent, targets: Any, sources: Any, size: int) -> Any:
    """Rows for `size` elements, of which each target depends on its source. -1 is none."""
    import scipy.sparse

    targets, sources = (y.ravel() for y in np.broadcast_arrays(targets, sources))
    real = (targets >= 0) & (sources >= 0)
    targets, sources = targets[real], sources[real]
    longest = np.zeros(size, int)
    np.maximum.at(longest, targets, np.diff(x.rows.indptr)[sources])
    if longest.sum() > MOST_ENTRIES:
        raise TooDenseError
    links = (np.ones(len(targets), bool), (targets, sources))
    return scipy.sparse.csr_array(links, (size, x.rows.shape[0])) @ x.rows


def copied(x: Tangent, sources: np.ndarray) -> Any:
    """Rows for an array whose elements are those of `x` with the numbers `sources`."""
    return linked(x, numbered(sources.shape), sources, sources.size)


def union(rows: Sequence[Any]) -> Tangent | None:
    return Tangent(sum(rows[1:], rows[0])) if rows else None


def _pooled(x: Tangent, shape: Sequence[int], axes: Sequence[int]) -> tuple[Tangent, np.ndarray]:
    """The unions along `axes`, and their numbers in an array that has size 1 there."""
    pools = numbered([1 if axis in axes else n for axis, n in enumerate(shape)])
    return Tangent(linked(x, pools, numbered(shape), pools.size)), pools


def _shapes(variables: Sequence[Any]) -> list[tuple[int, ...]]:
    return [x.aval.shape for x in variables]


def _on_numbers(eqn: Any, *operands: Any, **params: Any) -> list[np.ndarray]:
    """The equation run on the numbers of elements, in 64 bits so that they stay exact."""
    with jax.enable_x64(True):
        return [to_numpy(x) for x in bind(eqn, operands, **params)]


def pooled_all(tangents: Sequence[Tangent]) -> Tangent | None:
    """One element that depends on all the elements of these."""
    return union([linked(x, 0, np.arange(x.rows.shape[0]), 1) for x in tangents])


def spread(pool: Tangent | None, shape: Sequence[int]) -> Tangent | None:
    """An array whose elements all depend on what the one element of `pool` does."""
    return pool and Tangent(copied(pool, np.zeros(shape, int)))


def _everything(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    """Each element of the results depends on each element of the operands."""
    pool = pooled_all([x for x in operands if isinstance(x, Tangent)])
    return [spread(pool, shape) for shape in _shapes(eqn.outvars)]


def _bitcast(eqn: JaxprEqn, operands: Sequence[Tangent]) -> list[Tangent]:
    """A narrower dtype adds a last axis, and a wider one removes it."""
    before, after = map(numbered, _shapes([*eqn.invars, *eqn.outvars]))
    sources = before[..., None] if before.ndim < after.ndim else before
    targets = after[..., None] if after.ndim < before.ndim else after
    return [Tangent(linked(operands[0], targets, sources, after.size))]


def _elementwise(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    name = eqn.primitive.name
    (shape,) = _shapes(eqn.outvars)
    rows = []
    for i, (x, own) in enumerate(zip(operands, _shapes(eqn.invars), strict=True)):
        if isinstance(x, Tangent):
            sources = np.broadcast_to(numbered(own), shape)
            if name == "select_n" and isinstance(operands[0], np.ndarray):
                sources = np.where(operands[0] == i - 1, sources, -1)
            if name == "mul" and isinstance(operands[1 - i], np.ndarray):
                sources = np.where(operands[1 - i] != 0, sources, -1)
            rows.append(copied(x, sources))
    return [union(rows)]


def _moved(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    """For a primitive that copies elements. The operands after the first `count` are indices."""
    name = eqn.primitive.name
    shapes = _shapes(eqn.invars)
    count = {"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}.get(name, len(operands))
    indices = operands[count:]
    if any(isinstance(x, Tangent) for x in indices):
        return _everything(eqn, operands)
    params = {"fill_value": -1} if name == "gather" else {}
    is_known = all(x is not None for x in indices)
    if not is_known and count == 2:
        return _written_anywhere(eqn, operands[0], operands[1])
    results: list[list[Any]] = [[] for _ in eqn.outvars]
    for i, x in enumerate(operands[:count]):
        if not isinstance(x, Tangent):
            continue
        data = [
            numbered(shape) if j == i else np.full(shape, -1)
            for j, shape in enumerate(shapes[:count])
        ]
        if not is_known:  # Any place along the indexed axes may be read.
            x, pools = _pooled(x, shapes[0], _indexed_axes(eqn))
            data = [np.broadcast_to(pools, shapes[0])]
            indices = [np.zeros(y.aval.shape, y.aval.dtype) for y in eqn.invars[1:]]
        for rows, sources in zip(results, _on_numbers(eqn, *data, *indices, **params), strict=True):
            rows.append(copied(x, sources))
    return [union(rows) for rows in results]


def gathered(eqn: JaxprEqn, x: Tangent, columns: Sequence[np.ndarray | None]) -> Tangent:
    """For a `gather` that has these columns of indices, of which only some are known."""
    shape, index_shape = _shapes(eqn.invars)
    axes = zip(_indexed_axes(eqn), columns, strict=True)
    pooled, pools = _pooled(x, shape, [axis for axis, column in axes if column is None])
    zeros = np.zeros((*index_shape[:-1], 1), int)
    indices = np.concatenate([zeros if column is None else column for column in columns], -1)
    (sources,) = _on_numbers(eqn, np.broadcast_to(pools, shape), indices, fill_value=-1)
    return Tangent(copied(pooled, sources))


def _indexed_axes(eqn: Any) -> Sequence[int]:
    if eqn.primitive.name == "gather":
        return eqn.params["dimension_numbers"].start_index_map
    sizes = zip(eqn.invars[0].aval.shape, eqn.params["slice_sizes"], strict=True)
    return [axis for axis, (whole, part) in enumerate(sizes) if part < whole]


def _written_anywhere(eqn: Any, target: Any, updates: Any) -> list[Any]:
    """For an update at unknown indices, which may reach any element."""
    rows = [target.rows] if isinstance(target, Tangent) else []
    if isinstance(updates, Tangent):
        pool = Tangent(linked(updates, 0, np.arange(updates.rows.shape[0]), 1))
        rows.append(copied(pool, np.zeros(eqn.outvars[0].aval.shape, int)))
    return [union(rows)]


def _scattered(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    target, indices, updates = operands
    shape, _, given = _shapes(eqn.invars)
    if isinstance(indices, Tangent):
        return _everything(eqn, operands)
    if indices is None:
        return _written_anywhere(eqn, target, updates)

    def add(updates: jax.Array) -> jax.Array:
        dimensions, mode = eqn.params["dimension_numbers"], eqn.params["mode"]
        return jax.lax.scatter_add(np.zeros(shape), indices, updates, dimensions, mode=mode)

    # The transpose reads, for each update, the number of the element that it goes to.
    with jax.enable_x64(True):
        (counted,) = jax.linear_transpose(add, np.zeros(given))(numbered(shape) + 1.0)
    places = to_numpy(counted).astype(int) - 1
    kept = numbered(shape).ravel()
    rows = []
    if eqn.primitive.name == "scatter":
        kept[places[places >= 0]] = -1
    if isinstance(target, Tangent):
        rows.append(copied(target, kept))
    if isinstance(updates, Tangent):
        rows.append(linked(updates, places, numbered(given), kept.size))
    return [union(rows)]


def _summed(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    return [_pooled(operands[0], eqn.invars[0].aval.shape, eqn.params["axes"])[0]]


def _cumulative(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    numbers = np.moveaxis(numbered(eqn.invars[0].aval.shape), eqn.params["axis"], 0)
    if numbers.size * len(numbers) > 2 * MOST_ENTRIES:
        raise TooDenseError
    triangle = np.triu_indices if eqn.params["reverse"] else np.tril_indices
    targets, sources = triangle(len(numbers))
    return [Tangent(linked(operands[0], numbers[targets], numbers[sources], numbers.size))]


def _contracted(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    summed, batch = eqn.params["dimension_numbers"]

    def grouped(i: int, x: np.ndarray) -> np.ndarray:
        """An operand with one batch axis, one free axis and one summed axis."""
        free = [axis for axis in range(x.ndim) if axis not in (*batch[i], *summed[i])]
        groups = batch[i], free, summed[i]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose(*(axis for group in groups for axis in group)).reshape(sizes)

    numbers = [grouped(i, numbered(shape)) for i, shape in enumerate(_shapes(eqn.invars))]
    results = numbered([*numbers[0].shape[:2], numbers[1].shape[1]])
    rows = []
    for i, (x, other) in enumerate([operands, operands[::-1]]):
        if not isinstance(x, Tangent):
            continue
        targets = results.swapaxes(1, 2) if i else results
        if isinstance(other, np.ndarray) and not other.all():
            members, free, inner = grouped(1 - i, other).nonzero()
            sources = numbers[i][members, :, inner]
            rows.append(linked(x, targets[members, :, free], sources, results.size))
        else:
            pools = numbered([*numbers[i].shape[:2], 1])
            pooled = Tangent(linked(x, pools, numbers[i], pools.size))
            rows.append(linked(pooled, targets, pools, results.size))
    return [union(rows)]


def _convolved(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    """A filter with a single 1 for each output channel moves elements."""
    x, weights = operands
    shape, window = _shapes(eqn.invars)
    if isinstance(weights, Tangent):
        return _everything(eqn, operands)
    channels = eqn.params["dimension_numbers"].rhs_spec[0]
    taps = numbered([1 if axis == channels else n for axis, n in enumerate(window)])
    can_be_nonzero = np.ones(window, bool) if weights is None else weights != 0
    rows = []
    for tap in range(taps.size):
        picking = (taps == tap) & can_be_nonzero
        numbers = numbered(shape) + 1.0, picking.astype(float)
        (sources,) = _on_numbers(eqn, *numbers, preferred_element_type=None)
        rows.append(copied(x, sources.round().astype(int) - 1))
    return [union(rows)]


def _windows(eqn: JaxprEqn, shape: Sequence[int]) -> np.ndarray:
    """The numbers of the elements in each window, along a last axis, with -1 for padding."""
    options = eqn.params
    holes = [dilation - 1 for dilation in options.get("base_dilation", [1] * len(shape))]
    steps = options.get("window_dilation", [1] * len(shape))
    padding = [(*ends, gap) for ends, gap in zip(options["padding"], holes, strict=True)]
    with jax.enable_x64(True):
        numbers = to_numpy(jax.lax.pad(numbered(shape), np.int64(-1), padding))
    reach = [
        (n - 1) * step + 1 for n, step in zip(options["window_dimensions"], steps, strict=True)
    ]
    windows = np.lib.stride_tricks.sliding_window_view(numbers, reach)
    windows = windows[
        tuple(slice(None, None, step) for step in (*options["window_strides"], *steps))
    ]
    if windows.size > 2 * MOST_ENTRIES:
        raise TooDenseError
    return windows.reshape(*windows.shape[: len(shape)], -1)


def _over_windows(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """For a reduction of windows. A general one has several arrays, and then a start for each."""
    shapes, (result, *_) = _shapes(eqn.invars), _shapes(eqn.outvars)
    if not math.prod(result):
        return [None] * len(eqn.outvars)
    windows, targets = _windows(eqn, shapes[0]), numbered(result)[..., None]
    rows = [
        linked(x, targets, windows if shape else 0, targets.size)
        for x, shape in zip(operands, shapes, strict=True)
        if isinstance(x, Tangent)
    ]
    return [union(rows)] * len(eqn.outvars)


def _into_windows(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """For the gradient of a window's maximum, which may go to any of its elements."""
    if isinstance(operands[1], Tangent):
        return _everything(eqn, operands)
    source, shape = _shapes(eqn.invars)
    return [
        Tangent(
            linked(operands[0], _windows(eqn, shape), numbered(source)[..., None], math.prod(shape))
        )
    ]


def _mixed_along(
    x: Tangent, shape: Sequence[int], axes: Sequence[int], result: Sequence[int]
) -> Any:
    """Rows for a `result` whose elements depend on all those of `x` that differ only along `axes`."""
    pooled, pools = _pooled(x, shape, [axis % len(shape) for axis in axes])
    return copied(pooled, np.broadcast_to(pools, result))


def _transformed(eqn: JaxprEqn, operands: Sequence[Tangent]) -> list[Tangent]:
    (shape,), (result,) = _shapes(eqn.invars), _shapes(eqn.outvars)
    axes = range(-len(eqn.params["fft_lengths"]), 0)
    return [Tangent(_mixed_along(operands[0], shape, axes, result))]


def _solved(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """For a dense solve, whose last operand has right-hand sides that do not mix."""
    *matrix, b = operands
    if any(isinstance(x, Tangent) for x in matrix):
        return _everything(eqn, operands)
    (shape,) = _shapes(eqn.outvars)
    axis = -2 if eqn.params.get("left_side", True) else -1
    return [Tangent(_mixed_along(b, shape, [axis], shape))]


_MOVES = """reshape squeeze broadcast_in_dim transpose rev slice pad concatenate split stack unstack tile
    gather dynamic_slice dynamic_update_slice"""
_RULES: dict[str, Callable[..., list[Any]]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(_MOVES.split(), _moved),
    **dict.fromkeys(["scatter", "scatter-add", "scatter-sub"], _scattered),
    "bitcast_convert_type": _bitcast,
    "reduce_sum": _summed,
    "cumsum": _cumulative,
    "dot_general": _contracted,
    "conv_general_dilated": _convolved,
    **dict.fromkeys(["reduce_window", "reduce_window_sum", "select_and_gather_add"], _over_windows),
    "select_and_scatter_add": _into_windows,
    "fft": _transformed,
    **dict.fromkeys(["triangular_solve", "tridiagonal_solve"], _solved),
}


def propagate(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    """The results of an equation that has a `Tangent`. With no rule, all depend on everything."""
    return _RULES.get(eqn.primitive.name, _everything)(eqn, operands)
