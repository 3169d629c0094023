"""`retain` and `eliminate_zeros`."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense
from jsparse._core.array import S, SparseArray, expect_sparse
from jsparse._core.batching import Batched
from jsparse._core.entries import draft_retained
from jsparse._core.restructure import Draft, restructure
from jsparse._kernels.jax_compat import without_tangent


def retain(x: S, keep: Any) -> S:
    """Drop the slots where the booleans `keep` are false. The capacity stays.

    Examples:
      >>> x = js.asarray([1, 0, 5, 2])
      >>> js.retain(x, x.values > 1).todense()
      Array([0, 0, 5, 2], dtype=int32)
    """
    slots, keep = (
        (*expect_sparse("retain", x).batch_shape, x.capacity),
        as_dense("retain", "keep", keep),
    )
    if keep.dtype != bool:
        raise TypeError(f"retain: keep must be booleans, got {keep.dtype}.")
    if keep.shape not in (slots, slots[-1:]):
        raise ValueError(
            f"retain: keep needs a flag for each slot, so shape {slots}, got {keep.shape}."
        )
    return restructure(
        "retain", draft_retained, [x, Batched(keep, 1)], capacity=x.capacity, bound=None
    )  # type: ignore[return-value]


def _draft_nonzero(x: SparseArray, values: jax.Array) -> Draft:
    # Integers would be taken for indices.
    if values.ndim > 1 or not jnp.issubdtype(values.dtype, jnp.floating):
        values = values.astype(bool).any(range(1, values.ndim))
    return draft_retained(x, values)


def eliminate_zeros(x: S) -> S:
    """Drop the entries that are zero, or all zero along the dense axes. The capacity stays.

    Examples:
      >>> js.eliminate_zeros(js.eye(2) - js.eye(2))
      COO(float32[2,2], nnz=0, capacity=2)
    """
    values = Batched(
        without_tangent(expect_sparse("eliminate_zeros", x).values), 1 + len(x._dense_shape)
    )
    return restructure(
        "eliminate_zeros", _draft_nonzero, [x, values], capacity=x.capacity, bound=None
    )  # type: ignore[return-value]
