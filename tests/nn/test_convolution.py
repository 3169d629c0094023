"""Convolution, pooling, normalisation and voxels."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    KERNELS,
    assert_same,
    eager_and_jit,
    failed,
    in_turn,
    random_dense,
    with_nan_padding,
)

PADDLE = "conv3d conv3d_stride conv3d_uneven subm3d subm3d_uneven conv2d subm2d pool pool_overlap"


@in_turn(0, name=[*PADDLE.split(), "norm_train", "norm_eval"], kernels=KERNELS)
def test_paddle(name, data, x64, kernels):
    archive = np.load(data / "paddle_conv.npz")
    options = json.loads(str(archive["meta"]))[name]
    op, window = options.pop("op"), options.pop("kernel")
    # Paddle holds these two as float32.
    options |= {
        key: float(np.float32(options[key])) for key in {"momentum", "epsilon"} & {*options}
    }
    case = {key.split("/")[1]: archive[key] for key in archive if key.startswith(f"{name}/")}

    def loss(x, weight, bias):
        if op == "batch_norm":
            y, *running = js.nn.batch_norm(
                x, case["mean"], case["variance"], scale=weight, bias=bias, **options
            )
            return (y.values * case["cotangent"]).sum(), (y, running)
        if op == "max_pool3d":
            y = js.nn.max_pool(x, window, **options, capacity=len(case["out_values"]))
        elif op.startswith("subm"):
            y = js.nn.submanifold_conv(x, weight, bias=bias)
        else:
            y = js.nn.conv(x, weight, bias=bias, **options, capacity=len(case["out_values"]))
        return (y.values * case["cotangent"]).sum(), (y, [])

    x = js.COO(case["indices"], case["values"], case["shape"])
    (dx, *others), (y, running) = jax.jit(js.grad(loss, (0, 1, 2), has_aux=True))(
        x, case.get("weight"), case.get("bias")
    )
    assert y.shape == tuple(case["out_shape"]) and (y.indices == case["out_indices"]).all()
    names = ["out_values", "grad_values", "grad_weight", "grad_bias", "new_mean", "new_variance"]
    for field, actual in zip(names, [y.values, dx.values, *others, *running], strict=False):
        if actual is not None:
            assert_same(actual, case[field], tolerance=1e-11)


def grid(shape, seed=0, density=0.3):
    dense = random_dense(shape, seed, density, sparse_ndim=len(shape) - 1)
    capacity = int(np.prod(shape[:-1]))
    return with_nan_padding(js.asarray(dense, sparse_ndim=len(shape) - 1, capacity=capacity)), dense


def dense_conv(x, weight, stride=1, padding=0, dilation=1, groups=1):
    space = "DHW"[5 - x.ndim :]
    stride, padding, dilation = (
        np.broadcast_to(n, len(space)).tolist() for n in (stride, padding, dilation)
    )
    layout = (f"N{space}C", f"{space}IO", f"N{space}C")
    pads = [(p, p) for p in padding]
    return jax.lax.conv_general_dilated(x, weight, stride, pads, None, dilation, layout, groups)


@pytest.mark.parametrize(
    ("space", "window", "options"),
    [
        ((400, 3), (4, 3, 53), {"stride": 2, "dilation": 2, "padding": 3}),
        (
            (7, 8, 20),
            (3, 2, 10, 6),
            {"stride": (3, 2), "dilation": (2, 3), "padding": 1, "groups": 2},
        ),
        ((4, 5, 6, 2), (3, 3, 3, 2, 3), {"stride": 2, "padding": 1}),
    ],
    ids=["1d", "2d", "3d"],
)
def test_against_the_dense_convolution(space, window, options, kernels):
    (x, dense), weight = grid((2, *space)), random_dense(window, 1, 1)

    def both(f):
        def loss(x, weight):
            y = f(x, weight, **options)
            return jnp.sin(y.todense() if f is js.nn.conv else y).mean(), y

        return jax.jit(js.grad(loss, (0, 1), has_aux=True))

    ((dx, dw), y), ((ex, ew), expected) = (
        both(js.nn.conv)(x, weight),
        both(dense_conv)(dense, weight),
    )
    assert_same([y, dx, dw], [expected, np.where(dense != 0, ex, 0), ew])
    assert y.nnz == np.asarray(expected).any(-1).sum()
    if "groups" not in options:
        (back,) = jax.linear_transpose(lambda x: dense_conv(x, weight, **options), dense)(expected)
        table = js.nn.neighbors(x, window[:-2], **options, capacity=y.capacity)
        for given in (None, table):
            up = js.nn.conv_transpose(y, weight.swapaxes(-1, -2), x, **options, neighbors=given)
            assert_same(up / 100, np.where(dense != 0, back, 0) / 100)


@in_turn(0, kernels=KERNELS, wrap=[jax.jit, lambda f: f])
def test_a_grid_of_more_than_32_bits(wrap, kernels):
    n = 2**21 - 1
    x = js.COO(
        [[0, 0, 0, n], [0, 0, 1, 0], [1, n, n, n - 1], [1, n, n, n]],
        np.ones((4, 1)),
        (2, *[n + 1] * 3, 1),
    )
    for y in (x, x[:, -4000:, -4000:, -4000:]):
        out = wrap(js.nn.submanifold_conv)(y, jnp.ones((3, 3, 3, 1, 1)))
        assert out.values[: y.nnz].ravel().tolist() == [1, 1, 2, 2][-int(y.nnz) :]
    assert wrap(lambda x: js.nn.avg_pool(x, 2))(x).nnz == 3


@pytest.mark.slow
def test_batches_empty_grids_and_failure(kernels):
    (a, _), (b, _), (empty, _) = grid((1, 5, 5, 2)), grid((1, 5, 5, 2), 1), grid((1, 5, 5, 2), 0, 0)
    weight, bias = random_dense((3, 3, 2, 2), 2, 1), np.float32([1, 2])

    @jax.jit
    def network(x):
        down = js.nn.conv(js.nn.submanifold_conv(x, weight, bias=bias), weight, stride=2, padding=1)
        up = js.nn.conv_transpose(down, weight, x, stride=2, padding=1)
        return js.nn.max_pool(js.nn.batch_norm(up, bias, bias)[0], 2)

    members = [network(x) for x in (a, b, empty)]
    assert members[2].nnz == 0 and not network(failed(a)).ok
    assert_same(js.unbatch(network(js.batch([a, b, empty]))), members)


def test_a_table_for_something_else():
    (a, _), (b, _), weight = grid((1, 6, 1)), grid((1, 6, 1), 1), jnp.ones((3, 1, 1))
    table = js.nn.neighbors(a, 3, submanifold=True)
    layer = jax.jit(lambda x, table: js.nn.submanifold_conv(x, weight, neighbors=table))
    assert_same(layer(a, table), js.nn.submanifold_conv(a, weight))
    for call, message in [
        (lambda: layer(b, table).check(), "another pattern"),
        (lambda: js.nn.submanifold_conv(b, weight, neighbors=table), "another pattern"),
        (lambda: js.nn.submanifold_conv(a, weight, dilation=2, neighbors=table), "made with"),
        (lambda: js.nn.conv(a, weight, padding=1, neighbors=table), "submanifold=True"),
        (lambda: js.nn.submanifold_conv(a, weight[:2]), "odd sizes"),
        (lambda: js.nn.conv(js.eye(3), weight), "last axis dense"),
        (lambda: js.nn.conv(a, weight, dilation=9), "does not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_pooling_counts_stored_entries_and_shares_ties():
    x = js.COO([[0, 0], [0, 1], [0, 2]], [[-2.0], [-2.0], [4.0]], (1, 6, 1))
    assert_same(js.nn.avg_pool(x, 3, stride=2, padding=1), np.float32([[[-2], [1], [0]]]))
    assert js.grad(lambda x: js.nn.max_pool(x, 2).sum())(x).values.ravel().tolist() == [0.5, 0.5, 1]


@eager_and_jit
def test_voxelize(wrap):
    points = np.float32(
        [[0, 0], [0.9, 1.9], [np.nan, 0], [-1.1, 0], [1e30, 0], [0, 0], [0, 0], [-1, 3.9]]
    )
    features, batch = np.arange(8.0)[:, None], np.int32([0, 0, 0, 0, 0, 1, 2, 0])

    def voxelize(points, features):
        return js.nn.voxelize(points, features, (1, 2), (2, 2, 2), origin=(-1, 0), batch=batch)

    x, slots = wrap(voxelize)(points, features)
    assert_same(x, np.float32([[[0, 7], [0.5, 0]], [[0, 0], [5, 0]]])[..., None])
    assert slots.tolist() == [1, 1, *[x.capacity] * 3, 2, x.capacity, 0]
    gradient = jax.grad(lambda f: voxelize(points, f)[0].sum())(features)
    assert gradient.ravel().tolist() == [0.5, 0.5, 0, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("points", "size", "origin", "voxels"),
    [
        (5_400_000.05 + np.arange(4) / 10, 0.1, 5_400_000, [0, 1, 2, 3]),
        (np.array([5_400_000.15, 5_400_000.25, np.nan]), 0.1, 5_400_000.1, [0, 1]),
        (2**24 + np.arange(-1, 2), 1, 2**24, [0, 1]),
        (2**24 + np.arange(-1, 2, dtype=np.int32), 1.0, 0, [2**24 - 1, 2**24, 2**24 + 1]),
        (2**24 + np.arange(-1, 2, dtype=np.int32), 0.5, 2**24 - 0.25, [0, 2]),
        (np.int32([-(2**31), 0, 2**31 - 1]), 2**30, -(2**31), [0, 2, 3]),
        (2**60 + np.arange(3), 1, 2**60 + 1, [0, 1]),
        (np.float32([5_400_000.5, 5_400_001]), 0.1, 5_400_000.15, [3, 8]),
        (np.float32([0.6, 0.7, 0.85]), 0.1, 0.7, [0, 1]),
    ],
)
def test_voxelize_takes_off_the_origin_first(points, size, origin, voxels):
    def occupied(points):
        features = np.ones((len(points), 1), np.float32)
        return js.nn.voxelize(points[:, None], features, size, (2**25,), origin=origin)[0]

    for x in [occupied(points), *([jax.jit(occupied)(points)] if points.itemsize == 4 else [])]:
        assert np.asarray(x.indices)[: int(x.nnz), 1].tolist() == voxels


@pytest.mark.parametrize("name", ["padding", "stride"])
def test_a_named_padding_is_refused_whole(name):
    x, weight = js.COO([[0, 1]], [[1.0]], (1, 5, 1)), np.ones((3, 1, 1))
    layers = [
        lambda **options: js.nn.conv(x, weight, **options),
        lambda **options: js.nn.conv_transpose(x, weight, x, **options),
        lambda **options: js.nn.max_pool(x, 3, **options),
        lambda **options: js.nn.neighbors(x, 3, submanifold=True, **options),
    ]
    for layer in layers:
        with pytest.raises(TypeError, match=f"{name} must be an integer.*got 'SAME'"):
            layer(**{name: "SAME"})


@in_turn(3, sizes=[(6, 6, 6), (3, 3, 6), (6, 3, 9), (35, 35, 35), (6, 2, 2)], kernels=KERNELS)
def test_depthwise_and_other_narrow_groups(sizes, kernels):
    channels, groups, outputs = sizes
    x, dense = grid((2, 5, 4, channels))
    weight = random_dense((3, 2, channels // groups, outputs), 1, 1)
    options = {"stride": (2, 1), "padding": 1, "groups": groups}
    ours = js.value_and_grad(lambda *xs: (js.nn.conv(*xs, **options) ** 2).sum(), (0, 1))
    theirs = jax.value_and_grad(lambda *xs: (dense_conv(*xs, **options) ** 2).sum(), (0, 1))
    (value, gradients), (expected, (by_x, by_weight)) = (
        jax.jit(ours)(x, weight),
        theirs(dense, weight),
    )
    assert_same([value, *gradients], [expected, by_x * (dense != 0), by_weight])


@in_turn(2, stride=[2, 1, (3, 1)], padding=[1, 0, (0, 2)], dilation=[1, 2, 2], kernels=KERNELS)
def test_a_transposed_convolution_stores_all_that_it_reaches(stride, padding, dilation, kernels):
    x, dense = grid((2, 4, 5, 3), density=0.15)
    weight, options = (
        random_dense((3, 2, 3, 4), 1, 1),
        dict(stride=stride, padding=padding, dilation=dilation),
    )
    y = js.nn.conv_transpose(x, weight, **options)
    up = jax.linear_transpose(lambda z: dense_conv(z, weight.mT, **options), y.todense())
    (expected,) = up(dense)
    assert y.nnz == y.capacity == np.count_nonzero(expected[..., 0])
    traced = jax.jit(
        lambda x, n: js.nn.conv_transpose(x, weight, capacity=n, **options), static_argnums=1
    )
    assert_same([y, traced(x, y.capacity + 3)], [expected] * 2)
    assert not traced(x, y.capacity - 1).ok


def test_conflicting_options_of_a_transposed_convolution():
    x, weight = grid((1, 2, 1), density=1)[0], jnp.ones((1, 1, 1))
    for options, message in [
        ({"pattern": x, "capacity": 9}, "sets the capacity"),
        ({"neighbors": js.nn.neighbors(x, 1)}, "needs pattern"),
        ({"padding": 1}, "Pad it less"),
    ]:
        with pytest.raises(ValueError, match=message):
            js.nn.conv_transpose(x, weight, **options)


@in_turn(
    1,
    layer=[
        lambda x: js.nn.conv(x, jnp.ones((3, 3, 1, 1))),
        lambda x: js.nn.max_pool(x, 3, stride=1),
        lambda x: js.nn.conv_transpose(x, jnp.ones((3, 3, 1, 1))),
    ],
)
def test_auto_jit_finds_a_capacity_near_the_count(layer):
    line = js.COO([[0, 5, j] for j in range(40)], np.ones((40, 1)), (1, 50, 50, 1))
    found = js.auto_jit(layer)(line)
    assert (found.capacity, jax.jit(layer)(line).capacity) == (128, 360)
    assert_same(found, layer(line))


def test_pooling_a_whole_grid_is_accurate_and_nan_shows(kernels):
    values = np.full((100_000, 2), 0.1, np.float32)
    values[7, 1] = np.nan
    x = js.asarray(values[None], sparse_ndim=2)
    for pool in (js.nn.avg_pool, js.nn.max_pool):
        assert_same(pool(x, len(values)).values, values[7:8], tolerance=2e-7, equal_nan=True)
