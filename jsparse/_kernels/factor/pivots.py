"""What the kernels see of a plan."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.factor.fronts import read
from jsparse._kernels.factor.multifrontal import Takahashi
from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import expect


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Pivots:
    """The factors of `A[row_order][:, column_order]` have the layout `tree`."""

    tree: Supernodes
    row_order: jax.Array
    column_order: jax.Array
    sign: jax.Array  # What those orders multiply the determinant by.
    slots: jax.Array  # Of the tree's entries and, in a second row, of their transposes, or -1.

    def check(self, n: int) -> None:
        """Raise unless the arrays suit each other, and a matrix of `n` rows."""
        self.tree.check()
        for name, array in [
            ("diagonal", self.tree.diagonal),
            ("row_order", self.row_order),
            ("column_order", self.column_order),
        ]:
            expect(f"the plan's {name}", array, [n], np.int32)
        expect("the plan's sign", self.sign, [], np.int32)
        expect("the plan's slots", self.slots, [2, self.tree.places.size], np.int32)

    def entries(self, values: jax.Array) -> jax.Array:
        """A matrix's values at the tree's entries, and at their transposes."""
        return take(values, self.slots)

    def at_slots(self, entries: jax.Array, capacity: int) -> jax.Array:
        """The inverse of `entries`."""
        off_diagonal = jnp.where(self.slots[1] == self.slots[0], -1, self.slots[1])
        values = scatter(jnp.zeros(capacity, entries.dtype), self.slots[0], entries[0], "add")
        return scatter(values, off_diagonal, entries[1], "add")

    def selected_inverse(self, panels: jax.Array, *, in_plain_jax: bool = False) -> jax.Array:
        """For each triangular factor, that triangle of the inverse at the tree's entries."""
        takahashi = Takahashi().reference if in_plain_jax else Takahashi()
        seeds = self.tree.on_diagonal(1 / read(panels, self.tree.diagonal)[::-1])
        return read(takahashi(self.tree, seeds, panels), self.tree.places)
