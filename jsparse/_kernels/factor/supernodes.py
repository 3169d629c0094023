"""Where the entries of a sparse Cholesky or LU factor are.

A supernode is a run of columns with the same rows below them. Its values are a dense *panel*, stored
by columns, whose first rows are those columns. The panels lie end to end, in an array of shape
`(triangles, size)`. Cholesky has one triangle, `L`. LU has two on one pattern, `L` and `U.T`.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import expect
from jsparse._kernels.structure.index import expand
from jsparse._kernels.structure.pattern import Pattern


class Bucket(NamedTuple):
    """Supernodes of a like size, which the forms in plain JAX pad to one shape and take together."""

    at_once: int
    width: int
    below: int


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Supernodes:
    """The supernodes, children before parents. The `*_starts` and `columns` end with the total."""

    columns: jax.Array  # Each one's first.
    row_starts: jax.Array
    panel_starts: jax.Array
    entry_starts: jax.Array
    parents: jax.Array  # -1 for a root.
    rows: jax.Array
    in_parent: jax.Array  # Where each of `rows` is among the parent's.
    places: jax.Array  # In the panels, of the matrix's own entries on and below the diagonal.
    entry_rows: jax.Array
    entry_columns: jax.Array
    diagonal: jax.Array  # Its places in the panels.
    queue: jax.Array  # The supernodes by their level in the tree, and then by bucket.
    queue_starts: jax.Array  # For each level and bucket.
    size: int = static()
    buckets: tuple[tuple[int, int, int], ...] = static()  # The fields of each `Bucket`.

    @property
    def n(self) -> int:
        return self.diagonal.shape[-1]

    def check(self) -> None:
        """Raise unless the arrays are int32 vectors whose lengths agree."""
        count, entries = self.parents.size, self.places.size
        lengths = {
            "parents": None,
            "rows": None,
            "places": None,
            "diagonal": None,
            "in_parent": self.rows.size,
            "queue": count,
            "queue_starts": None,
            "entry_rows": entries,
            "entry_columns": entries,
            "columns": count + 1,
            "row_starts": count + 1,
            "panel_starts": count + 1,
            "entry_starts": count + 1,
        }
        for name, length in lengths.items():
            expect(f"the plan's {name}", getattr(self, name), [length], np.int32)

    def for_cpu(self) -> list[jax.Array]:
        """The arrays that the C++ takes, in its order."""
        return [
            self.columns,
            self.row_starts,
            self.panel_starts,
            self.entry_starts,
            self.parents,
            self.rows,
            self.in_parent,
            self.places,
        ]

    def on_diagonal(self, values: jax.Array) -> jax.Array:
        """Panels that hold `values`, of shape `(triangles, n)`, on the diagonal."""
        return _panels_holding(values, self.diagonal, self.size)

    def on_entries(self, values: jax.Array) -> jax.Array:
        """Panels that hold `values` at the matrix's own entries."""
        return _panels_holding(values, self.places, self.size)

    def transposed_pattern(self) -> Pattern:
        """One triangle of the panels as a compressed matrix, whose rows are the factor's columns."""
        owners = expand(self.columns, self.n)
        within = jnp.arange(self.n, dtype=np.int32) - take(self.columns, owners)
        indptr = jnp.append(self.diagonal - within, np.int32(self.size))
        shifts = take(self.row_starts, owners) - indptr[:-1]
        places = jnp.arange(self.size, dtype=np.int32) + take(shifts, expand(indptr, self.size))
        return Pattern((indptr, take(self.rows, places)), (self.n, self.n))


def _panels_holding(values: jax.Array, places: jax.Array, size: int) -> jax.Array:
    zeros = jnp.zeros(size, values.dtype)
    return jnp.stack([zeros.at[places].add(x, unique_indices=True) for x in values])
