"""Errors from derivatives that are computed eagerly, where no Python code of an op runs.

The derivative of a linear solve is another solve, which has no result but its solution. One that
fails gives NaN, and `check_derivative` raises on seeing that.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import jax_compat
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import ad, batching

T = TypeVar("T")


def check_derivative(x: jax.Array, message: str, *, forward: bool) -> jax.Array:
    """`x` unchanged, but a NaN in a derivative that passes through it eagerly is a `LinAlgError`.

    Under `jit` or `vmap` nothing is raised, and the NaN stays.

    Args:
      x: A solve's result if `forward`, and otherwise one of its operands.
      message: The error's.
      forward: Whether to check the tangent of `x`, or else its cotangent.
    """
    if jax_compat.is_concrete(x):
        return x
    return _check_p.bind(x, message=message, raises=False, on_tangent=forward)


# The primitive is the identity. `raises` says whether it checks its own operand, and `on_tangent`
# whether it has the tangent checked. Transposing a tangent's check switches it on or off.
def _identity(x: T, **_: object) -> T:
    return x


def _run(x: jax.Array, *, message: str, raises: bool, on_tangent: bool) -> jax.Array:
    if raises and to_numpy(jnp.isnan(x).any()):
        raise np.linalg.LinAlgError(message)
    return x


def _jvp(
    tangent: jax.Array, _: jax.Array, *, message: str, raises: bool, on_tangent: bool
) -> jax.Array:
    return _check_p.bind(tangent, message=message, raises=on_tangent, on_tangent=on_tangent)


def _transpose(
    cotangent: jax.Array, _: object, *, message: str, raises: bool, on_tangent: bool
) -> list[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return [None]
    raises = not on_tangent
    return [_check_p.bind(cotangent, message=message, raises=raises, on_tangent=raises)]


_check_p = jax_compat.define("check_derivative", _identity, _identity)
_check_p.def_impl(_run)
ad.defjvp(_check_p, _jvp)
ad.primitive_transposes[_check_p] = _transpose
# Under `vmap` one member's failure stays its own NaN.
batching.primitive_batchers[_check_p] = lambda arrays, axes, **_: (arrays[0], axes[0])
