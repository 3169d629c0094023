"""`matmul`, `tensordot`, `einsum` and `sampled_matmul`: their arguments, and which kernel serves."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse._core.arguments import as_axes, as_dense, as_size, broadcast_shapes
from jsparse._core.array import BSR, SparseArray, expect_sparse
from jsparse._core.bsr import by_entries, without_blocks
from jsparse._core.convert import fold_batches, row_major, sparsify
from jsparse._core.from_dense import storing_all
from jsparse._core.scipy_operands import from_scipy
from jsparse._core.sharded import Sharded
from jsparse._core.staging import Batched, staged
from jsparse._core.values import S, also_failing, astype, revalue
from jsparse._kernels.dense_product import VALUES
from jsparse._ops import reductions
from jsparse._ops.axes import matrix_transpose, transpose
from jsparse._ops.binary import multiply
from jsparse._ops.broadcasting import broadcast_member, line_up_batches
from jsparse._ops.contraction import Labels, contract, label_sizes, without_broadcasts
from jsparse._ops.dense_products import block_product, is_matrix, matrix_product, sampled_dense
from jsparse._ops.pattern import sample, with_members_of
from jsparse._ops.semirings import SEMIRINGS, semiring_product
from jsparse._ops.sparse_products import contract_sparse, masked_product


def _operand(op: str, name: str, x: Any) -> Any:
    x = from_scipy(x)
    return x if isinstance(x, SparseArray) else as_dense(op, name, x)


def _operands(op: str, a: Any, b: Any, capacity: int | None) -> tuple[Any, Any]:
    a, b = _operand(op, "a", a), _operand(op, "b", b)
    sparse = isinstance(a, SparseArray) + isinstance(b, SparseArray)
    if not sparse:
        raise TypeError(f"{op} needs a sparse operand. Use jax.numpy.{op}, or js.asarray.")
    if sparse == 1 and capacity is not None:
        raise TypeError(f"{op}: the result is dense, since an operand is. Leave capacity out.")
    return a, b


def as_precision(precision: Any) -> Any:
    """Unlike JAX's, the default loses no bits on a GPU or TPU."""
    if precision is None:
        return jax.config.values["jax_default_matmul_precision"] or jax.lax.Precision.HIGHEST
    # JAX raises its own error for a value that it does not take.
    jax.eval_shape(lambda x: jax.lax.dot(x, x, precision=precision), np.zeros(1, np.float32))
    return tuple(precision) if isinstance(precision, list) else precision


def _check_inner(op: str, a: Any, b: Any, least: int) -> None:
    if min(a.ndim, b.ndim) < least or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(
            f"{op}: shapes {a.shape} and {b.shape} do not multiply. The columns of the first must "
            "be as many as the rows of the second."
        )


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


def matmul(
    a: Any,
    b: Any,
    *,
    semiring: str | None = None,
    capacity: int | None = None,
    precision: Any = None,
) -> Any:
    """`a @ b`, by NumPy's rules for vectors and stacks of matrices.

    Args:
      a: A sparse or dense array.
      b: Likewise. If either is dense, so is the result. So is the product of two vectors.
      semiring: `"min_plus"`, `"max_plus"`, `"max_times"` or `"or_and"`, to use those two operations as
        sum and product. An absent entry is then the semiring's zero, such as `inf` for `"min_plus"`,
        in a sparse result too. The result is boolean for `"or_and"`, and otherwise float.
      capacity: Slots in a sparse result. By default, its `nnz`. Traced patterns need it, or
        `auto_jit`. Memory follows the operands and the result, never the terms that are summed.
      precision: As in `jax.numpy`, but the highest unless `jax.default_matmul_precision` is set.
        A lower one may speed up products over blocks or dense axes on a GPU or TPU. Others ignore it.

    Examples:
      >>> A = js.asarray([[0, 2], [3, 0]], format="csr")
      >>> js.matmul(A, jnp.array([1, 10])), js.matmul(A, A)
      (Array([20,  3], dtype=int32), CSR(int32[2,2], nnz=2, capacity=2))
    """
    a, b = _operands("matmul", a, b, capacity)
    _check_inner("matmul", a, b, 1)
    precision = as_precision(precision)
    if a.ndim > 2 and b.ndim > 2:
        broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
    if semiring not in (None, *SEMIRINGS):
        raise ValueError(f"matmul: semiring must be one of {SEMIRINGS} or None, got {semiring!r}.")
    if semiring == "or_and":
        a, b = (
            astype(x, np.bool_) if isinstance(x, SparseArray) else x.astype(bool) for x in (a, b)
        )
    elif semiring:
        return semiring_product(a, b, semiring, capacity)
    if not (isinstance(a, SparseArray) and isinstance(b, SparseArray)):
        x, dense = (a, b) if isinstance(a, SparseArray) else (b, a)
        if is_matrix(x) or isinstance(x, BSR):
            return matrix_product(x, dense, on_left=x is b, precision=precision)
        return _with_dense("matmul", a, b, _matmul_labels(a.ndim, b.ndim), precision)
    a, b = without_blocks(a), without_blocks(b)
    if a.ndim == b.ndim == 1:
        return reductions.sum(product := multiply(a, b), dtype=product.dtype)
    a, b = line_up_batches(*(fold_batches(x) if len(x._shape) < 2 else x for x in (a, b)))
    *labels, out = _matmul_labels(len(a._shape), len(b._shape))
    shapes = [a._shape, b._shape]
    labels = without_broadcasts(shapes, labels, label_sizes("matmul", shapes, labels))
    return contract_sparse("matmul", a, b, labels, out, capacity)


