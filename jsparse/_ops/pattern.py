"""Reading arrays at a pattern, and dropping slots from one."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import (
    Shape,
    as_dense,
    as_indices,
    broadcast_shapes,
    check_range,
    index_dtype,
)
from jsparse._core.array import BSR, SparseArray, expect_sparse
from jsparse._core.bsr import by_entries, without_blocks
from jsparse._core.convert import fold_batches, sparsify, split_batches, with_sparse_ndim
from jsparse._core.coordinates import in_range
from jsparse._core.draft import Draft, selected
from jsparse._core.restructure import restructure
from jsparse._core.staging import Batched, settled, staged
from jsparse._core.values import S, also_failing, dense_member, failing_with, revalue
from jsparse._kernels.poison import poison
from jsparse._kernels.search import Locate
from jsparse._kernels.segments import take
from jsparse._kernels.selection import Retain
from jsparse._kernels.unstable import is_concrete, without_tangent


def slots_of(x: SparseArray, coords: Sequence[jax.Array]) -> jax.Array:
    """In a staged function, the slot of each of `coords`, or the capacity where there is none."""
    coords = jnp.broadcast_arrays(*coords)
    dtype = index_dtype([], x.indices, *coords)
    queries = [coords[axis].ravel().astype(dtype) for axis in x._order]
    slots = Locate()(x._indexed_by(dtype)._stored, queries)
    return jnp.where(in_range(coords, x._sparse_shape), slots.reshape(coords[0].shape), x.capacity)


def facing(shape: Shape, coords: Sequence[jax.Array]) -> list[jax.Array]:
    """`coords` as indices into `shape`, whose axes of size 1 broadcast, and which may be shorter."""
    pairs = zip(shape, coords[len(coords) - len(shape) :], strict=True)
    return [jnp.zeros_like(c) if size == 1 else c for size, c in pairs]


def read_dense(dense: Any, pattern: SparseArray, fill: Any = 0) -> jax.Array:
    """In a staged function, `dense` at the slots of `pattern`, broadcastable against its values."""
    if jnp.ndim(dense) == 0:
        return dense
    dense = jnp.expand_dims(dense, range(len(pattern._shape) - dense.ndim))
    axes = [axis for axis in range(pattern.sparse_ndim) if dense.shape[axis] != 1]
    dense = dense.squeeze([axis for axis in range(pattern.sparse_ndim) if axis not in axes])
    coords = pattern._coords()
    return take(dense, tuple(coords[axis] for axis in axes), fill) if axes else dense[None]


def _sample_dense(pattern: SparseArray, x: jax.Array) -> jax.Array:
    return jnp.broadcast_to(read_dense(x, pattern), (pattern.capacity, *pattern._dense_shape))


def _sample_sparse(pattern: SparseArray, x: SparseArray) -> jax.Array:
    indexed = len(x._shape) - len(pattern._dense_shape)
    if indexed <= 0:
        return _sample_dense(pattern, dense_member(x))
    coords = facing(x._shape[:indexed], pattern._coords())
    values = take(x.values, (slots_of(x, coords[: x.sparse_ndim]), *coords[x.sparse_ndim :]))
    return jnp.broadcast_to(values, (pattern.capacity, *pattern._dense_shape))


def with_members_of(x: SparseArray, ndim: int) -> SparseArray:
    """`x` with batch axes before its last `ndim` axes, and nowhere else."""
    if len(x._shape) < ndim:
        x = fold_batches(x)
    extra = len(x._shape) - ndim
    return split_batches(sparsify(x, extra + 1), extra) if extra > 0 else x


def sample(x: Any, pattern: S) -> S:
    """The values of `x` at the slots of `pattern`, whose own values play no part.

    Args:
      x: A sparse or dense array that broadcasts to the shape of `pattern`. The broadcast is
        never built. Its absent entries give stored zeros.
      pattern: The result has its format, slots and capacity.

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
    x = with_members_of(x, ndim)
    if 0 < (indexed := len(x._shape) - len(pattern._dense_shape)) < x.sparse_ndim:
        x = with_sparse_ndim(x, indexed)
    return revalue(_sample_sparse, also_failing(pattern._pattern(), x), x)


@settled
def _locate(x: SparseArray, indices: Any) -> jax.Array:
    coords = indices if isinstance(indices, list) else list(jnp.moveaxis(indices, -1, 0))
    if isinstance(x, BSR):
        coords = [index // size for index, size in zip(coords, x.blocksize, strict=True)]
    return slots_of(x, coords)


def locate(x: SparseArray, indices: Any) -> jax.Array:
    """The slot that holds each index, or `x.capacity` if it is absent.

    Args:
      x: A sparse array. The result starts with its batch axes.
      indices: Integers of shape `(..., sparse_ndim)`, or a tuple with an array per sparse axis.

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
        host = indices if not is_concrete(indices) else np.asarray(indices)
        columns = [host[..., axis] for axis in range(host.shape[-1] if host.ndim else 0)]
    if len(columns) != len(shape):
        raise ValueError(
            f"locate: each index needs {len(shape)} coordinates, along the last axis, got {len(columns)}."
        )
    for axis, (column, size) in enumerate(zip(columns, shape, strict=True)):
        check_range("locate", f"axis {axis} of indices", column, size)
    return _locate(x._pattern(), indices)


@staged
def read_points(x: SparseArray, *coords: jax.Array) -> jax.Array:
    """`x` at an index array per sparse axis, as a dense array. It is NaN where one is out of range."""
    values = failing_with(x._ok(), lambda x: take(x.values, slots_of(x, coords)), x)
    return poison(values, in_range(jnp.broadcast_arrays(*coords), x._sparse_shape))


def _describe_retained(x: SparseArray, keep: jax.Array) -> Draft:
    return selected(x, Retain, keep)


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
        "retain", _describe_retained, [x, Batched(keep, 1)], capacity=x.capacity, bound=None
    )  # type: ignore[return-value]


def _describe_nonzero(x: SparseArray, values: jax.Array) -> Draft:
    # Integers would be taken for indices.
    if values.ndim > 1 or not jnp.issubdtype(values.dtype, jnp.floating):
        values = values.astype(bool).any(range(1, values.ndim))
    return selected(x, Retain, values)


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
        "eliminate_zeros", _describe_nonzero, [x, values], capacity=x.capacity, bound=None
    )  # type: ignore[return-value]
