"""Where the blocks of a matrix and the rows of dense arrays lie, and running a function on each."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jsparse._core.array import SparseArray
from jsparse._core.values import nan_unless
from jsparse.sharding._exchange import with_halo, with_local_columns
from jsparse.sharding._plan import ExchangePlan, share_of


def placed(x: Any, mesh: Any, axis: Any = None) -> Any:
    """Traced `x` with its first axis spread over a mesh axis, or whole on every device."""
    kinds = zip(mesh.axis_names, mesh.axis_types, strict=True)
    explicit = [name for name, kind in kinds if kind == AxisType.Explicit]
    if not explicit:
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P(axis)))
    spec = P(axis if axis in explicit else None)
    return jax.sharding.reshard(x, NamedSharding(mesh, spec))


@dataclasses.dataclass(frozen=True)
class Layout:
    """The static part of a sharded matrix. With no plan, a device reads every row of an operand."""

    mesh: Any
    axis: str
    shape: tuple[int, int]
    plan: ExchangePlan | None

    @property
    def devices(self) -> int:
        return self.mesh.shape[self.axis]

    @property
    def is_explicit(self) -> bool:
        return AxisType.Explicit in self.mesh.axis_types

    def spread(self, x: jax.Array) -> jax.Array:
        """`x` with an equal share of its rows on each device, after spare ones are added."""
        if spare := self.devices * share_of(len(x), self.devices) - len(x):
            x = jnp.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1))
        return placed(x, self.mesh, self.axis)

    def trimmed(self, y: jax.Array, rows: int) -> jax.Array:
        """`y` without its spare rows. Only an automatic mesh can keep uneven shares in place."""
        if len(y) == rows:
            return y
        if self.is_explicit:
            y = placed(y, self.mesh)
        return y[:rows]

    def first_row(self, block: SparseArray) -> jax.Array:
        """On a device, the row of the matrix at which its block starts."""
        return len(block) * jax.lax.axis_index(self.axis).astype(block.indices.dtype)

    def on_devices(self, f: Callable[..., Any], *trees: Any) -> Any:
        """`f` of each device's member of these batches, as a batch."""

        def local(*trees: Any) -> Any:
            members = jax.tree.map(lambda x: x[0], trees)
            return jax.tree.map(lambda x: x[None], f(*members))

        spec = P(self.axis)
        trees = jax.tree.map(lambda x: placed(x, self.mesh, self.axis), trees)
        return jax.shard_map(local, mesh=self.mesh, in_specs=spec, out_specs=spec)(*trees)

    def per_block(
        self,
        f: Callable[..., jax.Array],
        blocks: SparseArray,
        by_row: Sequence[jax.Array] = (),
        by_column: Sequence[jax.Array] = (),
        *,
        renumber: bool = False,
        whole: bool = False,
    ) -> jax.Array:
        """`f(block, *by_row, *by_column)` on each device. A failed block makes every result NaN.

        A device gets its own rows of the arrays `by_row`, and the rows of those `by_column` that its
        block's columns index. `renumber` asks for such columns even with no array to index. The
        results are joined along their first axis, unless each is the `whole` result.
        """
        plan, axis = self.plan, self.axis

        def fetching(block: SparseArray, rows: Any, columns: Any) -> jax.Array:
            if plan:
                columns = [with_halo(x, plan, axis) for x in columns]
            return f(block, *rows, *columns)

        def local(blocks: SparseArray, rows: Any, columns: Any) -> jax.Array:
            block = jax.tree.map(lambda leaf: leaf[0], blocks)._member()
            if plan and (renumber or columns):
                block = with_local_columns(block, plan, axis)
            failures = jax.lax.psum(jnp.int32(~block._ok()), axis)
            return nan_unless(failures == 0, fetching, block, rows, columns)

        rows = [self.spread(x) for x in by_row]
        columns = [self.spread(x) if plan else placed(x, self.mesh) for x in by_column]
        blocks = jax.tree.map(lambda x: placed(x, self.mesh, axis), blocks)
        return jax.shard_map(
            local,
            mesh=self.mesh,
            in_specs=(P(axis), P(axis), P(axis) if plan else P()),
            out_specs=P() if whole else P(axis),
        )(blocks, rows, columns)
