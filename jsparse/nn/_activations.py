"""Activations and dropout, which change the stored values and keep the pattern."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_operand
from jsparse._core.array import S, expect_sparse
from jsparse._core.sharded import MaybeSharded
from jsparse._core.values import cleaned, with_values
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._ops.elementwise.unary import on_values


def relu(x: MaybeSharded) -> MaybeSharded:
    """`max(x, 0)`. Negative entries become stored zeros.

    Args:
      x: A sparse array or a `ShardedCSR`.

    Returns:
      An array with the shape, format, pattern and capacity of `x`, and the dtype of `jax.nn.relu`.

    Raises:
      TypeError: `x` is not sparse.

    Examples:
      >>> js.nn.relu(js.asarray([-1, 0, 2])).values
      Array([0, 2], dtype=int32)
    """
    return on_values("relu", jax.nn.relu, x)


def relu6(x: MaybeSharded) -> MaybeSharded:
    """`min(max(x, 0), 6)`. Negative entries become stored zeros.

    Args:
      x: A sparse array or a `ShardedCSR`.

    Returns:
      An array with the shape, format, pattern and capacity of `x`, and the dtype of `jax.nn.relu6`.

    Raises:
      TypeError: `x` is not sparse.

    Examples:
      >>> js.nn.relu6(js.asarray([-1., 0., 9.])).values
      Array([0., 6.], dtype=float32)
    """
    return on_values("relu6", jax.nn.relu6, x)


def leaky_relu(x: MaybeSharded, negative_slope: Any = 0.01) -> MaybeSharded:
    """Multiply the negative entries by `negative_slope`, and keep the others.

    Args:
      x: A sparse array or a `ShardedCSR`.
      negative_slope: A scalar, which may be traced and differentiated.

    Returns:
      An array with the shape, format, pattern and capacity of `x`, and the dtype of the product.

    Raises:
      TypeError: `x` is not sparse.
      ValueError: `negative_slope` is not a scalar.

    Examples:
      >>> js.nn.leaky_relu(js.asarray([-1., 0., 2.]), 0.5).values
      Array([-0.5,  2. ], dtype=float32)
    """
    slope = as_operand("leaky_relu", "negative_slope", negative_slope)
    if getattr(slope, "ndim", 0):
        raise ValueError(f"leaky_relu: negative_slope must be a scalar, got shape {slope.shape}.")
    return on_values("leaky_relu", jax.nn.leaky_relu, x, slope)


@jax.jit
def _drop(key: jax.Array, values: jax.Array, rate: Any) -> jax.Array:
    kept = jax.random.bernoulli(key, 1.0 - rate, values.shape)
    is_invalid = (rate < 0) | (rate > 1)
    share_kept = jnp.where(rate == 1, 1, 1 - rate)  # With nothing kept, any finite scale will do.
    scale = jnp.where(is_invalid, jnp.nan, 1 / share_kept)
    return jnp.where(kept, values, 0) * scale.astype(values.dtype)


def dropout(key: jax.Array, x: S, rate: Any) -> S:
    """Zero each value with probability `rate`, and scale the rest up to keep the mean.

    The pattern stays. To drop entries, use `js.retain`.

    Args:
      key: A random key.
      x: A sparse array of floats. Each number along its dense axes is drawn on its own.
      rate: A scalar from 0 to 1.

    Returns:
      An array with the shape, dtype, format, pattern and capacity of `x`.

    Raises:
      TypeError: `x` is not sparse, or holds integers or booleans.
      ValueError: `rate` is not a scalar from 0 to 1. A traced one out of range gives NaN instead.

    Examples:
      >>> js.nn.dropout(jax.random.key(0), js.eye(3), 1.0)
      COO(float32[3,3], nnz=3, capacity=3)
    """
    rate = as_operand("dropout", "rate", rate)
    if jnp.ndim(rate) or (is_concrete(rate) and not 0 <= to_numpy(rate) <= 1):
        raise ValueError(f"dropout: rate must be a scalar from 0 to 1, got {rate}.")
    if not jnp.issubdtype(expect_sparse("dropout", x).dtype, jnp.inexact):
        raise TypeError(f"dropout: x must hold floats, got {x.dtype}. Use astype.")
    return with_values(x, _drop(key, cleaned(x).values, rate))
