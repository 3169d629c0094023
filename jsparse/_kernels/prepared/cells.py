"""Putting a matrix's values in the cells of a layout."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.structure.move import Gather
from jsparse._kernels.structure.structural import is_word

HEIGHT = 8  # The cells in a step of a slice.
_ABSENT = np.iinfo(np.uint16).max


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Sources:
    """Each cell's slot in the matrix. An absent cell has one with every bit set."""

    slots: jax.Array
    least: jax.Array | None = (
        None  # Of each step. If it is given, the slots are 16-bit offsets from it.
    )


@dataclasses.dataclass(frozen=True)
class FillCells(Kernel, name="fill_cells"):
    """`(sources, values)` to the value of each cell, or 0 for an absent one."""

    def results(self, sources: Sources, values: Type) -> Type:
        expect("values", values, [None])
        if sources.least is None:
            expect("slots", sources.slots, [None], np.int32)
        else:
            expect("the least slots", sources.least, [None], np.int32)
            expect("slots", sources.slots, [HEIGHT * sources.least.size], np.uint16)
        return Type(sources.slots.shape, values.dtype)

    def reference(self, sources: Sources, values: jax.Array) -> jax.Array:
        slots = sources.slots
        if sources.least is not None:
            offsets = slots.reshape(-1, HEIGHT).astype(np.int32)
            slots = jnp.where(offsets == _ABSENT, -1, sources.least[:, None] + offsets).ravel()
        return Gather()(slots, (values,), True)

    @Form("cpu")
    def on_cpu(self, sources: Sources, values: jax.Array) -> Arrays | None:
        cells = self.types(sources, values)
        if not (is_word(values) and values.size and cells.size) or cells.size % HEIGHT:
            return None
        return cpu.call("fill_cells", [cells], values, *jax.tree.leaves(sources))
