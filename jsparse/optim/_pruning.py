"""Moving a sparse parameter's entries while it trains."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import as_dense, as_operand, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.construct import from_triplets
from jsparse._core.convert import in_format, with_blocks_of
from jsparse._core.coordinates import ravel, true_places, unravel
from jsparse._core.dtypes import working_floats
from jsparse._core.lookup import slots_of
from jsparse._core.values import cleaned, with_values
from jsparse._kernels.reductions.largest import Largest, magnitude_keys
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._ops.elementwise.binary import add
from jsparse._ops.searching.retain import retain

Params = TypeVar("Params")
State = TypeVar("State")
# A key for each cell where an entry could grow, which is 0 if the cell is taken, and a function
# from places among those keys to coords.
Candidates = tuple[jax.Array, Callable[[jax.Array], Any]]


def _ranking_keys(values: jax.Array, ndim: int) -> jax.Array:
    """Keys in the order of the magnitudes. A block's, along the axes after `ndim`, is their sum."""
    sizes = jnp.abs(working_floats(values))
    return magnitude_keys(sizes.sum(range(ndim, values.ndim)))


def _largest(keys: jax.Array, length: Any, k: jax.Array) -> jax.Array:
    """Flags at the `k` largest of the first `length` keys."""
    dtype = index_dtype([len(keys)])
    return Largest()(jnp.array([0, length], dtype), keys, k.astype(dtype))


def _has_few_cells(W: SparseArray) -> bool:
    """Whether listing every cell takes memory of the order of the capacity."""
    return math.prod(W._sparse_shape) <= 4 * W.capacity + 256


def _every_cell(key: jax.Array, W: SparseArray, scores: Any) -> Candidates:
    """All the cells, ranked by dense `scores` or at random."""
    shape = W._sparse_shape
    if scores is None:
        keys = jax.random.bits(key, (math.prod(shape),), "uint32") | 1
    else:
        keys = _ranking_keys(scores, len(shape)).ravel() + 1
    taken = jnp.where(W._mask(), ravel(W._coords(), shape, W.indices), -1)
    return scatter(keys, taken, 0), lambda cells: unravel(cells, shape)


def _random_cells(key: jax.Array, W: SparseArray) -> SparseArray:
    """A pattern with enough cells that `W` lacks for all its entries to move."""
    shape = W._sparse_shape
    dtype = W.indices.dtype
    if _has_few_cells(W):
        cells = jnp.stack(unravel(jnp.arange(math.prod(shape), dtype=dtype), shape), 1)
    else:
        size = (2 * W.capacity + 256, len(shape))
        cells = jax.random.randint(key, size, 0, np.array([shape], dtype), dtype)
    return from_triplets("prune_and_regrow", cells, jnp.zeros(len(cells)), shape)


def _some_cells(key: jax.Array, W: SparseArray, scores: Any) -> Candidates:
    """The cells that `scores` stores, and after those in rank, enough that are drawn at random."""
    draw_key, rank_key = jax.random.split(key)
    pool = _random_cells(draw_key, W)
    if scores is not None:
        pool = add(pool, scores._with_raw_values(jnp.zeros(scores.capacity)))
    # Random keys are never 0, and leave the top bit to the scored cells.
    keys = (jax.random.bits(rank_key, (pool.capacity,), "uint32") >> 1) | 1
    if scores is not None:
        scored = _ranking_keys(scores.values, 1)
        top_bit = np.array(1 << (8 * scored.dtype.itemsize - 1), scored.dtype)
        found = take(scored | top_bit, slots_of(scores, pool._coords()))
        keys = jnp.maximum(keys.astype(found.dtype), found)
    is_free = pool._mask() & (slots_of(W, pool._coords()) == W.capacity)
    return jnp.where(is_free, keys, 0), lambda slots: take(pool.indices, slots).T


def _candidates(key: jax.Array, W: SparseArray, scores: Any) -> Candidates:
    if isinstance(scores, SparseArray) or (scores is None and not _has_few_cells(W)):
        return _some_cells(key, W, scores)
    return _every_cell(key, W, scores)


def _grown(W: SparseArray, candidates: Candidates, count: jax.Array) -> SparseArray:
    """Stored zeros at the `count` best candidates, with the format and capacity of `W`."""
    keys, coords_of = candidates
    chosen = true_places(_largest(keys, len(keys), count), W.capacity, index_dtype([len(keys)]))
    indices = jnp.stack(list(coords_of(chosen)), 1)
    zeros = jnp.zeros(W.capacity, count.dtype)
    return from_triplets(
        "prune_and_regrow", indices, zeros, W._sparse_shape, mask=chosen >= 0, format=W.format
    )


@batched_jit
def _old_slots(W: SparseArray, key: jax.Array, scores: Any, fraction: Any) -> SparseArray:
    """The new pattern, whose values are each entry's slot in `W` plus 1, or 0 for a new one."""
    keys, coords_of = _candidates(key, W, scores)
    nnz = W._nnz()
    wanted = jnp.round(fraction * nnz.astype(float)).astype(nnz.dtype)
    free_cells = (keys != 0).sum(dtype=nnz.dtype)
    count = jnp.minimum(jnp.clip(wanted, 0, nnz), free_cells)

    grown = _grown(W, (keys, coords_of), count)
    numbered = W._with_raw_values(jnp.arange(1, W.capacity + 1, dtype=nnz.dtype))
    kept = retain(numbered, _largest(_ranking_keys(W.values, 1), nnz, nnz - count))
    moved = add(kept, grown, capacity=W.capacity)._indexed_by(W.indices.dtype)

    of_scores = scores.status if isinstance(scores, SparseArray) else statuses.HEALTHY
    of_fraction = statuses.unless((fraction >= 0) & (fraction <= 1), statuses.BAD_FRACTION)
    return moved._replace(status=statuses.combine(W.status, of_scores, of_fraction, moved.status))


