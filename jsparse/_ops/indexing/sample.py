"""`sample` and `locate`."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import (
    as_dense,
    as_indices,
    broadcast_shapes,
    check_range,
)
from jsparse._core.array import S, SparseArray, expect_sparse
from jsparse._core.axes import with_member_ndim, with_sparse_ndim
from jsparse._core.batching import Batched, batched_jit, constant_folded
from jsparse._core.bsr import by_entries, without_blocks
from jsparse._core.formats import BSR
from jsparse._core.lookup import broadcast_coords, read_dense, slots_of
from jsparse._core.values import dense_member, inherit_failure, revalue
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import take


def _sample_dense(pattern: SparseArray, x: jax.Array) -> jax.Array:
    return jnp.broadcast_to(read_dense(x, pattern), (pattern.capacity, *pattern._dense_shape))


def _sample_sparse(pattern: SparseArray, x: SparseArray) -> jax.Array:
    indexed = len(x._shape) - len(pattern._dense_shape)
    if indexed <= 0:
        return _sample_dense(pattern, dense_member(x))
    coords = broadcast_coords(x._shape[:indexed], pattern._coords())
    values = take(x.values, (slots_of(x, coords[: x.sparse_ndim]), *coords[x.sparse_ndim :]))
    return jnp.broadcast_to(values, (pattern.capacity, *pattern._dense_shape))


def sample(x: Any, pattern: S) -> S:
    """The values of `x` at the slots of `pattern`, whose own values play no part.

    Args:
      x: A sparse or dense array that broadcasts to the shape of `pattern`. The broadcast is
        never built. Its absent entries give stored zeros.
      pattern: The result has its format, slots and capacity.

    Returns:
      `pattern` with those values, in the dtype of `x`.

    Raises:
      ValueError: `x` does not broadcast to the shape of `pattern`.

    Examples:
      >>> js.sample(jnp.array([9, 8, 7]), js.asarray([0, 4, 0])).todense()
      Array([0, 8, 0], dtype=int32)
    """
    if isinstance(pattern, BSR):
        return by_entries(lambda entries: sample(x, entries), pattern)
    shape, ndim = expect_sparse("sample", pattern, "pattern").shape, len(pattern._shape)
    x = without_blocks(x) if isinstance(x, SparseArray) else as_dense("sample", "x", x)
    if broadcast_shapes("sample", x.shape, shape) != shape:
        raise ValueError(
            f"sample: x has shape {x.shape}, which does not broadcast to the pattern's {shape}."
        )
    if not isinstance(x, SparseArray):
        return revalue(_sample_dense, pattern._pattern(), Batched(x, ndim))
    x = with_member_ndim(x, ndim)
    indexed = len(x._shape) - len(pattern._dense_shape)
    if 0 < indexed < x.sparse_ndim:
        x = with_sparse_ndim(x, indexed)
    return revalue(_sample_sparse, inherit_failure(pattern._pattern(), x), x)


@constant_folded
@batched_jit
def _locate(x: SparseArray, indices: Any) -> jax.Array:
    coords = indices if isinstance(indices, list) else list(jnp.moveaxis(indices, -1, 0))
    return slots_of(x, [index // n for index, n in zip(coords, x._cells_per_slot, strict=True)])


def locate(x: SparseArray, indices: Any) -> jax.Array:
    """The slot that holds each index, or `x.capacity` if it is absent.

    Args:
      x: A sparse array. The result starts with its batch axes.
      indices: Integers of shape `(..., sparse_ndim)`, or a tuple with an array per sparse axis.

    Returns:
      Integers with the batch axes of `x`, then the indices' own. For a BSR, each is a block's slot.

    Raises:
      IndexError: A concrete index is out of range. A traced one counts as absent.

    Examples:
      >>> js.locate(js.eye(3), [[1, 1], [0, 2]])
      Array([1, 3], dtype=int32)
    """
    shape = expect_sparse("locate", x).shape[len(x.batch_shape) :][: x.sparse_ndim]
    if isinstance(indices, tuple):
        indices = columns = [as_indices("locate", "indices", index) for index in indices]
    else:
        indices = as_indices("locate", "indices", indices)
        host = indices if not is_concrete(indices) else to_numpy(indices)
        columns = [host[..., axis] for axis in range(host.shape[-1] if host.ndim else 0)]
    if len(columns) != len(shape):
        raise ValueError(
            f"locate: each index needs {len(shape)} coordinates, along the last axis, got {len(columns)}."
        )
    for axis, (column, size) in enumerate(zip(columns, shape, strict=True)):
        check_range("locate", f"axis {axis} of indices", column, size)
    return _locate(x._indices_alone(), indices)
