"""How an op describes a result with a new pattern, before its capacity is known."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, check_indptr_length, index_dtype
from jsparse._core.array import SparseArray, order_of
from jsparse._kernels import compressed, cpu
from jsparse._kernels.assemble import Assembly, Leaves
from jsparse._kernels.segments import rowwise, scatter, segment_sum, take, with_derivative_of

Made = tuple[Leaves, Any, jax.Array]


@dataclasses.dataclass(frozen=True)
class Draft:
    """One member of a result.

    Attributes:
      shape: The sizes of its sparse axes.
      plan: `capacity -> (pattern, maps, count)`, from indices alone. `count` includes the
        entries that do not fit.
      move: `(maps, capacity) -> values`, in plain JAX, which gives the derivatives.
      fused: `(capacity, ok) -> (pattern, values, count)`: both in one C++ call, if there is one.
    """

    shape: Shape
    format: str
    status: jax.Array
    plan: Callable[[int], Made]
    move: Callable[[Any, int], jax.Array]
    fused: Callable[[int, jax.Array], Made] | None = None

    def or_kernel(
        self,
        kernel: str,
        matrices: Sequence[SparseArray],
        options: Sequence[int],
        dtypes: Any = cpu.MOVABLE,
        *,
        indices: Sequence[jax.Array] = (),
        result_dtype: Any = None,
    ) -> "Draft":
        """This draft, fused by a C++ kernel on `indices` and compressed `matrices`, if it can be."""
        dtype = matrices[0].dtype
        if self.format == "coo" or dtype not in dtypes:
            return self
        if any(x.format == "coo" or x._dense_shape or x.dtype != dtype for x in matrices):
            return self
        rows = self.shape[order_of(self.format, 2)[0]]

        def fused(capacity: int, ok: jax.Array) -> Made:
            index = index_dtype((*self.shape, capacity), *indices, *(x.indices for x in matrices))
            arrays = [array if array.dtype == bool else array.astype(index) for array in indices]
            arrays += [leaf for x in matrices for leaf in (*x._indexed_by(index)._leaves, x.values)]
            return compressed.make(
                kernel,
                arrays,
                options,
                rows=rows,
                capacity=capacity,
                index_dtype=index,
                ok=ok,
                dtype=result_dtype,
            )

        return dataclasses.replace(self, fused=fused)


def sum_repeats(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
    return segment_sum(values, slots, capacity)


def last_repeat(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
    order = jnp.arange(len(slots), dtype=slots.dtype)
    return take(values, scatter(jnp.full(capacity, -1, slots.dtype), slots, order, "max"))


def sum_only_repeats(values: jax.Array, slots: jax.Array, capacity: int) -> jax.Array:
    """As `sum_repeats`, but a lone value keeps every bit. XLA's sum would lose -0.0 and subnormals."""
    total = sum_repeats(values, slots, capacity)
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return total
    lone = rowwise(segment_sum(jnp.ones_like(slots), slots, capacity) == 1, total)
    return with_derivative_of(jnp.where(lone, last_repeat(values, slots, capacity), total), total)


def entries(
    coords: Sequence[jax.Array],
    values: Any,
    shape: Shape,
    format: str,
    status: Any,
    *,
    keep: Any,
    order: Sequence[int] = (),
    combine: Callable[[Any, jax.Array, int], jax.Array] | None = None,
    halves: tuple[SparseArray, SparseArray] | None = None,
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
      combine: `(values, slots, capacity) -> values`, needed if a position may repeat.
      halves: Two arrays whose slots the entries list in turn, if so. That can spare a sort.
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
    cut = halves[0].capacity if halves and all(x._order == target for x in halves) else None
    assembly = Assembly(
        tuple(shape[axis] for axis in target), format != "coo", unsorted, combine is not None, cut
    )

    def keys(capacity: int) -> list[jax.Array]:
        dtype = index_dtype((*shape, capacity, len(coords[0])), *coords)
        first, *rest = (coords[axis].astype(dtype) for axis in target)
        return [jnp.where(keep, first, -1), *rest]

    def move(mapping: jax.Array, capacity: int) -> jax.Array:
        return combine(values, mapping, capacity) if combine else take(values, mapping)

    def fused(capacity: int, ok: jax.Array) -> Made:
        return assembly.fused(keys(capacity), values, capacity, ok)

    fusible = (
        combine in (None, sum_repeats, sum_only_repeats)
        and values.ndim == 1
        and values.dtype in cpu.MOVABLE
    )
    return Draft(
        shape,
        format,
        jnp.asarray(status, jnp.int32),
        lambda capacity: assembly.plan(keys(capacity), capacity),
        move,
        fused if fusible and assembly.fits_native_key else None,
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


def sized(make: Callable[[int], Draft], count: jax.Array) -> Draft:
    """The draft of `count` entries, of which `make(capacity)` lists only as many as fit."""

    def counted(made: Made) -> Made:
        return made[0], made[1], count.astype(made[2].dtype)

    def fused(capacity: int, ok: jax.Array) -> Made:
        kernel = make(capacity).fused
        assert kernel
        return counted(kernel(capacity, ok & (count <= capacity)))

    # Any capacity shows the draft's static facts.
    model = make(1)
    return dataclasses.replace(
        model,
        plan=lambda capacity: counted(make(capacity).plan(capacity)),
        move=lambda maps, capacity: make(capacity).move(maps, capacity),
        fused=fused if model.fused else None,
    )


def status_of(*arrays: SparseArray) -> jax.Array:
    return statuses.combine(*(x.status for x in arrays))
