"""Patterns that follow each other along an axis, joined."""

import dataclasses
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Shape
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.pattern import Pattern, key_bits, pattern_type
from jsparse._kernels.structure.structural import NewPattern, Structural, Values

# The C++ for COO looks at every block for every row, so more than these are quicker to sort.
_INTERLEAVED_BLOCK_LIMIT = 16


@dataclasses.dataclass(frozen=True)
class Stack(Structural[Sequence[Pattern]], name="stack"):
    """The structure is patterns of one layout. Each goes at its corner, after the last along some axis."""

    shape: Shape
    corners: tuple[Shape, ...]
    takes_several = True

    def _ends(self, blocks: Sequence[Pattern]) -> list[Shape]:
        """The corner opposite to each block's own."""
        pairs = zip(blocks, self.corners, strict=True)
        return [tuple(map(operator.add, corner, a.shape)) for a, corner in pairs]

    def result_shape(self, blocks: Sequence[Pattern]) -> Shape:
        return self.shape

    def _axis(self, blocks: Sequence[Pattern]) -> int:
        """The first axis along which each block ends before the next starts."""
        pairs = list(zip(self._ends(blocks), self.corners[1:], strict=False))
        for axis in range(len(self.shape)):
            if all(end[axis] <= start[axis] for end, start in pairs):
                return axis
        raise ValueError(f"blocks at {self.corners} do not follow each other along an axis.")

    def pattern_type(self, blocks: Sequence[Pattern]) -> Pattern:
        first = blocks[0]
        axis = self._axis(blocks)
        for a, corner, end in zip(blocks, self.corners, self._ends(blocks), strict=True):
            a.check(first)
            outside = min(corner) < 0 or any(map(operator.gt, end, self.shape))
            if outside or a.shape[:axis] != self.shape[:axis]:
                raise ValueError(
                    f"a block of shape {a.shape} at {corner} does not fit {self.shape}."
                )
        return pattern_type(self.shape, self.capacity, first.dtype, compressed=first.is_compressed)

    def plan_reference(self, blocks: Sequence[Pattern]) -> NewPattern:
        def shifted(a: Pattern, corner: Shape) -> list[jax.Array]:
            axes = zip(a.coords(), corner, strict=True)
            return [jnp.where(a.mask(), c + start, -1) for c, start in axes]

        of_blocks = [shifted(a, corner) for a, corner in zip(blocks, self.corners, strict=True)]
        coords = [jnp.concatenate(parts) for parts in zip(*of_blocks, strict=True)]
        assemble = Assemble(
            self.shape,
            compressed=blocks[0].is_compressed,
            unsorted=self._axis(blocks),
            repeats=False,
            capacity=self.capacity,
        )
        return assemble.plan(coords)

    @Form("cpu")
    def on_cpu(
        self, blocks: Sequence[Pattern], values: Values | None, ok: jax.Array
    ) -> NewPattern | None:
        axis = self._axis(blocks)
        interleaved = axis > 0 and not blocks[0].is_compressed
        too_many = len(blocks) > _INTERLEAVED_BLOCK_LIMIT
        if interleaved and (too_many or key_bits(self.shape[:axis]) > 62):
            return None
        options = [axis]
        for a, corner in zip(blocks, self.corners, strict=True):
            options += [a.shape[0], *corner]
        return self.run_with_payload("stack", (blocks, values, ok), blocks, options=options)
