"""A `BSR` matrix seen in two ways: as a CSR matrix of blocks, and as one of single entries."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Shape, as_ints, index_dtype
from jsparse._core.array import SparseArray, expect_sparse, wrap
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.entries import draft_retained
from jsparse._core.formats import BSR
from jsparse._core.restructure import restructure
from jsparse._core.values import inherit_failure, revalue
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.structure.index import expand
from jsparse._kernels.structure.move import Gather, Scatter


def as_blocksize(op: str, blocksize: Any, shape: Shape) -> Shape:
    """A block's rows and columns, which must divide the last two of `shape`."""
    sizes = as_ints(op, "blocksize", blocksize)
    sizes = sizes * 2 if len(sizes) == 1 else sizes
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(f"{op}: blocksize must be one or two sizes of 1 or more, got {blocksize}.")
    if len(shape) < 2 or shape[-2] % sizes[0] or shape[-1] % sizes[1]:
        raise ValueError(
            f"{op}: blocks of {sizes} do not tile a matrix of shape {shape}. Pad it, or choose "
            "sizes that divide it."
        )
    return sizes


def _strips(x: SparseArray) -> tuple[jax.Array, jax.Array]:
    """With each block cut into its rows: their `indptr`, and their numbers in row-major order."""
    block_rows, _, height, _ = x._shape
    indptr = x._index_leaves[0].astype(index_dtype([x.capacity * height], x.indices))
    within = jnp.arange(height, dtype=indptr.dtype)
    starts = indptr[:-1, None] * height + jnp.diff(indptr)[:, None] * within[None]
    starts = jnp.append(starts.ravel(), indptr[-1] * height)
    rows = expand(starts, x.capacity * height)
    place_in_row = jnp.arange(len(rows), dtype=rows.dtype) - take(starts, rows)
    blocks = take(indptr, rows // height) + place_in_row
    return starts, jnp.where(rows < block_rows * height, blocks * height + rows % height, -1)


@constant_folded
@batched_jit
def _pattern_of_entries(x: SparseArray) -> SparseArray:
    block_rows, block_columns, height, width = x._shape
    shape = (block_rows * height, block_columns * width)
    x = x._indexed_by(index_dtype([*shape, x.capacity * height * width], x.indices))
    starts, strips = _strips(x)
    within = jnp.arange(width, dtype=strips.dtype)
    columns = take(x.indices, strips // height)[:, None] * width + within[None]
    indices = jnp.where(strips[:, None] < 0, shape[1], columns).ravel()
    return wrap("csr", (starts * width, indices), None, x.status, shape)


def _values_of_entries(_: SparseArray, x: SparseArray) -> jax.Array:
    *_sizes, height, width = x._shape
    strips = x.values.reshape(x.capacity * height, width)
    return Gather()(_strips(x)[1], (strips,), True).ravel()


def without_blocks(x: Any) -> Any:
    """A `BSR` as the CSR that stores every cell of its blocks. Anything else as it is."""
    if not isinstance(x, BSR):
        return x
    entries = inherit_failure(_pattern_of_entries(x._indices_alone()), x)
    return revalue(_values_of_entries, entries, x)


@constant_folded
def _is_nonzero(x: BSR) -> jax.Array:
    """A flag for each slot of `without_blocks(x)`."""
    return without_blocks(x).values != 0


def nonzero_entries(op: str, x: BSR) -> SparseArray:
    """A `BSR` as a CSR without the zeros that fill its blocks."""
    entries = without_blocks(x)
    keep = Batched(_is_nonzero(x._with_raw_values(without_tangent(x.values))), 1)
    return restructure(op, draft_retained, [entries, keep], capacity=None, bound=entries.capacity)


def as_sparse(op: str, x: Any, name: str = "x") -> SparseArray:
    """The argument of an op that works on single entries."""
    return without_blocks(expect_sparse(op, x, name))


def _values_of_blocks(x: SparseArray, entries: SparseArray) -> jax.Array:
    *_, height, width = x._shape
    strips = entries.values.reshape(x.capacity * height, width)
    (values,) = Scatter((len(strips),))(_strips(x)[1], strips, True)
    return values.reshape(x.capacity, height, width)


def by_entries(f: Callable[[SparseArray], SparseArray], x: BSR) -> Any:
    """`f(x)` in the blocks of `x`, for an `f` that keeps the slots of a CSR."""
    entries = f(without_blocks(x))
    return revalue(_values_of_blocks, inherit_failure(x._pattern(), entries), entries)
