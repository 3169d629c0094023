"""`retain` and `eliminate_zeros`."""

from typing import Any, cast

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense
from jsparse._core.array import S, SparseArray, expect_sparse
from jsparse._core.batching import Batched
from jsparse._core.entries import draft_retained
from jsparse._core.restructure import Draft, restructure
from jsparse._kernels.runtime.jax_compat import without_tangent


def retain(x: S, keep: Any) -> S:
    """Drop entries by a mask over the slots.

    Args:
      x: A sparse array.
      keep: A boolean for each slot, of shape `(capacity,)` or with the batch axes first. It may be
        traced.

    Returns:
      An array with the shape, format and capacity of `x`, whose entries have moved up into the
      first slots.

    Raises:
      TypeError: `keep` is not boolean.
      ValueError: `keep` has another shape.

    Examples:
      >>> x = js.asarray([1, 0, 5, 2])
      >>> js.retain(x, x.values > 1).todense()
      Array([0, 0, 5, 2], dtype=int32)
    """
    slots = (*expect_sparse("retain", x).batch_shape, x.capacity)
    keep = as_dense("retain", "keep", keep)
    if keep.dtype != bool:
        raise TypeError(f"retain: keep must be booleans, got {keep.dtype}.")
    if keep.shape not in (slots, slots[-1:]):
        raise ValueError(
            f"retain: keep needs a flag for each slot, so shape {slots}, got {keep.shape}."
        )
    operands = [x, Batched(keep, 1)]
    return cast(S, restructure("retain", draft_retained, operands, capacity=x.capacity, bound=None))


def _draft_nonzero(x: SparseArray, values: jax.Array) -> Draft:
    # Integers would be taken for indices.
    if values.ndim > 1 or not jnp.issubdtype(values.dtype, jnp.floating):
        values = values.astype(bool).any(range(1, values.ndim))
    return draft_retained(x, values)


def eliminate_zeros(x: S) -> S:
    """Drop the entries that are zero, or all zero along the dense axes.

    Args:
      x: A sparse array. A BSR loses its blocks that are all zero.

    Returns:
      An array with the shape, format and capacity of `x`. `trim` frees the spare slots.

    Raises:
      TypeError: `x` is not sparse.

    Examples:
      >>> js.eliminate_zeros(js.eye(2) - js.eye(2))
      COO(float32[2,2], nnz=0, capacity=2)
    """
    op = "eliminate_zeros"
    values = without_tangent(expect_sparse(op, x).values)
    operands = [x, Batched(values, 1 + len(x._dense_shape))]
    return cast(S, restructure(op, _draft_nonzero, operands, capacity=x.capacity, bound=None))
