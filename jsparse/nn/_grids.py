"""Sparse grids of features, and the windows that slide over them."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import Shape, as_ints, index_dtype
from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.convert import to_format
from jsparse._core.entries import Combine, draft_entries
from jsparse._core.restructure import Draft, at_most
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
            f"Use js.asarray({name}, sparse_ndim={name}.ndim - 1), or js.nn.voxelize."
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


def as_geometry(
    op: str, x: SparseArray, window: Any, stride: Any, padding: Any, dilation: Any
) -> Geometry:
    """The geometry over all the sparse axes of `x`. Along the first, the window has one cell."""
    ndim = x.sparse_ndim - 1
    geometry = Geometry(
        (1, *per_axis(op, "the window", window, ndim, 1)),
        (1, *per_axis(op, "stride", stride, ndim, 1)),
        (0, *per_axis(op, "padding", padding, ndim, 0)),
        (1, *per_axis(op, "dilation", dilation, ndim, 1)),
    )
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


def most_outputs(x: SparseArray, geometry: Geometry) -> int:
    return at_most(x.capacity * overlap(geometry), geometry.output_shape(x._sparse_shape))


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
