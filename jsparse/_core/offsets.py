"""Coordinates in two floats each, so that a large offset does not round their differences away."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense
from jsparse._core.batching import constant_folded
from jsparse._core.dtypes import working_floats
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete

# Without its remainder by this, an integer fits a float of its own width.
_REMAINDER = 2048


@constant_folded
@jax.jit
def _split(x: jax.Array) -> jax.Array:
    rounded = working_floats(x)
    if not jnp.issubdtype(x.dtype, jnp.integer) or x.dtype.itemsize < 4:
        return rounded[..., None]
    remainders = x % _REMAINDER
    lost = (working_floats(x - remainders) - rounded) + working_floats(remainders)
    return jnp.stack([rounded, lost], -1)


def as_words(op: str, name: str, x: Any) -> Any:
    """Real `x` as floats along a new last axis: `x` rounded, and then what that lost, if it can lose."""
    rounded = as_dense(op, name, x)
    is_on_host = is_concrete(x) and not isinstance(x, jax.Array)
    if not (is_on_host and rounded.dtype == np.float32 and to_numpy(x).itemsize > 4):
        return _split(rounded)
    lost = np.zeros_like(rounded)
    np.subtract(x, rounded, out=lost, where=np.isfinite(rounded), dtype=np.float64)
    return np.stack([rounded, lost], -1)
