"""Carrying out a plan. These functions run on each device, inside `shard_map`."""

from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._kernels.runtime.segments import scatter, take
from jsparse.sharding._plan import ExchangePlan, Renumbering

# Comparing an index with so few runs is faster than a search among them.
_FEW_RUNS = 16
# A table over all columns is faster still, and is used while it is no larger than a block's leaves.
_COLUMNS_PER_SLOT = 2


def _own_runs(renumbering: Renumbering, axis: str, dtype: Any) -> jax.Array:
    return jnp.asarray(renumbering.table.astype(dtype))[jax.lax.axis_index(axis)]


def _renumbered(indices: jax.Array, renumbering: Renumbering, axis: str) -> jax.Array:
    """`indices` by this device's runs, or -1 where they are in none."""
    runs = _own_runs(renumbering, axis, indices.dtype)
    if len(runs) <= _FEW_RUNS:
        result = jnp.full_like(indices, -1)
        for start, stop, shift in jax.lax.optimization_barrier([tuple(run) for run in runs]):
            result = jnp.where((start <= indices) & (indices < stop), indices + shift, result)
        return result
    starts, stops, shifts = runs.T
    run = jnp.maximum(jnp.searchsorted(starts, indices, side="right") - 1, 0)
    covered = (starts[run] <= indices) & (indices < stops[run])
    return jnp.where(covered, indices + shifts[run], -1)


def _local_columns(block: SparseArray, plan: ExchangePlan, axis: str) -> jax.Array:
    """The place of each slot's column in the result of `with_halo`, or -1."""
    indices, columns = block.indices, block.shape[1]
    if plan.columns.table.shape[1] <= _FEW_RUNS or columns > _COLUMNS_PER_SLOT * block.capacity:
        return _renumbered(indices, plan.columns, axis)
    places = jnp.arange(plan.owned + plan.halo, dtype=indices.dtype)
    held = _renumbered(places, plan.columns.inverse(len(places)), axis)
    table = scatter(jnp.full(columns, -1, indices.dtype), held, places)
    return take(table, indices, -1)


def with_local_columns(block: SparseArray, plan: ExchangePlan, axis: str) -> SparseArray:
    """`block` with columns that index the result of `with_halo`. Its rows are no longer sorted.

    It has failed if it has an entry that the plan does not serve, as another matrix's leaves may.
    """
    size = plan.owned + plan.halo
    columns = _local_columns(block, plan, axis)
    columns = jax.lax.optimization_barrier(jnp.where(block._mask(), columns, size))
    served = statuses.unless(columns.min(initial=0) >= 0, statuses.MISMATCH)
    return block._replace(
        indices=columns,
        status=statuses.combine(block.status, served),
        _shape=(len(block), size),
    )


def _sent_rows(plan: ExchangePlan, axis: str) -> jax.Array:
    return _renumbered(jnp.arange(plan.halo), plan.sent, axis)


def with_halo(x: jax.Array, plan: ExchangePlan, axis: str) -> jax.Array:
    """This device's rows `x`, followed by those that it needs from the others."""
    outgoing = take(x, _sent_rows(plan, axis))
    halo = [jax.lax.ppermute(outgoing[r.start : r.stop], axis, r.pairs) for r in plan.rounds]
    return jnp.concatenate([x, *halo])


def return_halo(y: jax.Array, plan: ExchangePlan, axis: str) -> jax.Array:
    """The transpose of `with_halo`: the rows of the halo are added to those of their owners."""
    own, halo = y[: plan.owned], y[plan.owned :]
    incoming = [
        jax.lax.ppermute(halo[r.start : r.stop], axis, [pair[::-1] for pair in r.pairs])
        for r in plan.rounds
    ]
    if not incoming:
        return own
    return scatter(own, _sent_rows(plan, axis), jnp.concatenate(incoming), "add")
