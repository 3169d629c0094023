"""Batch normalisation over stored entries."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense
from jsparse._core.array import S, SparseArray, expect_sparse
from jsparse._core.dtypes import inexact_dtype, working_floats
from jsparse._core.values import nan_unless, with_values
from jsparse._kernels.runtime.segments import masked


def _per_channel(numbers: jax.Array, values: jax.Array) -> jax.Array:
    """`numbers` with the dtype and rank of `values`, along its last axis."""
    return jnp.expand_dims(numbers.astype(values.dtype), range(values.ndim - 1))


def _batch_statistics(
    values: jax.Array, mask: jax.Array, count: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The mean and biased variance of each channel, over the `count` entries in `mask`. The rest are 0."""
    entries = tuple(range(values.ndim - 1))
    mean = values.sum(entries) / jnp.maximum(count, 1)
    deviations = masked(mask, values - _per_channel(mean, values))
    return mean, (deviations**2).sum(entries) / jnp.maximum(count, 1)


def _moving_average(old: jax.Array, new: jax.Array, step: jax.Array) -> jax.Array:
    average = (1 - step) * old.astype(new.dtype) + step * new
    return average.astype(inexact_dtype(old.dtype))


@functools.partial(jax.jit, static_argnames="training")
def _normalise(
    x: SparseArray, running: Any, affine: Any, momentum: Any, epsilon: Any, *, training: bool
) -> Any:
    """The new values, and the new running mean and variance."""

    def compute(values: jax.Array, running: Any, affine: Any) -> Any:
        mask = x.mask
        values = working_floats(masked(mask, values))
        mean, variance = running
        if training:
            count = mask.sum().astype(values.dtype)
            # A batch with no entries says nothing of the statistics.
            step = jnp.where(count > 0, 1 - jnp.asarray(momentum, values.dtype), 0)
            old_mean, old_variance = running
            mean, variance = _batch_statistics(values, mask, count)
            running = (
                _moving_average(old_mean, mean, step),
                _moving_average(old_variance, variance, step),
            )
        centred = values - _per_channel(mean, values)
        out = centred * jax.lax.rsqrt(_per_channel(variance, values) + epsilon)
        scale, bias = affine
        if scale is not None:
            out = out * _per_channel(scale, values)
        if bias is not None:
            out = out + _per_channel(bias, values)
        return out.astype(inexact_dtype(x.dtype)), running

    # In training the members of a batch share their statistics, and so their failure.
    ok = x.ok.all() | (not training)
    return nan_unless(ok, compute, x.values, running, affine)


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
      Floats with the shape, format, pattern and capacity of `x`, and the running mean and variance. In
      training those are `momentum * old + (1 - momentum) * batch`, or unchanged if `x` has no entries,
      and all floats are NaN if any member of `x` has failed.

    Raises:
      TypeError: `x` is not sparse.
      ValueError: `x` is complex or has not exactly one dense axis, or a parameter has not one number
        for each channel.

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
        given = as_dense(op, name, given)
        if given.shape != x.shape[-1:]:
            raise ValueError(f"{op}: {name} must have shape {x.shape[-1:]}, got {given.shape}.")
        return given

    running = as_channels("mean", mean), as_channels("variance", variance)
    affine = (
        None if scale is None else as_channels("scale", scale),
        None if bias is None else as_channels("bias", bias),
    )
    values, running = _normalise(x, running, affine, momentum, epsilon, training=bool(training))
    mean, variance = running
    return with_values(x, values), mean, variance
