"""`allclose` and `array_equal`: whether two arrays hold the same numbers, whatever each stores."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense, broadcast_shapes
from jsparse._core.array import SparseArray
from jsparse._core.bsr import as_sparse
from jsparse._core.foreign import from_scipy
from jsparse._core.values import todense, with_values
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._ops import reductions
from jsparse._ops.indexing.sample import sample
from jsparse._ops.manipulation.broadcast import broadcast

Agree = Callable[[Any, Any], jax.Array]


def _operands(op: str, a: Any, b: Any) -> list[Any]:
    operands = [
        as_sparse(op, x, name) if isinstance(x, SparseArray) else as_dense(op, name, x)
        for name, x in (("a", from_scipy(a)), ("b", from_scipy(b)))
    ]
    sparse = [x for x in operands if isinstance(x, SparseArray)]
    if not sparse:
        raise TypeError(f"{op} needs a sparse operand. Use jax.numpy.{op}, or js.asarray.")
    for x in sparse:
        if is_concrete(x.status):
            x.check()
    return operands


def _where_stored(agree: Agree, x: SparseArray, other: Any) -> jax.Array:
    differs = with_values(x, ~agree(x.values, sample(other, x).values))
    return x.ok.all() & ~reductions.any(differs)


def _where_absent(agree: Agree, x: SparseArray, dense: Any) -> jax.Array:
    """Whether each element of `dense` agrees with zero, or else faces stored cells alone."""
    dense = jnp.expand_dims(dense, range(x.ndim - dense.ndim))
    stored = with_values(x, jnp.ones(x.values.shape, bool))
    spread = [axis for axis, size in enumerate(x.shape) if dense.shape[axis] != size]
    covered = reductions.all(stored, spread, keepdims=True) if spread else todense(stored)
    return (covered | agree(jnp.zeros((), x.dtype), dense)).all()


def _everywhere(op: str, agree: Agree, a: Any, b: Any) -> jax.Array:
    shape = broadcast_shapes(op, a.shape, b.shape)
    a, b = (
        broadcast(op, x, shape, None) if isinstance(x, SparseArray) and x.shape != shape else x
        for x in (a, b)
    )

    def seen_from(x: Any, other: Any, agree: Agree) -> jax.Array:
        if isinstance(x, SparseArray):
            return _where_stored(agree, x, other)
        return _where_absent(lambda zero, dense: agree(dense, zero), other, x)

    return seen_from(a, b, agree) & seen_from(b, a, lambda right, left: agree(left, right))


def allclose(
    a: Any, b: Any, *, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> jax.Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` in every cell, absent entries counting as zeros.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two broadcast, and may differ in format and pattern.
      rtol: The relative tolerance, a scalar.
      atol: The absolute tolerance, a scalar.
      equal_nan: Whether NaN is close to NaN.

    Returns:
      A boolean scalar, also for a batch. It is false if a traced operand has failed.

    Raises:
      ValueError: The shapes do not broadcast.
      CapacityError: A concrete operand has overflowed, as for `check`.

    Examples:
      >>> js.allclose(js.asarray([1., 1e-9]), js.asarray([1., 0.]))
      Array(True, dtype=bool)
    """
    if jnp.ndim(rtol) or jnp.ndim(atol):
        raise ValueError(
            f"allclose: rtol and atol have shapes {jnp.shape(rtol)} and {jnp.shape(atol)}. Pass scalars."
        )
    close = functools.partial(jnp.isclose, rtol=rtol, atol=atol, equal_nan=equal_nan)
    return _everywhere("allclose", close, *_operands("allclose", a, b))


def array_equal(a: Any, b: Any, *, equal_nan: bool = False) -> jax.Array:
    """Whether two arrays have the same shape and numbers. A stored zero equals an absent entry.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two may differ in format, pattern and dtype.
      equal_nan: Whether NaN equals NaN.

    Returns:
      A boolean scalar, also for a batch. It is false if a traced operand has failed.

    Raises:
      CapacityError: A concrete operand has overflowed, as for `check`.

    Examples:
      >>> A = js.asarray([[1, 2], [2, 0]])
      >>> js.array_equal(A, A.T)
      Array(True, dtype=bool)
    """

    def equal(left: Any, right: Any) -> jax.Array:
        return (left == right) | (jnp.isnan(left) & jnp.isnan(right) & equal_nan)

    a, b = _operands("array_equal", a, b)
    return _everywhere("array_equal", equal, a, b) if a.shape == b.shape else jnp.array(False)
