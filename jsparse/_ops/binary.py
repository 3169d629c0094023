"""Elementwise functions of two operands, and the rule on when their result is sparse."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_operand, broadcast_shapes
from jsparse._core.array import BSR, SparseArray, would_densify
from jsparse._core.bsr import blocks_of, from_blocks, without_blocks
from jsparse._core.convert import resize
from jsparse._core.scipy_operands import from_scipy
from jsparse._core.sharded import Sharded
from jsparse._core.staging import Batched, settled
from jsparse._core.values import revalue, todense_with
from jsparse._kernels.unstable import is_concrete
from jsparse._ops.broadcasting import broadcast
from jsparse._ops.merging import intersection, union
from jsparse._ops.pattern import read_dense

# Names are `jax.numpy`'s. An absent entry on either side of these makes the result absent.
_INTERSECTIONS = ("multiply", "bitwise_and")
# So does an absent entry on the left of these.
_QUOTIENTS = ("divide", "floor_divide", "remainder")
# These give 0 for two zeros.
_UNIONS = (
    "add",
    "subtract",
    "maximum",
    "minimum",
    "not_equal",
    "less",
    "greater",
    "bitwise_or",
    "bitwise_xor",
)


def _call(left: Any, right: Any, *, name: str, swap: bool) -> jax.Array:
    left, right = (right, left) if swap else (left, right)
    ndim = max(jnp.ndim(left), jnp.ndim(right))
    operands = (
        jnp.expand_dims(x, range(ndim - x.ndim)) if jnp.ndim(x) else x for x in (left, right)
    )
    return getattr(jnp, name)(*operands)


def _with_dense(x: SparseArray, dense: Any, **options: Any) -> jax.Array:
    return _call(x._safe_values(1), read_dense(dense, x, 1), **options)


@settled
def _keeps_zero(dense: Any, *, dtype: Any, **options: Any) -> jax.Array:
    return ~jnp.any(_call(jnp.zeros((), dtype), dense, **options))


def _with_blocks(op: str, f: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`f(a, b)` where one is a BSR: on whole blocks if the other lines up with them."""
    x = a if isinstance(a, BSR) else b

    def tiled(y: Any) -> Any:
        if isinstance(y, SparseArray):
            return blocks_of(y) if isinstance(y, BSR) and y._shape == x._shape else None
        y = as_operand(op, "the dense operand", y)
        if broadcast_shapes(op, x.shape, jnp.shape(y)) != x.shape:
            return None
        return x._tiled(y) if jnp.ndim(y) else y

    left, right = tiled(a), tiled(b)
    if left is None or right is None:
        return f(without_blocks(a), without_blocks(b))
    result = f(left, right)
    return from_blocks(result) if isinstance(result, SparseArray) else x._untiled(result)


def binary(op: str, a: Any, b: Any, capacity: int | None = None) -> Any:
    """`jax.numpy`'s `op`: sparse if zero stays zero, dense beside a full dense operand, or an error."""
    a, b = from_scipy(a), from_scipy(b)
    if isinstance(a, Sharded) or isinstance(b, Sharded):
        return (a if isinstance(a, Sharded) else b)._binary(op, a, b, capacity)
    if isinstance(a, BSR) or isinstance(b, BSR):
        return _with_blocks(op, functools.partial(binary, op, capacity=capacity), a, b)
    if isinstance(a, SparseArray) and isinstance(b, SparseArray):
        if op not in _UNIONS + _INTERSECTIONS:
            raise would_densify(f"{op} of two sparse arrays")
        return (union if op in _UNIONS else intersection)(op, a, b, capacity)
    swap = not isinstance(a, SparseArray)
    x, dense = (b, a) if swap else (a, b)
    if not isinstance(x, SparseArray):
        raise TypeError(f"{op} needs a sparse operand. Use jax.numpy.{op}, or js.asarray.")
    dense = as_operand(op, "the dense operand", dense)
    shape = broadcast_shapes(op, x.shape, jnp.shape(dense))
    if op not in _INTERSECTIONS and (op not in _QUOTIENTS or swap):
        if jnp.shape(dense) == shape:
            if capacity is not None:
                raise TypeError(
                    f"{op}: the result is dense, since an operand is. Leave capacity out."
                )
            return todense_with(_call, x, dense, name=op, swap=swap)
        if not is_concrete(dense):
            raise would_densify(f"For some values of a traced operand, {op}")
        if not _keeps_zero(dense, dtype=x.dtype, name=op, swap=swap):
            raise would_densify(f"With this operand, {op}")
    if shape != x.shape:
        x = broadcast(op, x, shape, capacity)
    operand = Batched(dense, len(x._shape)) if jnp.ndim(dense) else dense
    return resize(op, revalue(_with_dense, x, operand, name=op, swap=swap), capacity)


