"""`matmul` and `tensordot`: their arguments, and which kernel serves."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.arguments import as_axes, as_dense, as_size, broadcast_shapes
from jsparse._core.array import SparseArray
from jsparse._core.axes import align_batch_axes, fold_batches
from jsparse._core.bsr import without_blocks
from jsparse._core.foreign import from_scipy
from jsparse._core.formats import BSR, Same
from jsparse._core.values import astype
from jsparse._ops import reductions
from jsparse._ops.elementwise.binary import multiply
from jsparse._ops.linear_algebra.arguments import as_precision, check_inner_sizes
from jsparse._ops.linear_algebra.contraction import (
    Labels,
    contract,
    label_sizes,
    without_broadcasts,
)
from jsparse._ops.linear_algebra.prepared import Prepared, times_prepared, unprepared
from jsparse._ops.linear_algebra.semirings import SEMIRINGS, semiring_product
from jsparse._ops.linear_algebra.times_dense import is_matrix, matrix_product
from jsparse._ops.linear_algebra.times_sparse import contract_sparse
from jsparse._ops.manipulation.transpose import transpose


class _Options(TypedDict, total=False):
    capacity: int | None
    precision: Any


class _MatmulOptions(_Options, total=False):
    semiring: str | None
    top_k: int | None


def as_factor(op: str, name: str, x: Any) -> Any:
    x = from_scipy(x)
    return x if isinstance(x, SparseArray) else as_dense(op, name, x)


def _operands(op: str, a: Any, b: Any, capacity: int | None) -> tuple[Any, Any]:
    a, b = as_factor(op, "a", a), as_factor(op, "b", b)
    sparse = isinstance(a, SparseArray) + isinstance(b, SparseArray)
    if not sparse:
        raise TypeError(f"{op} needs a sparse operand. Use jax.numpy.{op}, or js.asarray.")
    if sparse == 1 and capacity is not None:
        raise TypeError(f"{op}: the result is dense, since an operand is. Leave capacity out.")
    return a, b


def _with_dense(op: str, a: Any, b: Any, labels: Sequence[Labels], precision: Any) -> jax.Array:
    left, right, out = labels
    if isinstance(a, SparseArray):
        return contract(op, a, [b], [left, right], out, precision)
    return contract(op, b, [a], [right, left], out, precision)


def _matmul_labels(left: int, right: int) -> tuple[Labels, Labels, Labels]:
    """Labels for the operands of a `matmul` with these ranks, and for its result."""
    stack = tuple(range(max(left, right), 2, -1))
    a = (*stack, 0, 1)[-left:]
    b = (*stack, 1, 2)[-right:] if right > 1 else (1,)
    return a, b, (*stack, *(name for name in (0, 2) if name in a + b))


def _as_booleans(x: Any) -> Any:
    return astype(x, np.bool_) if isinstance(x, SparseArray) else x.astype(bool)


def _inner_product(a: SparseArray, b: SparseArray) -> jax.Array:
    products = multiply(a, b)
    return reductions.sum(products, dtype=products.dtype)


def _aligned_factors(a: SparseArray, b: SparseArray) -> list[SparseArray]:
    return align_batch_axes(*(fold_batches(x) if len(x._shape) < 2 else x for x in (a, b)))


def _contracted(
    a: SparseArray, b: SparseArray, capacity: int | None, k: int | None = None
) -> SparseArray:
    *labels, out = _matmul_labels(len(a._shape), len(b._shape))
    shapes = [a._shape, b._shape]
    labels = without_broadcasts(shapes, labels, label_sizes("matmul", shapes, labels))
    return contract_sparse("matmul", a, b, labels, out, capacity, k)


def _sparse_matmul(a: SparseArray, b: SparseArray, capacity: int | None) -> Any:
    if a.ndim == b.ndim == 1:
        return _inner_product(a, b)
    a, b = _aligned_factors(a, b)
    return _contracted(a, b, capacity)


def _largest_products(a: Any, b: Any, k: int, capacity: int | None) -> SparseArray:
    op = "matmul"
    if not (isinstance(a, SparseArray) and isinstance(b, SparseArray)):
        raise TypeError(
            f"{op}: top_k needs two sparse operands. Use js.asarray, or for a product that fits in "
            "memory, js.top_k(a @ b, k, axis=-1, by='value')."
        )
    dtype = jnp.result_type(a.dtype, b.dtype)
    if dtype == np.bool_ or jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"{op}: top_k cannot rank values of {dtype}. Use astype, for real numbers.")
    a, b = _aligned_factors(without_blocks(a), without_blocks(b))
    stack = broadcast_shapes(op, a._shape[:-2], b._shape[:-2])
    if b.ndim < 2 or math.prod(stack) != math.prod(a._shape[:-2]):
        raise ValueError(
            f"{op}: with top_k, b must be a matrix, or a stack with no more of them than a has, got "
            f"shapes {a.shape} and {b.shape}. Use js.broadcast_to, or js.top_k of the product."
        )
    k = min(as_size(op, "top_k", k), b.shape[-1])
    rows = math.prod(a._shape[:-1])
    return _contracted(a, b, rows * k if capacity is None else capacity, k)


@overload
def matmul(a: Same, b: Same, **_: Unpack[_MatmulOptions]) -> Same: ...
@overload
def matmul(a: SparseArray, b: SparseArray, **_: Unpack[_MatmulOptions]) -> SparseArray: ...
@overload
def matmul(a: SparseArray | Prepared, b: ArrayLike, **_: Unpack[_MatmulOptions]) -> jax.Array: ...
@overload
def matmul(a: ArrayLike, b: SparseArray | Prepared, **_: Unpack[_MatmulOptions]) -> jax.Array: ...
@overload
def matmul(a: Any, b: Any, **_: Unpack[_MatmulOptions]) -> Any: ...
def matmul(
    a: Any,
    b: Any,
    *,
    semiring: str | None = None,
    top_k: int | None = None,
    capacity: int | None = None,
    precision: Any = None,
) -> Any:
    """`a @ b`, by NumPy's rules for vectors and stacks of matrices.

    Args:
      a: A sparse or dense array, or a result of `prepare`.
      b: Likewise.
      semiring: `"min_plus"`, `"max_plus"`, `"max_times"` or `"or_and"`, to use those two operations as
        sum and product. An absent entry is then the semiring's zero, such as `inf` for `"min_plus"`,
        in a sparse result too. The result is boolean for `"or_and"`, and otherwise float.
      top_k: For two sparse operands, keep only this many of the largest values among each row's
        entries, as `js.top_k` does with `by="value"`. The whole product is never held.
      capacity: Slots in a sparse result. By default, `top_k` for each row, or else its `nnz`, for which
        traced patterns need `auto_jit`. Memory follows the operands and the result, never the terms
        that are summed.
      precision: As in `jax.numpy`, but the highest unless `jax.default_matmul_precision` is set.
        A lower one may speed up products over blocks or dense axes on a GPU or TPU. Others ignore it.

    Returns:
      The result is dense if an operand is; `js.map_values(lambda v: v @ b, a)` multiplies the dense
      axes of each entry instead. Two sparse operands give a sparse array in the format of `a`, or a
      dense scalar if no axis is left.

    Raises:
      ValueError: The shapes do not multiply, or `semiring` is unknown or comes with `top_k`.
      TypeError: Neither operand is sparse, or both are, with a traced pattern and no `capacity`. Or
        `top_k` is given for a dense operand, or for a product that is boolean or complex.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> A = js.asarray([[0, 2], [3, 0]], format="csr")
      >>> js.matmul(A, jnp.array([1, 10])), js.matmul(A, A)
      (Array([20,  3], dtype=int32), CSR(int32[2,2], nnz=2, capacity=2))
      >>> js.matmul(A, js.asarray([[1, 5], [4, 1]]), top_k=1).todense().tolist()
      [[8, 0], [0, 15]]
    """
    if isinstance(a, Prepared) or isinstance(b, Prepared):
        other = from_scipy(b if isinstance(a, Prepared) else a)
        is_dense = not isinstance(other, SparseArray | Prepared)
        if is_dense and semiring is None and capacity is None and top_k is None:
            return times_prepared(a, b, precision)
    a, b = _operands("matmul", unprepared(a), unprepared(b), capacity)
    check_inner_sizes("matmul", a, b, 1)
    precision = as_precision(precision)
    if a.ndim > 2 and b.ndim > 2:
        broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    if semiring not in (None, *SEMIRINGS):
        raise ValueError(f"matmul: semiring must be one of {SEMIRINGS} or None, got {semiring!r}.")
    if top_k is not None:
        if semiring:
            raise ValueError("matmul: top_k ranks ordinary sums. Leave it out, or semiring.")
        return _largest_products(a, b, top_k, capacity)
    if semiring == "or_and":
        a, b = _as_booleans(a), _as_booleans(b)
    elif semiring:
        return semiring_product(a, b, semiring, capacity)
    if not (isinstance(a, SparseArray) and isinstance(b, SparseArray)):
        x, dense = (a, b) if isinstance(a, SparseArray) else (b, a)
        if is_matrix(x) or isinstance(x, BSR):
            return matrix_product(x, dense, on_left=x is b, precision=precision)
        return _with_dense("matmul", a, b, _matmul_labels(a.ndim, b.ndim), precision)
    return _sparse_matmul(without_blocks(a), without_blocks(b), capacity)


@overload
def tensordot(a: SparseArray, b: ArrayLike, axes: Any = 2, **_: Unpack[_Options]) -> jax.Array: ...
@overload
def tensordot(a: ArrayLike, b: SparseArray, axes: Any = 2, **_: Unpack[_Options]) -> jax.Array: ...
@overload
def tensordot(a: Any, b: Any, axes: Any = 2, **_: Unpack[_Options]) -> SparseArray | Any: ...
def tensordot(
    a: Any, b: Any, axes: Any = 2, *, capacity: int | None = None, precision: Any = None
) -> Any:
    """Sum products over pairs of axes, as `numpy.tensordot` does.

    Args:
      a: A sparse or dense array.
      b: Likewise.
      axes: How many last axes of `a` pair with the first of `b`, or else the paired axes of each.
      capacity: Slots in a sparse result. By default, its `nnz`. Traced patterns need it, or
        `auto_jit`.
      precision: As for `matmul`.

    Returns:
      The other axes of `a`, then those of `b`. The result is dense if an operand is. Two sparse
      operands give a sparse array in the format of `a`, or a dense scalar if no axis is left.

    Raises:
      ValueError: Paired axes differ in size.
      TypeError: Neither operand is sparse, or both are, with a traced pattern and no `capacity`.
      CapacityError: The patterns are concrete and the result does not fit. A traced result has `ok`
        false instead.

    Examples:
      >>> js.tensordot(js.eye(2), jnp.array([[1., 2.], [3., 4.]]))
      Array(5., dtype=float32)
    """
    a, b = map(without_blocks, _operands("tensordot", a, b, capacity))
    precision = as_precision(precision)
    if not isinstance(axes, Sequence) and np.ndim(axes) == 0:
        count = as_size("tensordot", "axes", axes)
        axes = (range(-count, 0), range(count))
    first, second = (
        as_axes("tensordot", chosen, x.ndim) for chosen, x in zip(axes, (a, b), strict=True)
    )
    if [a.shape[i] for i in first] != [b.shape[j] for j in second]:
        raise ValueError(
            f"tensordot: axes {first} of shape {a.shape} do not match axes {second} of shape {b.shape}."
        )
    left = tuple(range(a.ndim))
    right = tuple(first[second.index(j)] if j in second else a.ndim + j for j in range(b.ndim))
    out = tuple(name for name in left + right if name not in first)
    if not (isinstance(a, SparseArray) and isinstance(b, SparseArray)):
        return _with_dense("tensordot", a, b, (left, right, out), precision)
    if not out:
        return _inner_product(a, transpose(b, [right.index(i) for i in left]))
    rank = len(a.batch_shape)
    if min(first, default=rank) < rank or len(out) == rank:
        a, rank = fold_batches(a), 0
    return contract_sparse(
        "tensordot", a, fold_batches(b), [left[rank:], right], out[rank:], capacity
    )
