"""Kernels that put a pattern's entries in another order: by columns, or by chosen rows or columns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._kernels.assemble import Assemble
from jsparse._kernels.index import expand
from jsparse._kernels.pattern import Pattern, from_coords, pattern_type
from jsparse._kernels.search import Search
from jsparse._kernels.segments import take
from jsparse._kernels.structural import NewPattern, Structural, Values, is_word
from jsparse._kernels.table import Shape, Type, expect


def _as_coo(new: NewPattern, shape: Shape) -> NewPattern:
    pattern = Pattern(new.leaves, shape).in_layout(compressed=False)
    return new._replace(leaves=pattern.leaves)


@dataclasses.dataclass(frozen=True)
class Transpose(Structural, name="transpose"):
    """A matrix's transpose, at the same capacity. On CPU it needs memory for each row and column."""

    compressed: bool

    def pattern_type(self, a: Pattern) -> Pattern:
        a.check(matrix=True)
        expect("indices", a.leaves[-1], [self.capacity, *a.leaves[-1].shape[1:]])
        return pattern_type(a.shape[::-1], self.capacity, a.dtype, compressed=self.compressed)

    def plan_reference(self, a: Pattern) -> NewPattern:
        rows, columns = a.coords()
        by_columns = Assemble(
            a.shape[::-1], self.compressed, unsorted=1, repeats=False, capacity=self.capacity
        )
        return by_columns.plan([jnp.where(a.mask(), columns, -1), rows])

    def on_cpu(self, a: Pattern, values: Values | None, ok: Any) -> NewPattern | None:
        if values and not is_word(values[0]):
            return None
        if not self.compressed:
            new = Transpose(compressed=True, capacity=self.capacity)(a, values, ok)
            return _as_coo(new, a.shape[::-1])
        by_rows = a.in_layout(compressed=True)
        return self.run_with_payload("transpose", (a, values, ok), [by_rows], options=[])


@dataclasses.dataclass(frozen=True)
class TakeRows(Structural, name="take_rows"):
    """The structure is a pattern and indices along its first axis. One out of range takes nothing."""

    distinct = False

    def pattern_type(self, structure: tuple[Pattern, Type]) -> Pattern:
        a, chosen = structure
        a.check()
        expect("the rows", chosen, [None], a.dtype)
        shape = chosen.shape + a.shape[1:]
        return pattern_type(shape, self.capacity, a.dtype, compressed=a.is_compressed)

    def plan_reference(self, structure: tuple[Pattern, jax.Array]) -> NewPattern:
        a, chosen = structure
        capacity = self.capacity
        starts, ends = _row_bounds(a, chosen)
        totals = jnp.cumulative_sum(ends - starts, dtype=a.dtype, include_initial=True)
        # A sum that wraps round turns negative on the way.
        count = jnp.where(totals.min() < 0, jnp.iinfo(a.dtype).max, totals[-1])
        rows = expand(jnp.clip(totals, 0, capacity), capacity)
        source = take(starts - totals[:-1], rows) + jnp.arange(capacity, dtype=a.dtype)
        source = jnp.where(rows < len(chosen), source, -1)
        later_axes = zip(a.coords()[1:], a.shape[1:], strict=True)
        coords = [rows, *(take(c, source, size) for c, size in later_axes)]
        result = from_coords(coords, chosen.shape + a.shape[1:], compressed=a.is_compressed)
        return NewPattern(result.leaves, source, count)

    def on_cpu(self, structure: Any, values: Values | None, ok: Any) -> NewPattern | None:
        a, chosen = structure
        operands = (structure, values, ok)
        return self.run_with_payload("take_rows", operands, [a], chosen, options=a.shape[:1])


def _row_bounds(a: Pattern, chosen: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where each of some rows starts and ends."""
    if a.is_compressed:
        return take(a.leaves[0][:-1], chosen), take(a.leaves[0][1:], chosen)
    rows = Pattern((a.leaves[0][:, :1],), a.shape[:1])
    starts, ends = (Search()(rows, [row])[0] for row in (chosen, chosen + 1))
    return starts, jnp.where(chosen < a.shape[0], ends, starts)


@dataclasses.dataclass(frozen=True)
class TakeColumns(Structural, name="take_columns"):
    """As `TakeRows`, for the columns of a matrix. It needs memory for each row and column."""

    distinct = False

    def pattern_type(self, structure: tuple[Pattern, Type]) -> Pattern:
        a, chosen = structure
        a.check(matrix=True)
        expect("the columns", chosen, [None], a.dtype)
        shape = a.shape[:1] + chosen.shape
        return pattern_type(shape, self.capacity, a.dtype, compressed=a.is_compressed)

    def plan_reference(self, structure: tuple[Pattern, jax.Array]) -> NewPattern:
        a, chosen = structure
        rows, columns = a.shape
        transposed = Transpose(compressed=True, capacity=a.capacity).plan(a)
        by_columns = Pattern(transposed.leaves, (columns, rows))
        taken = TakeRows(capacity=self.capacity).plan((by_columns, chosen))
        taken_columns = Pattern(taken.leaves, (len(chosen), rows))
        back = Transpose(compressed=a.is_compressed, capacity=self.capacity).plan(taken_columns)
        source = take(transposed.payload, take(taken.payload, back.payload, -1), -1)
        return NewPattern(back.leaves, source, taken.count)

    def on_cpu(self, structure: Any, values: Values | None, ok: Any) -> NewPattern | None:
        a, chosen = structure
        if not a.is_compressed:
            new = self((a.in_layout(compressed=True), chosen), values, ok)
            return _as_coo(new, a.shape[:1] + chosen.shape)
        operands = (structure, values, ok)
        return self.run_with_payload("take_columns", operands, [a], chosen, options=a.shape[1:])
