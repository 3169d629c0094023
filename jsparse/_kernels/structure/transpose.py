"""The transpose of a matrix."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Shape, expect
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.pattern import Pattern, pattern_type
from jsparse._kernels.structure.structural import NewPattern, Structural, Values, is_word


def as_coo(new: NewPattern, shape: Shape) -> NewPattern:
    pattern = Pattern(new.leaves, shape).in_layout(compressed=False)
    return new._replace(leaves=pattern.leaves)


@dataclasses.dataclass(frozen=True)
class Transpose(Structural[Pattern], name="transpose"):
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

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: Values | None, ok: jax.Array) -> NewPattern | None:
        if values and not is_word(values[0]):
            return None
        if not self.compressed:
            new = Transpose(compressed=True, capacity=self.capacity)(a, values, ok)
            return as_coo(new, a.shape[::-1])
        by_rows = a.in_layout(compressed=True)
        return self.run_with_payload("transpose", (a, values, ok), [by_rows], options=[])
