"""Embedding tables."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense, as_indices, as_int, check_range
from jsparse._core.staging import staged
from jsparse._kernels.segments import masked, take


def padding_row(op: str, padding_idx: Any, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= (row := as_int(op, "padding_idx", padding_idx)) < rows:
        raise IndexError(f"{op}: padding_idx={row} is out of range for a table of {rows} rows.")
    return row % rows


@staged
def _look_up(table: jax.Array, ids: jax.Array, *, padding: int | None) -> jax.Array:
    rows = take(table, ids, jnp.nan if jnp.issubdtype(table.dtype, jnp.inexact) else 0)
    return rows if padding is None else masked(ids != padding, rows)


def embedding(table: Any, ids: Any, *, padding_idx: int | None = None) -> jax.Array:
    """`table[ids]`, for integer `ids` of any shape. Repeated ids add their gradients.

    Args:
      table: An array with a row for each id.
      ids: Row numbers, from 0.
      padding_idx: An id that gives zeros, and whose row gets no gradient. A negative one counts
        from the end.

    Raises:
      IndexError: A concrete id is negative or too large. A traced one gives a row of NaN.

    Examples:
      >>> js.nn.embedding(jnp.array([[1., 2.], [3., 4.]]), [1, 0], padding_idx=0)
      Array([[3., 4.],
             [0., 0.]], dtype=float32)
    """
    table, ids = as_dense("embedding", "table", table), as_indices("embedding", "ids", ids)
    if table.ndim == 0:
        raise ValueError("embedding: table must have a row for each id, got a scalar.")
    check_range("embedding", "ids", ids, len(table))
    return _look_up(table, ids, padding=padding_row("embedding", padding_idx, len(table)))