@batched_jit
def _to_new_slots(moved: SparseArray, per_slot: jax.Array) -> jax.Array:
    return take(per_slot, moved.values - 1)


def _as_scores(W: SparseArray, scores: Any) -> Any:
    """`scores` with the sparse and dense axes of `W`, which for a BSR are its blocks'."""
    if scores is None:
        return None
    if not isinstance(scores, SparseArray):
        scores = as_dense("prune_and_regrow", "scores", scores)
    if scores.shape != W.shape:
        raise ValueError(f"prune_and_regrow: scores must have shape {W.shape}, got {scores.shape}.")
    if not isinstance(scores, SparseArray):
        return Batched(W._tiled(scores), len(W._shape))
    scores = with_blocks_of(W, scores)._as_blocks()
    if (scores.batch_shape, scores.sparse_ndim) != (W.batch_shape, W.sparse_ndim):
        raise ValueError(
            f"prune_and_regrow: scores must have the sparse axes of {W!r}, got {scores!r}."
        )
    return in_format(scores, "coo")


def _rewire(key: jax.Array, W: SparseArray, scores: Any, fraction: Any) -> SparseArray:
    """`_old_slots`, with a key for each member of a batch."""
    keys = Batched(jax.random.split(key, W.batch_shape), key.ndim) if W.batch_shape else key
    return _old_slots(W._as_blocks(), keys, _as_scores(W, scores), fraction)


def _moved_leaf(leaf: Any, W: SparseArray, moved: SparseArray) -> Any:
    """`leaf` in the new slots, if it has an item for each. It may be a history of such arrays."""
    shape = jnp.shape(leaf)
    rank = len(W.batch_shape)
    if shape[: rank + 1] == W.values.shape[: rank + 1] and len(shape) <= W.values.ndim:
        return _to_new_slots(moved, Batched(leaf, len(shape) - rank))
    if shape[1:] == W.values.shape:
        return _to_new_slots(moved, Batched(leaf, W.values.ndim - rank))
    return leaf


def _owner(path: tuple[Any, ...], parameters: dict[Any, Any]) -> Any:
    """The path of the parameter whose state is at `path`, or None."""
    # Optax keeps a parameter's state under a path that ends with the parameter's own. The lazy
    # optimisers add one more key.
    for start in range(len(path) + 1):
        for ending in (path[start:], path[start:-1]):
            if ending in parameters:
                return ending
    return None


def prune_and_regrow(
    key: jax.Array, W: Params, state: State, *, fraction: Any, scores: Any = None
) -> tuple[Params, State]:
    """One step of SET or RigL: drop the smallest entries, and store as many zeros elsewhere.

    A `BSR` moves whole blocks, which are ranked by the sum of their magnitudes.

    Args:
      key: A random key.
      W: A sparse parameter, or a pytree of parameters, each of whose sparse arrays takes the step.
      state: The state for `W` of `on_values` or a lazy optimiser, or None.
      fraction: The share of the entries to move, rounded to a whole number. It may be traced.
        No more move than there are absent cells.
      scores: Dense or sparse, shaped as `W`, such as its dense gradient. New entries go to the
        largest magnitudes where `W` had none. By default, or once the stored scores run out, they go
        to random places.

    Returns:
      `W` with the same dtype, format, capacity and `nnz`, and `state`, moved with the entries and zero
      for new ones.

    Raises:
      ValueError: `scores` has another shape or other sparse axes, or `fraction` is not a scalar from
        0 to 1. A traced one out of range makes `ok` false instead.
      TypeError: `W` has no sparse array.

    Examples:
      >>> W, scores = js.asarray([3., 1., 0., 0.]), jnp.array([9., 9., 1., 2.])
      >>> W, _ = js.optim.prune_and_regrow(jax.random.key(0), W, None, fraction=0.5, scores=scores)
      >>> W.coords[0].tolist(), W.values.tolist()
      ([0, 3], [3.0, 0.0])
    """
    op = "prune_and_regrow"
    fraction = as_operand(op, "fraction", fraction)
    if jnp.ndim(fraction) or (is_concrete(fraction) and not 0 <= to_numpy(fraction) <= 1):
        raise ValueError(f"{op}: fraction must be a scalar from 0 to 1, got {fraction}.")
    tree: Any
    with_paths, tree = jax.tree.flatten_with_path(W, lambda x: isinstance(x, SparseArray))
    parameters = dict(with_paths)
    if not any(isinstance(x, SparseArray) for x in parameters.values()):
        raise TypeError(f"{op}: W must be or hold a sparse array. Use js.top_k to make one.")
    all_scores = [None] * len(with_paths) if scores is None else tree.flatten_up_to(scores)
    moves = {}
    for i, (path, x) in enumerate(with_paths):
        if isinstance(x, SparseArray):
            moves[path] = _rewire(jax.random.fold_in(key, i), x, all_scores[i], fraction)

    def new_parameter(path: Any, x: Any) -> Any:
        if path not in moves:
            return x
        values = _moved_leaf(cleaned(x).values, x, moves[path])
        return x._from_blocks(with_values(moves[path], values))

    def new_state(path: Any, leaf: Any) -> Any:
        owner = _owner(path, parameters)
        return _moved_leaf(leaf, parameters[owner], moves[owner]) if owner in moves else leaf

    new_parameters = [new_parameter(path, x) for path, x in with_paths]
    return tree.unflatten(new_parameters), jax.tree.map_with_path(new_state, state)
