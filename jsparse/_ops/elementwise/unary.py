"""Functions of one operand, which change the stored values and keep the pattern."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_int
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.sharded import MaybeSharded, Sharded
from jsparse._core.values import revalue


def _apply(x: SparseArray, *args: Any, function: Callable[..., jax.Array]) -> jax.Array:
    return function(x._safe_values(), *args)


def on_values(
    op: str, function: Callable[..., jax.Array], x: MaybeSharded, *args: Any
) -> MaybeSharded:
    """`map_values` for a function of ours that is safe at zero, which can be compiled once."""
    if isinstance(x, Sharded):
        return x._map_values(lambda value: function(value, *args))
    return revalue(_apply, expect_sparse(op, x), *args, function=function)


class Unary(Protocol):
    def __call__(self, x: MaybeSharded) -> MaybeSharded: ...


def _unary(name: str, given: str, result: str) -> Unary:
    function = getattr(jnp, name)

    def op(x: MaybeSharded) -> MaybeSharded:
        return on_values(name, function, x)

    op.__name__ = op.__qualname__ = name
    op.__doc__ = f"""`jax.numpy.{name}` of each stored value.

    Args:
      x: A sparse array. Its absent entries stay absent, since the function is 0 at 0.

    Returns:
      An array with the pattern, format and capacity of `x`, in the dtype that `jax.numpy` gives.

    Raises:
      TypeError: `x` is not sparse.

    Examples:
      >>> js.{name}(js.asarray([0, {given}])).values.tolist()
      [{result}]
    """
    return op


abs = _unary("abs", "-2", "2")
negative = _unary("negative", "2", "-2")
sign = _unary("sign", "-2", "-1")
sqrt = _unary("sqrt", "4", "2.0")
square = _unary("square", "3", "9")
sin = _unary("sin", "1", "0.841...")
tan = _unary("tan", "1", "1.557...")
arcsin = _unary("arcsin", "1", "1.570...")
arctan = _unary("arctan", "1", "0.785...")
sinh = _unary("sinh", "1", "1.175...")
tanh = _unary("tanh", "1", "0.761...")
arcsinh = _unary("arcsinh", "1", "0.881...")
arctanh = _unary("arctanh", "0.5", "0.549...")
log1p = _unary("log1p", "1", "0.693...")
expm1 = _unary("expm1", "1", "1.718...")
floor = _unary("floor", "0.5", "0.0")
ceil = _unary("ceil", "0.5", "1.0")
trunc = _unary("trunc", "-1.5", "-1.0")
deg2rad = _unary("deg2rad", "180", "3.141...")
rad2deg = _unary("rad2deg", "1", "57.29...")
isnan = _unary("isnan", "jnp.nan", "True")
isinf = _unary("isinf", "jnp.inf", "True")
conj = _unary("conj", "1 + 2j", "(1-2j)")
real = _unary("real", "1 + 2j", "1.0")
imag = _unary("imag", "1 + 2j", "2.0")


def _round(x: SparseArray, *, decimals: int) -> jax.Array:
    return jnp.round(x.values, decimals)


def round(x: MaybeSharded, decimals: int = 0) -> MaybeSharded:
    """`jax.numpy.round` of each stored value. Values that become zero stay stored.

    Args:
      x: A sparse array.
      decimals: The decimal places to keep.

    Returns:
      An array with the pattern, format and capacity of `x`.

    Raises:
      TypeError: `x` is not sparse.

    Examples:
      >>> js.round(js.asarray([0, 2.5])).values.tolist()
      [2.0]
    """
    decimals = as_int("round", "decimals", decimals)
    if isinstance(x, Sharded):
        return x._map_values(lambda value: jnp.round(value, decimals))
    return revalue(_round, expect_sparse("round", x), decimals=decimals)
