"""Steps on floats that round nothing."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array = TypeVar("Array", np.ndarray, jax.Array)


def unit_scale(sizes: jax.Array) -> jax.Array:
    """The powers of two that bring `sizes` to between 1 and 2, with no derivative.

    Each has a normal reciprocal, so the largest floats only come below 4. The sign plays no part.
    """
    info = jnp.finfo(sizes.dtype)
    bias = info.maxexp - 1
    bits = jax.lax.stop_gradient(abs(sizes)).view(f"uint{info.bits}")
    biased_exponents = jnp.clip(bits >> info.nmant, 1, 2 * bias - 1)
    return ((2 * bias - biased_exponents) << info.nmant).view(sizes.dtype)


def two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`a + b`, and what its rounding lost, by Knuth's method. That is 0 if the sum is not finite."""
    total = a + b
    taken = total - a
    lost = (a - (total - taken)) + (b - taken)
    return total, jnp.where(jnp.isfinite(total), lost, 0)


def difference(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a - b`, for arrays that broadcast. Each number is the sum of one or two along the last axis."""
    result = a[..., 0] - b[..., 0]
    if a.shape[-1] == b.shape[-1] == 1:
        return result
    return result + (a[..., 1:].sum(-1) - b[..., 1:].sum(-1))


def hashed(keys: Array, seed: Array | int) -> Array:
    """For each uint32 key, fixed bits that are as good as random."""
    for _ in range(3):
        keys = (keys ^ keys >> 15) * np.uint32(0x9E3779B1) + seed
    return keys


def scrambled(keys: Array, seed: Array | int, dtype: np.dtype) -> Array:
    """For each uint32 key, a fixed number that is as good as uniform on [-1, 1)."""
    return (hashed(keys, seed) >> 8).astype(dtype) / 2**23 - 1
