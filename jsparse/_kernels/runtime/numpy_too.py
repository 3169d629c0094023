"""For code that is written for both JAX and NumPy, so that an eager call need not trace it.

Such code may slice, reshape, compare and do arithmetic on integers of one dtype, call kernels, and use
these functions. Anything else on floats could give other bits than XLA. Its annotations are JAX's.
"""

import contextvars
from types import ModuleType
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jsparse._kernels.runtime.direct import NeedsJax, flushing_subnormals

# True while such code runs on NumPy.
on_numpy = contextvars.ContextVar("on_numpy", default=False)


def array_module() -> ModuleType:
    return np if on_numpy.get() else jnp


def choose(condition: ArrayLike, if_true: ArrayLike, if_false: ArrayLike) -> jax.Array:
    """`where`, for scalars of one dtype."""
    if on_numpy.get():
        return cast(jax.Array, if_true if condition else if_false)
    return jnp.where(condition, if_true, if_false)


def converted(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`x.astype(dtype)`."""
    if not on_numpy.get():
        return x.astype(dtype)
    if x.dtype != dtype and not (x.dtype.kind in "iu" and np.dtype(dtype).kind in "iu"):
        raise NeedsJax
    return x.astype(dtype, copy=False)


def elementwise(name: str, x: jax.Array, y: jax.Array) -> jax.Array:
    """The function of that name, of two arrays of one dtype."""
    if not on_numpy.get():
        return getattr(jnp, name)(x, y)
    is_float_sum = name in ("add", "subtract") and x.dtype.char in "fdFD"
    is_defined_alike = x.dtype.kind in "iu" or (x.dtype.kind == "b" and name != "subtract")
    if not (is_float_sum or is_defined_alike):
        raise NeedsJax
    with flushing_subnormals(), np.errstate(all="ignore"):
        return getattr(np, name)(x, y)


def not_folded(x: np.ndarray) -> jax.Array:
    """A constant that XLA does not compute with while it compiles, which is slow."""
    return cast(jax.Array, x if on_numpy.get() else jax.lax.optimization_barrier(x))
