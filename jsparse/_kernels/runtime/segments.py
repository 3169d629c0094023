"""Gathers and scatters along the leading axes, which skip indices that are out of range."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jsparse._kernels.runtime.direct import NeedsJax
from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.numpy_too import on_numpy

Index = jax.Array | tuple[jax.Array, ...]


def accumulator(dtype: DTypeLike) -> np.dtype:
    """The dtype in which to add up values of `dtype`."""
    dtype = np.dtype(dtype)
    is_narrow_float = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype("float32") if is_narrow_float else dtype


def worst(dtype: DTypeLike, how: str) -> np.ndarray | bool:
    """The value that loses to all others in a `"max"` or `"min"`."""
    if dtype == np.bool_:
        return how == "min"
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return np.array(limits.max if how == "min" else limits.min, dtype)
    infinity = np.inf if how == "min" else -np.inf
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return np.array(complex(infinity, infinity), dtype)
    return np.array(infinity, dtype)


def rowwise(flags: jax.Array, like: jax.Array) -> jax.Array:
    """`flags`, with axes appended so that it broadcasts along the leading axes of `like`."""
    return jnp.expand_dims(flags, range(flags.ndim, like.ndim))


def masked(mask: jax.Array, values: jax.Array, fill: ArrayLike = 0) -> jax.Array:
    """`values`, with `fill` where `mask` is false along the leading axes."""
    return jnp.where(rowwise(mask, values), values, jnp.asarray(fill, values.dtype))


def take(values: jax.Array, index: Index, fill: complex = 0) -> jax.Array:
    """`values[index]`, with `fill` where an index is negative or too large."""
    index = index if isinstance(index, tuple) else (index,)
    if on_numpy.get():
        return _take_on_numpy(values, index, fill)
    if values.size == 0:
        shape = jnp.broadcast_shapes(*(i.shape for i in index)) + values.shape[len(index) :]
        return jnp.full(shape, fill, values.dtype)
    sharding = _gathered_sharding(values, index)
    return values.at[index].get(
        mode="fill", fill_value=fill, wrap_negative_indices=False, out_sharding=sharding
    )


def _take_on_numpy(values: jax.Array, index: tuple[jax.Array, ...], fill: complex) -> jax.Array:
    places, *others = index
    if others or values.ndim > 1 or not values.size:
        raise NeedsJax
    inside = (places >= 0) & (places < len(values))
    found = np.take(values, places, mode="clip")
    return cast(jax.Array, np.where(inside, found, np.array(fill, values.dtype)))


def _gathered_sharding(
    values: jax.Array, index: tuple[jax.Array, ...]
) -> jax.sharding.NamedSharding | None:
    """What an explicit mesh wants to be told: `values[index]` is laid out as the index and the rows are."""
    of_index = jax.typeof(index[0]).sharding
    of_values = jax.typeof(values).sharding
    if not any(of_index.spec) and not any(of_values.spec):
        return None
    on_mesh = of_values if any(of_values.spec) else of_index
    return on_mesh.update(spec=jax.P(*of_index.spec, *of_values.spec[len(index) :]))


def scatter(
    target: jax.Array, index: Index, values: ArrayLike, how: str = "set", **hints: bool
) -> jax.Array:
    """`target.at[index].<how>(values)`, dropping the indices that are negative or too large."""
    if target.size == 0:
        return target
    sharding = jax.typeof(target).sharding
    layout = {"out_sharding": sharding} if any(sharding.spec) else {}
    update = getattr(target.at[index], how)
    return update(values, mode="drop", wrap_negative_indices=False, **layout, **hints)


def segment_sum(values: jax.Array, index: Index, *sizes: int) -> jax.Array:
    """Add `values` up by `index`, into leading axes of `sizes`. Booleans are or-ed."""
    first = index[0] if isinstance(index, tuple) else index
    wide = accumulator(values.dtype)
    target = jnp.zeros((*sizes, *values.shape[first.ndim :]), wide)
    how = "max" if wide == np.bool_ else "add"
    return scatter(target, index, values.astype(wide), how).astype(values.dtype)


def take_last(values: jax.Array, slots: jax.Array, size: int) -> jax.Array:
    """For each of `size` slots, the last of `values` that `slots` sends there."""
    order = jnp.arange(len(slots), dtype=slots.dtype)
    last = scatter(jnp.full(size, -1, slots.dtype), slots, order, "max")
    return take(values, last)


def masked_for_derivatives(mask: jax.Array, values: jax.Array, fill: ArrayLike = 0) -> jax.Array:
    """`values` at no cost, but `masked` where a derivative is taken, which junk would spoil."""
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return values

    @jax.custom_jvp
    def same(mask: jax.Array, values: jax.Array) -> jax.Array:
        return values

    @same.defjvp
    def _(
        primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        mask, values = primals
        return masked(mask, values, fill), masked(mask, tangents[1])

    return same(*vary_like([mask, values], [mask, values]))
