"""Kernels that take chosen rows or columns, in the order given."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import Type, expect
from jsparse._kernels.structure.index import expand
from jsparse._kernels.structure.pattern import Pattern, from_coords, pattern_type
from jsparse._kernels.structure.search import Search
from jsparse._kernels.structure.structural import NewPattern, Structural, Values
from jsparse._kernels.structure.transpose import Transpose, as_coo


@dataclasses.dataclass(frozen=True)
class TakeRows(Structural[tuple[Pattern, jax.Array]], name="take_rows"):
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

    @Form("cpu")
    def on_cpu(
        self, structure: tuple[Pattern, jax.Array], values: Values | None, ok: jax.Array
    ) -> NewPattern | None:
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
class TakeColumns(Structural[tuple[Pattern, jax.Array]], name="take_columns"):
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

    @Form("cpu")
    def on_cpu(
        self, structure: tuple[Pattern, jax.Array], values: Values | None, ok: jax.Array
    ) -> NewPattern | None:
        a, chosen = structure
        if not a.is_compressed:
            new = self((a.in_layout(compressed=True), chosen), values, ok)
            return as_coo(new, a.shape[:1] + chosen.shape)
        operands = (structure, values, ok)
        return self.run_with_payload("take_columns", operands, [a], chosen, options=a.shape[1:])
