"""Checking the arguments that products share."""

from typing import Any

import jax
import numpy as np

from jsparse._kernels.runtime.jax_compat import option


def as_precision(precision: Any) -> Any:
    """Unlike JAX's, the default loses no bits on a GPU or TPU."""
    if precision is None:
        return option("jax_default_matmul_precision") or jax.lax.Precision.HIGHEST
    # JAX raises its own error for a value that it does not take.
    jax.eval_shape(lambda x: jax.lax.dot(x, x, precision=precision), np.zeros(1, np.float32))
    return tuple(precision) if isinstance(precision, list) else precision


def check_inner_sizes(op: str, a: Any, b: Any, least: int) -> None:
    if min(a.ndim, b.ndim) < least or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(
            f"{op}: shapes {a.shape} and {b.shape} do not multiply. The columns of the first must "
            "be as many as the rows of the second."
        )
