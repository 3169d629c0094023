"""Changes of format and of capacity."""

import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Shape, as_size, index_dtype
from jsparse._core.array import FORMATS, S, SparseArray, checked_if_known, format_for, wrap
from jsparse._core.axes import fold_batches, sparsify, split_batches, without_dense_axes
from jsparse._core.batching import batched_jit, constant_folded, runs_on_numpy
from jsparse._core.bsr import as_blocksize, without_blocks
from jsparse._core.coordinates import is_modest
from jsparse._core.entries import draft_entries, draft_moved
from jsparse._core.formats import BSR
from jsparse._core.restructure import Draft, apply_kernel, restructure
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.segments import segment_sum
from jsparse._kernels.structure.structural import NewPattern
from jsparse._kernels.structure.transpose import Transpose


@constant_folded
@batched_jit
@runs_on_numpy
def _other_layout(x: SparseArray) -> Any:
    """COO's pattern as CSR's, or the reverse. The slots stay as they are."""
    return x._kernel_pattern.in_layout(compressed=not x._compressed).leaves


def suits_compression(*matrices: SparseArray) -> bool:
    """Whether an indptr and a dense row for each cost no more than the matrices themselves."""
    indptrs = [leaf for x in matrices for leaf in x._index_leaves[:-1]]
    budget = sum(x.capacity for x in matrices) + sum(indptr.shape[-1] for indptr in indptrs)
    return all(x.sparse_ndim == 2 and is_modest(max(x._sparse_shape), budget) for x in matrices)


def _draft_in_format(x: SparseArray, *, format: str) -> Draft:
    return draft_moved(x, x._coords(), x._sparse_shape, order=x._order, format=format)


def _resorted(x: SparseArray, format: str) -> SparseArray:
    """A matrix in a format that sorts its entries by the other axis."""
    op, target = f"to{format}", FORMATS[format]
    if suits_compression(x) or (x._compressed and target._compressed):
        kernel = Transpose(target._compressed)
        return apply_kernel(op, kernel, [x], capacity=x.capacity, bound=None, format=format)
    return restructure(op, _draft_in_format, [x], capacity=x.capacity, bound=None, format=format)


def _with_two_sparse_axes(x: SparseArray, format: str) -> SparseArray:
    if x.ndim < 2:
        raise ValueError(
            f"{format.upper()} holds matrices, but the shape is {x.shape}. Use COO or reshape."
        )
    if x.sparse_ndim < 2:
        x = sparsify(x, 2) if x._dense_shape else fold_batches(x)
    return split_batches(x, x.sparse_ndim - 2) if x.sparse_ndim > 2 else x


def to_format(x: SparseArray, format: str) -> SparseArray:
    """`x` in `format`, at its capacity. Sparse axes before the last two become batch axes."""
    if x.format == format:
        return x
    x, target = without_blocks(x), FORMATS[format]
    if target._compressed:
        x = _with_two_sparse_axes(x, format)
    if x.format == format:
        return x
    target._check_size(x._sparse_shape, x.capacity)
    if x._by_columns != target._by_columns:
        return _resorted(x, format)
    return wrap(format, _other_layout(x._indices_alone()), x.values, x.status, x._shape)


