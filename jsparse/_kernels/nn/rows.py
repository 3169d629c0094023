"""Reading and writing a few rows of a large dense table, as a lazy optimiser does."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.jax_compat import is_sharded
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import INDEX, Arrays, Fusion, Type, expect
from jsparse._kernels.structure.move import Gather


@dataclasses.dataclass(frozen=True)
class ReadRows(Fusion, name="read_rows"):
    """`(table, rows)` to those rows, or zeros for one out of range."""

    shards = True

    def results(self, table: Type, rows: Type) -> Type:
        return Gather().results(rows, (table,), Type((), bool))

    def reference(self, table: jax.Array, rows: jax.Array) -> jax.Array:
        return take(table, rows)

    @Form("cpu")
    def on_cpu(self, table: jax.Array, rows: jax.Array) -> Arrays | None:
        return Gather().on_cpu(rows, (table,), jnp.asarray(True))


@dataclasses.dataclass(frozen=True)
class WriteRows(Fusion, name="write_rows"):
    """`(table, distinct rows, values)` to the table with those rows replaced, in place if it can be."""

    shards = True

    def results(self, table: Type, rows: Type, values: Type) -> Type:
        expect("the rows", rows, [None], *INDEX)
        expect("values", values, rows.shape + table.shape[1:], table.dtype)
        return table

    def reference(self, table: jax.Array, rows: jax.Array, values: jax.Array) -> jax.Array:
        return scatter(table, rows, values)

    @Form("cpu")
    def on_cpu(self, table: jax.Array, rows: jax.Array, values: jax.Array) -> Arrays | None:
        if table.dtype not in cpu.MOVABLE or not (table.size and values.size):
            return None
        result = self.types(table, rows, values)
        return cpu.call("replace", [result], table, rows, values, in_place=1)


def _suits_kernels(table: jax.Array, coords: tuple[jax.Array, ...]) -> bool:
    # A kernel's results have no explicit sharding.
    return len(coords) == 1 and not is_sharded(table)


def read(table: jax.Array, coords: tuple[jax.Array, ...]) -> jax.Array:
    """`table[coords]`, with zeros for padding."""
    if _suits_kernels(table, coords):
        return ReadRows()(table, *coords)
    return take(table, coords)


def write(table: jax.Array, coords: tuple[jax.Array, ...], values: jax.Array) -> jax.Array:
    """`table.at[coords].set(values)`, for distinct positions and padding."""
    if _suits_kernels(table, coords):
        return WriteRows()(table, *coords, values.astype(table.dtype))
    return scatter(table, coords, values.astype(table.dtype))
