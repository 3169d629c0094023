"""Elementwise products of two sparse arrays that broadcast, with no more copies than they need."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.entries import draft_entries
from jsparse._core.lookup import broadcast_coords, slots_of
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._kernels.runtime.segments import masked, take
from jsparse._ops.manipulation.broadcast import broadcast_member, copies

Function = Callable[[Any, Any], jax.Array]


def _draft_common(a: SparseArray, b: SparseArray, *, name: str, format: str) -> Draft:
    """`a` has the result's sparse axes."""
    slots = slots_of(b, broadcast_coords(b._sparse_shape, a._coords()))
    keep = a._mask() & (slots < b.capacity)
    values = getattr(jnp, name)(masked(keep, a.values), take(b.values, slots))
    a = a._indexed_by(index_dtype([], a.indices, b.indices))
    status = statuses.of_arrays(a, b)
    return draft_entries(
        a._coords(), values, a._sparse_shape, format, status, keep=keep, order=a._order
    )


def all_pairs(
    a: SparseArray, b: SparseArray, f: Function = jnp.multiply
) -> tuple[list[jax.Array], list[jax.Array], jax.Array, jax.Array]:
    """For each entry of `a` with each of `b`: both coordinates, `f` of the values, and a mask."""

    def flat(grid: jax.Array) -> jax.Array:
        return grid.reshape(a.capacity * b.capacity, *grid.shape[2:])

    # The operand with fewer axes is at index 0 along those that it lacks.
    ndim = max(a.sparse_ndim, b.sparse_ndim)
    zero = jnp.zeros(a.capacity * b.capacity, a.indices.dtype)
    left = [zero] * (ndim - a.sparse_ndim) + [jnp.repeat(c, b.capacity) for c in a._coords()]
    right = [zero] * (ndim - b.sparse_ndim) + [jnp.tile(c, a.capacity) for c in b._coords()]
    keep = a._mask()[:, None] & b._mask()[None]
    values = f(masked(keep, a.values[:, None]), masked(keep, b.values[None]))
    return left, right, flat(values), flat(keep)


def _draft_outer(a: SparseArray, b: SparseArray, *, name: str, shape: Shape, format: str) -> Draft:
    left, right, values, keep = all_pairs(a, b, getattr(jnp, name))
    sizes = [(1,) * (len(shape) - x.sparse_ndim) + x._sparse_shape for x in (a, b)]
    coords = []
    for i, j, m, n in zip(left, right, *sizes, strict=True):
        coords.append(j if m == 1 else i)
        keep &= (m == 1) | (n == 1) | (i == j)
    return draft_entries(coords, values, shape, format, statuses.of_arrays(a, b), keep=keep)


def intersection(
    op: str, a: SparseArray, b: SparseArray, shape: Shape, format: str, capacity: int | None
) -> SparseArray:
    """`jax.numpy`'s commutative `op` wherever both have an entry, in the sparse axes `shape`."""
    options: dict[str, Any] = {"capacity": capacity, "name": op, "format": format}
    slots_a, slots_b = (x.capacity * copies(x, shape) for x in (a, b))
    whole_a, whole_b = (x._sparse_shape == shape for x in (a, b))
    pairs = a.capacity * b.capacity
    if not (whole_a or whole_b) and pairs < min(slots_a, slots_b):
        bound = at_most(pairs, shape)
        return restructure(op, _draft_outer, [a, b], bound=bound, shape=shape, **options)
    # One is broadcast, and the other is looked up at its entries.
    if not whole_a and (whole_b or slots_b < slots_a):
        a, b = b, a
    a = broadcast_member(op, a, shape + a._dense_shape)
    bound = at_most(min(slots_a, slots_b), shape)
    return restructure(op, _draft_common, [a, b], bound=bound, **options)
