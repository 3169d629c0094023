"""Changes of format, of capacity, and of which axes are batch, sparse or dense."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, as_size, check_indptr_length, index_dtype
from jsparse._core.array import BSR, SparseArray, wrap
from jsparse._core.bsr import as_blocksize, without_blocks
from jsparse._core.coordinates import is_modest, padded, ravel, unravel
from jsparse._core.draft import Draft, by_kernel, entries, moved
from jsparse._core.restructure import at_most, restructure
from jsparse._core.staging import Batched, settled
from jsparse._core.values import S
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.reorder import TakeRows, Transpose
from jsparse._kernels.segments import segment_sum
from jsparse._kernels.structural import Made
from jsparse._kernels.unstable import is_concrete, run_now


@settled
def _relabel(x: SparseArray) -> Any:
    """COO's pattern as CSR's, or the reverse. The slots stay as they are."""
    return x._stored.in_layout(compressed=x.format == "coo").leaves


def suits_compression(*matrices: SparseArray) -> bool:
    """Whether an indptr and a dense row for each cost no more than the matrices themselves."""
    budget = sum(
        x.capacity + (x._leaves[0].shape[-1] if x.format != "coo" else 0) for x in matrices
    )
    return all(x.sparse_ndim == 2 and is_modest(max(x._sparse_shape), budget) for x in matrices)


def reordered(x: SparseArray, shape: Shape, format: str) -> Draft:
    """The draft of a matrix whose entries are those of `x`, sorted by what is now their minor axis."""
    kernel = functools.partial(Transpose, compressed=format != "coo")
    return by_kernel(kernel, x._stored, (x.values,), shape, format, x.status)


def _describe_reordered(x: SparseArray, *, format: str) -> Draft:
    if format != "coo":
        check_indptr_length(x._shape[x._order[1]], x.capacity)
    if suits_compression(x) or "coo" not in (x.format, format):
        return reordered(x, x._sparse_shape, format)
    return moved(x, x._coords(), x._sparse_shape, order=x._order, format=format)


def to_format(x: SparseArray, format: str) -> SparseArray:
    """`x` in `format`, at its capacity. Sparse axes before the last two become batch axes."""
    if x.format == format:
        return x
    if isinstance(x, BSR):
        return to_format(without_blocks(x), format)
    if format != "coo" and x.sparse_ndim > 2:
        x = split_batches(x, x.sparse_ndim - 2)
    elif format != "coo" and x.sparse_ndim < 2:
        if x.ndim < 2:
            raise ValueError(
                f"{format.upper()} holds matrices, but the shape is {x.shape}. Use COO or reshape."
            )
        x = sparsify(x, 2) if x._dense_shape else fold_batches(x)
        return to_format(x, format)
    if "csc" in (x.format, format):
        return restructure(
            f"to{format}", _describe_reordered, [x], capacity=x.capacity, bound=None, format=format
        )
    if format == "csr":
        check_indptr_length(x._shape[0], x.capacity)
    return wrap(format, _relabel(x._pattern()), x.values, x.status, x._shape)


def _describe_tiled(x: SparseArray, *, blocksize: Shape) -> Draft:
    blocks, within = zip(*map(jnp.divmod, x._coords(), blocksize), strict=True)

    def fill_blocks(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        return segment_sum(values, (slots, *within), capacity, *blocksize)

    grid = (x._shape[0] // blocksize[0], x._shape[1] // blocksize[1])
    return entries(blocks, x.values, grid, "bsr", x.status, keep=x._mask(), combine=fill_blocks)


def tobsr(x: SparseArray, blocksize: Any, *, capacity: int | None = None) -> SparseArray:
    """The same matrix as a `BSR`, which stores each block that has an entry.

    Args:
      x: A matrix. Axes before its last two become batch axes.
      blocksize: A block's rows and columns, or one size for both.
      capacity: Blocks in the result. By default, those it stores if the pattern is concrete. If it
        is traced, one for each slot of `x`, up to the whole matrix.

    Raises:
      ValueError: The blocks do not tile the matrix.
      CapacityError: The pattern is concrete and does not fit. A traced result has `ok` false.

    Examples:
      >>> js.eye(4).tobsr(2)
      BSR(float32[4,4], blocksize=(2, 2), nnz=8, capacity=2)
    """
    sizes = as_blocksize("tobsr", blocksize, x.shape)
    if isinstance(x, BSR) and x.blocksize == sizes:
        return resize("tobsr", x, capacity)
    x = without_blocks(x)
    x = sparsify(x, len(x._shape))
    x = x if x.sparse_ndim == 2 else to_format(x, "csr")
    # Counting first spares a concrete pattern the bound's worth of blocks.
    cells = math.prod(x._shape) // math.prod(sizes)
    bound = None if is_concrete(x._pattern()) else min(x.capacity, cells)
    return restructure(
        "tobsr", _describe_tiled, [x], capacity=capacity, bound=bound, blocksize=sizes
    )


def in_format(x: SparseArray, format: str) -> SparseArray:
    """`x` in `format` if that can hold it with its axes as they are, else as COO."""
    return to_format(x, format if x.sparse_ndim == 2 else "coo")


def row_major(x: SparseArray) -> SparseArray:
    return in_format(x, "csr") if x.format == "csc" else x


def swap_matrix_axes(x: SparseArray) -> SparseArray:
    """The transpose of a compressed matrix, over the same leaves."""
    shape = (x._shape[1], x._shape[0], *x._dense_shape)
    return wrap("csc" if x.format == "csr" else "csr", x._leaves, x.values, x.status, shape)


def _describe_resized(x: SparseArray) -> Draft:
    def fit(leaf: jax.Array, capacity: int, fill: Any) -> jax.Array:
        spare = (max(0, capacity - x.capacity), *leaf.shape[1:])
        return jnp.concatenate(
            [leaf[:capacity], jnp.broadcast_to(jnp.asarray(fill, leaf.dtype), spare)]
        )

    def plan(capacity: int) -> Made:
        y = x._indexed_by(index_dtype([capacity], x.indices))
        if x.format == "coo":
            return Made((fit(y.indices, capacity, x._sparse_shape),), (), y._nnz())
        indices = fit(y.indices, capacity, x._shape[x._order[1]])
        return Made((jnp.minimum(y._leaves[0], capacity), indices), (), y._nnz())

    return Draft(
        x._sparse_shape, x.format, x.status, plan, lambda _, capacity: fit(x.values, capacity, 0)
    )


def resize(op: str, x: S, capacity: int | None) -> S:
    """`x` at `capacity`, or as it is if that is None."""
    if capacity is None or as_size(op, "capacity", capacity) == x.capacity:
        return x
    return restructure(op, _describe_resized, [x], capacity=capacity, bound=None)  # type: ignore[return-value]


def with_capacity(x: S, capacity: int) -> S:
    """The same array with `capacity` slots.

    Raises:
      CapacityError: The pattern is concrete and does not fit. A traced result has `ok` false.
    """
    return resize("with_capacity", x, as_size("with_capacity", "capacity", capacity))


def trim(x: S) -> S:
    """The same array with no more slots than it needs. The pattern must be concrete."""
    return resize("trim", x, int(np.asarray(x.check()._filled).max(initial=0)))


def _describe_sparsified(x: SparseArray, *, ndim: int) -> Draft:
    extra = x._shape[x.sparse_ndim : ndim]
    block = math.prod(extra)
    within = unravel(jnp.arange(block, dtype=x.indices.dtype), extra)
    coords = [
        *(jnp.repeat(c, block) for c in x._coords()),
        *(jnp.tile(c, x.capacity) for c in within),
    ]
    values = x.values.reshape(x.capacity * block, *x._shape[ndim:])
    order = (*x._order, *range(x.sparse_ndim, ndim))
    return entries(
        coords,
        values,
        x._shape[:ndim],
        "coo",
        x.status,
        keep=jnp.repeat(x._mask(), block),
        order=order,
    )


def sparsify(x: SparseArray, ndim: int) -> SparseArray:
    """`x` with its first dense axes made sparse, so that it has at least `ndim` sparse axes."""
    if ndim <= x.sparse_ndim:
        return x
    bound = x.capacity * math.prod(x._shape[x.sparse_ndim : ndim])
    return restructure("sparsify", _describe_sparsified, [x], capacity=None, bound=bound, ndim=ndim)


def _describe_blocked(x: SparseArray, *, ndim: int) -> Draft:
    coords = x._coords()

    def fill_blocks(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        return segment_sum(values, (slots, *coords[ndim:]), capacity, *x._sparse_shape[ndim:])

    return entries(
        coords[:ndim],
        x.values,
        x._shape[:ndim],
        "coo",
        x.status,
        keep=x._mask(),
        combine=fill_blocks,
    )


def with_sparse_ndim(x: SparseArray, ndim: int) -> SparseArray:
    """`x` with `ndim` sparse axes. With fewer, each slice that has an entry is stored whole."""
    if ndim >= x.sparse_ndim:
        return sparsify(x, ndim)
    bound = at_most(x.capacity, x._shape[:ndim])
    return restructure("asarray", _describe_blocked, [x], capacity=None, bound=bound, ndim=ndim)


def _describe_folded(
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
    return entries(
        [c.ravel() for c in (*members, *coords)],
        values.reshape(mask.size, *values.shape[rank + 1 :]),
        status.shape + shape,
        "coo",
        statuses.combine_all(status),
        keep=mask.ravel(),
        order=(*range(rank), *(rank + axis for axis in order)),
    )


@settled
def _view(x: SparseArray) -> Any:
    return x._coords(), x._mask(), x.status


def fold_batches(x: SparseArray) -> SparseArray:
    """`x` with its batch axes made sparse. It fails if any member has."""
    if not x.batch_shape:
        return x
    bound = x.capacity * math.prod(x.batch_shape)
    options = {"shape": x._sparse_shape, "order": x._order}
    return restructure(
        "unbatching",
        _describe_folded,
        _view(x._pattern()),
        [x.values],
        capacity=None,
        bound=bound,
        **options,
    )


def _describe_member(x: SparseArray, member: jax.Array, *, ndim: int) -> Draft:
    coords, leading, rest = x._coords(), x._shape[:ndim], x._sparse_shape[ndim:]
    shape = (math.prod(leading), *rest)
    rows = Pattern(
        (padded([ravel(coords[:ndim], leading, coords[0]), *coords[ndim:]], shape, x._mask()),),
        shape,
    )
    draft = by_kernel(TakeRows, (rows, member[None]), (x.values,), shape, "coo", x.status)
    return draft.as_coo(rest, lambda leaves: leaves[0][:, 1:])


def split_batches(x: SparseArray, ndim: int) -> SparseArray:
    """A COO array with its first `ndim` sparse axes made batch axes."""
    leading, rest = x._shape[:ndim], x._sparse_shape[ndim:]
    members = np.arange(math.prod(leading), dtype=index_dtype([math.prod(leading)])).reshape(
        leading
    )
    rank = len(x.batch_shape)
    if rank:
        x = _with_unit_axes(x, rank, ndim)
    capacity = None if is_concrete(x._pattern()) else at_most(x.capacity, rest)
    return restructure(
        "batching",
        _describe_member,
        [x, Batched(members, 0)],
        capacity=capacity,
        bound=None,
        ndim=ndim,
    )


def _with_unit_axes(x: S, position: int, count: int) -> S:
    return map_leaves(
        lambda leaf: leaf.reshape(*leaf.shape[:position], *[1] * count, *leaf.shape[position:]), x
    )


def map_leaves(f: Any, x: S) -> S:
    """Apply `f`, which changes batch axes alone, to each leaf. Concrete leaves stay concrete."""

    def apply(leaf: Any) -> Any:
        if not is_concrete(leaf):
            return f(leaf)
        with run_now():
            return f(leaf)

    return jax.tree.map(apply, x)


def expose(x: SparseArray, axes: Iterable[int]) -> tuple[SparseArray, int]:
    """`x` with each of `axes` made sparse, and the number of batch axes it still has."""
    axes = list(axes)
    if axes and min(axes) < len(x.batch_shape):
        x = fold_batches(x)
    rank = len(x.batch_shape)
    return sparsify(x, max(axes, default=0) + 1 - rank), rank


def with_batch_shape(x: S, shape: Shape) -> S:
    """`x` with its batch axes broadcast to `shape`."""
    rank = len(x.batch_shape)
    return (
        x
        if x.batch_shape == shape
        else map_leaves(lambda leaf: jnp.broadcast_to(leaf, shape + leaf.shape[rank:]), x)
    )
