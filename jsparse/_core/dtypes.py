"""The floats in which an op on any numbers computes, and those that it returns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime.segments import accumulator


def inexact_dtype(dtype: Any) -> np.dtype:
    """`dtype` if it is float or complex, and otherwise the float that `jnp.exp` makes of it."""
    return jax.eval_shape(jnp.exp, jax.ShapeDtypeStruct((), dtype)).dtype


def working_floats(values: jax.Array) -> jax.Array:
    """`values` as real or complex floats of at least single precision."""
    return values.astype(accumulator(inexact_dtype(values.dtype)))
