"""Carrying out a plan. These functions run on each device, inside `shard_map`."""

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray
from jsparse._kernels.segments import scatter, take
from jsparse.sharding._plan import Plan, Renumbering


def _renumbered(indices: jax.Array, renumbering: Renumbering, axis: str) -> jax.Array:
    """`indices` by this device's runs, or -1 where they are in none."""
    table = jnp.asarray(renumbering.table.astype(indices.dtype))
    starts, stops, shifts = table[jax.lax.axis_index(axis)].T
    # A binary search, unrolled so that it fuses into one pass over the indices.
    run = jnp.zeros_like(indices)
    for bit in reversed(range((len(starts) - 1).bit_length())):
        later = jnp.minimum(run + (1 << bit), len(starts) - 1)
        run = jnp.where(_at(starts, later) <= indices, later, run)
    covered = (_at(starts, run) <= indices) & (indices < _at(stops, run))
    return jnp.where(covered, indices + _at(shifts, run), -1)


def _at(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def with_local_columns(block: SparseArray, plan: Plan, axis: str) -> SparseArray:
    """`block` with columns that index the result of `with_halo`. Its rows are no longer sorted.

    It has failed if it has an entry that the plan does not serve, as another matrix's leaves may.
    """
    columns, size = _renumbered(block.indices, plan.columns, axis), plan.owned + plan.halo
    served = statuses.unless((columns >= 0) | ~block._mask(), statuses.MISMATCH)
    return block._replace(
        indices=jnp.where(columns >= 0, columns, size),
        status=statuses.combine(block.status, served),
        _shape=(len(block), size),
    )


def _sent_rows(plan: Plan, axis: str) -> jax.Array:
    return _renumbered(jnp.arange(plan.halo), plan.sent, axis)


def with_halo(x: jax.Array, plan: Plan, axis: str) -> jax.Array:
    """This device's rows `x`, followed by those that it needs from the others."""
    outgoing = take(x, _sent_rows(plan, axis))
    halo = [jax.lax.ppermute(outgoing[r.start : r.stop], axis, r.pairs) for r in plan.rounds]
    return jnp.concatenate([x, *halo])


def return_halo(y: jax.Array, plan: Plan, axis: str) -> jax.Array:
    """The transpose of `with_halo`: the rows of the halo are added to those of their owners."""
    own, halo = y[: plan.owned], y[plan.owned :]
    incoming = [
        jax.lax.ppermute(halo[r.start : r.stop], axis, [pair[::-1] for pair in r.pairs])
        for r in plan.rounds
    ]
    if not incoming:
        return own
    return scatter(own, _sent_rows(plan, axis), jnp.concatenate(incoming), "add")
