"""Embedding tables, dense or sparse by rows."""

import dataclasses
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import (
    as_dense,
    as_indices,
    as_int,
    check_indptr,
    check_range,
    index_dtype,
    is_valid_indptr,
)
from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.coordinates import in_range
from jsparse._core.entries import draft_entries
from jsparse._core.formats import COO
from jsparse._core.lookup import read_points, slots_of
from jsparse._core.restructure import Draft, restructure
from jsparse._kernels.nn.bags import Bags
from jsparse._kernels.nn.rows import read
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import accumulator, masked, take
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.structural import NewPattern


def _as_table(op: str, table: Any) -> tuple[Any, int]:
    """The table and its row count."""
    if isinstance(table, SparseArray):
        if table.sparse_ndim != 1:
            raise ValueError(
                f"{op}: a sparse table must store whole rows, got {table!r}. Use js.asarray(table, sparse_ndim=1)."
            )
        return table, table._shape[0]
    table = as_dense(op, "table", table)
    if table.ndim == 0:
        raise ValueError(f"{op}: table must have a row for each id, got a scalar.")
    return table, len(table)


def _padding_row(op: str, padding_idx: Any, rows: int) -> int | None:
    if padding_idx is None:
        return None
    row = as_int(op, "padding_idx", padding_idx)
    if not -rows <= row <= rows:
        raise IndexError(
            f"{op}: padding_idx={row} is out of range for a table of {rows} rows. Pass one from "
            f"{-rows} to {rows}."
        )
    return row + rows if row < 0 else row


def _id_count(rows: int, padding: int | None) -> int:
    """How many ids are valid. The padding id may follow the last row."""
    return rows + 1 if padding == rows else rows


@batched_jit
def _look_up(table: Any, ids: jax.Array, *, padding: int | None) -> jax.Array:
    if isinstance(table, SparseArray):
        rows = read_points(table, ids)
    else:
        out_of_range = jnp.nan if jnp.issubdtype(table.dtype, jnp.inexact) else 0
        rows = take(table, ids, out_of_range)
    return rows if padding is None else masked(ids != padding, rows)


def embedding(table: Any, ids: Any, *, padding_idx: int | None = None) -> jax.Array:
    """`table[ids]`, for integer `ids` of any shape. Repeated ids add their gradients.

    Args:
      table: An array with a row for each id: dense, or sparse by rows as from `active_rows`.
      ids: Row numbers, from 0.
      padding_idx: An id that gives zeros, and whose row gets no gradient. A negative one counts
        from the end. It may be `len(table)`, with which `js.graph.sample_neighbors` pads.

    Returns:
      A dense array of shape `(*ids.shape, *table.shape[1:])` and the table's dtype. A row that a
      sparse table does not store is zero.

    Raises:
      IndexError: `padding_idx` is out of range, or a concrete id is negative or too large. A traced
        one gives a row of NaN, if the table holds floats.
      TypeError: `ids` are not integers.
      ValueError: `table` is a scalar, or has more than one sparse axis.

    Examples:
      >>> js.nn.embedding(jnp.array([[1., 2.], [3., 4.]]), [1, 0], padding_idx=0)
      Array([[3., 4.],
             [0., 0.]], dtype=float32)
    """
    op = "embedding"
    table, rows = _as_table(op, table)
    ids = as_indices(op, "ids", ids)
    padding = _padding_row(op, padding_idx, rows)
    check_range(op, "ids", ids, _id_count(rows, padding))
    return _look_up(table, ids, padding=padding)


def _stored_rows(
    table: SparseArray, ids: jax.Array, padding: int
) -> tuple[jax.Array, jax.Array, int]:
    """A sparse table as a dense one of its slots, with the ids and the padding id for that."""
    # Two rows of zeros follow the slots: one for the absent ids, and one for the padding id.
    left_out = table.capacity + 1
    zeros = jnp.zeros((2, *table._dense_shape), table.dtype)
    rows = jnp.concatenate([table._clean_values(), zeros])
    slots = jnp.where(ids == padding, left_out, slots_of(table, [ids]))
    valid = in_range([ids], (_id_count(table.shape[0], padding),))
    return rows, jnp.where(valid, slots, -1), left_out


def _bag_dtype(table: jax.Array, weights: Any, mode: str) -> np.dtype:
    factors = [table] if weights is None else [table, weights]
    return jnp.result_type(*factors, 1.0) if mode == "mean" else jnp.result_type(*factors)


@batched_jit
def _pool_bags(
    table: Any, ids: jax.Array, indptr: Any, weights: Any, *, mode: str, padding: int | None
) -> jax.Array:
    index = index_dtype([ids.size, len(table)], ids)
    ok: Any = True
    if indptr is None:
        bags = ids.shape[:-1]
        indptr = jnp.arange(math.prod(bags) + 1, dtype=index) * ids.shape[-1]
    else:
        bags = (len(indptr) - 1,)
        ok = is_valid_indptr(indptr, len(ids))
    if padding is None:
        padding = -1
    ids = ids.ravel().astype(index)
    if isinstance(table, SparseArray):
        ok &= table._ok()
        table, ids, padding = _stored_rows(table, ids, padding)
    dtype = _bag_dtype(table, weights, mode)
    # The bags are the rows of a sparse matrix, which multiplies the table.
    members = Pattern((indptr.astype(index), ids.astype(index)), (math.prod(bags), len(table)))
    if weights is not None:
        weights = weights.ravel().astype(accumulator(dtype))
    flat_rows = table.reshape(len(table), math.prod(table.shape[1:])).astype(accumulator(dtype))
    pooled = Bags(mode, padding)(members, weights, flat_rows, ok)
    return pooled.reshape(bags + table.shape[1:]).astype(dtype)


