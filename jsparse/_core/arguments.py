"""Checks on arguments, and the choice of index dtype."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import Tracer

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None

INT32_MAX = 2**31 - 1
INT32, INT64 = np.dtype("int32"), np.dtype("int64")

# A longer indptr is refused unless there is an entry for every `SPARSEST_ROWS` rows.
LONGEST_INDPTR = 2**26
SPARSEST_ROWS = 16


def on_host(value: Any) -> Any:
    """A concrete JAX array as a NumPy array, and anything else as it is."""
    is_result = isinstance(value, jax.Array) and not isinstance(value, Tracer)
    return to_numpy(value) if is_result else value


def as_int(op: str, name: str, value: Any) -> int:
    try:
        return operator.index(on_host(value))
    except TypeError:
        raise TypeError(f"{op}: {name} must be a concrete integer, got {value!r}.") from None


def as_size(op: str, name: str, value: Any) -> int:
    if (size := as_int(op, name, value)) < 0:
        raise ValueError(f"{op}: {name} must be 0 or more, got {size}.")
    return size


def as_ints(op: str, name: str, values: Any) -> Shape:
    values = on_host(values)  # Inside `jit`, indexing it would give tracers.
    several = not isinstance(values, str) and (isinstance(values, Sequence) or np.ndim(values) > 0)
    return tuple(as_int(op, name, value) for value in (values if several else [values]))


def as_shape(op: str, shape: Any) -> Shape:
    sizes = as_ints(op, "each size in shape", shape)
    if not sizes or min(sizes) < 0:
        raise ValueError(f"{op}: shape must have one or more sizes, none negative, got {sizes}.")
    return sizes


def as_axis(op: str, axis: Any, ndim: int) -> int:
    return normalize_axis_index(as_int(op, "axis", axis), ndim, op)


def as_axes(op: str, axes: Axes, ndim: int) -> Shape:
    if axes is None:
        return tuple(range(ndim))
    return normalize_axis_tuple(as_ints(op, "axis", axes), ndim, op)


def as_format(op: str, format: Any) -> str:
    if format == "bsr":
        raise ValueError(f"{op}: BSR needs a block size. Call tobsr(blocksize) on the result.")
    if format not in ("coo", "csr", "csc"):
        raise ValueError(f"{op}: format must be 'coo', 'csr' or 'csc', got {format!r}.")
    return format


def broadcast_shapes(op: str, *shapes: Shape) -> Shape:
    """As NumPy's, which refuses shapes of more than 2^63 cells."""
    try:
        return jax.lax.broadcast_shapes(*shapes)
    except (TypeError, ValueError):
        listed = " and ".join(map(str, shapes))
        raise ValueError(
            f"{op}: shapes {listed} do not broadcast. Sizes must be equal or 1."
        ) from None


def _needs_x64(what: str) -> ValueError:
    return ValueError(
        f"{what} does not fit in 32 bits. Call jax.config.update('jax_enable_x64', True) first."
    )


def index_dtype(sizes: Iterable[int], *like: Any) -> np.dtype:
    """int32, unless one of `sizes` needs int64 or one of the arrays `like` has it."""
    if (largest := max(sizes, default=0)) > INT32_MAX:
        if largest >= 2**63:
            raise ValueError(f"A size of {largest} does not fit in 64 bits.")
        if jax.dtypes.canonicalize_dtype(INT64) != INT64:
            raise _needs_x64(f"A size of {largest}")
        return INT64
    return INT64 if any(x.dtype == INT64 for x in like) else INT32


def check_indptr_length(rows: int, entries: int) -> None:
    if rows > max(LONGEST_INDPTR, SPARSEST_ROWS * entries):
        raise ValueError(
            f"A compressed matrix with {rows} rows or columns and at most {entries} entries would be "
            f'almost all indptr; the limit is {LONGEST_INDPTR}, or {SPARSEST_ROWS} per entry. Use format="coo".'
        )


