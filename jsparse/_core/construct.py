"""The constructors of `COO`, `CSR`, `CSC` and `BSR`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import (
    Shape,
    as_dense,
    as_format,
    as_indices,
    as_shape,
    as_size,
    check_indptr,
    check_range,
    index_dtype,
    is_valid_indptr,
    pad_widths,
)
from jsparse._core.array import FORMATS, SparseArray, format_for
from jsparse._core.batching import Batched, runs_on_numpy
from jsparse._core.bsr import as_blocksize
from jsparse._core.casting import Cast, sum_then_cast
from jsparse._core.convert import resize, to_format
from jsparse._core.coordinates import in_range
from jsparse._core.eager import assembled_on_host
from jsparse._core.entries import draft_entries
from jsparse._core.formats import BSR
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._core.values import astype
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.structure.index import expand

_AS_GIVEN = Cast()


def init_coo(
    self: SparseArray,
    indices: Any,
    values: Any,
    shape: Sequence[int],
    *,
    mask: Any = None,
    capacity: int | None = None,
) -> None:
    built = from_triplets("COO", indices, values, shape, mask=mask, capacity=capacity)
    vars(self).update(vars(built))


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
    built = from_compressed(op, self.format, indptr, indices, values, shape, capacity)
    vars(self).update(vars(built))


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
    return [np.pad(x, pad_widths(x, axis, length)) for x in arrays]


def _as_values(op: str, values: Any, cast: Cast, pattern: Any) -> tuple[Any, bool]:
    """The values, and whether their cast is left to `sum_then_cast`, which needs all on the host."""
    if isinstance(values, np.ndarray | list | tuple) and is_concrete((values, pattern)):
        given = to_numpy(values)
        changes = given.dtype.kind not in "OSUMm" and cast.target(given) != given.dtype
        if changes or (cast.strict and given.dtype.kind in "iu"):
            return given, True
    return as_dense(op, "values", values), False


def _cast(x: SparseArray, cast: Cast) -> SparseArray:
    return x if cast.dtype is None else astype(x, cast.target(x))


@runs_on_numpy
def _draft_triplets(
    indices: jax.Array, mask: Any, values: jax.Array, *, shape: Shape, format: str, checked: bool
) -> Draft:
    """`checked` says that the indices are known to be in range, but for those that `mask` leaves out."""
    coords = [indices[:, axis] for axis in range(len(shape))]
    keep = True if mask is None else mask
    status: int | jax.Array = statuses.HEALTHY
    if not checked:
        inside = in_range(coords, shape)
        keep = inside if mask is None else inside & mask
        status = statuses.unless(inside if mask is None else inside | ~mask, statuses.BAD_INDEX)
    return draft_entries(coords, values, shape, format, status, keep=keep, repeats=True)


def _as_mask(op: str, mask: Any, slots: Shape) -> Any:
    mask = as_dense(op, "mask", mask)
    if mask.shape != slots or (mask.size and mask.dtype != bool):
        raise ValueError(
            f"{op}: mask must be booleans of shape {slots}, got {mask.dtype} of {mask.shape}."
        )
    return mask if mask.dtype == bool else mask.astype(bool)


@assembled_on_host
def from_triplets(
    op: str,
    indices: Any,
    values: Any,
    shape: Any,
    *,
    mask: Any = None,
    capacity: int | None = None,
    format: str = "coo",
    cast: Cast = _AS_GIVEN,
) -> SparseArray:
    indices, shape = as_indices(op, "indices", indices), as_shape(op, shape)
    values, on_host = _as_values(op, values, cast, (indices, mask))
    if indices.shape == (0,):
        indices = indices.reshape(0, len(shape) + 1 - values.ndim)
    if indices.ndim < 2 or indices.shape[-1] == 0:
        raise ValueError(
            f"{op}: indices must have shape (entries, sparse_ndim), got {indices.shape}."
        )
    slots = indices.shape[:-1]
    shape = _sparse_shape(op, shape, slots, indices.shape[-1], values)
    mask = None if mask is None else _as_mask(op, mask, slots)
    if checked := is_concrete((indices, mask)):
        host, where = to_numpy(indices), True if mask is None else mask
        for axis, size in enumerate(shape):
            check_range(op, f"axis {axis} of indices", host[..., axis], size, where=where)

    def build(values: Any) -> SparseArray:
        coords, keep = indices, mask
        if capacity is not None and isinstance(indices, np.ndarray):
            keep = np.ones(slots, bool) if mask is None else mask
            coords, keep, values = _pad_on_host(
                op, [indices, keep, values], len(slots) - 1, capacity
            )
        operands = (Batched(coords, 2), None if keep is None else Batched(keep, 1))
        data = [Batched(values, values.ndim - len(slots) + 1)]
        options: dict[str, Any] = {"capacity": capacity, "shape": shape, "format": format}
        bound = at_most(slots[-1], shape)
        return restructure(
            op, _draft_triplets, operands, data, bound=bound, checked=checked, **options
        )

    if not on_host:
        return _cast(build(values), cast)
    used = np.ones(slots, bool) if mask is None else to_numpy(mask)
    return sum_then_cast(op, build, values, cast, used, lambda: to_numpy(indices)[used])


@runs_on_numpy
def _draft_compressed(
    indptr: jax.Array, indices: jax.Array, values: jax.Array, *, shape: Shape, format: str
) -> Draft:
    order = FORMATS[format]._axis_order(2)
    indptr = indptr.astype(index_dtype((*shape, len(indices)), indptr))
    pair = (expand(indptr, len(indices)), indices)
    coords = [pair[axis] for axis in order]
    stored, inside = pair[0] < shape[order[0]], in_range(coords, shape)
    valid = is_valid_indptr(indptr, len(indices)) & (inside | ~stored).all()
    status = statuses.unless(valid, statuses.BAD_INDEX)
    return draft_entries(coords, values, shape, format, status, keep=inside, repeats=True)


def _shape_in_blocks(op: str, shape: Shape, slots: Shape, values: Any) -> Shape:
    if values.ndim != len(slots) + 2:
        raise ValueError(
            f"{op}: values must be a block for each of {slots}, got shape {values.shape}."
        )
    height, width = as_blocksize(op, values.shape[-2:], shape)
    return (*shape[:-2], shape[-2] // height, shape[-1] // width, height, width)


@assembled_on_host
def from_compressed(
    op: str,
    format: str,
    indptr: Any,
    indices: Any,
    values: Any,
    shape: Any,
    capacity: int | None,
    cast: Cast = _AS_GIVEN,
) -> SparseArray:
    indptr, indices = as_indices(op, "indptr", indptr), as_indices(op, "indices", indices)
    values, on_host = _as_values(op, values, cast, (indptr, indices))
    if indices.ndim == 0:
        raise ValueError(f"{op}: indices must have shape (entries,), got a scalar.")
    if format == "bsr":
        shape = _shape_in_blocks(op, as_shape(op, shape), indices.shape, values)
        return BSR._from_blocks(
            from_compressed(op, "csr", indptr, indices, values, shape, capacity, cast)
        )
    slots = indices.shape
    shape = _sparse_shape(op, as_shape(op, shape), slots, 2, values)
    major, minor = (shape[axis] for axis in FORMATS[format]._axis_order(2))
    if indptr.shape != (*slots[:-1], major + 1):
        raise ValueError(
            f"{op}: indptr has shape {indptr.shape}, but shape {shape} needs {(*slots[:-1], major + 1)}."
        )
    check_indptr(op, indptr, slots[-1])
    if known := is_concrete((indptr, indices)):
        used = np.arange(slots[-1]) < to_numpy(indptr)[..., -1:]
        check_range(op, "indices", indices, minor, where=used)

    def build(values: Any) -> SparseArray:
        minors, values = _pad_on_host(
            op, [indices, values], len(slots) - 1, capacity if known else None
        )
        operands = (Batched(indptr, 1), Batched(minors, 1))
        data = [Batched(values, values.ndim - len(slots) + 1)]
        options: dict[str, Any] = {"capacity": capacity, "shape": shape, "format": format}
        return restructure(
            op, _draft_compressed, operands, data, bound=at_most(slots[-1], shape), **options
        )

    def coords() -> np.ndarray:
        lengths = np.diff(to_numpy(indptr)).ravel()
        return np.stack([np.repeat(np.arange(len(lengths)), lengths), to_numpy(indices)[used]], 1)

    if not on_host:
        return _cast(build(values), cast)
    return sum_then_cast(op, build, values, cast, used, coords)


def from_entries(
    op: str, indices: Any, values: Any, shape: Shape, format: str, capacity: int | None, **cast: Any
) -> SparseArray:
    if format_for(as_format(op, format), len(shape)) == format:
        return from_triplets(op, indices, values, shape, capacity=capacity, format=format, **cast)
    return resize(
        op, to_format(from_triplets(op, indices, values, shape, **cast), format), capacity
    )
