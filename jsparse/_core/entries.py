"""Drafts of results that are given as a list of entries."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jsparse._core.arguments import Shape
from jsparse._core.array import FORMATS, SparseArray, format_for
from jsparse._core.restructure import Draft
from jsparse._kernels.runtime.numpy_too import array_module
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.select import Retain

Combine = Callable[[Any, jax.Array, int], jax.Array]


def _axes_to_sort(sorted_by: Sequence[int], wanted: Shape) -> int:
    """How many leading axes of the order `wanted` a stable sort must use as keys."""
    for count in range(len(wanted)):
        if tuple(axis for axis in sorted_by if axis not in wanted[:count]) == wanted[count:]:
            return count
    return len(wanted)


def draft_entries(
    coords: Sequence[jax.Array],
    values: Any,
    shape: Shape,
    format: str,
    status: Any,
    *,
    keep: Any,
    order: Sequence[int] = (),
    repeats: bool = False,
    combine: Combine | None = None,
) -> Draft:
    """The draft of an array with these entries.

    Args:
      coords: An index array per sparse axis.
      values: A value for each entry.
      shape: The sizes of the sparse axes.
      format: The format to use if it can hold the result. Otherwise it is COO.
      status: The inputs' status.
      keep: False at the entries to leave out.
      order: The axes that the entries are already sorted by, slowest first.
      repeats: Whether a position may come again. Its values are then summed.
      combine: `(values, slots, capacity) -> values`, for repeats that are not summed.
    """
    result = FORMATS[format_for(format, len(shape))]
    result._check_size(shape, len(coords[0]))
    wanted = result._axis_order(len(shape))
    kernel = Assemble(
        tuple(shape[axis] for axis in wanted),
        compressed=result._compressed,
        unsorted=_axes_to_sort(order, wanted),
        repeats=repeats or combine is not None,
    )
    first, *rest = (coords[axis] for axis in wanted)
    structure = [first if keep is True else array_module().where(keep, first, -1), *rest]
    draft = Draft.of_kernel(kernel, structure, (values,), shape, result.format, status)
    if combine is None:
        return draft
    return dataclasses.replace(draft, values=values, move=combine, build=None)


def draft_moved(
    x: SparseArray,
    coords: Sequence[jax.Array],
    shape: Shape,
    *,
    order: Sequence[int],
    keep: Any = True,
    format: str | None = None,
) -> Draft:
    """The draft of the entries of `x`, those that `keep` allows, at new and distinct positions."""
    keep = x._mask() & keep
    return draft_entries(
        coords, x.values, shape, format or x.format, x.status, keep=keep, order=order
    )


def draft_retained(x: SparseArray, keep: jax.Array) -> Draft:
    """The draft of the slots of `x` where `keep` is not zero."""
    structure = (x._kernel_pattern, keep)
    return Draft.of_kernel(Retain(), structure, (x.values,), x._sparse_shape, x.format, x.status)
