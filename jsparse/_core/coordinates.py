"""Index arithmetic that never forms a number too large for the index dtype."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import INT32_MAX, Shape, index_dtype
from jsparse._kernels.runtime.numpy_too import array_module
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.select import Retain


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def ravel(coords: Sequence[jax.Array], shape: Shape, like: jax.Array) -> jax.Array:
    """Row-major positions in `shape`, which may have no axes. `like` is any index array."""
    dtype = index_dtype([math.prod(shape)], like, *coords)
    flat = jnp.zeros(like.shape[:1], dtype)
    for index, size in zip(coords, shape, strict=True):
        flat = flat * size + index.astype(dtype)
    return flat


def unravel(flat: jax.Array, shape: Shape) -> list[jax.Array]:
    """The reverse of `ravel`."""
    return reshape_coords([flat], (math.prod(shape),), shape)


def reshape_coords(coords: Sequence[jax.Array], old: Shape, new: Shape) -> list[jax.Array]:
    """The coordinates in `new` of the cells at `coords` in `old`, for any number of cells."""
    dtype = index_dtype(new, *coords)
    coords = [c.astype(dtype) for c in coords]
    zero = jnp.zeros_like(coords[0])
    if 0 in old:
        return [zero] * len(new)
    cuts = sorted({*_strides(old), *_strides(new)})
    if all(high % low == 0 for low, high in itertools.pairwise(cuts)):
        return [
            _regroup(coords, old, size, stride, zero)
            for size, stride in zip(new, _strides(new), strict=True)
        ]
    if math.prod(old) <= np.iinfo(dtype).max:
        return unravel(ravel(coords, old, zero), new)
    return _convert_radix(coords, old, new)


def _regroup(
    coords: Sequence[jax.Array], old: Shape, size: int, stride: int, index: jax.Array
) -> jax.Array:
    """One new coordinate, when the new axes only split and join the old ones."""
    for c, old_size, old_stride in zip(coords, old, _strides(old), strict=True):
        low, high = max(stride, old_stride), min(stride * size, old_stride * old_size)
        if low < high:
            part = jax.lax.div(c, np.array(low // old_stride, c.dtype))
            if high < old_stride * old_size:
                part = jax.lax.rem(part, np.array(high // low, c.dtype))
            index += part * (low // stride)
    return index


def _convert_radix(coords: Sequence[jax.Array], old: Shape, new: Shape) -> list[jax.Array]:
    """Adds up, digit by digit in the new shape, the worth of each bit of each old coordinate."""
    dtype = coords[0].dtype
    digits = [coords[0] * 0] * len(new)  # Unlike a constant, this varies under shard_map.
    for c, size, stride in zip(coords, old, _strides(old), strict=True):
        bits = (size - 1).bit_length()
        table = [
            [(stride << bit) // s % n for n, s in zip(new, _strides(new), strict=True)]
            for bit in range(bits)
        ]

        def add(
            digits: list[jax.Array], step: Any, c: jax.Array = c
        ) -> tuple[list[jax.Array], None]:
            bit, worth = step
            digits, carry = list(digits), jnp.zeros_like(c)
            for axis in reversed(range(len(new))):
                beyond = digits[axis] - new[axis] + ((c >> bit) & 1) * worth[axis] + carry
                digits[axis] = jnp.where(beyond < 0, beyond + new[axis], beyond)
                carry = (beyond >= 0).astype(dtype)
            return digits, None

        if bits:
            steps = (np.arange(bits, dtype=dtype), np.array(table, dtype))
            digits, _ = jax.lax.scan(add, digits, steps)
    return digits


def is_modest(size: int, entries: int) -> bool:
    """Whether an array over an axis of `size` costs no more than the entries do."""
    return size <= min(4 * entries + 4096, INT32_MAX)


class Numbering:
    """Numbers the positions that some lists of entries use, in order, below a modest `size`.

    Attributes:
      size: Every number is below this. Entries left out get `size` itself.
      numbers: An array for each list.
    """

    def __init__(self, shape: Shape, *lists: tuple[Sequence[jax.Array], jax.Array]) -> None:
        """Each list is an index array per axis of `shape`, and a mask of the entries to number."""
        lengths = [len(keep) for _, keep in lists]
        dtype = index_dtype([sum(lengths)], *(c for coords, _ in lists for c in coords))
        self._shape, self._table = shape, None
        if is_modest(math.prod(shape), sum(lengths)):
            self.size = math.prod(shape)
            self.numbers = [
                jnp.where(keep, ravel(coords, shape, jnp.zeros(keep.shape, dtype)), self.size)
                for coords, keep in lists
            ]
            return
        self.size = sum(lengths)
        first, *rest = (
            jnp.concatenate([c[axis].astype(dtype) for c, _ in lists]) for axis in range(len(shape))
        )
        first = jnp.where(jnp.concatenate([keep for _, keep in lists]), first, -1)
        assemble = Assemble(
            shape, compressed=False, unsorted=len(shape), repeats=True, capacity=self.size
        )
        (self._table,), numbers, _ = assemble.plan([first, *rest])
        self.numbers = jnp.split(numbers, np.cumsum(lengths[:-1]))

    def coords(self, numbers: jax.Array) -> list[jax.Array]:
        """The positions that have these numbers."""
        if self._table is None:
            return unravel(numbers, self._shape)
        return list(take(self._table, numbers).T)


def in_range(coords: Sequence[jax.Array], shape: Shape) -> jax.Array:
    inside = array_module().ones((), bool)
    for index, size in zip(coords, shape, strict=True):
        inside = inside & (index >= 0) & (index <= min(size - 1, np.iinfo(index.dtype).max))
    return inside


def padded(coords: Sequence[jax.Array], shape: Shape, mask: jax.Array) -> jax.Array:
    """COO indices from `coords`, with padding where `mask` is false."""
    return jnp.stack([jnp.where(mask, c, size) for c, size in zip(coords, shape, strict=True)], 1)


def true_places(flags: jax.Array, count: int, dtype: Any) -> jax.Array:
    """Where `flags` is true, then -1 up to a length of `count`, which must hold them all."""
    # As a pattern, since a CPU has a native kernel for that.
    places = Pattern((jnp.arange(len(flags), dtype=dtype)[:, None],), flags.shape)
    return Retain(capacity=count).plan((places, flags)).payload
