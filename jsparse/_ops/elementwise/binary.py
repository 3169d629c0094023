"""Elementwise functions of two operands, and the rule on when their result is sparse."""

from typing import Any, overload

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jsparse._core.arguments import as_operand, broadcast_shapes
from jsparse._core.array import SparseArray, would_densify
from jsparse._core.axes import align_axes
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format, resize
from jsparse._core.foreign import from_scipy
from jsparse._core.formats import BSR, Same
from jsparse._core.lookup import read_dense
from jsparse._core.restructure import apply_kernel, at_most
from jsparse._core.sharded import Sharded
from jsparse._core.values import revalue, todense_with
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.structure.merge import Merge
from jsparse._ops.elementwise.intersection import intersection
from jsparse._ops.manipulation.broadcast import broadcast, broadcast_member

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


def _jnp_call(left: Any, right: Any, *, name: str, swap: bool) -> jax.Array:
    left, right = (right, left) if swap else (left, right)
    ndim = max(jnp.ndim(left), jnp.ndim(right))

    def full_rank(x: Any) -> Any:
        return jnp.expand_dims(x, range(ndim - x.ndim)) if jnp.ndim(x) else x

    return getattr(jnp, name)(full_rank(left), full_rank(right))


def _values_with_dense(x: SparseArray, dense: Any, **options: Any) -> jax.Array:
    return _jnp_call(x._safe_values(1), read_dense(dense, x, 1), **options)


@constant_folded
@batched_jit
def _keeps_zero(dense: Any, *, dtype: Any, **options: Any) -> jax.Array:
    return ~jnp.any(_jnp_call(jnp.zeros((), dtype), dense, **options))


def _with_blocks(op: str, a: Any, b: Any, capacity: int | None) -> Any:
    """`binary` where one is a BSR: on whole blocks if the other lines up with them."""
    x = a if isinstance(a, BSR) else b

    def tiled(y: Any) -> Any:
        if isinstance(y, SparseArray):
            return y._as_blocks() if isinstance(y, BSR) and y._shape == x._shape else None
        y = as_operand(op, "the dense operand", y)
        if broadcast_shapes(op, x.shape, jnp.shape(y)) != x.shape:
            return None
        return x._tiled(y) if jnp.ndim(y) else y

    left, right = tiled(a), tiled(b)
    if left is None or right is None:
        return binary(op, without_blocks(a), without_blocks(b), capacity)
    result = binary(op, left, right, capacity)
    return BSR._from_blocks(result) if isinstance(result, SparseArray) else x._untiled(result)


def _of_two_sparse(op: str, a: SparseArray, b: SparseArray, capacity: int | None) -> SparseArray:
    if op not in _UNIONS + _INTERSECTIONS:
        raise would_densify(f"{op} of two sparse arrays")
    if a._layout != b._layout:
        format = a.format
        broadcast_shapes(op, a.shape, b.shape)
        a, b = align_axes(a, b)
        shape = broadcast_shapes(op, a._shape, b._shape)
        if op in _UNIONS:
            a, b = (broadcast_member(op, x, shape) for x in (a, b))
        elif a._sparse_shape != b._sparse_shape:
            sparse_shape = broadcast_shapes(op, a._sparse_shape, b._sparse_shape)
            return intersection(op, a, b, sparse_shape, format, capacity)
        a, b = in_format(a, format), in_format(b, format)
    slots = a.capacity + b.capacity if op in _UNIONS else min(a.capacity, b.capacity)
    bound = at_most(slots, a._sparse_shape)
    return apply_kernel(op, Merge(op), [a, b], capacity=capacity, bound=bound)


def _of_sparse_and_dense(
    op: str, x: SparseArray, dense: Any, capacity: int | None, *, swap: bool
) -> Any:
    """With `swap`, `dense` is on the left."""
    dense = as_operand(op, "the dense operand", dense)
    shape = broadcast_shapes(op, x.shape, jnp.shape(dense))
    absent_stays = op in _INTERSECTIONS or (op in _QUOTIENTS and not swap)
    if not absent_stays:
        if jnp.shape(dense) == shape:
            if capacity is not None:
                raise TypeError(
                    f"{op}: the result is dense, since an operand is. Leave capacity out."
                )
            return todense_with(_jnp_call, x, dense, name=op, swap=swap)
        if not is_concrete(dense):
            raise would_densify(f"For some values of a traced operand, {op}")
        if not to_numpy(_keeps_zero(dense, dtype=x.dtype, name=op, swap=swap)):
            raise would_densify(f"With this operand, {op}")
    if shape != x.shape:
        x = broadcast(op, x, shape, capacity)
    operand = Batched(dense, len(x._shape)) if jnp.ndim(dense) else dense
    return resize(op, revalue(_values_with_dense, x, operand, name=op, swap=swap), capacity)


