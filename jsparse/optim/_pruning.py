"""Moving a sparse parameter's entries while it trains."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import as_dense, as_operand, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.construct import from_triplets
from jsparse._core.convert import in_format, with_blocks_of
from jsparse._core.coordinates import ravel, unravel
from jsparse._core.lookup import slots_of
from jsparse._core.values import cleaned, with_values
from jsparse._kernels.jax_compat import is_concrete
from jsparse._kernels.largest import Largest, magnitude_keys
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import accumulator, scatter, take
from jsparse._kernels.selection import Retain
from jsparse._ops.elementwise.binary import add
from jsparse._ops.searching.retain import retain


def _keys(values: jax.Array, ndim: int) -> jax.Array:
    """Keys in the order of the magnitudes. A block's, along the axes after `ndim`, is their sum."""
    sizes = jnp.abs(values.astype(accumulator(jnp.exp(values[:0]).dtype)))
    return magnitude_keys(sizes.sum(range(ndim, values.ndim)))


def _largest(keys: jax.Array, length: Any, k: jax.Array) -> jax.Array:
    """Flags at the `k` largest of the first `length` keys."""
    dtype = index_dtype([len(keys)])
    return Largest()(jnp.array([0, length], dtype), keys, k.astype(dtype))


def _every_cell(key: jax.Array, W: SparseArray, scores: Any) -> tuple[jax.Array, Any]:
    shape = W._sparse_shape
    if scores is None:
        keys = jax.random.bits(key, (math.prod(shape),), "uint32") | 1
    else:
        keys = _keys(scores, len(shape)).ravel() + 1
    taken = jnp.where(W._mask(), ravel(W._coords(), shape, W.indices), -1)
    return scatter(keys, taken, 0), lambda cells: unravel(cells, shape)


def _some_cells(key: jax.Array, W: SparseArray, scores: Any) -> tuple[jax.Array, Any]:
    """The cells that `scores` stores, and after those in rank, enough that are drawn at random."""
    shape, dtype = W._sparse_shape, W.indices.dtype
    draw, rank = jax.random.split(key)
    if math.prod(shape) <= 4 * W.capacity + 256:
        cells = jnp.stack(unravel(jnp.arange(math.prod(shape), dtype=dtype), shape), 1)
    else:
        size = (2 * W.capacity + 256, len(shape))
        cells = jax.random.randint(draw, size, 0, np.array([shape], dtype), dtype)
    pool = from_triplets("prune_and_regrow", cells, jnp.zeros(len(cells)), shape)
    if scores is not None:
        scored = _keys(scores.values, 1)
        pool = add(pool, scores._with_raw_values(jnp.zeros(scores.capacity)))
    keys = jax.random.bits(rank, (pool.capacity,), "uint32") >> 1 | 1
    if scores is not None:
        top_bit = np.array(1 << 8 * scored.dtype.itemsize - 1, scored.dtype)
        found = take(scored | top_bit, slots_of(scores, pool._coords()))
        keys = jnp.maximum(keys.astype(found.dtype), found)
    is_free = pool._mask() & (slots_of(W, pool._coords()) == W.capacity)
    return jnp.where(is_free, keys, 0), lambda slots: take(pool.indices, slots).T


@batched_jit
def _old_slots(W: SparseArray, key: jax.Array, scores: Any, fraction: Any) -> SparseArray:
    """The new pattern, whose values are each entry's slot in `W` plus 1, or 0 for a new one."""
    is_small = math.prod(W._sparse_shape) <= 4 * W.capacity + 256
    is_dense = is_small if scores is None else not isinstance(scores, SparseArray)
    # A cell that W has already is a candidate with key 0.
    keys, coords_of = (_every_cell if is_dense else _some_cells)(key, W, scores)
    nnz = W._nnz()
    count = jnp.clip(jnp.round(fraction * nnz.astype(float)).astype(nnz.dtype), 0, nnz)
    count = jnp.minimum(count, (keys != 0).sum(dtype=nnz.dtype))

    candidates = Pattern(
        (jnp.arange(len(keys), dtype=index_dtype([len(keys)]))[:, None],), keys.shape
    )
    chosen = (
        Retain(capacity=W.capacity).plan((candidates, _largest(keys, len(keys), count))).payload
    )
    indices, zeros = jnp.stack(list(coords_of(chosen)), 1), jnp.zeros(W.capacity, nnz.dtype)
    grown = from_triplets(
        "prune_and_regrow", indices, zeros, W._sparse_shape, mask=chosen >= 0, format=W.format
    )
    numbered = W._with_raw_values(jnp.arange(1, W.capacity + 1, dtype=nnz.dtype))
    kept = retain(numbered, _largest(_keys(W.values, 1), nnz, nnz - count))
    moved = add(kept, grown, capacity=W.capacity)._indexed_by(W.indices.dtype)
    status = statuses.unless((fraction >= 0) & (fraction <= 1), statuses.BAD_FRACTION)
    given = scores.status if isinstance(scores, SparseArray) else statuses.HEALTHY
    return moved._replace(status=statuses.combine(W.status, given, status, moved.status))


