"""NaN for the float results of a failed array, and for their gradients.

`where(ok, x, nan)` would have gradient 0 where it fails. So an op passes its results through
`poison` and its inputs through `guard`, which are each other's transposes.
"""

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import jax_compat
from jsparse._kernels.runtime.jax_compat import ad, batching

Tree = TypeVar("Tree")


def poison(x: jax.Array, ok: ArrayLike) -> jax.Array:
    """`x`, or NaN if it is a float array and not `ok`, which has leading axes of `x`."""
    return _bind(x, ok, fill=True)


def guard(tree: Tree, ok: ArrayLike) -> Tree:
    """`tree` itself at no cost, but the gradient of its float leaves is NaN unless `ok`."""
    return jax.tree.map(lambda x: _bind(x, ok, fill=False), tree)


def _bind(x: jax.Array, ok: ArrayLike, *, fill: bool) -> jax.Array:
    if not jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact):
        return x
    return _poison_p.bind(*jax_compat.vary_together(x, ok), fill=fill)


def _implementation(
    x: jax.Array, ok: jax.Array, *, fill: bool, target: jax_compat.Target
) -> jax.Array:
    if not fill:
        return x
    return jnp.where(jnp.expand_dims(ok, range(ok.ndim, x.ndim)), x, _failure(x.dtype))


def _failure(dtype: np.dtype) -> np.ndarray:
    """NaN with every bit set, as the C++ writes it. Not every 8-bit float has that one."""
    every_bit = np.full(dtype.itemsize, 255, np.uint8).view(dtype).reshape(())
    return every_bit if dtype.itemsize > 1 else np.array(np.nan, dtype)


def is_poisoned(x: jax.Array) -> jax.Array:
    """Whether `x` holds a failed array's NaN, and not just one that arithmetic made.

    Only a CPU keeps a NaN's bits through arithmetic, so elsewhere this is false.
    """

    def by_bits(x: jax.Array) -> jax.Array:
        bits = x.real.astype(jnp.float32).view(jnp.uint32)
        # Arithmetic may flip the sign, and half precision keeps only the high bits.
        without_sign = bits << 1
        return (without_sign >= np.uint32(0xFFFE0000)).any()

    return jax.lax.platform_dependent(x, cpu=by_bits, default=lambda x: by_bits(x) & False)


def _jvp(tangent: jax.Array, x: jax.Array, ok: jax.Array, *, fill: bool) -> jax.Array:
    return _poison_p.bind(tangent, ok, fill=fill)


def _transpose(
    cotangent: jax.Array | ad.Zero, x: ad.UndefinedPrimal, ok: jax.Array, *, fill: bool
) -> list[jax.Array | None]:
    if type(cotangent) is ad.Zero:
        return [None, None]
    return [_poison_p.bind(cotangent, ok, fill=not fill), None]


def _batch(
    arrays: Sequence[jax.Array], axes: Sequence[int | None], *, fill: bool
) -> tuple[jax.Array, int | None]:
    x, ok = arrays
    x_axis, ok_axis = axes
    if x_axis is None and not fill:
        # A shared input's gradient sums over the batch, so it needs no copy for each member.
        return _poison_p.bind(x, ok.all(ok_axis), fill=False), None
    if ok_axis is None and x_axis is not None and jnp.ndim(ok) <= x_axis:
        return _poison_p.bind(x, ok, fill=fill), x_axis
    # Mapping the identity gives both the batch axis, in front.
    x, ok = jax.vmap(lambda *pair: pair, tuple(axes))(x, ok)
    return _poison_p.bind(x, ok, fill=fill), 0


_poison_p = jax_compat.define("poison", lambda x, ok, *, fill: x, _implementation)
ad.defjvp(_poison_p, _jvp, None)
ad.primitive_transposes[_poison_p] = _transpose
batching.primitive_batchers[_poison_p] = _batch