def binary(op: str, a: Any, b: Any, capacity: int | None = None) -> Any:
    """`jax.numpy`'s `op`: sparse if zero stays zero, dense beside a full dense operand, or an error."""
    a, b = from_scipy(a), from_scipy(b)
    if isinstance(a, Sharded) or isinstance(b, Sharded):
        return (a if isinstance(a, Sharded) else b)._binary(op, a, b, capacity)
    if isinstance(a, BSR) or isinstance(b, BSR):
        return _with_blocks(op, a, b, capacity)
    if isinstance(a, SparseArray) and isinstance(b, SparseArray):
        return _of_two_sparse(op, a, b, capacity)
    if isinstance(a, SparseArray):
        return _of_sparse_and_dense(op, a, b, capacity, swap=False)
    if isinstance(b, SparseArray):
        return _of_sparse_and_dense(op, b, a, capacity, swap=True)
    raise TypeError(f"{op} needs a sparse operand. Use jax.numpy.{op}, or js.asarray.")


@batched_jit
def _scaled_values(x: SparseArray, scale: Any) -> jax.Array:
    return scale * x._clean_values()


def _scaled(x: Any, name: str, scale: Any) -> Any:
    """An operand of `add` times its `alpha` or `beta`."""
    if type(scale) is int and scale == 1:
        return x
    x, scale = from_scipy(x), as_operand("add", name, scale)
    if jnp.ndim(scale):
        raise ValueError(
            f"add: {name} must be a scalar, got shape {scale.shape}. Multiply first instead."
        )
    if isinstance(x, SparseArray):
        # Unlike `multiply`, this leaves the padding and failure to the sum, which spares a pass.
        return x._with_raw_values(_scaled_values(x, scale))
    return scale * (x if isinstance(x, Sharded) else as_operand("add", "the dense operand", x))


@overload
def add(
    a: Same, b: Same, *, alpha: Any = 1, beta: Any = 1, capacity: int | None = None
) -> Same: ...
@overload
def add(
    a: SparseArray, b: SparseArray, *, alpha: Any = 1, beta: Any = 1, capacity: int | None = None
) -> SparseArray: ...
@overload
def add(a: Any, b: Any, *, alpha: Any = 1, beta: Any = 1, capacity: int | None = None) -> Any: ...
def add(a: Any, b: Any, *, alpha: Any = 1, beta: Any = 1, capacity: int | None = None) -> Any:
    """`alpha * a + beta * b`. Entries that cancel stay stored.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two broadcast.
      alpha: A scalar, which may be traced.
      beta: Likewise.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the sum
        of the capacities if they are traced.

    Returns:
      A sparse array over the union of the patterns, in the first sparse operand's format. If an
      operand is dense with the result's shape, the result is dense.

    Raises:
      TypeError: Absent entries would not stay zero, as in `x + 1`.
      ValueError: The shapes do not broadcast.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.add(js.asarray([1, 0, 2]), js.asarray([0, 0, 3]), beta=10).todense()
      Array([ 1,  0, 32], dtype=int32)
    """
    return binary("add", _scaled(a, "alpha", alpha), _scaled(b, "beta", beta), capacity)


