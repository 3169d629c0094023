"""Batch normalisation over stored entries."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense
from jsparse._core.array import S, SparseArray, expect_sparse
from jsparse._core.values import nan_unless, with_values
from jsparse._kernels.segments import accumulator, masked


@functools.partial(jax.jit, static_argnames="training")
def _normalise(
    x: SparseArray, running: Any, affine: Any, momentum: Any, epsilon: Any, *, training: bool
) -> Any:
    dtype = jnp.exp(x.values[:0]).dtype
    wide, entries = accumulator(dtype), tuple(range(x.values.ndim - 1))

    def per_channel(numbers: jax.Array) -> jax.Array:
        return jnp.expand_dims(numbers.astype(wide), entries)

    def compute(values: jax.Array, running: Any, affine: Any) -> Any:
        mask = x.mask
        values, (mean, variance) = masked(mask, values).astype(wide), running
        if training:
            count = mask.sum().astype(wide)
            mean = values.sum(entries) / jnp.maximum(count, 1)
            variance = (masked(mask, values - per_channel(mean)) ** 2).sum(entries) / jnp.maximum(
                count, 1
            )
            # A batch with no entries says nothing of the statistics.
            step = jnp.where(count > 0, 1 - jnp.asarray(momentum, wide), 0)
            running = [
                ((1 - step) * old.astype(wide) + step * new).astype(jnp.exp(old[:0]).dtype)
                for old, new in zip(running, (mean, variance), strict=True)
            ]
        out = (values - per_channel(mean)) * jax.lax.rsqrt(per_channel(variance) + epsilon)
        scale, bias = affine
        out = out if scale is None else out * per_channel(scale)
        return (out if bias is None else out + per_channel(bias)).astype(dtype), running

    # In training the members of a batch share their statistics, and so their failure.
    return nan_unless(x.ok.all() | (not training), compute, x.values, running, affine)


def batch_norm(
    x: S,
    mean: Any,
    variance: Any,
    *,
    scale: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.9,
    epsilon: Any = 1e-5,
) -> tuple[S, jax.Array, jax.Array]:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias` for each channel, at the stored entries.

    Args:
      x: A real sparse array whose one dense axis, its last, is the channels.
      mean: The running mean of each channel.
      variance: The running variance of each channel.
      scale: A factor for each channel.
      bias: An offset for each channel.
      training: Whether to normalise by the mean and biased variance of the stored entries instead.
      momentum: The share of the running statistics that a training step keeps.
      epsilon: Added to the variance.

    Returns:
      The result, with the pattern and capacity of `x`, and the running mean and variance. In training
      those are `momentum * old + (1 - momentum) * batch`, or unchanged if `x` has no entries.

    Raises:
      ValueError: `x` has no dense axis, or a parameter has not one number for each channel.

    Examples:
      >>> x = js.COO([[0], [5]], [[1.], [3.]], (9, 1))
      >>> y, mean, _ = js.nn.batch_norm(x, jnp.zeros(1), jnp.ones(1), training=True, epsilon=0)
      >>> y.values.ravel(), mean
      (Array([-1.,  1.], dtype=float32), Array([0.2...], dtype=float32))
    """
    op = "batch_norm"
    if len(expect_sparse(op, x)._dense_shape) != 1 or jnp.iscomplexobj(x.values):
        raise ValueError(
            f"{op}: x must be real, with only its last axis dense, got {x!r}. "
            "Use js.asarray(x, sparse_ndim=x.ndim - 1)."
        )

    def as_channels(name: str, given: Any) -> Any:
        if given is not None and (given := as_dense(op, name, given)).shape != x.shape[-1:]:
            raise ValueError(f"{op}: {name} must have shape {x.shape[-1:]}, got {given.shape}.")
        return given

    running = [
        as_channels("mean", as_dense(op, "mean", mean)),
        as_channels("variance", as_dense(op, "variance", variance)),
    ]
    affine = as_channels("scale", scale), as_channels("bias", bias)
    values, (mean, variance) = _normalise(
        x, running, affine, momentum, epsilon, training=bool(training)
    )
    return with_values(x, values), mean, variance
