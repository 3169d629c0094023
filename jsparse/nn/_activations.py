"""Activations, which change the stored values and keep the pattern."""

from typing import Any

import jax

from jsparse._core.arguments import as_operand
from jsparse._core.values import S
from jsparse._ops.unary import on_values


def relu(x: S) -> S:
    """`max(x, 0)`. Negative entries become stored zeros.

    Examples:
      >>> js.nn.relu(js.asarray([-1, 0, 2])).values
      Array([0, 2], dtype=int32)
    """
    return on_values("relu", jax.nn.relu, x)


def relu6(x: S) -> S:
    """`min(max(x, 0), 6)`, in the same pattern.

    Examples:
      >>> js.nn.relu6(js.asarray([-1., 0., 9.])).values
      Array([0., 6.], dtype=float32)
    """
    return on_values("relu6", jax.nn.relu6, x)


def leaky_relu(x: S, negative_slope: Any = 0.01) -> S:
    """`x` with its negative entries multiplied by the scalar `negative_slope`.

    Examples:
      >>> js.nn.leaky_relu(js.asarray([-1., 0., 2.]), 0.5).values
      Array([-0.5,  2. ], dtype=float32)
    """
    slope = as_operand("leaky_relu", "negative_slope", negative_slope)
    if getattr(slope, "ndim", 0):
        raise ValueError(f"leaky_relu: negative_slope must be a scalar, got shape {slope.shape}.")
    return on_values("leaky_relu", jax.nn.leaky_relu, x, slope)
