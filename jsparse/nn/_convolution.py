"""Convolutions on sparse grids."""

import functools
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
from jsparse._kernels.nn.convolution import INPUT, OUTPUT, Convolution
from jsparse._kernels.runtime.segments import accumulator
from jsparse._ops.linear_algebra.arguments import as_precision
from jsparse.nn._grids import (
    as_geometry,
    as_grid,
    centred_geometry,
    per_axis_geometry,
    reached_sites,
)
from jsparse.nn._neighbors import (
    Neighbors,
    check_geometry,
    convolution_neighbors,
    expect_pattern,
    neighbors_between,
)

# Groups with so few input channels are too small for dense products.
_NARROW = 2


def _as_parameters(op: str, x: SparseArray, weight: Any, bias: Any, groups: int) -> tuple[Any, Any]:
    """The weight and bias as arrays, checked against the grid `x`."""
    weight = as_dense(op, "weight", weight)
    channels = x.shape[-1]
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
    if bias is not None:
        bias = as_dense(op, "bias", bias)
        if bias.shape != weight.shape[-1:]:
            raise ValueError(f"{op}: bias must have shape {weight.shape[-1:]}, got {bias.shape}.")
    return weight, bias


def _by_channels(table: jax.Array, weight: jax.Array, values: jax.Array) -> jax.Array:
    """A convolution in narrow groups, as a depthwise one for each input channel of a group."""
    offsets, in_per_group, groups, out_per_group = weight.shape
    width = groups * out_per_group
    kernel = Convolution(OUTPUT, len(values), (width, width), depthwise=True)

    def of_channel(i: int) -> jax.Array:
        inputs = jnp.repeat(values[:, :, i], out_per_group, 1)
        return kernel.promoting(table, weight[:, i].reshape(offsets, 1, width), inputs, True)

    return functools.reduce(jnp.add, map(of_channel, range(in_per_group)))


