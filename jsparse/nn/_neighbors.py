"""The table of which entries meet in a convolution."""

import dataclasses
import json
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape, index_dtype
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batchable, batched_jit, constant_folded
from jsparse._core.restructure import Draft
from jsparse._kernels.nn.neighbors import Geometry, NeighborTable
from jsparse.nn._grids import (
    as_geometry,
    as_grid,
    centred_geometry,
    covering_windows,
    no_values,
    over_windows,
    per_axis,
    positions,
    with_wide_indices,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Neighbors(Batchable):
    """Which entries meet in a convolution. It is a pytree, made by `js.nn.neighbors`.

    Attributes:
      inputs: The pattern of the convolution's input, with no values and no channels.
      outputs: Likewise, the pattern of its result.
      table: `table[k, o]` is the slot of `inputs` that slot `o` of `outputs` reads at the window's
        offset `k`, or -1.
      geometry: The `window`, `stride`, `padding` and `dilation` along each sparse axis, `N` included.
      submanifold: Whether it is for `submanifold_conv`.
    """

    inputs: SparseArray
    outputs: SparseArray
    table: jax.Array
    geometry: Geometry = dataclasses.field(metadata={"static": True})
    submanifold: bool = dataclasses.field(metadata={"static": True})

    @property
    def batch_shape(self) -> Shape:
        """The batch axes, which lead every leaf."""
        return self.outputs.batch_shape


def _static_fields(data: bytes) -> tuple[Geometry, bool]:
    geometry, submanifold = json.loads(data)
    return Geometry(*map(tuple, geometry)), submanifold


jax.export.register_pytree_node_serialization(
    Neighbors,
    serialized_name="jsparse.nn.Neighbors",
    serialize_auxdata=lambda fields: json.dumps(fields).encode(),
    deserialize_auxdata=_static_fields,
)


@constant_folded
@batched_jit
def _table(inputs: SparseArray, outputs: SparseArray, *, geometry: Geometry) -> jax.Array:
    dtype = index_dtype([], with_wide_indices(inputs, geometry).indices, outputs.indices)
    inputs, outputs = inputs._indexed_by(dtype), outputs._indexed_by(dtype)
    return NeighborTable(geometry)(inputs._kernel_pattern, outputs._kernel_pattern)


def neighbors_between(
    inputs: SparseArray, outputs: SparseArray, geometry: Geometry, *, submanifold: bool = False
) -> Neighbors:
    inputs, outputs = positions(inputs), positions(outputs)
    table = _table(inputs._indices_alone(), outputs._indices_alone(), geometry=geometry)
    return Neighbors(inputs, outputs, table, geometry, submanifold)


def _draft_outputs(x: SparseArray, *, geometry: Geometry) -> Draft:
    x = x._with_raw_values(jnp.zeros(x.capacity, bool))
    return covering_windows(x, geometry, no_values)


def convolution_neighbors(
    op: str, x: SparseArray, geometry: Geometry, capacity: int | None
) -> Neighbors:
    """The table whose outputs are all the windows that hold an entry of `x`."""
    outputs = over_windows(op, _draft_outputs, positions(x), geometry, capacity)
    return neighbors_between(x, outputs, geometry)


def neighbors(
    x: SparseArray,
    window: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    submanifold: bool = False,
    capacity: int | None = None,
) -> Neighbors:
    """Work out which entries meet in a convolution, once for all the layers on one pattern.

    Args:
      x: A grid of shape `(N, *space, C)`. Its values and channels play no part.
      window: The window's size: an integer, or one for each space axis.
      stride: As for `conv`.
      padding: As for `conv`.
      dilation: As for `conv`.
      submanifold: Whether the table is for `submanifold_conv`, or for `conv` and `conv_transpose`.
      capacity: Slots in the result of `conv`, with the same default.

    Returns:
      A pytree to pass as `neighbors=`. Its `table` has an integer for each offset and output slot,
      and its `outputs` is the pattern of the convolution's result.

    Raises:
      TypeError: `x` is not sparse.
      ValueError: `x` is no grid, the window does not fit, or a submanifold table is given an even
        window or a stride, padding or capacity that would change the pattern.
      CapacityError: The pattern is concrete and the outputs do not fit. If it is traced, convolutions
        that use the table have `ok` false.

    Examples:
      >>> x = js.COO([[0, 1], [0, 2]], [[1.], [2.]], (1, 5, 1))
      >>> table = js.nn.neighbors(x, 3, submanifold=True)
      >>> js.nn.submanifold_conv(x, jnp.ones((3, 1, 1)), neighbors=table).values.tolist()
      [[3.0], [3.0]]
    """
    op = "neighbors"
    x = as_grid(op, x)
    if not submanifold:
        geometry = as_geometry(op, x, window, stride, padding, dilation)
        return convolution_neighbors(op, x, geometry, capacity)
    centred = centred_geometry(op, x, window, dilation)
    if not any(per_axis(op, "padding", padding, x.sparse_ndim - 1, 0)):
        padding = centred.padding[1:]
    given = as_geometry(op, x, window, stride, padding, dilation)
    if given != centred or capacity not in (None, x.capacity):
        raise ValueError(
            f"{op}: a submanifold convolution keeps the pattern. Leave stride, padding and capacity out."
        )
    return neighbors_between(x, x, centred, submanifold=True)


@constant_folded
@batched_jit
def _status_if_same(x: SparseArray, model: SparseArray) -> jax.Array:
    same = x.indices == model.indices.astype(x.indices.dtype)
    return statuses.combine(x.status, model.status, statuses.unless(same, statuses.OTHER_NEIGHBORS))


def _settings(geometry: Geometry, submanifold: bool) -> dict[str, Any]:
    """By the names of a layer's arguments, and as those, without the axis of samples."""
    by_name = {name: sizes[1:] for name, sizes in geometry._asdict().items()}
    return {"submanifold": submanifold, **by_name}


def check_geometry(op: str, table: Any, geometry: Geometry, *, submanifold: bool) -> None:
    if not isinstance(table, Neighbors):
        raise TypeError(
            f"{op}: neighbors must come from js.nn.neighbors, got {type(table).__name__}."
        )
    found = _settings(table.geometry, table.submanifold)
    for name, value in _settings(geometry, submanifold).items():
        if found[name] != value:
            raise ValueError(
                f"{op}: neighbors was made with {name}={found[name]}, but this layer has {value}."
            )


def expect_pattern(op: str, x: SparseArray, model: SparseArray) -> SparseArray:
    """`x`, failed unless it has the pattern `model` that a table was made for."""
    if (x._sparse_shape, x.capacity) != (model._shape, model.capacity):
        raise ValueError(
            f"{op}: neighbors was made for a grid of {model._shape} with {model.capacity} slots, got {x!r}. "
            "To add grids and keep their capacity, use js.map_values(jnp.add, x, y)."
        )
    status = _status_if_same(x._pattern(), model)
    message = f"{op}: neighbors was made for another pattern. Make it from this array."
    statuses.raise_if_known(status, statuses.OTHER_NEIGHBORS, message)
    return x._replace(status=status)
