"""The constructors of `COO`, `CSR` and `CSC`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import (
    Shape,
    as_dense,
    as_indices,
    as_shape,
    as_size,
    check_indptr,
    check_range,
    index_dtype,
    is_valid_indptr,
)
from jsparse._core.array import SparseArray, order_of
from jsparse._core.coordinates import in_range
from jsparse._core.draft import Draft, entries
from jsparse._core.restructure import at_most, restructure
from jsparse._core.staging import Batched
from jsparse._kernels.index import expand
from jsparse._kernels.unstable import is_concrete


def init_coo(
    self: SparseArray,
    indices: Any,
    values: Any,
    shape: Sequence[int],
    *,
    mask: Any = None,
    capacity: int | None = None,
) -> None:
    vars(self).update(
        vars(from_triplets("COO", indices, values, shape, mask=mask, capacity=capacity))
    )


def init_compressed(
    self: SparseArray,
    indptr: Any,
    indices: Any,
    values: Any,
    shape: Sequence[int],
    *,
    capacity: int | None = None,
) -> None:
    op = type(self).__name__
    vars(self).update(
        vars(from_compressed(op, self.format, indptr, indices, values, shape, capacity))
    )


def _sparse_shape(op: str, shape: Shape, slots: Shape, sparse_ndim: int, values: Any) -> Shape:
    if values.shape[: len(slots)] != slots:
        raise ValueError(
            f"{op}: values has shape {values.shape}, but must start with {slots} to match indices."
        )
    batch, dense = slots[:-1], values.shape[len(slots) :]
    if len(shape) == len(batch) + sparse_ndim + len(dense) and shape[: len(batch)] == batch:
        shape = shape[len(batch) :]
    if len(shape) != sparse_ndim + len(dense) or shape[sparse_ndim:] != dense:
        raise ValueError(
            f"{op}: shape {shape} does not match indices and values, which give batch axes {batch}, "
            f"then {sparse_ndim} sparse axes, then dense axes {dense}."
        )
    index_dtype(shape[:sparse_ndim])
    return shape[:sparse_ndim]


def _pad_on_host(op: str, arrays: Sequence[Any], axis: int, capacity: int | None) -> Sequence[Any]:
    """Pad host arrays to a length that the capacity sets, so that each nnz needs no new program."""
    if capacity is None or not all(isinstance(x, np.ndarray) for x in arrays):
        return arrays
    given, length = arrays[0].shape[axis], max(1, as_size(op, "capacity", capacity))
    while length < given:
        length *= 2
    return [np.pad(x, [(0, (length - given) * (i == axis)) for i in range(x.ndim)]) for x in arrays]


def _describe_triplets(
    indices: jax.Array, mask: Any, values: jax.Array, *, shape: Shape, format: str
) -> Draft:
    coords = [indices[:, axis] for axis in range(len(shape))]
    inside = in_range(coords, shape)
    keep = inside if mask is None else inside & mask
    status = statuses.unless(inside if mask is None else inside | ~mask, statuses.BAD_INDEX)
    return entries(coords, values, shape, format, status, keep=keep, repeats=True)


def from_triplets(
    op: str,
    indices: Any,
    values: Any,
    shape: Any,
    *,
    mask: Any = None,
    capacity: int | None = None,
    format: str = "coo",
) -> SparseArray:
    indices, values = as_indices(op, "indices", indices), as_dense(op, "values", values)
    shape = as_shape(op, shape)
    if indices.shape == (0,):
        indices = indices.reshape(0, len(shape) + 1 - values.ndim)
    if indices.ndim < 2 or indices.shape[-1] == 0:
        raise ValueError(
            f"{op}: indices must have shape (entries, sparse_ndim), got {indices.shape}."
        )
    slots = indices.shape[:-1]
    shape = _sparse_shape(op, shape, slots, indices.shape[-1], values)
    if mask is not None:
        mask = as_dense(op, "mask", mask)
        if mask.shape != slots or (mask.size and mask.dtype != bool):
            raise ValueError(
                f"{op}: mask must be booleans of shape {slots}, got {mask.dtype} of {mask.shape}."
            )
        mask = mask if mask.dtype == bool else mask.astype(bool)
    if is_concrete((indices, mask)):
        for axis, size in enumerate(shape):
            where = True if mask is None else mask
            check_range(
                op, f"axis {axis} of indices", np.asarray(indices)[..., axis], size, where=where
            )
    if capacity is not None and isinstance(indices, np.ndarray):
        mask = np.ones(slots, bool) if mask is None else mask
        indices, mask, values = _pad_on_host(op, [indices, mask, values], len(slots) - 1, capacity)
    operands = (Batched(indices, 2), None if mask is None else Batched(mask, 1))
    data = [Batched(values, values.ndim - len(slots) + 1)]
    bound = at_most(slots[-1], shape)
    return restructure(
        op,
        _describe_triplets,
        operands,
        data,
        capacity=capacity,
        bound=bound,
        shape=shape,
        format=format,
    )


def _describe_compressed(
    indptr: jax.Array, indices: jax.Array, values: jax.Array, *, shape: Shape, format: str
) -> Draft:
    order = order_of(format, 2)
    indptr = indptr.astype(index_dtype((*shape, len(indices)), indptr))
    pair = (expand(indptr, len(indices)), indices)
    coords = [pair[axis] for axis in order]
    stored, inside = pair[0] < shape[order[0]], in_range(coords, shape)
    valid = is_valid_indptr(indptr, len(indices)) & (inside | ~stored).all()
    status = statuses.unless(valid, statuses.BAD_INDEX)
    return entries(coords, values, shape, format, status, keep=inside, repeats=True)


def from_compressed(
    op: str, format: str, indptr: Any, indices: Any, values: Any, shape: Any, capacity: int | None
) -> SparseArray:
    indptr, indices = as_indices(op, "indptr", indptr), as_indices(op, "indices", indices)
    values = as_dense(op, "values", values)
    if indices.ndim == 0:
        raise ValueError(f"{op}: indices must have shape (entries,), got a scalar.")
    slots = indices.shape
    shape = _sparse_shape(op, as_shape(op, shape), slots, 2, values)
    major, minor = (shape[axis] for axis in order_of(format, 2))
    if indptr.shape != (*slots[:-1], major + 1):
        raise ValueError(
            f"{op}: indptr has shape {indptr.shape}, but shape {shape} needs {(*slots[:-1], major + 1)}."
        )
    check_indptr(op, indptr, slots[-1])
    if is_concrete((indptr, indices)):
        check_range(
            op, "indices", indices, minor, where=np.arange(slots[-1]) < np.asarray(indptr)[..., -1:]
        )
        indices, values = _pad_on_host(op, [indices, values], len(slots) - 1, capacity)
    operands = (Batched(indptr, 1), Batched(indices, 1))
    data = [Batched(values, values.ndim - len(slots) + 1)]
    bound = at_most(slots[-1], shape)
    return restructure(
        op,
        _describe_compressed,
        operands,
        data,
        capacity=capacity,
        bound=bound,
        shape=shape,
        format=format,
    )