def tensordot(
    a: Any, b: Any, axes: Any = 2, *, capacity: int | None = None, precision: Any = None
) -> Any:
    """Sum products over pairs of axes, as `numpy.tensordot` does. The rest is as for `matmul`.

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
        return reductions.sum(
            product := multiply(a, transpose(b, [right.index(i) for i in left])),
            dtype=product.dtype,
        )
    rank = len(a.batch_shape)
    if min(first, default=rank) < rank or len(out) == rank:
        a, rank = fold_batches(a), 0
    return contract_sparse(
        "tensordot", a, fold_batches(b), [left[rank:], right], out[rank:], capacity
    )


def _parse(subscripts: str, ndims: Sequence[int]) -> tuple[list[Labels], Labels]:
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    text = subscripts.replace(" ", "")
    if not re.fullmatch(f"{term}(,{term})*(->{term})?", text):
        raise ValueError(
            f"einsum: cannot read the subscripts {subscripts!r}. They look like 'ij,jk->ik'."
        )
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    hidden = [ndim - len(t.replace("...", "")) for t, ndim in zip(terms, ndims, strict=False)]
    if len(terms) != len(ndims) or any(
        n < 0 or (n and "..." not in t) for t, n in zip(terms, hidden, strict=True)
    ):
        raise ValueError(f"einsum: {subscripts!r} does not suit operands with {list(ndims)} axes.")

    def labels(term: str, count: int) -> Labels:
        # An ellipsis's axes are numbered from the right, below every letter.
        before, dots, after = term.partition("...")
        return (*map(ord, before), *reversed(range(count if dots else 0)), *map(ord, after))

    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in Counter(inputs).items() if n == 1 and c.isalpha())
        )
    out = labels(output, max(hidden))
    if len(set(out)) < len(out) or not set(output) <= set(inputs + "."):
        raise ValueError(
            f"einsum: each output letter of {subscripts!r} must come once, and be in an input."
        )
    return [labels(t, n) for t, n in zip(terms, hidden, strict=True)], out


def einsum(subscripts: str, *operands: Any, precision: Any = None) -> jax.Array:
    """`numpy.einsum` of one sparse operand and any dense ones. The result is dense.

    Time follows the stored entries, so the sparse operand's dense size may be any.
    `precision` is as for `matmul`.

    Examples:
      >>> js.einsum("ij,i,j->", js.eye(2), jnp.array([1., 2.]), jnp.array([3., 4.]))
      Array(11., dtype=float32)
    """
    arrays = [without_blocks(_operand("einsum", "each operand", x)) for x in operands]
    sparse = [i for i, x in enumerate(arrays) if isinstance(x, SparseArray)]
    if len(sparse) != 1:
        raise TypeError(
            f"einsum takes exactly one sparse operand, got {len(sparse)}. For two, use js.tensordot."
        )
    labels, out = _parse(subscripts, [x.ndim for x in arrays])
    x, names = arrays.pop(sparse[0]), labels.pop(sparse[0])
    return contract("einsum", x, arrays, [names, *labels], out, as_precision(precision))


@staged
def _sampled_dense(pattern: SparseArray, a: jax.Array, b: jax.Array) -> jax.Array:
    return sampled_dense(pattern, a, b.mT)


@staged
def _sampled_blocks(pattern: BSR, a: jax.Array, b: jax.Array, *, precision: Any) -> jax.Array:
    return block_product(pattern, VALUES, a, b.T, precision)


def _sampled_sparse(
    pattern: SparseArray, a: SparseArray, b: SparseArray, *, dense_left: bool
) -> jax.Array:
    # With a dense `a`, the terms to visit are the pattern's entries times the columns of `b`.
    return (
        masked_product(pattern, b, a, wanted=0)
        if dense_left
        else masked_product(a, b, pattern, wanted=2)
    )


def _sample_with_sparse(a: Any, b: Any, pattern: S) -> S:
    if not isinstance(b, SparseArray):
        flipped = _sample_with_sparse(
            b.swapaxes(-1, -2), matrix_transpose(a), matrix_transpose(pattern)
        )
        return sample(matrix_transpose(flipped), pattern)
    ndim, dense_left = len(pattern._shape), not isinstance(a, SparseArray)

    def prepared(x: SparseArray) -> SparseArray:
        x = with_members_of(x, ndim)
        x = sparsify(x, len(x._shape))
        return row_major(broadcast_member("sampled_matmul", x, pattern._shape[:-2] + x._shape[-2:]))

    if dense_left:
        a, b = storing_all(a, min(a.ndim, ndim), "csr"), matrix_transpose(b)
    a, b, ordered = prepared(a), prepared(b), row_major(pattern)
    result = revalue(
        _sampled_sparse, also_failing(ordered._pattern(), a, b), a, b, dense_left=dense_left
    )
    return result if ordered is pattern else sample(result, pattern)  # type: ignore[return-value]


def sampled_matmul(a: Any, b: Any, pattern: S, *, precision: Any = None) -> S:
    """`a @ b` at the slots of `pattern`, whose own values play no part. The product is never formed.

    Args:
      a: A sparse or dense matrix, or a stack of them.
      b: Likewise.
      pattern: It has the product's shape. The result has its format, slots and capacity.
      precision: As for `matmul`.

    Examples:
      >>> x = jnp.array([[1., 2.], [3., 4.]])
      >>> js.sampled_matmul(x, x.T, js.eye(2)).values
      Array([ 5., 25.], dtype=float32)
    """
    op = "sampled_matmul"
    if isinstance(pattern, Sharded):
        return pattern._sampled(a, b)
    a, b, shape = (
        without_blocks(_operand(op, "a", a)),
        without_blocks(_operand(op, "b", b)),
        expect_sparse(op, pattern, "pattern").shape,
    )
    _check_inner(op, a, b, 2)
    precision = as_precision(precision)
    if (
        *broadcast_shapes(op, a.shape[:-2], b.shape[:-2], shape[:-2]),
        a.shape[-2],
        b.shape[-1],
    ) != shape:
        raise ValueError(
            f"{op}: the product of shapes {a.shape} and {b.shape} does not have the pattern's shape {shape}."
        )
    if isinstance(pattern, BSR):
        if isinstance(a, SparseArray) or isinstance(b, SparseArray):
            return by_entries(lambda entries: sampled_matmul(a, b, entries), pattern)
        factors = Batched(a, 2), Batched(b, 2)
        return pattern._holding(_sampled_blocks(pattern._pattern(), *factors, precision=precision))
    if len(pattern._shape) < 2:
        return sample(sampled_matmul(a, b, fold_batches(pattern)), pattern)
    if pattern._dense_shape:
        return sample(sampled_matmul(a, b, sparsify(pattern, len(pattern._shape))), pattern)
    if isinstance(a, SparseArray) or isinstance(b, SparseArray):
        return _sample_with_sparse(a, b, pattern)
    ndim = len(pattern._shape)
    return pattern._holding(_sampled_dense(pattern._pattern(), Batched(a, ndim), Batched(b, ndim)))
