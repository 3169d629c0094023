"""Changes of which axes are batch, sparse or dense."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, index_dtype
from jsparse._core.array import S, SparseArray
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.coordinates import padded, ravel, unravel
from jsparse._core.entries import draft_entries
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._core.values import cleaned
from jsparse._kernels.runtime.segments import segment_sum
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.take import TakeRows


def _draft_sparsified(x: SparseArray, *, ndim: int) -> Draft:
    extra = x._shape[x.sparse_ndim : ndim]
    block = math.prod(extra)
    within = unravel(jnp.arange(block, dtype=x.indices.dtype), extra)
    coords = [
        *(jnp.repeat(c, block) for c in x._coords()),
        *(jnp.tile(c, x.capacity) for c in within),
    ]
    values = x.values.reshape(x.capacity * block, *x._shape[ndim:])
    order = (*x._order, *range(x.sparse_ndim, ndim))
    keep = jnp.repeat(x._mask(), block)
    return draft_entries(coords, values, x._shape[:ndim], "coo", x.status, keep=keep, order=order)


def sparsify(x: SparseArray, ndim: int) -> SparseArray:
    """`x` with its first dense axes made sparse, so that it has at least `ndim` sparse axes."""
    if ndim <= x.sparse_ndim:
        return x
    bound = x.capacity * math.prod(x._shape[x.sparse_ndim : ndim])
    return restructure("sparsify", _draft_sparsified, [x], capacity=None, bound=bound, ndim=ndim)


def _draft_blocked(x: SparseArray, *, ndim: int) -> Draft:
    coords = x._coords()

    def fill_blocks(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        return segment_sum(values, (slots, *coords[ndim:]), capacity, *x._sparse_shape[ndim:])

    leading, shape = coords[:ndim], x._shape[:ndim]
    return draft_entries(
        leading, x.values, shape, "coo", x.status, keep=x._mask(), combine=fill_blocks
    )


def with_sparse_ndim(x: SparseArray, ndim: int) -> SparseArray:
    """`x` with `ndim` sparse axes. With fewer, each slice that has an entry is stored whole."""
    if ndim >= x.sparse_ndim:
        return sparsify(x, ndim)
    bound = at_most(x.capacity, x._shape[:ndim])
    return restructure("asarray", _draft_blocked, [x], capacity=None, bound=bound, ndim=ndim)


def _draft_folded(
    coords: tuple[jax.Array, ...],
    mask: jax.Array,
    status: jax.Array,
    values: jax.Array,
    *,
    shape: Shape,
    order: Shape,
) -> Draft:
    rank = status.ndim
    members = [jax.lax.broadcasted_iota(coords[0].dtype, mask.shape, axis) for axis in range(rank)]
    return draft_entries(
        [c.ravel() for c in (*members, *coords)],
        values.reshape(mask.size, *values.shape[rank + 1 :]),
        status.shape + shape,
        "coo",
        statuses.combine_all(status),
        keep=mask.ravel(),
        order=(*range(rank), *(rank + axis for axis in order)),
    )


@constant_folded
@batched_jit
def _view(x: SparseArray) -> Any:
    return x._coords(), x._mask(), x.status


def fold_batches(x: SparseArray) -> SparseArray:
    """`x` with its batch axes made sparse. It fails if any member has."""
    if not x.batch_shape:
        return x
    bound = x.capacity * math.prod(x.batch_shape)
    options = {"shape": x._sparse_shape, "order": x._order}
    pattern = x._indices_alone()
    folded = restructure(
        "unbatching",
        _draft_folded,
        _view(pattern),
        [x.values],
        capacity=None,
        bound=bound,
        **options,
    )
    if pattern.status is x.status:
        return folded
    return cleaned(folded._replace(status=statuses.combine_all(x.status)))


def _draft_member(x: SparseArray, member: jax.Array, *, ndim: int) -> Draft:
    coords, leading, rest = x._coords(), x._shape[:ndim], x._sparse_shape[ndim:]
    shape = (math.prod(leading), *rest)
    owners = ravel(coords[:ndim], leading, coords[0])
    rows = Pattern((padded([owners, *coords[ndim:]], shape, x._mask()),), shape)
    draft = Draft.of_kernel(TakeRows(), (rows, member[None]), (x.values,), shape, "coo", x.status)
    return draft.as_coo(rest, lambda leaves: leaves[0][:, 1:])


def split_batches(x: SparseArray, ndim: int) -> SparseArray:
    """A COO array with its first `ndim` sparse axes made batch axes."""
    leading, rest = x._shape[:ndim], x._sparse_shape[ndim:]
    count, rank = math.prod(leading), len(x.batch_shape)
    members = np.arange(count, dtype=index_dtype([count])).reshape(leading)
    if rank:  # The batch axes that it has come before the new ones, with which it broadcasts.
        x = map_leaves(lambda leaf: jnp.expand_dims(leaf, range(rank, rank + ndim)), x)
    capacity = None if x._has_concrete_pattern else at_most(x.capacity, rest)
    operands = [x, Batched(members, 0)]
    return restructure(
        "batching", _draft_member, operands, capacity=capacity, bound=None, ndim=ndim
    )


def map_leaves(f: Any, x: S) -> S:
    """Apply `f`, which changes batch axes alone, to each leaf. Concrete leaves stay concrete."""

    return jax.tree.map(constant_folded(f), x)


def make_axes_sparse(x: SparseArray, axes: Iterable[int]) -> tuple[SparseArray, int]:
    """`x` with each of `axes` made sparse, and the number of batch axes it still has."""
    axes = list(axes)
    if axes and min(axes) < len(x.batch_shape):
        x = fold_batches(x)
    rank = len(x.batch_shape)
    return sparsify(x, max(axes, default=0) + 1 - rank), rank


def with_batch_shape(x: S, shape: Shape) -> S:
    """`x` with its batch axes broadcast to `shape`."""
    rank = len(x.batch_shape)
    if x.batch_shape == shape:
        return x
    return map_leaves(lambda leaf: jnp.broadcast_to(leaf, shape + leaf.shape[rank:]), x)


def with_member_ndim(x: SparseArray, ndim: int) -> SparseArray:
    """`x` with batch axes before its last `ndim` axes, and nowhere else."""
    if len(x._shape) < ndim:
        x = fold_batches(x)
    extra = len(x._shape) - ndim
    return split_batches(sparsify(x, extra + 1), extra) if extra > 0 else x


def align_batch_axes(*arrays: SparseArray) -> list[SparseArray]:
    """The arrays, with no batch axis of one facing a sparse or dense axis of another."""
    ndim = max(len(x._shape) for x in arrays)
    if not any(x.batch_shape and len(x._shape) < ndim for x in arrays):
        return list(arrays)
    return align_batch_axes(*(fold_batches(x) if len(x._shape) < ndim else x for x in arrays))


def align_axes(*arrays: SparseArray) -> list[SparseArray]:
    """The arrays, with axes that face each other from the right all of one kind."""
    aligned = align_batch_axes(*arrays)
    dense = min(len(x._dense_shape) for x in aligned)
    return [sparsify(x, len(x._shape) - dense) for x in aligned]


def as_matrix_batch(x: SparseArray) -> SparseArray:
    """`x` with its last two axes sparse, and any others as batch axes."""
    return sparsify(with_member_ndim(x, 2), 2)


def without_dense_axes(x: SparseArray) -> SparseArray:
    return sparsify(x, len(x._shape))
