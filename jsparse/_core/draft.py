"""How an op describes a result with a new pattern, before its capacity is known."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, check_indptr_length, index_dtype
from jsparse._core.array import SparseArray, order_of
from jsparse._kernels.assemble import Assemble
from jsparse._kernels.pattern import Leaves
from jsparse._kernels.structural import Made, Structural, Values

Combine = Callable[[Any, jax.Array, int], jax.Array]


@dataclasses.dataclass(frozen=True)
class Draft:
    """One member of a result.

    Attributes:
      shape: The sizes of its sparse axes.
      plan: `capacity -> (pattern, maps, count)`, from indices alone. `count` includes the
        entries that do not fit.
      move: `(maps, capacity) -> values`.
      make: `(capacity, ok) -> (pattern, values, count)`, if one kernel does both steps.
    """

    shape: Shape
    format: str
    status: jax.Array
    plan: Callable[[int], Made]
    move: Callable[[Any, int], jax.Array]
    make: Callable[[int, jax.Array], Made] | None = None

    def as_coo(self, shape: Shape, indices_of: Callable[[Leaves], jax.Array]) -> "Draft":
        """The same slots under other names, which `indices_of` gives them in the same order."""

        def renamed(step: Callable[..., Made], *args: Any) -> Made:
            leaves, carried, count = step(*args)
            return Made((indices_of(leaves),), carried, count)

        plan, make = (
            functools.partial(renamed, self.plan),
            self.make and functools.partial(renamed, self.make),
        )
        return Draft(shape, "coo", self.status, plan, self.move, make)


def by_kernel(
    kernel: Callable[[int], Structural],
    structure: Any,
    values: Values,
    shape: Shape,
    format: str,
    status: Any,
    *,
    widen: bool = True,
) -> Draft:
    """The draft of what `kernel(capacity)` makes. With `widen`, the structure's integers are indices."""

    def indexed(capacity: int) -> Any:
        def is_index(leaf: Any) -> bool:
            return widen and jnp.issubdtype(leaf.dtype, jnp.integer)

        slots = sum(len(x) for x in values)
        dtype = index_dtype(
            (*shape, capacity, slots), *filter(is_index, jax.tree.leaves(structure))
        )
        return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_index(leaf) else leaf, structure)

    return Draft(
        shape,
        format,
        jnp.asarray(status, jnp.int32),
        lambda capacity: kernel(capacity).plan(indexed(capacity)),
        lambda maps, capacity: kernel(capacity).move(indexed(capacity), maps, values, True),
        lambda capacity, ok: kernel(capacity)(indexed(capacity), values, ok),
    )


def selected(
    x: SparseArray,
    kernel: Callable[[int], Structural],
    *more: jax.Array,
    shape: Shape | None = None,
) -> Draft:
    """The draft of what a kernel picks out of `x`, given `more` beside its pattern."""
    structure = (x._stored, *more) if more else x._stored
    return by_kernel(kernel, structure, (x.values,), shape or x._sparse_shape, x.format, x.status)


def entries(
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
    format = format if len(shape) == 2 else "coo"
    target = order_of(format, len(shape))
    if format != "coo":
        check_indptr_length(shape[target[0]], len(coords[0]))
    unsorted = next(
        n
        for n in range(len(target) + 1)
        if tuple(axis for axis in order if axis not in target[:n]) == target[n:]
    )
    assemble = functools.partial(
        Assemble,
        shape=tuple(shape[axis] for axis in target),
        compressed=format != "coo",
        unsorted=unsorted,
        repeats=repeats or combine is not None,
    )
    first, *rest = (coords[axis] for axis in target)
    draft = by_kernel(
        assemble, [jnp.where(keep, first, -1), *rest], (values,), shape, format, status
    )
    return (
        dataclasses.replace(draft, move=functools.partial(combine, values), make=None)
        if combine
        else draft
    )


def moved(
    x: SparseArray,
    coords: Sequence[jax.Array],
    shape: Shape,
    *,
    order: Sequence[int],
    keep: Any = True,
    format: str | None = None,
) -> Draft:
    """The draft of the entries of `x`, those that `keep` allows, at new and distinct positions."""
    return entries(
        coords, x.values, shape, format or x.format, x.status, keep=x._mask() & keep, order=order
    )


def status_of(*arrays: SparseArray) -> jax.Array:
    return statuses.combine(*(x.status for x in arrays))
