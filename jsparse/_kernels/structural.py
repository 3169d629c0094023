"""What the kernels that make a new pattern share.

Each takes `(structure, values, ok)`. The structure alone decides the new pattern. Without values, the
kernel returns maps of where the entries came from, and `move` takes values along those. So a
derivative is one gather or scatter, and a batch of values has its pattern made once.
"""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import cpu
from jsparse._kernels.move import Gather
from jsparse._kernels.pattern import Leaves, Pattern
from jsparse._kernels.segments import scatter
from jsparse._kernels.table import BatchForm, Kernel, Type, differentiate, expect

Values = tuple[Any, ...]


class NewPattern(NamedTuple):
    """What a `Structural` kernel returns."""

    leaves: Leaves
    payload: Any  # The new values, or else the maps.
    count: Any  # Of the entries, those that do not fit included; or -1 if the structure is damaged.


@dataclasses.dataclass(frozen=True)
class Structural(Kernel):
    """The defaults suit a kernel whose every slot takes the value of one slot of its operands."""

    capacity: int = dataclasses.field(default=0, kw_only=True)
    takes_several: ClassVar[bool] = False  # Whether the structure is a sequence of patterns.
    distinct: ClassVar[bool] = True  # Whether no entry is taken twice.

    def sized(self, structure: Any, capacity: int, index_dtype: np.dtype) -> tuple[Self, Any]:
        """This kernel at `capacity`, and `structure` with indices all of `index_dtype` or wider."""

        def is_index(leaf: Any) -> bool:
            return jnp.issubdtype(leaf.dtype, jnp.integer)

        wide = any(leaf.dtype == np.int64 for leaf in jax.tree.leaves(structure))
        dtype = np.int64 if wide else index_dtype
        widened = jax.tree.map(
            lambda leaf: leaf.astype(dtype) if is_index(leaf) else leaf, structure
        )
        return dataclasses.replace(self, capacity=capacity), widened

    def plan(self, structure: Any) -> NewPattern:
        return self(structure, None, True)

    @abc.abstractmethod
    def pattern_type(self, structure: Any) -> Pattern:
        """The shape rule for the structure."""

    @abc.abstractmethod
    def plan_reference(self, structure: Any) -> NewPattern: ...

    def slots(self, structure: Any) -> list[int]:
        """The length of each array of values."""
        parts = jax.tree.leaves(structure, lambda x: isinstance(x, Pattern))
        return [x.capacity for x in parts if isinstance(x, Pattern)]

    def maps_type(self, structure: Any, pattern: Pattern) -> Any:
        return Type((self.capacity,), pattern.dtype)

    def values_type(self, structure: Any, values: Values) -> Type:
        for x, slots in zip(values, self.slots(structure), strict=True):
            expect("values", x, [slots, *values[0].shape[1:]], values[0].dtype)
        return Type((self.capacity, *values[0].shape[1:]), values[0].dtype)

    def move(self, structure: Any, maps: Any, values: Values, ok: Any) -> jax.Array:
        """The new values, with zeros for padding. They and their gradients are NaN unless `ok`."""
        return Gather(self.distinct)(maps, values, ok)

    def results(self, structure: Any, values: Values | None, ok: Type) -> NewPattern:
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

    def reference(self, structure: Any, values: Values | None, ok: jax.Array) -> NewPattern:
        return (
            self._in_two_steps(structure, values, ok) if values else self.plan_reference(structure)
        )

    def _in_two_steps(
        self, structure: Any, values: Values, ok: jax.Array, move: Any = None
    ) -> NewPattern:
        leaves, maps, count = self.plan(structure)
        fits = (count >= 0) & (count <= self.capacity)
        return NewPattern(leaves, (move or self.move)(structure, maps, values, ok & fits), count)

    def jvp(self, operands: Any, tangents: Any) -> tuple[Any, Any]:
        if operands[1] is None:
            return self(*operands), ()
        return differentiate(self._in_two_steps, operands, tangents)

    def batch_form(self, operands: Any, axes: Any) -> BatchForm | None:
        if operands[1] is None or jax.tree.leaves(axes[0]):
            return None
        move = jax.vmap(self.move, (None, None, *axes[1:]))
        shared = [None] * len(self.pattern_type(operands[0]).leaves)
        return functools.partial(self._in_two_steps, move=move), [*shared, 0, None]

    def run(
        self, kernel: str, types: NewPattern, *arrays: Any, options: Sequence[int], ok: Any
    ) -> NewPattern:
        """Call C++ whose results are `(indptr, indices, *payload, count)`."""
        missing = [Type((0,), types.count.dtype)] * (2 - len(types.leaves))
        leaves, tree = jax.tree.flatten(types)
        results = cpu.call(kernel, missing + leaves, *arrays, options=options, ok=ok)
        return jax.tree.unflatten(tree, results[len(missing) :])

    def run_with_payload(
        self,
        kernel: str,
        operands: tuple[Any, Values | None, Any],
        patterns: Sequence[Pattern],
        *arrays: Any,
        options: Sequence[int],
    ) -> NewPattern | None:
        """Call C++ that carries the values of `patterns` as plain words, or else their slot numbers.

        It takes `(indptr, indices, payload)` of each, then `arrays`. Its options start with the
        number of axes and the result's shape.
        """
        structure, values, ok = operands
        if values and not is_word(values[0]):
            return None
        firsts = itertools.accumulate((x.capacity for x in patterns[:-1]), initial=0)
        payloads = values or [np.array(first, patterns[0].dtype) for first in firsts]
        blocks = [(*x.for_cpu(), payload) for x, payload in zip(patterns, payloads, strict=True)]
        shape = self.pattern_type(structure).shape
        return self.run(
            kernel,
            self.types(*operands),
            *itertools.chain(*blocks),
            *arrays,
            options=[len(shape), *shape, *options],
            ok=ok,
        )


def is_word(values: Any) -> bool:
    """Whether each entry's value is 4 or 8 bytes, which C++ moves while it makes a pattern."""
    return values.ndim == 1 and values.dtype in cpu.MOVABLE and values.dtype.itemsize in (4, 8)


def compact(keep: jax.Array, capacity: int, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """The first `capacity` places where `keep` is true, then -1; and how many there are in all."""
    slots = jnp.where(keep, jnp.cumsum(keep, dtype=dtype) - 1, -1)
    places = scatter(jnp.full(capacity, -1, dtype), slots, jnp.arange(len(keep), dtype=dtype))
    return places, keep.sum(dtype=dtype)