def _as_bag_indptr(op: str, indptr: Any, ids: Any) -> Any:
    indptr = as_indices(op, "indptr", indptr)
    if ids.ndim != 1 or indptr.ndim != 1 or not len(indptr):
        raise ValueError(
            f"{op}: ids and indptr must be flat, and indptr not empty, got shapes {ids.shape} and {indptr.shape}."
        )
    check_indptr(op, indptr, len(ids))
    return indptr


def embedding_bag(
    table: Any,
    ids: Any,
    *,
    indptr: Any = None,
    weights: Any = None,
    mode: str = "sum",
    padding_idx: int | None = None,
) -> jax.Array:
    """Pool the rows of `table` in bags, without gathering them first. An empty bag gives 0.

    Args:
      table: An array with a row for each id: dense, or sparse by rows as from `active_rows`.
      ids: Row numbers. Each bag lies along the last axis, or in flat `ids` as `indptr` says.
      indptr: Bag `i` has `ids[indptr[i]:indptr[i + 1]]`. Ids past `indptr[-1]` are left out.
      weights: A factor for each id, shaped as `ids`.
      mode: `"sum"`, `"mean"` or `"max"`.
      padding_idx: An id that is left out and not counted, given as for `embedding`.

    Returns:
      A dense array of shape `(*bags, *table.shape[1:])`, where `bags` is `ids.shape[:-1]` or
      `(len(indptr) - 1,)`. Its dtype is that of `table` times `weights`, or a float for a mean.

    Raises:
      IndexError: `padding_idx` is out of range, or a concrete id is negative or too large. A traced
        one makes its bag NaN.
      TypeError: `ids` or `indptr` are not integers.
      ValueError: The shapes do not agree, `mode` is none of those, or a concrete `indptr` does not
        rise from 0 to at most `len(ids)`. A traced one makes every bag NaN.

    Examples:
      >>> js.nn.embedding_bag(jnp.array([1., 2., 4.]), [0, 2, 1], indptr=[0, 2, 2, 3])
      Array([5., 0., 2.], dtype=float32)
    """
    op = "embedding_bag"
    table, rows = _as_table(op, table)
    ids = as_indices(op, "ids", ids)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{op}: mode must be 'sum', 'mean' or 'max', got {mode!r}.")
    if indptr is not None:
        indptr = _as_bag_indptr(op, indptr, ids)
    elif ids.ndim == 0:
        raise ValueError(f"{op}: ids needs an axis to pool along, got a scalar.")
    if weights is not None:
        weights = as_dense(op, "weights", weights)
        if weights.shape != ids.shape:
            raise ValueError(
                f"{op}: weights must have the shape of ids, {ids.shape}, got {weights.shape}."
            )
    padding = _padding_row(op, padding_idx, rows)
    if indptr is None:
        check_range(op, "ids", ids, _id_count(rows, padding))
    elif is_concrete(indptr):
        in_a_bag = np.arange(len(ids)) < to_numpy(indptr)[-1]
        check_range(op, "ids", ids, _id_count(rows, padding), where=in_a_bag)
    return _pool_bags(table, ids, indptr, weights, mode=mode, padding=padding)


def _draft_rows(ids: jax.Array, table: jax.Array) -> Draft:
    ids = ids.ravel()
    status = statuses.unless(in_range([ids], (len(table) + 1,)), statuses.BAD_INDEX)
    is_row = in_range([ids], table.shape[:1])
    draft = draft_entries([ids], ids, table.shape[:1], "coo", status, keep=is_row, repeats=True)

    def plan(capacity: int) -> NewPattern:
        leaves, _, count = draft.plan(capacity)
        rows = leaves[0][:, 0]
        return NewPattern(leaves, rows, count)

    def move(table: jax.Array, rows: jax.Array, capacity: int) -> jax.Array:
        return read(table, (rows,))

    return dataclasses.replace(draft, values=table, plan=plan, move=move, build=None)


def active_rows(table: Any, ids: Any, *, capacity: int | None = None) -> COO:
    """The rows of a table that `ids` name, as a sparse table.

    Used as the table of `embedding` or `embedding_bag`, its gradient is as sparse as it is.

    Args:
      table: A dense array with a row for each id.
      ids: Row numbers from 0, of any shape. They may repeat. `len(table)` is padding, as in
        `js.graph.sample_neighbors`, and is skipped.
      capacity: Slots in the result. By default, its `nnz`, or `ids.size` if they are traced.

    Returns:
      A COO with the shape and dtype of `table`, whose first axis alone is sparse.

    Raises:
      IndexError: A concrete id is negative or too large. A traced one makes `ok` false instead.
      TypeError: `table` is sparse, or `ids` are not integers.
      ValueError: `table` is a scalar.
      CapacityError: The ids are concrete and their rows do not fit. A traced result has `ok` false.

    Examples:
      >>> rows = js.nn.active_rows(jnp.ones((1000, 8)), [7, 3, 7])
      >>> js.grad(lambda t: js.nn.embedding(t, [7, 3, 7]).sum())(rows)
      COO(float32[1000,8], sparse_ndim=1, nnz=2, capacity=2)
    """
    op = "active_rows"
    table, rows = _as_table(op, as_dense(op, "table", table))
    ids = as_indices(op, "ids", ids)
    check_range(op, "ids", ids, rows + 1)
    active = restructure(op, _draft_rows, [ids], [table], capacity=capacity, bound=ids.size)
    return cast(COO, active)
