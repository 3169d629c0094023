"""Which voxel each point is in, at the precision that the points came with."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense
from jsparse._core.batching import constant_folded
from jsparse._core.offsets import as_words
from jsparse._kernels.runtime.floats import difference
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent

_OP = "voxelize"


def as_coordinates(name: str, x: Any) -> Any:
    """As `as_dense` with no derivative, but real numbers on the host keep all their bits."""
    if is_concrete(x) and not isinstance(x, jax.Array):
        on_host = to_numpy(x)
        if on_host.dtype.kind in "iuf":
            return on_host
    numbers = as_dense(_OP, name, x)
    if jnp.iscomplexobj(numbers):
        raise TypeError(f"{_OP}: {name} must be real, got {numbers.dtype}.")
    return without_tangent(numbers)


def _indices(places: jax.Array, dtype: np.dtype) -> list[jax.Array]:
    """Whole numbers as an index array per axis, with -1 for NaN and for those that no grid reaches."""
    xp = places.__array_namespace__()
    limit = np.iinfo(dtype).max
    if places.dtype.kind == "u":
        limit = min(limit, np.iinfo(places.dtype).max)
    inside = (places >= 0) & (places < places.dtype.type(limit))
    indices = xp.where(inside, places, 0).astype(dtype)
    return list(xp.where(inside, indices, -1).T)


def _of_integers(points: Any, size: Any, origin: Any, dtype: np.dtype) -> list[jax.Array]:
    """Exact, in NumPy or JAX, for integers of one dtype."""
    unsigned = np.dtype(f"uint{8 * points.dtype.itemsize}")
    # The difference may wrap, but is right as an unsigned number.
    places = (points - origin).astype(unsigned) // size.astype(unsigned)
    xp = places.__array_namespace__()
    return _indices(xp.where(points >= origin, places, ~unsigned.type(0)), dtype)


_of_jax_integers = constant_folded(jax.jit(_of_integers, static_argnames="dtype"))


@constant_folded
@functools.partial(jax.jit, static_argnames="dtype")
def _of_words(points: Any, size: Any, origin: Any, *, dtype: np.dtype) -> list[jax.Array]:
    # XLA would add the words of a constant together, and so round them.
    points, origin = jax.lax.optimization_barrier((points, origin))
    offsets = difference(points, origin).astype(points.dtype)
    if points.shape[-1] == 1:
        # A point that was rounded from the origin itself may have fallen just below it.
        on_origin = points[..., 0] == origin[..., 0].astype(points.dtype)
        offsets = jnp.where(on_origin, jnp.maximum(offsets, 0), offsets)
    return _indices(jnp.floor(offsets / size.astype(points.dtype)), dtype)


def _as_integers(x: Any, dtype: np.dtype) -> Any:
    """`x` in `dtype`, or None unless that is an integer dtype which is sure to hold it."""
    if dtype.kind not in "iu":
        return None
    if not is_concrete(x):
        return x.astype(dtype) if np.can_cast(x.dtype, dtype) else None
    limits = np.iinfo(dtype)
    numbers = x.ravel().tolist()
    fits = all(limits.min <= number <= limits.max and number % 1 == 0 for number in numbers)
    return x.astype(dtype) if fits else None


def _in_numpy(points: np.ndarray, size: Any, origin: Any, dtype: np.dtype) -> list[jax.Array]:
    whole_size, whole_origin = (_as_integers(x, points.dtype) for x in (size, origin))
    if whole_size is not None and whole_origin is not None:
        return _of_integers(points, whole_size, whole_origin, dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        return _indices(np.floor((points.astype(np.float64) - origin) / size), dtype)


def _in_jax(points: Any, size: Any, origin: Any, dtype: np.dtype) -> list[jax.Array]:
    rounded = as_dense(_OP, "points", points)
    whole_size, whole_origin = (_as_integers(x, rounded.dtype) for x in (size, origin))
    if rounded.dtype.itemsize >= 4 and whole_size is not None and whole_origin is not None:
        return _of_jax_integers(rounded, whole_size, whole_origin, dtype=dtype)
    point_words, origin_words = as_words(_OP, "points", points), as_words(_OP, "origin", origin)
    return _of_words(point_words, as_dense(_OP, "voxel_size", size), origin_words, dtype=dtype)


def voxels_of(points: Any, size: Any, origin: Any, dtype: np.dtype) -> list[jax.Array]:
    """`floor((points - origin) / size)` as an index array per axis, with -1 below 0 and for NaN."""
    size, origin = ((to_numpy(x) if is_concrete(x) else x).reshape(1, -1) for x in (size, origin))
    is_wide_numpy = isinstance(points, np.ndarray) and points.itemsize >= 8
    locate = _in_numpy if is_wide_numpy and is_concrete((size, origin)) else _in_jax
    return locate(points, size, origin, dtype)
