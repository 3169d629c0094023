"""Convolutions on sparse grids."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_dense, as_size
from jsparse._core.array import SparseArray
from jsparse._core.axes import with_batch_shape
from jsparse._core.batching import Batched
from jsparse._core.convert import in_format
from jsparse._core.values import inherit_failure, revalue
from jsparse._kernels.convolution import INPUT, OUTPUT, Convolution
from jsparse._kernels.segments import accumulator
from jsparse._ops.linear_algebra.matmul import as_precision
from jsparse.nn._grids import as_geometry, as_grid, centred_geometry
from jsparse.nn._neighbors import Neighbors, between, check_geometry, matched, of_convolution


def _as_parameters(op: str, x: SparseArray, weight: Any, bias: Any, groups: int) -> tuple[Any, Any]:
    weight, channels = as_dense(op, "weight", weight), x.shape[-1]
    if as_size(op, "groups", groups) < 1 or channels % groups:
        raise ValueError(f"{op}: groups={groups} must divide the {channels} channels of x.")
    if (
        weight.ndim != x.sparse_ndim + 1
        or weight.shape[-2] != channels // groups
        or weight.shape[-1] % groups
    ):
        raise ValueError(
            f"{op}: weight must have {x.sparse_ndim - 1} window axes, then {channels // groups} input "
            f"channels, then a multiple of groups={groups} output channels, got shape {weight.shape}."
        )
    if bias is not None and (bias := as_dense(op, "bias", bias)).shape != weight.shape[-1:]:
        raise ValueError(f"{op}: bias must have shape {weight.shape[-1:]}, got {bias.shape}.")
    return weight, bias


def _convolve(
    result: SparseArray,
    x: SparseArray,
    table: jax.Array,
    weight: jax.Array,
    bias: Any,
    *,
    groups: int,
    transposed: bool,
) -> jax.Array:
    dtype = jnp.result_type(x.dtype, weight, *[] if bias is None else [bias])
    *window, depth, width = weight.shape
    weight = weight.astype(accumulator(dtype)).reshape(
        math.prod(window), depth, groups, width // groups
    )
    values = x.values.astype(weight.dtype).reshape(x.capacity, groups, depth)

    def one_group(weight: jax.Array, values: jax.Array) -> jax.Array:
        weight = weight.mT if transposed else weight
        wanted, inputs = (INPUT, result.capacity) if transposed else (OUTPUT, x.capacity)
        kernel = Convolution(wanted, inputs, weight.shape[1:], as_precision(None))
        return kernel.promoting(table, weight, values, True)

    out = jax.vmap(one_group, (2, 1), 1)(weight, values).reshape(result.capacity, width)
    return (out if bias is None else out + bias[None].astype(out.dtype)).astype(dtype)


def _apply(
    pattern: SparseArray, x: SparseArray, table: Neighbors, *parameters: Any, **options: Any
) -> SparseArray:
    batch = jnp.broadcast_shapes(x.batch_shape, pattern.batch_shape)
    result = inherit_failure(with_batch_shape(pattern._pattern(), batch), x)
    return revalue(_convolve, result, x, Batched(table.table, 2), *parameters, **options)


def conv(
    x: SparseArray,
    weight: Any,
    *,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    capacity: int | None = None,
    neighbors: Neighbors | None = None,
) -> SparseArray:
    """Convolution: `out[o]` sums `x[o * stride - padding + k * dilation] @ weight[k]` over offsets `k`.

    Time and memory follow the stored entries, never the grid.

    Args:
      x: A grid of shape `(N, *space, C)` whose last axis alone is dense.
      weight: Of shape `(*window, C / groups, C_out)`.
      bias: Of shape `(C_out,)`. It is added to the stored outputs alone.
      stride: An integer, or one for each space axis.
      padding: Likewise: the absent cells added at both ends.
      dilation: Likewise.
      groups: The channels are cut into this many groups, which do not mix.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete. If it is traced,
        `x.capacity` times the windows that cover a cell, which is far more than surfaces need.
      neighbors: The result of `js.nn.neighbors` for this pattern and geometry.

    Returns:
      A grid that stores each output whose window holds an entry.

    Raises:
      ValueError: The shapes do not agree, or `neighbors` is for another geometry or pattern. If that
        pattern is traced, the result has `ok` false instead.
      CapacityError: The pattern is concrete and the result does not fit. A traced one has `ok` false.

    Examples:
      >>> x = js.COO([[0, 1]], [[1.]], (1, 5, 1))
      >>> js.nn.conv(x, jnp.array([10., 20.]).reshape(2, 1, 1)).todense().ravel()
      Array([20., 10.,  0.,  0.], dtype=float32)
    """
    op = "conv"
    grid = as_grid(op, x)
    weight, bias = _as_parameters(op, grid, weight, bias, groups)
    geometry = as_geometry(op, grid, weight.shape[:-2], stride, padding, dilation)
    if neighbors is None:
        neighbors = of_convolution(op, grid, geometry, capacity)
    else:
        check_geometry(op, neighbors, geometry, submanifold=False)
        grid = matched(op, grid, neighbors.inputs)
        if capacity not in (None, neighbors.outputs.capacity):
            raise ValueError(
                f"{op}: neighbors sets the capacity. Pass capacity= to js.nn.neighbors."
            )
    out = _apply(neighbors.outputs, grid, neighbors, weight, bias, groups=groups, transposed=False)
    return in_format(out, x.format)


def submanifold_conv(
    x: SparseArray,
    weight: Any,
    *,
    bias: Any = None,
    dilation: Any = 1,
    groups: int = 1,
    neighbors: Neighbors | None = None,
) -> SparseArray:
    """`conv` with a centred window and stride 1, at the entries of `x` alone, so that none spread.

    Args:
      x: As for `conv`.
      weight: As for `conv`, with a window of odd sizes.
      bias: As for `conv`.
      dilation: As for `conv`.
      groups: As for `conv`.
      neighbors: The result of `js.nn.neighbors(..., submanifold=True)` for this pattern and window.

    Returns:
      A grid with the pattern and capacity of `x`.

    Raises:
      ValueError: As for `conv`.

    Examples:
      >>> x = js.COO([[0, 1], [0, 2]], [[1.], [2.]], (1, 4, 1))
      >>> js.nn.submanifold_conv(x, jnp.ones((3, 1, 1))).todense().ravel()
      Array([0., 3., 3., 0.], dtype=float32)
    """
    op = "submanifold_conv"
    grid = as_grid(op, x)
    weight, bias = _as_parameters(op, grid, weight, bias, groups)
    geometry = centred_geometry(op, grid, weight.shape[:-2], dilation)
    if neighbors is None:
        neighbors = between(grid, grid, geometry, submanifold=True)
    else:
        check_geometry(op, neighbors, geometry, submanifold=True)
        grid = matched(op, grid, neighbors.inputs)
    out = _apply(grid, grid, neighbors, weight, bias, groups=groups, transposed=False)
    return in_format(out, x.format)


def conv_transpose(
    x: SparseArray,
    weight: Any,
    pattern: SparseArray,
    *,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    neighbors: Neighbors | None = None,
) -> SparseArray:
    """Go back up a `conv`: `out[o * stride - padding + k * dilation]` gains `x[o] @ weight[k]`.

    Args:
      x: A grid of the size that the convolution gives.
      weight: Of shape `(*window, C, C_out)`, where `x` has `C` channels.
      pattern: The convolution's input. Its values and channels play no part.
      bias: As for `conv`.
      stride: The convolution's.
      padding: The convolution's.
      dilation: The convolution's.
      neighbors: The convolution's table, if `x` has the pattern of its result.

    Returns:
      A grid with the pattern, format and capacity of `pattern`.

    Raises:
      ValueError: As for `conv`.

    Examples:
      >>> fine = js.COO([[0, 0], [0, 1], [0, 3]], jnp.ones((3, 1)), (1, 4, 1))
      >>> coarse = js.nn.conv(fine, jnp.ones((2, 1, 1)), stride=2)
      >>> js.nn.conv_transpose(coarse, jnp.ones((2, 1, 1)), fine, stride=2).todense().ravel()
      Array([2., 2., 0., 1.], dtype=float32)
    """
    op = "conv_transpose"
    coarse, fine = as_grid(op, x), as_grid(op, pattern, "pattern")
    weight, bias = _as_parameters(op, coarse, weight, bias, 1)
    geometry = as_geometry(op, fine, weight.shape[:-2], stride, padding, dilation)
    if (expected := geometry.output_shape(fine._sparse_shape)) != coarse._sparse_shape:
        raise ValueError(
            f"{op}: this convolution takes the pattern's grid {fine._sparse_shape} to {expected}, but x has "
            f"{coarse._sparse_shape}. Pass the window, stride, padding and dilation that made x."
        )
    if neighbors is None:
        neighbors = between(fine, coarse, geometry)
    else:
        check_geometry(op, neighbors, geometry, submanifold=False)
        fine, coarse = matched(op, fine, neighbors.inputs), matched(op, coarse, neighbors.outputs)
    out = _apply(fine, coarse, neighbors, weight, bias, groups=1, transposed=True)
    return in_format(out, pattern.format)
