"""Kernels that keep some entries of a pattern, in their order and layout."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import Shape, Type, expect
from jsparse._kernels.structure.pattern import Pattern, from_coords, pattern_type
from jsparse._kernels.structure.structural import NewPattern, Structural, Structure, Values, compact


class Selection(Structural[Structure]):
    """A kernel whose result has some of the entries of one pattern."""

    def type_like(self, a: Pattern, shape: Shape) -> Pattern:
        """The type of a result of `shape` in the layout of `a`, which it checks."""
        a.check()
        return pattern_type(shape, self.capacity, a.dtype, compressed=a.is_compressed)

    def kept(
        self, a: Pattern, keep: jax.Array, coords: Sequence[jax.Array], shape: Shape
    ) -> NewPattern:
        """The plan for the entries of `a` that `keep` allows, at `coords` in `shape`."""
        source, count = compact(a.mask() & keep, self.capacity, a.dtype)
        coords = [take(c, source, size) for c, size in zip(coords, shape, strict=True)]
        pattern = from_coords(coords, shape, compressed=a.is_compressed)
        return NewPattern(pattern.leaves, source, count)


@dataclasses.dataclass(frozen=True)
class Window(Selection[Pattern], name="window"):
    """The entries of a pattern in a rising range along each axis, numbered from 0."""

    ranges: tuple[range, ...]

    @property
    def shape(self) -> Shape:
        return tuple(len(r) for r in self.ranges)

    def pattern_type(self, a: Pattern) -> Pattern:
        for r, size in zip(self.ranges, a.shape, strict=True):
            if r.step < 1 or not 0 <= r.start <= size or (r and r[-1] >= size):
                raise ValueError(f"{r} does not rise within an axis of size {size}.")
        return self.type_like(a, self.shape)

    def plan_reference(self, a: Pattern) -> NewPattern:
        coords = []
        keep = jnp.ones((), bool)
        for c, chosen in zip(a.coords(), self.ranges, strict=True):
            offset = c - chosen.start
            step = np.array(chosen.step, c.dtype)
            index = jax.lax.div(offset, step)
            keep &= (offset >= 0) & (index < len(chosen)) & (jax.lax.rem(offset, step) == 0)
            coords.append(index)
        return self.kept(a, keep, coords, self.shape)

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: Values | None, ok: jax.Array) -> NewPattern | None:
        options = []
        for size, chosen in zip(a.shape, self.ranges, strict=True):
            options += [size, chosen.start, chosen.step]
        return self.run_with_payload("window", (a, values, ok), [a], options=options)


@dataclasses.dataclass(frozen=True)
class Band(Selection[Pattern], name="band"):
    """The entries of a pattern from diagonal `low` to diagonal `high` of its last two axes."""

    low: int
    high: int

    def pattern_type(self, a: Pattern) -> Pattern:
        rows, columns = a.shape[-2:]
        if min(self.low, self.high) < -rows or max(self.low, self.high) > columns:
            raise ValueError(f"shape {a.shape} has no diagonals {self.low} to {self.high}.")
        return self.type_like(a, a.shape)

    def plan_reference(self, a: Pattern) -> NewPattern:
        coords = a.coords()
        offsets = coords[-1] - coords[-2]
        return self.kept(a, (offsets >= self.low) & (offsets <= self.high), coords, a.shape)

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: Values | None, ok: jax.Array) -> NewPattern | None:
        options = [a.shape[0], self.low, self.high]
        return self.run_with_payload("band", (a, values, ok), [a], options=options)


@dataclasses.dataclass(frozen=True)
class Retain(Selection[tuple[Pattern, jax.Array]], name="retain"):
    """The structure is a pattern and a number for each slot, which stays unless that is zero."""

    def pattern_type(self, structure: tuple[Pattern, Type]) -> Pattern:
        a, tests = structure
        expect("keep", tests, [a.capacity])
        return self.type_like(a, a.shape)

    def plan_reference(self, structure: tuple[Pattern, jax.Array]) -> NewPattern:
        a, tests = structure
        return self.kept(a, tests.astype(bool), a.coords(), a.shape)

    @Form("cpu")
    def on_cpu(
        self, structure: tuple[Pattern, jax.Array], values: Values | None, ok: jax.Array
    ) -> NewPattern | None:
        a, tests = structure
        # XLA does not vectorise this comparison at every length.
        tests = tests if tests.dtype in cpu.REAL else tests.astype(bool)
        operands = (structure, values, ok)
        return self.run_with_payload("retain", operands, [a], tests, options=a.shape[:1])