def _draft_tiled(x: SparseArray, *, blocksize: Shape) -> Draft:
    blocks, within = zip(*map(jnp.divmod, x._coords(), blocksize), strict=True)

    def fill_blocks(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
        return segment_sum(values, (slots, *within), capacity, *blocksize)

    grid = (x._shape[0] // blocksize[0], x._shape[1] // blocksize[1])
    return draft_entries(
        blocks, x.values, grid, "bsr", x.status, keep=x._mask(), combine=fill_blocks
    )


def tobsr(x: SparseArray, blocksize: int | Sequence[int], *, capacity: int | None = None) -> BSR:
    """The same matrix as a `BSR`, which stores each block that has an entry.

    Args:
      x: A matrix. Axes before its last two become batch axes.
      blocksize: A block's rows and columns, or one size for both.
      capacity: Blocks in the result. By default, those it stores if the pattern is concrete. If it
        is traced, one for each slot of `x`, up to the whole matrix.

    Returns:
      A `BSR` whose cells that had no entry are stored zeros.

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
    x = without_dense_axes(x)
    x = x if x.sparse_ndim == 2 else to_format(x, "csr")
    # Counting first spares a concrete pattern the bound's worth of blocks.
    cells = math.prod(x._shape) // math.prod(sizes)
    bound = None if x._has_concrete_pattern else min(x.capacity, cells)
    tiled = restructure("tobsr", _draft_tiled, [x], capacity=capacity, bound=bound, blocksize=sizes)
    return cast(BSR, tiled)


def in_format(x: SparseArray, format: str) -> SparseArray:
    """`x` in `format` if that can hold it with its axes as they are, else as COO."""
    return to_format(x, format_for(format, x.sparse_ndim))


def row_major(x: SparseArray) -> SparseArray:
    return to_format(x, "csr") if x._by_columns else x


def compressed(x: SparseArray) -> SparseArray:
    """`x` as CSR if it is a COO with two sparse axes, and otherwise as it is."""
    return x if x._compressed else in_format(x, "csr")


def with_blocks_of(model: SparseArray, x: SparseArray) -> SparseArray:
    """`x` as a BSR of the same block size if `model` is one, and otherwise without blocks."""
    return tobsr(x, model.blocksize) if isinstance(model, BSR) else without_blocks(x)


def swap_matrix_axes(x: SparseArray) -> SparseArray:
    """The transpose of a compressed matrix, over the same leaves."""
    shape = (x._shape[1], x._shape[0], *x._dense_shape)
    return wrap("csr" if x._by_columns else "csc", x._index_leaves, x.values, x.status, shape)


def _draft_resized(x: SparseArray) -> Draft:
    def fit(leaf: jax.Array, capacity: int, fill: Any) -> jax.Array:
        spare = (max(0, capacity - x.capacity), *leaf.shape[1:])
        return jnp.concatenate(
            [leaf[:capacity], jnp.broadcast_to(jnp.asarray(fill, leaf.dtype), spare)]
        )

    def plan(capacity: int) -> NewPattern:
        y = x._indexed_by(index_dtype([capacity], x.indices))
        *indptr, indices = y._index_leaves
        indptr = [jnp.minimum(leaf, capacity) for leaf in indptr]
        indices = fit(indices, capacity, x._padding_index(x._shape))
        return NewPattern((*indptr, indices), (), y._nnz())

    def move(values: jax.Array, maps: Any, capacity: int) -> jax.Array:
        return fit(values, capacity, 0)

    return Draft(x._sparse_shape, x.format, x.status, x.values, plan, move)


def resize(op: str, x: S, capacity: int | None) -> S:
    """`x` at `capacity`, or as it is if that is None."""
    if capacity is None or as_size(op, "capacity", capacity) == x.capacity:
        return x
    return cast(S, restructure(op, _draft_resized, [x], capacity=capacity, bound=None))


def with_capacity(x: S, capacity: int) -> S:
    """The same array with `capacity` slots.

    Args:
      capacity: At least the number of slots in use.

    Raises:
      CapacityError: The pattern is concrete and does not fit. A traced result has `ok` false.

    Examples:
      >>> js.eye(2).with_capacity(8)
      COO(float32[2,2], nnz=2, capacity=8)
    """
    return resize("with_capacity", x, as_size("with_capacity", "capacity", capacity))


def trim(x: S) -> S:
    """The same array with no more slots than it needs, or than the fullest of a batch does.

    Raises:
      TypeError: The pattern is traced.
      CapacityError: The array has overflowed, as for `check`.

    Examples:
      >>> js.eye(2, capacity=8).trim()
      COO(float32[2,2], nnz=2, capacity=2)
    """
    most = to_numpy(checked_if_known(x)._slots_used).max(initial=0)
    return resize("trim", x, int(most))