@batched_jit
def _follow(moved: SparseArray, per_slot: jax.Array) -> jax.Array:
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
    keys = Batched(jax.random.split(key, W.batch_shape), key.ndim) if W.batch_shape else key
    return _old_slots(W._as_blocks(), keys, _as_scores(W, scores), fraction)


def _moved_state(leaf: Any, W: SparseArray, moved: SparseArray) -> Any:
    """`leaf` in the new slots, if it has an item for each. It may be a history of such arrays."""
    shape, rank = jnp.shape(leaf), len(W.batch_shape)
    if shape[: rank + 1] == W.values.shape[: rank + 1] and len(shape) <= W.values.ndim:
        return _follow(moved, Batched(leaf, len(shape) - rank))
    if shape[1:] == W.values.shape:
        return _follow(moved, Batched(leaf, W.values.ndim - rank))
    return leaf


def prune_and_regrow(
    key: jax.Array, W: Any, state: Any, *, fraction: Any, scores: Any = None
) -> tuple[Any, Any]:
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
      `W` at the same capacity and `nnz`, and `state`, moved with the entries and zero for new ones.

    Raises:
      ValueError: `scores` has another shape, or a concrete `fraction` is not from 0 to 1. A traced one
        makes `ok` false instead.
      TypeError: `W` has no sparse array.

    Examples:
      >>> W, scores = js.asarray([3., 1., 0., 0.]), jnp.array([9., 9., 1., 2.])
      >>> W, _ = js.optim.prune_and_regrow(jax.random.key(0), W, None, fraction=0.5, scores=scores)
      >>> W.coords[0].tolist(), W.values.tolist()
      ([0, 3], [3.0, 0.0])
    """
    op = "prune_and_regrow"
    fraction = as_operand(op, "fraction", fraction)
    if jnp.ndim(fraction) or (is_concrete(fraction) and not 0 <= np.asarray(fraction) <= 1):
        raise ValueError(f"{op}: fraction must be a scalar from 0 to 1, got {fraction}.")
    tree: Any
    named, tree = jax.tree.flatten_with_path(W, lambda x: isinstance(x, SparseArray))
    if not any(isinstance(x, SparseArray) for _, x in named):
        raise TypeError(f"{op}: W must be or hold a sparse array. Use js.top_k to make one.")
    all_scores = [None] * len(named) if scores is None else tree.flatten_up_to(scores)
    parameters, moves = dict(named), {}
    for i, ((path, x), given) in enumerate(zip(named, all_scores, strict=True)):
        if isinstance(x, SparseArray):
            moves[path] = _rewire(jax.random.fold_in(key, i), x, given, fraction)

    def new_parameter(path: Any, x: Any) -> Any:
        if path not in moves:
            return x
        y = with_values(moves[path], _moved_state(cleaned(x).values, x, moves[path]))
        return x._from_blocks(y)

    def new_state(path: Any, leaf: Any) -> Any:
        # Optax keeps a parameter's state under a path that ends with the parameter's own. The lazy
        # optimisers add one more key.
        ends = (path[start:stop] for start in range(len(path) + 1) for stop in (None, -1))
        owner = next((end for end in ends if end in parameters), None)
        return _moved_state(leaf, parameters[owner], moves[owner]) if owner in moves else leaf

    return tree.unflatten([new_parameter(*pair) for pair in named]), jax.tree.map_with_path(
        new_state, state
    )
