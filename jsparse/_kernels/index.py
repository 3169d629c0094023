"""Kernels on slots: between row numbers and `indptr`, padding, and search."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import cpu
from jsparse._kernels.choice import choose
from jsparse._kernels.poison import poison
from jsparse._kernels.segments import masked, scatter, segment_sum, take


def _native(kernel: str, size: int, dtype: Any) -> Callable[..., jax.Array]:
    return lambda *arrays: cpu.call(kernel, [((size,), dtype)], *arrays)[0]


def expand(indptr: jax.Array, capacity: int) -> jax.Array:
    """The row of each of `capacity` slots. Those past `indptr[-1]` get the row count."""

    def portable(indptr: jax.Array) -> jax.Array:
        ends = indptr[1:]
        return jnp.cumsum(segment_sum(jnp.ones_like(ends), ends, capacity), dtype=indptr.dtype)

    return choose(portable, _native("expand", capacity, indptr.dtype), indptr)


def compress(rows: jax.Array, count: int) -> jax.Array:
    """The `indptr` of `count` rows, from sorted row numbers whose padding is `count` or more."""

    def portable(rows: jax.Array) -> jax.Array:
        lengths = segment_sum(jnp.ones_like(rows), rows, count)
        return jnp.cumulative_sum(lengths, dtype=rows.dtype, include_initial=True)

    return choose(portable, _native("compress", count + 1, rows.dtype), rows)


def tidy(values: jax.Array, nnz: jax.Array, ok: jax.Array) -> jax.Array:
    """`values` with zeros from slot `nnz` on, or NaN unless `ok`."""

    def portable(values: jax.Array, nnz: jax.Array, ok: jax.Array) -> jax.Array:
        return poison(masked(jnp.arange(len(values), dtype=nnz.dtype) < nnz, values), ok)

    # This touches the padding alone, and leaves XLA a loop with no scalar in it to vectorise.
    def native(values: jax.Array, nnz: jax.Array, ok: jax.Array) -> jax.Array:
        return cpu.call("tidy", [(values.shape, values.dtype)], values, nnz, ok=ok, in_place=True)[
            0
        ]

    return (
        choose(portable, native, values, nnz, ok)
        if values.dtype in cpu.INEXACT
        else portable(values, nnz, ok)
    )


def bisect(low: jax.Array, high: jax.Array, longest: int, before: Callable[..., Any]) -> jax.Array:
    """For each range, none longer than `longest`, the first slot where `before` is false."""

    def step(_: Any, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        right = (low < high) & before(middle)
        return jnp.where(right, middle + 1, low), jnp.where(right, high, middle)

    return jax.lax.fori_loop(0, longest.bit_length(), step, (low, high))[0]


def precedes(left: Iterable[jax.Array], right: Iterable[jax.Array]) -> jax.Array:
    """Whether positions, given as an array per axis, come strictly before others."""
    less = jnp.zeros((), bool)
    for i, j in reversed(list(zip(left, right, strict=True))):
        less = (i < j) | ((i == j) & less)
    return less


def merge_order(coords: Sequence[jax.Array], cut: int) -> jax.Array:
    """What a stable argsort gives for entries that are sorted before `cut`, and again from it."""
    first, second = [c[:cut] for c in coords], [c[cut:] for c in coords]
    start, dtype = jnp.zeros_like(second[0]), coords[0].dtype
    ahead = bisect(
        start, start + cut, cut, lambda p: ~precedes(second, (take(c, p) for c in first))
    )
    places = ahead + jnp.arange(len(start), dtype=dtype)
    late = scatter(jnp.zeros_like(coords[0]), places, 1)
    seen = jnp.cumsum(late, dtype=dtype)
    return jnp.where(late == 1, cut + seen - 1, jnp.arange(len(late), dtype=dtype) - seen)


def search_rows(
    indptr: jax.Array, indices: jax.Array, rows: jax.Array, columns: jax.Array
) -> jax.Array:
    """The portable form of `locate_compressed`."""
    capacity = len(indices)
    end = take(indptr[1:], rows)
    slot = bisect(take(indptr[:-1], rows), end, capacity, lambda p: take(indices, p) < columns)
    return jnp.where((slot < end) & (take(indices, slot) == columns), slot, capacity)


def locate_compressed(
    indptr: jax.Array, indices: jax.Array, rows: jax.Array, columns: jax.Array
) -> jax.Array:
    """The slot of each (row, column), or the capacity if it is absent."""
    native = _native("locate_compressed", len(rows), indices.dtype)
    return choose(search_rows, native, indptr, indices, rows, columns)


def locate_coordinates(indices: jax.Array, queries: Sequence[jax.Array]) -> jax.Array:
    """Where each query, given as an array per axis, is in sorted `indices`, or else their length."""
    capacity = len(indices)

    def portable(indices: jax.Array, *queries: jax.Array) -> jax.Array:
        start = jnp.zeros_like(queries[0])
        slot = bisect(
            start, start + capacity, capacity, lambda p: precedes(take(indices, p).T, queries)
        )
        return jnp.where((take(indices, slot) == jnp.stack(queries, 1)).all(1), slot, capacity)

    native = _native("locate_coordinates", len(queries[0]), indices.dtype)
    return choose(portable, native, indices, *queries)
