"""Elementwise functions of two sparse arrays: over the union or intersection of their patterns."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import Shape, broadcast_shapes, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.convert import in_format
from jsparse._core.draft import Draft, by_kernel, entries, status_of
from jsparse._core.restructure import at_most, restructure
from jsparse._kernels.merge import Merge
from jsparse._kernels.segments import masked, take
from jsparse._ops.broadcasting import broadcast_member, copies, line_up
from jsparse._ops.pattern import facing, slots_of

Function = Callable[[Any, Any], jax.Array]


def _promoted(a: SparseArray, b: SparseArray, *scales: Any) -> list[SparseArray]:
    pairs = zip((a, b), scales or (None, None), strict=True)
    values = [x.values if scale is None else scale * x._clean_values() for x, scale in pairs]
    dtype, index = jnp.result_type(*values), index_dtype([], a.indices, b.indices)
    return [
        x._indexed_by(index)._holding(v.astype(dtype)) for x, v in zip((a, b), values, strict=True)
    ]


def _describe_merged(a: SparseArray, b: SparseArray, *scales: Any, name: str) -> Draft:
    """`a` and `b` have one format and the same sparse axes."""
    a, b = _promoted(a, b, *scales)
    kernel, patterns = functools.partial(Merge, function=name), (a._stored, b._stored)
    return by_kernel(
        kernel, patterns, (a.values, b.values), a._sparse_shape, a.format, status_of(a, b)
    )


def _lined_up(op: str, a: SparseArray, b: SparseArray) -> tuple[SparseArray, SparseArray, Shape]:
    broadcast_shapes(op, a.shape, b.shape)
    a, b = line_up(a, b)
    return a, b, broadcast_shapes(op, a._shape, b._shape)


def union(
    op: str, a: SparseArray, b: SparseArray, capacity: int | None, *scales: Any
) -> SparseArray:
    """`jax.numpy`'s `op` wherever either has an entry. Each may first be scaled, unless by None."""
    format = a.format
    a, b, shape = _lined_up(op, a, b)
    a, b = (in_format(broadcast_member(op, x, shape), format) for x in (a, b))
    bound = at_most(a.capacity + b.capacity, a._sparse_shape)
    return restructure(
        op, _describe_merged, [a, b], scales, capacity=capacity, bound=bound, name=op
    )


def _describe_common(a: SparseArray, b: SparseArray, *, name: str, format: str) -> Draft:
    """`a` has the result's sparse axes."""
    a, b = _promoted(a, b)
    slots = slots_of(b, facing(b._sparse_shape, a._coords()))
    keep = a._mask() & (slots < b.capacity)
    values = getattr(jnp, name)(masked(keep, a.values), take(b.values, slots))
    return entries(
        a._coords(), values, a._sparse_shape, format, status_of(a, b), keep=keep, order=a._order
    )


def all_pairs(
    a: SparseArray, b: SparseArray, f: Function = jnp.multiply
) -> tuple[list[jax.Array], list[jax.Array], jax.Array, jax.Array]:
    """For each entry of `a` with each of `b`: both coordinates, `f` of the values, and a mask."""

    def flat(grid: jax.Array) -> jax.Array:
        return grid.reshape(a.capacity * b.capacity, *grid.shape[2:])

    extra = a.sparse_ndim - b.sparse_ndim
    zero = [jnp.zeros(a.capacity * b.capacity, a.indices.dtype)]
    left = zero * -extra + [jnp.repeat(c, b.capacity) for c in a._coords()]
    right = zero * extra + [jnp.tile(c, a.capacity) for c in b._coords()]
    keep = a._mask()[:, None] & b._mask()[None]
    values = f(masked(keep, a.values[:, None]), masked(keep, b.values[None]))
    return left, right, flat(values), flat(keep)


def _describe_outer(
    a: SparseArray, b: SparseArray, *, name: str, shape: Shape, format: str
) -> Draft:
    left, right, values, keep = all_pairs(a, b, getattr(jnp, name))
    sizes = [(1,) * (len(shape) - x.sparse_ndim) + x._sparse_shape for x in (a, b)]
    coords = []
    for i, j, m, n in zip(left, right, *sizes, strict=True):
        coords.append(j if m == 1 else i)
        keep &= (m == 1) | (n == 1) | (i == j)
    return entries(coords, values, shape, format, status_of(a, b), keep=keep)


def intersection(op: str, a: SparseArray, b: SparseArray, capacity: int | None) -> SparseArray:
    """`jax.numpy`'s commutative `op` wherever both have an entry."""
    options: dict[str, Any] = {"name": op, "format": a.format}
    a, b, shape = _lined_up(op, a, b)
    sparse = shape[: len(shape) - len(a._dense_shape)]
    sizes = [x.capacity * copies(x, sparse) for x in (a, b)]
    whole = [x._sparse_shape == sparse for x in (a, b)]
    if all(whole):
        operands, bound = [a, in_format(b, a.format)], at_most(min(sizes), sparse)
        return restructure(op, _describe_merged, operands, capacity=capacity, bound=bound, name=op)
    if not any(whole) and a.capacity * b.capacity < min(sizes):
        bound = at_most(a.capacity * b.capacity, sparse)
        return restructure(
            op, _describe_outer, [a, b], capacity=capacity, bound=bound, shape=sparse, **options
        )
    if not whole[0] and (whole[1] or sizes[1] < sizes[0]):
        a, b = b, a
    a = broadcast_member(op, a, sparse + a._dense_shape)
    return restructure(
        op,
        _describe_common,
        [a, b],
        capacity=capacity,
        bound=at_most(min(sizes), sparse),
        **options,
    )
