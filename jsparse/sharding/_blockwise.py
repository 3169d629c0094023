"""The compiled ops on a matrix's blocks. Their callers have checked the arguments."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.convert import to_format
from jsparse._core.formats import COO
from jsparse._core.lookup import read_points
from jsparse._core.values import inherit_failure, with_values
from jsparse._kernels.runtime.segments import accumulator, masked, take
from jsparse._ops.linear_algebra.times_dense import sampled_dense, times_dense
from jsparse.sharding._exchange import return_halo, with_local_columns
from jsparse.sharding._layout import Layout, placed

_compiled = functools.partial(jax.jit, static_argnames=["layout"])


@jax.jit
def count_entries(blocks: SparseArray) -> jax.Array:
    """The stored entries of all blocks, or -1 if that overflows."""
    counts = blocks.nnz.astype(int)
    fits = counts.astype(float).sum() < float(jnp.iinfo(counts.dtype).max)
    return jnp.where(fits, counts.sum(), -1)


@_compiled
def is_sound(layout: Layout, blocks: SparseArray) -> jax.Array:
    plan, axis = layout.plan, layout.axis
    if plan is None:
        return blocks.ok.all()

    def is_served(block: SparseArray) -> jax.Array:
        return with_local_columns(block._member(), plan, axis)._ok()

    return layout.on_devices(is_served, blocks).all()


@_compiled
def with_placed_values(layout: Layout, blocks: SparseArray, values: jax.Array) -> SparseArray:
    return with_values(blocks, placed(values, layout.mesh, layout.axis))


@_compiled
def replicated(layout: Layout, blocks: SparseArray) -> SparseArray:
    return jax.tree.map(lambda leaf: placed(leaf, layout.mesh), blocks)


@functools.partial(jax.jit, static_argnames=["layout", "f"])
def map_blocks(layout: Layout, blocks: SparseArray, f: Callable[..., Any]) -> SparseArray:
    return blocks._with_raw_values(layout.on_devices(lambda block: f(block).values, blocks))


@functools.partial(jax.jit, static_argnames=["layout", "f"])
def reduce_neighbours(
    layout: Layout, blocks: SparseArray, f: Callable[..., jax.Array], x: jax.Array
) -> jax.Array:
    return layout.trimmed(layout.per_block(f, blocks, by_column=[x]), layout.shape[0])


def product(layout: Layout, blocks: SparseArray, x: jax.Array) -> jax.Array:
    return reduce_neighbours(layout, blocks, times_dense, x)


@_compiled
def transposed_product(layout: Layout, blocks: SparseArray, x: jax.Array) -> jax.Array:
    plan, axis, columns = layout.plan, layout.axis, layout.shape[1]
    # A reduce-scatter needs equal shares. Otherwise every device gets the whole sum.
    whole = plan is None and (columns % layout.devices != 0 or columns == 0)

    def summed(block: SparseArray, x: jax.Array) -> jax.Array:
        dtype = jnp.result_type(block.dtype, x)
        wide = np.dtype("float32") if dtype == np.bool_ else accumulator(dtype)
        part = times_dense(block, x.astype(wide), transposed=True, values=block.values.astype(wide))
        if plan:
            return return_halo(part, plan, axis).astype(dtype)
        total = jax.lax.psum(part, axis) if whole else jax.lax.psum_scatter(part, axis, tiled=True)
        return total.astype(dtype)

    sums = layout.per_block(summed, blocks, [x], renumber=True, whole=whole)
    return layout.trimmed(sums, columns)


@_compiled
def row_sums(layout: Layout, blocks: SparseArray) -> jax.Array:
    def add_up(block: SparseArray) -> jax.Array:
        # With every entry in one column, a product with 1 adds them up and needs no operand's rows.
        column = block._replace(indices=jnp.zeros_like(block.indices), _shape=(len(block), 1))
        return times_dense(column, jnp.ones(1, block.dtype))

    return layout.trimmed(layout.per_block(add_up, blocks), layout.shape[0])


@_compiled
def sampled(layout: Layout, blocks: SparseArray, left: jax.Array, right: jax.Array) -> SparseArray:
    """`left @ right.T` at the stored entries."""
    values = layout.per_block(lambda *args: sampled_dense(*args)[None], blocks, [left], [right])
    return with_placed_values(layout, blocks, values)


@functools.partial(jax.jit, static_argnames=["layout", "op", "axis"])
def scaled(layout: Layout, blocks: SparseArray, factors: Any, op: str, axis: int) -> SparseArray:
    """`jax.numpy`'s `op` of each entry and the factor for its index along `axis`."""

    def scale(block: SparseArray, factors: jax.Array) -> jax.Array:
        own = masked(block._mask(), take(factors, block._coords()[axis]), 1)
        return getattr(jnp, op)(block._clean_values(), own)[None]

    if axis == 0:
        values = layout.per_block(scale, blocks, by_row=[factors])
    else:
        values = layout.per_block(scale, blocks, by_column=[factors])
    return with_placed_values(layout, blocks, values)


@functools.partial(jax.jit, static_argnames=["layout", "offset"])
def diagonal(layout: Layout, blocks: SparseArray, offset: int) -> jax.Array:
    m, n = layout.shape
    first = min(m, max(0, -offset))
    stop = max(0, min(m, n - offset))
    if stop <= first:
        return jnp.zeros(0, blocks.dtype)

    def read(block: SparseArray) -> jax.Array:
        rows = jnp.arange(len(block), dtype=block.indices.dtype)
        # Rows that the diagonal misses read any column, and are cut off.
        columns = jnp.clip(rows + layout.first_row(block) + offset, 0, n - 1)
        return read_points(block, rows, columns)

    line = layout.trimmed(layout.per_block(read, blocks), stop)
    return placed(line, layout.mesh)[first:] if first else line


def diagonal_block(layout: Layout, block: SparseArray, *, transposed: bool) -> SparseArray:
    """On a device, the square of its own rows and columns, with every diagonal entry stored.

    A spare row gets a 1 there, so that it leaves the square invertible.
    """
    size, first = len(block), layout.first_row(block)
    rows, columns = block._coords()
    inside = block._mask() & (columns >= first) & (columns - first < size)
    line = jnp.arange(size, dtype=rows.dtype)
    coords = [jnp.append(rows, line), jnp.append(columns - first, line)]
    is_spare = first + line >= layout.shape[0]
    square = COO(
        jnp.stack(coords[::-1] if transposed else coords, 1),
        jnp.append(block.values, is_spare.astype(block.dtype)),
        (size, size),
        mask=jnp.append(inside, jnp.ones(size, bool)),
    )
    return inherit_failure(to_format(square, "csr"), block)
