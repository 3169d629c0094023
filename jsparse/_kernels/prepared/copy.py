"""A copy of a matrix in another layout, and the kernel that makes one inside a program."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.prepared.groups import Groups
from jsparse._kernels.prepared.slices import Slices, room_for
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.structure.pattern import Pattern

Layout = Slices | Groups


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Copy:
    """Of a matrix, or of its transpose."""

    layout: Layout
    cells: jax.Array  # Its values, with zeros for absent cells.


@dataclasses.dataclass(frozen=True)
class CopyInSlices(Kernel, name="copy_in_slices"):
    """`(pattern, values)` to a `Copy`, whose shapes follow from the capacity, so the pattern may be traced.

    Only the C++ reads slices. So elsewhere the copy is left blank, and XLA drops it.
    """

    def results(self, a: Pattern, values: Type) -> Copy:
        a.check_compressed()
        expect("indptr", a.leaves[0], [None], np.int32)
        expect("values", values, [a.capacity], *cpu.INEXACT)
        layout = room_for(a.shape, a.capacity)
        return Copy(layout, Type((layout.cells,), values.dtype))  # type: ignore[arg-type]

    def reference(self, a: Pattern, values: jax.Array) -> Copy:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), self.types(a, values))

    @Form("cpu")
    def on_cpu(self, a: Pattern, values: jax.Array) -> Arrays:
        results = jax.tree.leaves(self.types(a, values))
        return cpu.call("copy_in_slices", results, *a.leaves, values, options=[a.shape[1]])