def _convolved_values(
    result: SparseArray,
    x: SparseArray,
    table: jax.Array,
    weight: jax.Array,
    bias: Any,
    *,
    groups: int,
    transposed: bool,
) -> jax.Array:
    def one_group(weight: jax.Array, values: jax.Array) -> jax.Array:
        # A transposed convolution solves for the inputs of the one that `table` describes.
        if transposed:
            weight = weight.mT
            kernel = Convolution(INPUT, result.capacity, weight.shape[1:], as_precision(None))
        else:
            kernel = Convolution(OUTPUT, x.capacity, weight.shape[1:], as_precision(None))
        return kernel.promoting(table, weight, values, True)

    parameters = [weight] if bias is None else [weight, bias]
    dtype = jnp.result_type(x.dtype, *parameters)
    *window, in_per_group, out_channels = weight.shape
    weight = weight.astype(accumulator(dtype))
    weight = weight.reshape(math.prod(window), in_per_group, groups, out_channels // groups)
    values = x.values.astype(weight.dtype).reshape(x.capacity, groups, in_per_group)
    if groups > 1 and 0 < in_per_group <= _NARROW:
        out = _by_channels(table, weight, values)
    else:
        out = jax.vmap(one_group, in_axes=(2, 1), out_axes=1)(weight, values)
    out = out.reshape(result.capacity, out_channels)
    if bias is not None:
        out = out + bias[None].astype(out.dtype)
    return out.astype(dtype)


def _convolve(
    pattern: SparseArray,
    x: SparseArray,
    neighbors: Neighbors,
    weight: Any,
    bias: Any,
    *,
    groups: int = 1,
    transposed: bool = False,
) -> SparseArray:
    """The convolution of `x`, at the slots of `pattern`."""
    batch = jnp.broadcast_shapes(x.batch_shape, pattern.batch_shape)
    result = inherit_failure(with_batch_shape(pattern._pattern(), batch), x)
    operands = (x, Batched(neighbors.table, 2), weight, bias)
    return revalue(_convolved_values, result, *operands, groups=groups, transposed=transposed)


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
      stride: The step between windows: an integer, or one for each space axis.
      padding: The absent cells added at both ends, given as `stride` is.
      dilation: The step between a window's cells, given as `stride` is.
      groups: The channels are cut into this many groups, which do not mix.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete. If it is traced,
        `x.capacity` times the windows that cover a cell, which is far more than surfaces need;
        `js.auto_jit` finds a better one.
      neighbors: The result of `js.nn.neighbors` for this pattern and geometry.

    Returns:
      A grid of shape `(N, *out_space, C_out)` in the format of `x`, which stores each output whose
      window holds an entry. An axis of size `n` becomes
      `(n + 2 * padding - dilation * (window - 1) - 1) // stride + 1`. The dtype is that to which `x`,
      `weight` and `bias` promote.

    Raises:
      TypeError: `x` is not sparse, or `neighbors` is not from `js.nn.neighbors`.
      ValueError: The shapes do not agree, the window does not fit, or `neighbors` is for another
        geometry, capacity or pattern. If that pattern is traced, the result has `ok` false instead.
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
        neighbors = convolution_neighbors(op, grid, geometry, capacity)
    else:
        check_geometry(op, neighbors, geometry, submanifold=False)
        grid = expect_pattern(op, grid, neighbors.inputs)
        if capacity not in (None, neighbors.outputs.capacity):
            raise ValueError(
                f"{op}: neighbors sets the capacity. Pass capacity= to js.nn.neighbors."
            )
    out = _convolve(neighbors.outputs, grid, neighbors, weight, bias, groups=groups)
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
      x: A grid of shape `(N, *space, C)` whose last axis alone is dense.
      weight: Of shape `(*window, C / groups, C_out)`, with a window of odd sizes.
      bias: Of shape `(C_out,)`. It is added to the stored outputs alone.
      dilation: The step between a window's cells: an integer, or one for each space axis.
      groups: The channels are cut into this many groups, which do not mix.
      neighbors: The result of `js.nn.neighbors(..., submanifold=True)` for this pattern and window.

    Returns:
      A grid of shape `(N, *space, C_out)` with the format, pattern and capacity of `x`. The dtype is
      that to which `x`, `weight` and `bias` promote.

    Raises:
      TypeError: `x` is not sparse, or `neighbors` is not from `js.nn.neighbors`.
      ValueError: The shapes do not agree, a window size is even, or `neighbors` is for another
        geometry or pattern. If that pattern is traced, the result has `ok` false instead.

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
        neighbors = neighbors_between(grid, grid, geometry, submanifold=True)
    else:
        check_geometry(op, neighbors, geometry, submanifold=True)
        grid = expect_pattern(op, grid, neighbors.inputs)
    out = _convolve(grid, grid, neighbors, weight, bias, groups=groups)
    return in_format(out, x.format)


def conv_transpose(
    x: SparseArray,
    weight: Any,
    pattern: SparseArray | None = None,
    *,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    capacity: int | None = None,
    neighbors: Neighbors | None = None,
) -> SparseArray:
    """Go back up a `conv`: `out[o * stride - padding + k * dilation]` gains `x[o] @ weight[k]`.

    Args:
      x: A grid of the size that the convolution gives.
      weight: Of shape `(*window, C, C_out)`, where `x` has `C` channels.
      pattern: The convolution's input. Its values and channels play no part. With none, the result
        stores every site that an entry of `x` reaches, as a generative model needs, and an axis of
        size `n` becomes `(n - 1) * stride - 2 * padding + dilation * (window - 1) + 1`.
      bias: Of shape `(C_out,)`. It is added to the stored outputs alone.
      stride: That of the `conv`.
      padding: That of the `conv`.
      dilation: That of the `conv`.
      capacity: Slots in the result, if there is no `pattern`. By default, its `nnz`. If `x` is traced,
        its capacity times the window's cells, or what `js.auto_jit` finds.
      neighbors: The table of the `conv`, if `x` has the pattern of its result. It needs `pattern`.

    Returns:
      A grid of `C_out` channels with the space, format, pattern and capacity of `pattern`, or with none
      in the format of `x`. The dtype is that to which `x`, `weight` and `bias` promote.

    Raises:
      TypeError: `x` or `pattern` is not sparse, or `neighbors` is not from `js.nn.neighbors`.
      ValueError: The convolution does not take the size of `pattern` to that of `x`, other shapes do
        not agree, or `neighbors` is for another geometry or pattern. If that pattern is traced, the
        result has `ok` false instead.
      CapacityError: `x` is concrete and the sites do not fit. A traced result has `ok` false.

    Examples:
      >>> fine = js.COO([[0, 0], [0, 1], [0, 3]], jnp.ones((3, 1)), (1, 4, 1))
      >>> coarse = js.nn.conv(fine, jnp.ones((2, 1, 1)), stride=2)
      >>> js.nn.conv_transpose(coarse, jnp.ones((2, 1, 1)), fine, stride=2).todense().ravel()
      Array([2., 2., 0., 1.], dtype=float32)
      >>> js.nn.conv_transpose(coarse, jnp.ones((2, 1, 1)), stride=2).todense().ravel()
      Array([2., 2., 1., 1.], dtype=float32)
    """
    op = "conv_transpose"
    coarse = as_grid(op, x)
    weight, bias = _as_parameters(op, coarse, weight, bias, 1)
    settings = (weight.shape[:-2], stride, padding, dilation)
    if pattern is None:
        if neighbors is not None:
            raise ValueError(
                f"{op}: neighbors needs pattern, the input of the conv that it was for."
            )
        fine = reached_sites(op, coarse, per_axis_geometry(op, coarse, *settings), capacity)
    else:
        fine = as_grid(op, pattern, "pattern")
        if capacity not in (None, fine.capacity):
            raise ValueError(f"{op}: pattern sets the capacity. Leave one of the two out.")
    geometry = as_geometry(op, fine, *settings)
    expected = geometry.output_shape(fine._sparse_shape)
    if expected != coarse._sparse_shape:
        raise ValueError(
            f"{op}: this convolution takes the pattern's grid {fine._sparse_shape} to {expected}, but x has "
            f"{coarse._sparse_shape}. Pass the window, stride, padding and dilation that made x."
        )
    if neighbors is None:
        neighbors = neighbors_between(fine, coarse, geometry)
    else:
        check_geometry(op, neighbors, geometry, submanifold=False)
        fine = expect_pattern(op, fine, neighbors.inputs)
        coarse = expect_pattern(op, coarse, neighbors.outputs)
    out = _convolve(fine, coarse, neighbors, weight, bias, transposed=True)
    return in_format(out, (x if pattern is None else pattern).format)
