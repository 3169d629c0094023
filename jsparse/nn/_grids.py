"""Sparse grids of features, and the windows that slide over them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_ints, index_dtype
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.convert import to_format
from jsparse._core.coordinates import in_range
from jsparse._core.entries import Combine, draft_entries
from jsparse._core.restructure import Draft, at_most, restructure, unless_guessed
from jsparse._kernels.nn.neighbors import Geometry
from jsparse._kernels.runtime.segments import take

_NAMED_PADDINGS = (
    " For 'VALID' pass 0. For 'SAME' with an odd window pass dilation * (window // 2), or use "
    "submanifold_conv to keep the pattern too."
)


def as_grid(op: str, x: Any, name: str = "x") -> SparseArray:
    """`x` as a COO of shape `(N, *space, C)`."""
    if len(expect_sparse(op, x, name)._dense_shape) != 1 or x.sparse_ndim < 2:
        raise ValueError(
            f"{op}: {name} must have shape (N, *space, C) with only its last axis dense, got {x!r}. "
            f"Use js.asarray({name}, sparse_ndim={name}.ndim - 1), or js.nn.voxelize. To join the channels "
            "of two grids, use js.map_values(jnp.append, x, y), since concatenate makes them sparse."
        )
    return to_format(x, "coo")


def per_axis(op: str, name: str, given: Any, ndim: int, least: int) -> Shape:
    """A size of `least` or more for each of `ndim` space axes, from those or from one for all."""
    if isinstance(given, str):
        raise TypeError(
            f"{op}: {name} must be an integer, or one for each of {ndim} space axes, got {given!r}."
            + (_NAMED_PADDINGS if name == "padding" else "")
        )
    sizes = as_ints(op, name, given)
    if np.ndim(given) == 0:
        sizes *= ndim
    if len(sizes) != ndim or min(sizes) < least:
        raise ValueError(
            f"{op}: {name} must be an integer of {least} or more, or one for each of {ndim} space axes, "
            f"got {given}."
        )
    return sizes


def per_axis_geometry(
    op: str, x: SparseArray, window: Any, stride: Any, padding: Any, dilation: Any
) -> Geometry:
    """The geometry over all the sparse axes of `x`. Along the first, the window has one cell."""
    ndim = x.sparse_ndim - 1
    return Geometry(
        (1, *per_axis(op, "the window", window, ndim, 1)),
        (1, *per_axis(op, "stride", stride, ndim, 1)),
        (0, *per_axis(op, "padding", padding, ndim, 0)),
        (1, *per_axis(op, "dilation", dilation, ndim, 1)),
    )


def as_geometry(
    op: str, x: SparseArray, window: Any, stride: Any, padding: Any, dilation: Any
) -> Geometry:
    """`per_axis_geometry`, for a window that must fit in `x`."""
    geometry = per_axis_geometry(op, x, window, stride, padding, dilation)
    if min(geometry.output_shape(x._sparse_shape)[1:]) < 1:
        raise ValueError(
            f"{op}: a window of {geometry.window[1:]}, dilated by {geometry.dilation[1:]}, does not fit "
            f"in a space of {x._sparse_shape[1:]} padded by {geometry.padding[1:]}. Pad it more."
        )
    return geometry


def centred_geometry(op: str, x: SparseArray, window: Any, dilation: Any) -> Geometry:
    """The geometry whose outputs lie at the centres of their windows."""
    ndim = x.sparse_ndim - 1
    window = per_axis(op, "the window", window, ndim, 1)
    dilation = per_axis(op, "dilation", dilation, ndim, 1)
    if not all(k % 2 for k in window):
        raise ValueError(f"{op}: a centred window needs odd sizes, got {window}.")
    padding = [k // 2 * d for k, d in zip(window, dilation, strict=True)]
    return as_geometry(op, x, window, 1, padding, dilation)


def with_wide_indices(x: SparseArray, geometry: Geometry) -> SparseArray:
    """`x` with indices that can count across the padded grid."""
    sizes = [n + 2 * p for n, p in zip(x._sparse_shape, geometry.padding, strict=True)]
    return x._indexed_by(index_dtype(sizes, x.indices))


@dataclasses.dataclass(frozen=True)
class _Axis:
    """A geometry along one axis."""

    window: int
    stride: int
    padding: int
    dilation: int

    @property
    def period(self) -> int:
        """The offsets at which windows cover one input are this far apart."""
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def overlap(self) -> int:
        """The most windows that cover one input."""
        return -(-self.window // self.period)

    def outputs(self, index: jax.Array) -> jax.Array:
        """For each input, `overlap` outputs whose windows cover it. A negative one stands for none."""
        # By the remainder of a place, the least offset at which a window covers it, if any does.
        first_offset = np.full(self.stride, self.window, index.dtype)
        leading = np.arange(min(self.period, self.window))
        first_offset[leading * self.dilation % self.stride] = leading
        place = index + self.padding
        steps = self.period * jnp.arange(self.overlap, dtype=index.dtype)
        offsets = take(jnp.asarray(first_offset), place % self.stride)[:, None] + steps[None]
        window_starts = place[:, None] - offsets * self.dilation
        return jnp.where(offsets < self.window, window_starts // self.stride, -1)


def _axes(geometry: Geometry) -> list[_Axis]:
    return [_Axis(*numbers) for numbers in zip(*geometry, strict=True)]


def overlap(geometry: Geometry) -> int:
    """The most windows that cover one input."""
    return math.prod(axis.overlap for axis in _axes(geometry))


def over_windows(
    op: str,
    draft: Callable[..., Draft],
    x: SparseArray,
    geometry: Geometry,
    capacity: int | None,
    **options: object,
) -> SparseArray:
    """`restructure`, for a draft that stores the outputs whose windows hold an entry of `x`."""
    most = at_most(x.capacity * overlap(geometry), geometry.output_shape(x._sparse_shape))
    bound = unless_guessed(most, x) if most > x.capacity else most
    return restructure(
        op, draft, [x], (), capacity=capacity, bound=bound, geometry=geometry, **options
    )


def covering_windows(x: SparseArray, geometry: Geometry, combine: Combine) -> Draft:
    """The draft of the outputs whose windows hold an entry of `x`.

    `combine` gets the values of `x`, and `overlap(geometry)` output slots in a row for each.
    """
    x = with_wide_indices(x, geometry)
    axes = _axes(geometry)
    shape = geometry.output_shape(x._sparse_shape)
    choices = np.indices([axis.overlap for axis in axes]).reshape(len(axes), -1)
    keep = jnp.repeat(x._mask(), choices.shape[1])
    coords = []
    for axis, index, choice, size in zip(axes, x._coords(), choices, shape, strict=True):
        outputs = axis.outputs(index)[:, choice].ravel()
        keep &= (outputs >= 0) & (outputs < size)
        coords.append(outputs)
    return draft_entries(coords, x.values, shape, "coo", x.status, keep=keep, combine=combine)


def no_values(values: object, slots: jax.Array, capacity: int) -> jax.Array:
    """A `Combine` for a draft of which only the pattern is wanted."""
    return jnp.zeros(capacity, bool)


def positions(x: SparseArray) -> SparseArray:
    """The pattern of a grid, without its axis of channels."""
    return x._pattern()._replace(_shape=x._sparse_shape)


def _draft_reached(x: SparseArray, *, geometry: Geometry, shape: Shape) -> Draft:
    padded_shape = [n + 2 * p for n, p in zip(shape, geometry.padding, strict=True)]
    x = x._indexed_by(index_dtype(padded_shape, x.indices))
    coords = [index.T.ravel() for index in geometry.cells_read(x._coords())]
    keep = jnp.repeat(x._mask(), math.prod(geometry.window)) & in_range(coords, shape)
    return draft_entries(coords, keep, shape, "coo", x.status, keep=keep, combine=no_values)


def reached_sites(op: str, x: SparseArray, geometry: Geometry, capacity: int | None) -> SparseArray:
    """The pattern of the cells that the windows at the entries of `x` cover, in the least grid."""
    shape = geometry.input_shape(x._sparse_shape)
    if min(shape[1:]) < 1:
        raise ValueError(
            f"{op}: a padding of {geometry.padding[1:]} leaves a space of {shape[1:]}. Pad it less."
        )
    bound = unless_guessed(at_most(x.capacity * math.prod(geometry.window), shape), x)
    options = {"geometry": geometry, "shape": shape}
    return restructure(
        op, _draft_reached, [positions(x)], capacity=capacity, bound=bound, **options
    )