@overload
def subtract(a: Same, b: Same, *, capacity: int | None = None) -> Same: ...
@overload
def subtract(a: SparseArray, b: SparseArray, *, capacity: int | None = None) -> SparseArray: ...
@overload
def subtract(a: Any, b: Any, *, capacity: int | None = None) -> Any: ...
def subtract(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """`a - b`. Entries that cancel stay stored.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two broadcast.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the sum
        of the capacities if they are traced.

    Returns:
      A sparse array over the union of the patterns, in the first sparse operand's format. If an
      operand is dense with the result's shape, the result is dense.

    Raises:
      TypeError: Absent entries would not stay zero, as in `x - 1`.
      ValueError: The shapes do not broadcast.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.subtract(js.asarray([1, 0, 2]), js.asarray([1, 0, 0])).values
      Array([0, 2], dtype=int32)
    """
    return binary("subtract", a, b, capacity)


@overload
def multiply(a: Same, b: Same | complex, *, capacity: int | None = None) -> Same: ...
@overload
def multiply(a: Any, b: Any, *, capacity: int | None = None) -> SparseArray: ...
def multiply(a: Any, b: Any, *, capacity: int | None = None) -> SparseArray:
    """`a * b`. An absent entry times anything, even `inf` or NaN, is absent.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two broadcast.
      capacity: Slots in the result. With a dense operand it is by default the sparse one's, or as
        for `broadcast_to`. With two sparse ones it is its `nnz` if the patterns are concrete, and
        the smaller capacity if they are traced.

    Returns:
      A sparse array, stored where every sparse operand has an entry, in the first one's format.

    Raises:
      ValueError: The shapes do not broadcast.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.multiply(js.asarray([[2, 0]]), jnp.array([[1], [3]])).todense()
      Array([[2, 0],
             [6, 0]], dtype=int32)
    """
    return binary("multiply", a, b, capacity)


@overload
def divide(a: SparseArray, b: ArrayLike, *, capacity: int | None = None) -> SparseArray: ...
@overload
def divide(a: ArrayLike, b: SparseArray, *, capacity: int | None = None) -> jax.Array: ...
@overload
def divide(a: Any, b: Any, *, capacity: int | None = None) -> Any: ...
def divide(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """`a / b`. An absent entry over anything, even 0, is absent.

    Args:
      a: A sparse array, or a dense one of the result's shape.
      b: A dense array or scalar, or a sparse array if `a` is dense. The two broadcast.
      capacity: Slots in a sparse result. By default, those of `a`, or as for `broadcast_to`.

    Returns:
      A sparse array with the pattern of `a`, or a dense one if `b` is sparse.

    Raises:
      TypeError: Both are sparse, so that absent entries would give 0 / 0.
      ValueError: The shapes do not broadcast.
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.divide(js.asarray([4, 0]), jnp.array([2, 0])).todense()
      Array([2., 0.], dtype=float32)
    """
    return binary("divide", a, b, capacity)


@overload
def power(a: SparseArray, b: complex, *, capacity: int | None = None) -> SparseArray: ...
@overload
def power(a: ArrayLike, b: SparseArray, *, capacity: int | None = None) -> jax.Array: ...
@overload
def power(a: Any, b: Any, *, capacity: int | None = None) -> Any: ...
def power(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """`a ** b`, element by element.

    Args:
      a: A sparse array, or a dense one of the result's shape.
      b: A concrete positive exponent, a dense array of the result's shape, or a sparse array if `a`
        is dense.
      capacity: Slots in a sparse result. By default, those of `a`, or as for `broadcast_to`.

    Returns:
      A sparse array with the pattern of `a`. If an operand is dense with the result's shape, the
      result is dense.

    Raises:
      TypeError: Absent entries might not stay zero, as for an exponent that is 0, negative or
        traced.
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.power(js.asarray([3, 0]), 2).todense()
      Array([9, 0], dtype=int32)
    """
    return binary("power", a, b, capacity)


@overload
def maximum(a: Same, b: Same, *, capacity: int | None = None) -> Same: ...
@overload
def maximum(a: SparseArray, b: SparseArray, *, capacity: int | None = None) -> SparseArray: ...
@overload
def maximum(a: Any, b: Any, *, capacity: int | None = None) -> Any: ...
def maximum(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """The larger of `a` and `b`, absent entries counting as zeros.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two broadcast.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the sum
        of the capacities if they are traced.

    Returns:
      A sparse array over the union of the patterns, in the first sparse operand's format. If an
      operand is dense with the result's shape, the result is dense.

    Raises:
      TypeError: Absent entries would not stay zero, as in `maximum(x, 1)`.
      ValueError: The shapes do not broadcast.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.maximum(js.asarray([-1, 0, 2]), js.asarray([0, 0, 3])).values
      Array([0, 3], dtype=int32)
    """
    return binary("maximum", a, b, capacity)


@overload
def minimum(a: Same, b: Same, *, capacity: int | None = None) -> Same: ...
@overload
def minimum(a: SparseArray, b: SparseArray, *, capacity: int | None = None) -> SparseArray: ...
@overload
def minimum(a: Any, b: Any, *, capacity: int | None = None) -> Any: ...
def minimum(a: Any, b: Any, *, capacity: int | None = None) -> Any:
    """The smaller of `a` and `b`, absent entries counting as zeros.

    Args:
      a: A sparse array, or a dense one.
      b: Likewise. The two broadcast.
      capacity: Slots in the result. By default, its `nnz` if the patterns are concrete and the sum
        of the capacities if they are traced.

    Returns:
      A sparse array over the union of the patterns, in the first sparse operand's format. If an
      operand is dense with the result's shape, the result is dense.

    Raises:
      TypeError: Absent entries would not stay zero, as in `minimum(x, -1)`.
      ValueError: The shapes do not broadcast.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.minimum(js.asarray([-1, 0, 2]), 1).values
      Array([-1,  1], dtype=int32)
    """
    return binary("minimum", a, b, capacity)