def as_dense(op: str, name: str, x: Any, dtype: Any = None) -> Any:
    """A JAX array, or a NumPy array that JAX takes without losing an integer."""
    if isinstance(x, jax.Array):
        return x if dtype is None else x.astype(dtype)
    if isinstance(x, list | tuple) and any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(x)):
        return jnp.asarray(x, dtype)
    array = to_numpy(x)
    if array.dtype.kind in "OSUMm":
        raise TypeError(
            f"{op}: {name} must be an array of numbers, got {type(x).__name__} of {array.dtype}."
        )
    wanted = np.dtype(array.dtype if dtype is None else dtype).newbyteorder("=")
    target = jax.dtypes.canonicalize_dtype(wanted)
    if target != wanted and target.kind in "iu" and array.size:
        for extreme in (array.min(), array.max()):
            if not np.iinfo(target).min <= extreme <= np.iinfo(target).max:
                raise _needs_x64(f"{op}: {extreme} in {name}")
    if array.dtype == target:
        return array
    try:
        with np.errstate(over="raise"):
            return array.astype(target)
    except FloatingPointError:
        largest = array.flat[np.where(np.isfinite(array), abs(array), 0).argmax()]
        if target != wanted:
            raise _needs_x64(f"{op}: {largest} in {name}") from None
        raise ValueError(
            f"{op}: {largest} in {name} does not fit {target}. Pass a wider dtype."
        ) from None


def as_operand(op: str, name: str, x: Any) -> Any:
    """As `as_dense`, but Python scalars stay as they are, and so promote weakly."""
    if type(x) is int:
        as_dense(op, name, x)
    return x if type(x) in (bool, int, float, complex) else as_dense(op, name, x)


def as_indices(op: str, name: str, x: Any) -> Any:
    """An int32 or int64 array. A value that does not fit a signed index stays out of range."""
    x = as_dense(op, name, x)
    if x.size and not jnp.issubdtype(x.dtype, jnp.integer):
        raise TypeError(f"{op}: {name} must be integers, got {x.dtype}.")
    if x.dtype in (INT32, INT64):
        return x
    dtype = INT64 if x.dtype.itemsize == 8 else INT32
    if x.dtype.kind == "u" and x.dtype.itemsize >= 4:
        x = x.clip(max=x.dtype.type(np.iinfo(dtype).max))
    return x.astype(dtype) if isinstance(x, Tracer) else to_numpy(x).astype(dtype)


def check_range(
    op: str, name: str, indices: Any, size: int, *, lowest: int = 0, where: Any = True
) -> None:
    """Raise if concrete `indices` leave `[lowest, size)`. Traced ones are for the op to flag."""
    if isinstance(indices, Tracer) or isinstance(where, Tracer):
        return
    indices = to_numpy(indices)
    if indices.size == 0 or (lowest <= indices.min() and int(indices.max()) < size):
        return
    bad = ((indices < lowest) | (indices >= size)) & to_numpy(where)
    if bad.any():
        position = tuple(np.argwhere(bad)[0].tolist())
        shown = position[0] if len(position) == 1 else position
        place = f" at position {shown}" if position else ""
        raise IndexError(
            f"{op}: {name} has {indices[position]}{place}, out of range for size {size}. "
            f"Each must be at least {lowest} and below {size}."
        )


def check_indptr(op: str, indptr: Any, entries: int) -> None:
    """Raise unless a concrete `indptr` rises from 0 to at most `entries`."""
    if isinstance(indptr, Tracer):
        return
    indptr = to_numpy(indptr)
    if (indptr[..., 0] != 0).any():
        raise ValueError(f"{op}: indptr must start at 0, got {indptr[..., 0]}.")
    if len(drops := np.argwhere(indptr[..., 1:] < indptr[..., :-1])):
        *member, i = drops[0]
        before, after = indptr[tuple(member)][i : i + 2]
        raise ValueError(
            f"{op}: indptr must not decrease, but falls from {before} to {after} at position {i + 1}."
        )
    if (indptr[..., -1] > entries).any():
        raise ValueError(
            f"{op}: indptr ends at {indptr[..., -1].max()}, but there are only {entries} entries."
        )


def is_valid_indptr(indptr: jax.Array, entries: int) -> jax.Array:
    return (indptr[0] == 0) & (indptr[-1] <= entries) & (indptr[1:] >= indptr[:-1]).all()


def as_value_dtype(dtype: Any) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float if dtype is None else dtype)


def pad_widths(x: Any, axis: int, size: int) -> list[tuple[int, int]]:
    """What `numpy.pad` needs to lengthen one axis of `x` to `size`."""
    return [(0, size - length if i == axis else 0) for i, length in enumerate(x.shape)]
