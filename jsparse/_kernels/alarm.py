"""Errors from derivatives that are computed eagerly, where no Python code of an op runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels import unstable
from jsparse._kernels.unstable import ad, batching


def alarm(x: jax.Array, error: Callable[[], Exception], *, forward: bool) -> jax.Array:
    """`x`, but `error()` is raised if its tangent (if `forward`) or cotangent is concrete and has a NaN."""
    return (
        x
        if unstable.is_concrete(x)
        else _alarm_p.bind(x, error=error, armed=False, on_tangent=forward)
    )


def _run(x: Any, *, error: Callable[[], Exception], armed: bool, **_: Any) -> Any:
    if armed and jnp.isnan(x).any():
        raise error()
    return x


def _jvp(tangent: Any, _: Any, *, error: Any, armed: bool, on_tangent: bool) -> Any:
    return _alarm_p.bind(tangent, error=error, armed=on_tangent, on_tangent=on_tangent)


def _transpose(cotangent: Any, _: Any, *, error: Any, armed: bool, on_tangent: bool) -> list[Any]:
    if type(cotangent) is ad.Zero:
        return [None]
    return [_alarm_p.bind(cotangent, error=error, armed=not on_tangent, on_tangent=not on_tangent)]


_alarm_p = unstable.define("alarm", lambda x, **_: x, lambda x, **_: x)
_alarm_p.def_impl(_run)
ad.defjvp(_alarm_p, _jvp)
ad.primitive_transposes[_alarm_p] = _transpose
# Under `vmap` one member's failure stays its own NaN.
batching.primitive_batchers[_alarm_p] = lambda arrays, axes, **_: (arrays[0], axes[0])
