"""`x.at[...].set` and `.add`."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import as_operand, broadcast_shapes, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.bsr import without_blocks
from jsparse._core.coordinates import in_range
from jsparse._core.entries import draft_entries
from jsparse._core.restructure import Draft, at_most, restructure
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import take_last
from jsparse._ops.indexing.take import as_positions


def _draft_updated(x: SparseArray, indices: list[jax.Array], values: Any, *, combine: Any) -> Draft:
    shape = jnp.broadcast_shapes(*(index.shape for index in indices))
    x = x._indexed_by(index_dtype([], x.indices, *indices))
    new = [jnp.broadcast_to(index, shape).ravel().astype(x.indices.dtype) for index in indices]
    values = jnp.broadcast_to(values, shape + x._dense_shape).astype(x.dtype)
    valid = in_range(new, x._sparse_shape)
    return draft_entries(
        [jnp.concatenate(pair) for pair in zip(x._coords(), new, strict=True)],
        jnp.concatenate([x.values, values.reshape(math.prod(shape), *x._dense_shape)]),
        x._sparse_shape,
        x.format,
        statuses.combine(x.status, statuses.unless(valid, statuses.BAD_INDEX)),
        keep=jnp.concatenate([x._mask(), valid]),
        repeats=True,
        combine=combine,
    )


def _sparse_items(op: str, key: tuple[Any, ...], x: SparseArray) -> list[Any]:
    """What `key` says of each sparse axis. It must take the dense axes whole."""
    dots = [i for i, item in enumerate(key) if item is ...]
    split = dots[0] if dots else len(key)
    spare = len(x._shape) - len(key) + len(dots)
    items = [*key[:split], *[slice(None)] * spare, *key[split + 1 :]]
    items, dense = items[: x.sparse_ndim], items[x.sparse_ndim :]
    whole = all(isinstance(item, slice) and item == slice(None) for item in dense)
    if spare < 0 or not whole or any(item is None or item is ... for item in items):
        raise IndexError(
            f"{op} takes an integer, a slice or an integer array for each of {x.sparse_ndim} sparse axes."
        )
    return items


def _index_arrays(op: str, key: tuple[Any, ...], x: SparseArray) -> list[Any]:
    """An index array for each sparse axis, which broadcast to the shape that NumPy's indexing gives."""
    items = _sparse_items(op, key, x)
    sliced = [axis for axis, item in enumerate(items) if isinstance(item, slice)]
    arrays = {
        axis: as_positions(op, item, axis, x._shape[axis])
        for axis, item in enumerate(items)
        if axis not in sliced
    }
    ranges = [range(*items[axis].indices(x._shape[axis])) for axis in sliced]
    picked = broadcast_shapes(op, (), *(index.shape for index in arrays.values()))
    dtype = index_dtype([*x._sparse_shape, math.prod([*picked, *map(len, ranges)])])
    # The arrays' axes go where the arrays are, or first if they do not adjoin.
    adjoin = arrays and max(arrays) - min(arrays) == len(arrays) - 1
    before = min(arrays) if adjoin else 0
    for axis, index in arrays.items():
        index = to_numpy(index) if is_concrete(index) else index  # So that it stays concrete.
        arrays[axis] = index.reshape(index.shape + (1,) * (len(sliced) - before))
    for place, (axis, steps) in enumerate(zip(sliced, ranges, strict=True)):
        after = len(sliced) - place - 1 + (len(picked) if place < before else 0)
        index = np.arange(steps.start, steps.stop, steps.step, dtype=dtype)
        arrays[axis] = index.reshape(len(index), *[1] * after)
    return [arrays[axis] for axis in range(x.sparse_ndim)]


def _kind(dtype: Any) -> int:
    kinds = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)
    return next(i for i, kind in enumerate(kinds) if jnp.issubdtype(dtype, kind))


@dataclasses.dataclass(frozen=True, eq=False)
class At:
    """Updates by an integer, slice or index array per sparse axis, for every member of a batch.

    `x.at[index].set(values)` and `.add(values)` return a new array. Absent entries are inserted,
    zeros too. A traced result's default capacity has room for all the indices.

    Examples:
      >>> js.eye(2).at[0, 1].set(5).at[[0, 0], [0, 0]].add(1).todense()
      Array([[3., 5.],
             [0., 1.]], dtype=float32)
    """

    array: SparseArray
    key: tuple[Any, ...] = ()

    def __getitem__(self, key: Any) -> "At":
        return At(self.array, key if isinstance(key, tuple) else (key,))

    def set(self, values: Any, *, capacity: int | None = None) -> SparseArray:
        """Replace the entries. If an index repeats, its last value stays.

        Args:
          values: They broadcast to the shape that the indices pick, and are cast to the array's
            dtype.
          capacity: Slots in the result. By default, its `nnz` if the pattern is concrete and
            `x.capacity` plus the number of indices if it is traced.

        Raises:
          IndexError: A concrete index is out of range. A traced one makes `ok` false instead.
          TypeError: The dtype cannot hold that kind of number.
          CapacityError: The pattern is concrete and the result does not fit. A traced result has
            `ok` false instead.
        """
        return self._update("at[].set", values, capacity, take_last)

    def add(self, values: Any, *, capacity: int | None = None) -> SparseArray:
        """Add to the entries. If an index repeats, all its values are added.

        Args:
          values: They broadcast to the shape that the indices pick, and are cast to the array's
            dtype.
          capacity: Slots in the result. By default, its `nnz` if the pattern is concrete and
            `x.capacity` plus the number of indices if it is traced.

        Raises:
          IndexError: A concrete index is out of range. A traced one makes `ok` false instead.
          TypeError: The dtype cannot hold that kind of number.
          CapacityError: The pattern is concrete and the result does not fit. A traced result has
            `ok` false instead.
        """
        return self._update("at[].add", values, capacity, None)

    def _update(self, op: str, values: Any, capacity: int | None, combine: Any) -> SparseArray:
        x = without_blocks(self.array)
        indices = _index_arrays(op, self.key, x)
        shape = broadcast_shapes(op, *(index.shape for index in indices))
        values, wanted = as_operand(op, "values", values), shape + x._dense_shape
        if broadcast_shapes(op, jnp.shape(values), wanted) != wanted:
            raise ValueError(
                f"{op}: values has shape {jnp.shape(values)}, but the indices pick shape {wanted}."
            )
        if _kind(jnp.result_type(values)) > _kind(x.dtype):
            raise TypeError(
                f"{op}: {x.dtype} cannot hold values of {jnp.result_type(values)}. Use astype first."
            )
        if type(values) is int:
            values = np.array(values, x.dtype)  # NumPy refuses one that does not fit.
        bound = at_most(x.capacity + math.prod(shape), x._sparse_shape)
        return restructure(
            op,
            _draft_updated,
            [x, indices],
            [values],
            capacity=capacity,
            bound=bound,
            combine=combine,
        )
