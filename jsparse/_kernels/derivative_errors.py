"""Errors from derivatives that are computed eagerly, where no Python code of an op runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import jax_compat
from jsparse._kernels.jax_compat import ad, batching

# A linear solve's derivative has no result but the solution, so its NaN carries a figure.
_QUIET_NAN, _DROPPED_BITS = 0x7FC00000, 11


def nan_holding(figure: jax.Array) -> jax.Array:
    """A NaN whose spare bits hold three digits of a positive number, for `check_derivative` to report."""
    bits = jnp.nan_to_num(abs(figure).astype(jnp.float32)).view(jnp.uint32)
    return (bits >> _DROPPED_BITS | _QUIET_NAN).view(jnp.float32)


def _held_figure(x: jax.Array) -> float | None:
    """The largest figure in the NaNs of `x`. A device may have wiped them, or set every bit."""
    with np.errstate(all="ignore"):
        reals = np.asarray(x).real.astype(np.float32)
    spare = reals[np.isnan(reals)].view(np.uint32) & (2**22 - 1)
    figures = (spare[spare < 2**20] << _DROPPED_BITS).view(np.float32)
    return float(figures.max(initial=0)) or None


def check_derivative(
    x: jax.Array, error: Callable[[float | None], Exception], *, forward: bool
) -> jax.Array:
    """`x`, but `error` is raised if its tangent (if `forward`) or cotangent is concrete and has a NaN."""
    return (
        x
        if jax_compat.is_concrete(x)
        else _check_p.bind(x, error=error, raises=False, on_tangent=forward)
    )


def _run(x: Any, *, error: Any, raises: bool, **_: Any) -> Any:
    if raises and jnp.isnan(x).any():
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
