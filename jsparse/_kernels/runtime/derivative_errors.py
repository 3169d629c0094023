"""Errors from derivatives that are computed eagerly, where no Python code of an op runs.

The derivative of a linear solve is another solve, which has no result but its solution. One that
fails gives NaN, with its residual in the NaN's spare bits. `check_derivative` raises on seeing it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import jax_compat
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import ad, batching

# In a float32 NaN, the bits below the quiet bit are free. A number without its sign and its low
# bits fills 20 of those 22.
_QUIET_NAN = 0x7FC00000
_SPARE_BITS = 22
_DROPPED_BITS = 11
_NUMBER_BITS = 31 - _DROPPED_BITS


def nan_holding(figure: jax.Array) -> jax.Array:
    """A float32 NaN that carries the magnitude of `figure`, to about three digits, in its spare bits.

    Arithmetic on a CPU keeps those bits, so `check_derivative` can put the number in its error.
    """
    bits = jnp.nan_to_num(abs(figure).astype(jnp.float32)).view(jnp.uint32)
    return ((bits >> _DROPPED_BITS) | _QUIET_NAN).view(jnp.float32)


def _held_figure(x: jax.Array) -> float | None:
    """The largest figure in the NaNs of `x`. A device may have wiped them, or set every bit."""
    with np.errstate(all="ignore"):
        reals = to_numpy(x).real.astype(np.float32)
    spare = reals[np.isnan(reals)].view(np.uint32) & (2**_SPARE_BITS - 1)
    held = spare[spare < 2**_NUMBER_BITS]
    figures = (held << _DROPPED_BITS).view(np.float32)
    return float(figures.max(initial=0)) or None


def check_derivative(
    x: jax.Array, error: Callable[[float | None], Exception], *, forward: bool
) -> jax.Array:
    """`x` unchanged, but a NaN in a derivative that passes through it eagerly raises an error.

    Under `jit` or `vmap` nothing is raised, and the NaN stays.

    Args:
      x: A solve's result if `forward`, and otherwise one of its operands.
      error: Makes the exception from the figure that `nan_holding` stored, or from None if no NaN
        has one. It must be hashable.
      forward: Whether to check the tangent of `x`, or else its cotangent.
    """
    if jax_compat.is_concrete(x):
        return x
    return _check_p.bind(x, error=error, raises=False, on_tangent=forward)


# The primitive is the identity. `raises` says whether it checks its own operand, and `on_tangent`
# whether it has the tangent checked. Transposing a tangent's check switches it on or off.
def _run(x: Any, *, error: Any, raises: bool, **_: Any) -> Any:
    if raises and to_numpy(jnp.isnan(x).any()):
        raise error(_held_figure(x))
    return x


def _jvp(tangent: Any, _: Any, *, error: Any, raises: bool, on_tangent: bool) -> Any:
    return _check_p.bind(tangent, error=error, raises=on_tangent, on_tangent=on_tangent)


def _transpose(cotangent: Any, _: Any, *, error: Any, raises: bool, on_tangent: bool) -> list[Any]:
    if type(cotangent) is ad.Zero:
        return [None]
    return [_check_p.bind(cotangent, error=error, raises=not on_tangent, on_tangent=not on_tangent)]


_check_p = jax_compat.define("check_derivative", lambda x, **_: x, lambda x, **_: x)
_check_p.def_impl(_run)
ad.defjvp(_check_p, _jvp)
ad.primitive_transposes[_check_p] = _transpose
# Under `vmap` one member's failure stays its own NaN.
batching.primitive_batchers[_check_p] = lambda arrays, axes, **_: (arrays[0], axes[0])
