"""What the kernels that make a new pattern share.

Each takes `(structure, values, ok)`. The structure alone decides the new pattern. Without values, the
kernel returns maps of where the entries came from, and `move` takes values along those. So a
derivative is one gather or scatter, and a batch of values has its pattern made once.
"""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.direct import NeedsJax
from jsparse._kernels.runtime.numpy_too import converted
from jsparse._kernels.runtime.segments import scatter
from jsparse._kernels.runtime.table import (
    INDEX,
    Arrays,
    Axis,
    BatchForm,
    Kernel,
    Shape,
    Type,
    differentiate,
    expect,
    is_batched,
)
from jsparse._kernels.structure.move import Gather
from jsparse._kernels.structure.pattern import Leaves, Pattern

Values = tuple[jax.Array, ...]
ValueTypes = tuple[Type, ...]
Structure = TypeVar("Structure")


class NewPattern(NamedTuple):
    """What a `Structural` kernel returns."""

    leaves: Leaves
    payload: Any  # The new values, or else the maps.
    count: Any  # Of the entries, those that do not fit included; or -1 if the structure is damaged.


@dataclasses.dataclass(frozen=True)
class Structural(Kernel, Generic[Structure]):
    """The defaults suit a kernel whose every slot takes the value of one slot of its operands.

    The shape rules get a `Structure` that has a `Type` in place of each array.
    """

    capacity: int = dataclasses.field(default=0, kw_only=True)
    takes_several: ClassVar[bool] = False  # Whether the structure is a sequence of patterns.
    distinct: ClassVar[bool] = True  # Whether no entry is taken twice.
    moves_on_numpy: ClassVar[bool] = True  # Whether `move` is written for NumPy too.

    def sized(
        self, structure: Structure, capacity: int, index_dtype: np.dtype
    ) -> tuple[Self, Structure]:
        """This kernel at `capacity`, and `structure` with indices all of `index_dtype` or wider."""
        dtypes = {leaf.dtype for leaf in jax.tree.leaves(structure)}
        dtype = INDEX[1] if INDEX[1] in dtypes else index_dtype

        def widen(leaf: jax.Array) -> jax.Array:
            return converted(leaf, dtype) if leaf.dtype.kind in "iu" else leaf

        widened = structure if dtypes == {dtype} else jax.tree.map(widen, structure)
        return dataclasses.replace(self, capacity=capacity), widened

    def plan(self, structure: Structure) -> NewPattern:
        """The new pattern, with the maps that `move` takes."""
        return self(structure, None, True)

    @abc.abstractmethod
    def pattern_type(self, structure: Any) -> Pattern:
        """The shape rule for the structure."""

    @abc.abstractmethod
    def plan_reference(self, structure: Structure) -> NewPattern:
        """The reference form of `plan`."""

    def result_shape(self, structure: Structure) -> Shape:
        """The new pattern's."""
        return self.pattern_type(structure).shape

    def slots(self, structure: Any) -> list[int]:
        """The length of each array of values."""
        parts = jax.tree.leaves(structure, is_leaf=lambda x: isinstance(x, Pattern))
        return [x.capacity for x in parts if isinstance(x, Pattern)]

    def maps_type(self, structure: Any, pattern: Pattern) -> Type | tuple[Type, ...]:
        """The shape rule for the maps, given the new pattern's type."""
        return Type((self.capacity,), pattern.dtype)

    def values_type(self, structure: Any, values: ValueTypes) -> Type:
        """The shape rule for the values."""
        dense_shape, dtype = values[0].shape[1:], values[0].dtype
        for x, slots in zip(values, self.slots(structure), strict=True):
            expect("values", x, [slots, *dense_shape], dtype)
        return Type((self.capacity, *dense_shape), dtype)

    def move(self, structure: Structure, maps: Any, values: Values, ok: ArrayLike) -> jax.Array:
        """The new values, with zeros for padding. They and their gradients are NaN unless `ok`."""
        return Gather(distinct=self.distinct)(maps, values, ok)

    def results(self, structure: Any, values: ValueTypes | None, ok: Type) -> NewPattern:
        pattern = self.pattern_type(structure)
        expect("ok", ok, [], bool)
        if max(self.capacity, *pattern.shape) > np.iinfo(pattern.dtype).max:
            raise TypeError(
                f"{pattern.dtype} cannot index {self.capacity} slots in {pattern.shape}."
            )
        payload = (
            self.values_type(structure, values) if values else self.maps_type(structure, pattern)
        )
        return NewPattern(pattern.leaves, payload, Type((), pattern.dtype))

    def reference(self, structure: Structure, values: Values | None, ok: jax.Array) -> NewPattern:
        if values:
            return self._plan_then_move(structure, values, ok)
        return self.plan_reference(structure)

    def reference_on_numpy(
        self, structure: Structure, values: Values | None, ok: jax.Array
    ) -> NewPattern:
        if not (values and self.moves_on_numpy):
            raise NeedsJax
        return self._plan_then_move(structure, values, ok)

    def _plan_then_move(
        self,
        structure: Structure,
        values: Values,
        ok: jax.Array,
        move: Callable[..., jax.Array] | None = None,
    ) -> NewPattern:
        move = move or self.move
        leaves, maps, count = self.plan(structure)
        fits = (count >= 0) & (count <= self.capacity)
        return NewPattern(leaves, move(structure, maps, values, ok & fits), count)

    def jvp(
        self, operands: tuple[Structure, Values | None, jax.Array], tangents: tuple[object, ...]
    ) -> tuple[NewPattern, Arrays]:
        _, values, _ = operands
        if values is None:
            return self(*operands), ()
        return differentiate(self._plan_then_move, operands, tangents)

    def batch_form(
        self,
        operands: tuple[object, ValueTypes | None, Type],
        axes: tuple[object, tuple[Axis, ...] | None, Axis],
    ) -> BatchForm | None:
        """Members that share the structure share one plan."""
        structure, values, _ = operands
        structure_axes, values_axes, ok_axis = axes
        if values is None or is_batched(structure_axes):
            return None
        move = jax.vmap(self.move, in_axes=(None, None, values_axes, ok_axis))
        leaves_axes = [None for _ in self.pattern_type(structure).leaves]
        return functools.partial(self._plan_then_move, move=move), [*leaves_axes, 0, None]

    def run(
        self,
        kernel: str,
        types: NewPattern,
        *arrays: ArrayLike,
        options: Sequence[int],
        ok: jax.Array,
    ) -> NewPattern:
        """Call C++ whose results are `(indptr, indices, *payload, count)`. COO's `indptr` is empty."""
        compressed = len(types.leaves) == 2
        indptr_type = types.leaves[0] if compressed else Type((0,), types.count.dtype)
        payload_types, payload_tree = jax.tree.flatten(types.payload)
        results = [indptr_type, types.leaves[-1], *payload_types, types.count]
        indptr, indices, *payload, count = cpu.call(
            kernel, results, *arrays, options=options, ok=ok
        )
        leaves = (indptr, indices) if compressed else (indices,)
        return NewPattern(leaves, jax.tree.unflatten(payload_tree, payload), count)

    def run_with_payload(
        self,
        kernel: str,
        operands: tuple[Structure, Values | None, jax.Array],
        patterns: Sequence[Pattern],
        *arrays: ArrayLike,
        options: Sequence[int],
    ) -> NewPattern | None:
        """Call C++ that carries the values of `patterns` as plain words, or else their slot numbers.

        It takes `(indptr, indices, payload)` of each, then `arrays`. Its options start with the
        number of axes and the result's shape.
        """
        structure, values, ok = operands
        if values and not is_word(values[0]):
            return None
        first_slots = itertools.accumulate((x.capacity for x in patterns[:-1]), initial=0)
        payloads: Sequence[ArrayLike] = values or [
            np.array(first, patterns[0].dtype) for first in first_slots
        ]
        inputs: list[ArrayLike] = []
        for pattern, payload in zip(patterns, payloads, strict=True):
            inputs += [*pattern.for_cpu(), payload]
        shape = self.result_shape(structure)
        options = [len(shape), *shape, *options]
        return self.run(kernel, self.types(*operands), *inputs, *arrays, options=options, ok=ok)


def is_word(values: jax.Array) -> bool:
    """Whether each entry's value is 4 or 8 bytes, which C++ moves while it makes a pattern."""
    return values.ndim == 1 and values.dtype in cpu.MOVABLE and values.dtype.itemsize in (4, 8)


def compact(keep: jax.Array, capacity: int, dtype: DTypeLike) -> tuple[jax.Array, jax.Array]:
    """The first `capacity` places where `keep` is true, then -1; and how many there are in all."""
    slots = jnp.where(keep, jnp.cumsum(keep, dtype=dtype) - 1, -1)
    places = scatter(jnp.full(capacity, -1, dtype), slots, jnp.arange(len(keep), dtype=dtype))
    return places, keep.sum(dtype=dtype)