def _scale(name: str, scale: Any) -> Any:
    if type(scale) is int and scale == 1:
        return None
    if jnp.ndim(scale := as_operand("add", name, scale)):
        raise ValueError(
            f"add: {name} must be a scalar, got shape {scale.shape}. Multiply first instead."
        )
    return scale


def add(a: Any, b: Any, *, alpha: Any = 1, beta: Any = 1, capacity: int | None = None) -> Any:
    """`alpha * a + beta * b`, over the union of the patterns. Entries that cancel stay stored.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two broadcast. If one is dense with the result's shape, so is the result.
      alpha: A scalar, which may be traced.
      beta: Likewise.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the
        sum of the capacities if they are traced.

    Raises:
      CapacityError: The patterns are concrete and the result does not fit. A traced result has
        `ok` false instead.
      TypeError: Absent entries would not stay zero, as in `x + 1`.

    Examples:
      >>> js.add(js.asarray([1, 0, 2]), js.asarray([0, 0, 3]), beta=10).todense()
      Array([ 1,  0, 32], dtype=int32)
    """
    a, b = from_scipy(a), from_scipy(b)
    if isinstance(a, BSR) or isinstance(b, BSR):
        scaled_sum = functools.partial(add, alpha=alpha, beta=beta, capacity=capacity)
        return _with_blocks("add", scaled_sum, a, b)
    scales = (_scale("alpha", alpha), _scale("beta", beta))
    if isinstance(a, SparseArray) and isinstance(b, SparseArray):
        return union("add", a, b, capacity, *scales)
    a, b = (x if s is None else _scaled(x, s) for x, s in zip((a, b), scales, strict=True))
    return binary("add", a, b, capacity)


def _scaled(x: Any, scale: Any) -> Any:
    return (
        binary("multiply", x, scale)
        if isinstance(x, SparseArray)
        else scale * as_operand("add", "the dense operand", x)
    )


def subtract(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """`a - b`, by the rules of `add`.

    Examples:
      >>> js.subtract(js.asarray([1, 0, 2]), js.asarray([1, 0, 0])).values
      Array([0, 2], dtype=int32)
    """
    return binary("subtract", a, b, capacity)


def multiply(a: Any, b: Any, *, capacity: int | None = None) -> SparseArray:
    """`a * b`, stored where every sparse operand has an entry. Absent times `inf` is absent.

    Examples:
      >>> js.multiply(js.asarray([[2, 0]]), jnp.array([[1], [3]])).todense()
      Array([[2, 0],
             [6, 0]], dtype=int32)
    """
    return binary("multiply", a, b, capacity)


def divide(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """Sparse `a` over dense `b`, with the pattern of `a`. Absent over 0 is absent.

    A sparse `b` needs a dense `a` of the result's shape, and gives a dense result.

    Examples:
      >>> js.divide(js.asarray([4, 0]), jnp.array([2, 0])).todense()
      Array([2., 0.], dtype=float32)
    """
    return binary("divide", a, b, capacity)


def power(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """`a ** b`: sparse for a concrete positive exponent, dense beside a full dense operand.

    Examples:
      >>> js.power(js.asarray([3, 0]), 2).todense()
      Array([9, 0], dtype=int32)
    """
    return binary("power", a, b, capacity)


def maximum(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """The larger of `a` and `b`, absent entries counting as zeros, by the rules of `add`.

    Examples:
      >>> js.maximum(js.asarray([-1, 0, 2]), js.asarray([0, 0, 3])).values
      Array([0, 3], dtype=int32)
    """
    return binary("maximum", a, b, capacity)


def minimum(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """The smaller of `a` and `b`, absent entries counting as zeros, by the rules of `add`.

    Examples:
      >>> js.minimum(js.asarray([-1, 0, 2]), 1).values
      Array([-1,  1], dtype=int32)
    """
    return binary("minimum", a, b, capacity)
