"""Walks over an elimination tree in plain JAX. A step takes many supernodes of a level at once."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.factor.supernodes import Bucket, Supernodes
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.structure.index import expand


def _range(n: int) -> jax.Array:
    return jnp.arange(n, dtype=np.int32)


@dataclasses.dataclass(frozen=True)
class Fronts:
    """Supernodes padded to one shape, along a leading axis. An index of -1 is padding."""

    tree: Supernodes
    owners: jax.Array  # Each column's supernode.
    columns: jax.Array
    later: jax.Array  # The rows below the supernode's own.
    places: jax.Array  # In the panels, by row and column. Above the diagonal there are none.

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def identity(self) -> jax.Array:
        """Ones on the diagonal of the columns that are padding, which keep a block invertible."""
        return (self.columns < 0)[:, None, :] & jnp.eye(self.width, dtype=bool)[None]

    def factor(self, panels: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The triangular diagonal blocks of a factor, and the blocks below them."""
        blocks = read(panels, self.places)
        top, below = jnp.split(blocks, [self.width], -2)
        return jnp.where(self.identity()[None], 1, top), below

    def later_places(self) -> jax.Array:
        """The places in the ancestors' panels of the lower triangle on the `later` rows."""
        tree = self.tree
        rows, columns = self.later[:, :, None], self.later[:, None, :]
        owners = take(self.owners, columns)
        start, end = take(tree.row_starts, owners), take(tree.row_starts, owners + 1)
        steps = max(width + below for _, width, below in tree.buckets).bit_length()

        def halve(step: jax.Array, found: jax.Array) -> jax.Array:
            tried = found + (1 << (steps - 1 - step))
            return jnp.where((tried < end) & (take(tree.rows, tried) <= rows), tried, found)

        # A binary search for each row among those of the column's supernode.
        found = jax.lax.fori_loop(np.int32(0), np.int32(steps), halve, start + 0 * rows)
        column_start = take(tree.diagonal, columns) - (columns - take(tree.columns, owners))
        return jnp.where((rows >= columns) & (columns >= 0), column_start + found - start, -1)


def read(panels: jax.Array, places: jax.Array) -> jax.Array:
    """`take` from each triangle."""
    return jax.vmap(take, (0, None))(panels, places)


def write(panels: jax.Array, places: jax.Array, values: jax.Array, how: str = "set") -> jax.Array:
    """`scatter` into each triangle."""
    return jax.vmap(lambda triangle, new: scatter(triangle, places, new, how))(panels, values)


def _fronts_of(tree: Supernodes, owners: jax.Array, nodes: jax.Array, bucket: Bucket) -> Fronts:
    """The supernodes numbered `nodes`, padded to the size of `bucket`."""
    nodes = nodes[:, None]
    width, height = (take(jnp.diff(starts), nodes) for starts in (tree.columns, tree.row_starts))
    own = _range(bucket.width)[None]
    later = width + _range(bucket.below)[None]
    local = jnp.hstack([jnp.where(own < width, own, -1), jnp.where(later < height, later, -1)])
    rows = jnp.where(local < 0, -1, take(tree.rows, take(tree.row_starts, nodes) + local))
    i, j = local[:, :, None], local[:, None, : bucket.width]
    places = (take(tree.panel_starts, nodes)[..., None] + i) + j * height[..., None]
    places = jnp.where((i >= j) & (j >= 0), places, -1)
    return Fronts(tree, owners, rows[:, : bucket.width], rows[:, bucket.width :], places)


def walk(
    tree: Supernodes,
    visit: Callable[[Fronts, jax.Array], jax.Array],
    state: jax.Array,
    *,
    upward: bool,
) -> jax.Array:
    """Fold `visit` over all supernodes, children first if `upward`, and otherwise parents first."""
    if not state.size:
        return state
    owners = expand(tree.columns, tree.n)
    levels = (len(tree.queue_starts) - 1) // len(tree.buckets)
    starts = jnp.clip(tree.queue_starts, 0, len(tree.parents))

    def visit_bucket(
        bucket: Bucket, start: jax.Array, end: jax.Array, state: jax.Array
    ) -> jax.Array:
        """Visit the supernodes from `start` to `end` of the queue."""

        def step(carry: tuple) -> tuple:
            first, state = carry
            turns = first + _range(bucket.at_once)
            nodes = jnp.where(turns < end, take(tree.queue, turns), -1)
            return first + bucket.at_once, visit(_fronts_of(tree, owners, nodes, bucket), state)

        return jax.lax.while_loop(lambda carry: carry[0] < end, step, (start, state))[1]

    def visit_level(done: jax.Array, state: jax.Array) -> jax.Array:
        level = done if upward else levels - 1 - done
        first = level * len(tree.buckets)
        for i, bucket in enumerate(tree.buckets):
            state = visit_bucket(Bucket(*bucket), starts[first + i], starts[first + i + 1], state)
        return state

    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(np.int32(0), np.int32(levels), visit_level, state)
