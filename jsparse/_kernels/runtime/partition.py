"""Tells XLA how to split a product's C++ over devices: as its dense operand is, by batch and by columns."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jsparse._kernels.runtime.jax_compat import device_grid
from jsparse._kernels.runtime.rules import Type


def _is_dense(x: Type | jax.Array, rank: int) -> bool:
    return x.ndim == rank + 2 and jnp.issubdtype(x.dtype, jnp.inexact)


def can_split(arrays: Sequence[jax.Array], result: Type, rank: int) -> bool:
    """Whether there are dense matrices of floats, and only those have the batch axes."""
    batch = result.shape[:rank]
    types: list[Type | jax.Array] = [*arrays, result]
    return any(_is_dense(x, rank) for x in arrays) and all(
        x.shape[:rank] == (batch if _is_dense(x, rank) else (1,) * rank) for x in types
    )


def _rule(
    types: Sequence[Type | jax.Array], rank: int, row_axis: int
) -> tuple[str, tuple[str, ...]]:
    """In Shardy's notation, for operands and then a result; and the names of the axes that stay whole."""
    names = [
        [
            f"split{axis}" if _is_dense(x, rank) and axis != row_axis else f"whole{i}_{axis}"
            for axis in range(x.ndim)
        ]
        for i, x in enumerate(types)
    ]
    *operands, result = map(" ".join, names)
    whole = tuple(name for one in names for name in one if name.startswith("whole"))
    return f"{', '.join(operands)} -> {result}", whole


def split_by_columns(
    product: Callable[..., jax.Array],
    arrays: Sequence[jax.Array],
    result: Type,
    rank: int,
    column_axis: int,
) -> jax.Array:
    """`product(*arrays)`, which each device runs on its own part. A result with no columns is their sum."""
    columns, rows = rank + column_axis, rank + 1 - column_axis
    is_sum = not _is_dense(result, rank)

    def partition(_: Mesh, operands: Sequence[Type], result: Type) -> tuple[object, ...]:
        model = [x for x in operands if _is_dense(x, rank)][-1]
        grid = device_grid(model)
        mesh = Mesh(jax.devices("cpu")[: grid.size], "devices")
        whole = NamedSharding(mesh, PartitionSpec())
        splits = grid.shape[rows] == 1 and not np.mod(model.shape, grid.shape[:-1]).any()
        split = model.sharding if splits else whole

        def on_device(*parts: jax.Array) -> jax.Array:
            own = product(*parts)
            if not (is_sum and splits and grid.shape[columns] > 1):
                return own
            groups = np.moveaxis(grid, columns, -1).reshape(-1, grid.shape[columns])
            return jax.lax.psum(own, "devices", axis_index_groups=groups.tolist())

        *inputs, output = (split if _is_dense(x, rank) else whole for x in (*operands, result))
        return mesh, on_device, output, tuple(inputs)

    rule, whole = _rule([*arrays, result], rank, rows)
    on_devices = custom_partitioning(product)
    on_devices.def_partition(
        partition,
        decode_shardings=False,
        sharding_rule=rule,
        need_replication_factors=whole,
        reduction_factors=(f"split{columns}",) if is_sum else (),
    )
    return on_devices(*arrays)
