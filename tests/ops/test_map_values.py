"""`map_values` as the way to apply a layer to entries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    assert_equal,
    assert_same,
    each_format,
    eager_and_jit,
    in_turn,
    make_mesh,
    random_dense,
    sharded,
    with_nan_padding,
)

W = random_dense((3, 2), 1, 1)


def radial(r, W):
    """It is NaN at 0, where padding is, and at 1, which stands in if nothing is stored."""
    return jnp.sin(jnp.arange(1, 4) * r) / (r * (r - 1)) @ W


def energy(W, G):
    return js.map_values(lambda r: radial(r, W), G).sum()


def expected_gradient(dense):
    return jax.grad(lambda W: sum(radial(r, W).sum() for r in dense[dense != 0]) + 0.0)(W)


@eager_and_jit
@each_format
@pytest.mark.parametrize("density", [0.5, 0])
def test_padding_does_not_spoil_the_gradient_of_weights(density, format, wrap):
    dense = random_dense((3, 4), density=density)
    G = with_nan_padding(js.asarray(dense, format=format, capacity=13))
    assert_same(wrap(jax.grad(energy))(W, G), expected_gradient(dense))


@eager_and_jit
def test_a_batch_with_an_empty_member(wrap):
    dense = random_dense((3, 4))
    graphs = js.batch([js.asarray(dense), js.zeros((3, 4))], capacity=13)
    mapped = jax.grad(lambda W, graphs: jax.vmap(energy, (None, 0))(W, graphs).sum())
    for gradient in (mapped, jax.grad(energy)):
        assert_same(wrap(gradient)(W, graphs), expected_gradient(dense))


def test_f_sees_concrete_arrays_outside_jit():
    graphs, scale = js.batch([js.eye(2), js.zeros((2, 2))]), jnp.array([1.0, 2.0])
    sums = jax.vmap(lambda A: js.map_values(lambda v: v * float(scale.sum()), A).sum())(graphs)
    assert sums.tolist() == [6, 0]


@eager_and_jit
@in_turn(2, first=["coo", "csr", "csc"], second=["csc", "coo", "csr"], spare=[0, 3, -2])
def test_arrays_of_one_pattern_in_other_formats_and_capacities(first, second, spare, wrap):
    dense = random_dense((3, 4, 2), sparse_ndim=2)
    slots = np.count_nonzero(dense[..., 0]) + 2
    x = js.asarray(dense, sparse_ndim=2, format=first, capacity=slots)
    y = js.asarray(dense[..., 0], format=second, capacity=slots + spare)
    joined = wrap(lambda *arrays: js.map_values(jnp.append, *arrays))(x, with_nan_padding(y))
    assert (joined.format, joined.capacity, joined.sparse_ndim) == (first, slots, 2)
    assert_same(joined, dense[..., [0, 1, 0]])


@each_format
def test_other_patterns_are_refused(format):
    x = js.eye(3, format=format)

    def add(x, y, scale=1.0):
        return js.map_values(lambda v, w: scale * (v + w), x, y)

    for dense in (np.eye(3)[::-1], np.tri(3), np.diag([1, 1, 0])):
        y = js.asarray(dense, format=format)
        with pytest.raises(ValueError, match=r"different entries.*js\.sample"):
            add(x, y)
        with pytest.raises(ValueError, match="from map_values"):
            jax.jit(add)(x, y).check()
    assert np.isnan(jax.jit(jax.grad(lambda *args: add(*args).sum(), 2))(x, y, 1.0))
    with pytest.raises(ValueError, match="same sparse axes"):
        add(x, js.eye(3, 4))
    with pytest.raises(TypeError, match="must be a sparse array"):
        add(x, np.eye(3))
    with pytest.raises(ValueError, match="one array"):
        js.map_values(lambda v: (v, v), x)


def test_batch_axes_broadcast():
    both = js.batch([js.eye(2), 2 * js.eye(2)])
    assert_same(
        js.map_values(jnp.add, js.eye(2), both), np.float32([2, 3])[:, None, None] * np.eye(2)
    )


def test_blocks_stay_only_for_scalars():
    dense = np.float32(np.kron(np.eye(2), [[1, 2], [3, 4]]))
    A = js.asarray(dense).tobsr(2, capacity=3)
    squares = js.map_values(jnp.multiply, A, A)
    pairs = js.map_values(lambda v: jnp.stack([v, -v]), A)
    mixed = js.map_values(jnp.add, A, A.tocoo())
    assert [x.format for x in (squares, pairs, mixed)] == ["bsr", "csr", "csr"]
    assert_same([squares, pairs, mixed], [dense**2, np.stack([dense, -dense], -1), 2 * dense])


def test_sharded_matrices():
    dense = random_dense((8, 8))
    S = sharded(dense, make_mesh((2,)))
    assert_same(js.map_values(jnp.multiply, S, -S).gather(), -(dense**2))
    with pytest.raises(ValueError, match="sharded alike"):
        js.map_values(jnp.add, S, S.T)
    with pytest.raises(ValueError, match="holds scalars"):
        js.map_values(lambda v: v * W, S)
    with pytest.raises(TypeError, match="sharded too"):
        js.map_values(jnp.add, S, js.asarray(dense))


def test_an_edge_network_ignores_nodes_that_no_edge_joins():
    G = js.COO([[0, 1]], [2.0], (3, 3), capacity=4)

    def total(h):
        ends = [G.with_values(h[index]) for index in G.coords]
        return js.map_values(lambda r, a, b: r * jnp.log(a * b), G, *ends).sum()

    assert_equal(jax.grad(total)(jnp.array([1.0, 4.0, np.nan])), [2, 0.5, 0])


def test_residual_blocks_keep_the_capacity_and_the_table():
    x = js.asarray(random_dense((1, 6, 2), sparse_ndim=2), sparse_ndim=2, capacity=7)
    weight = random_dense((3, 2, 2), 1, 1)

    def network(x, add):
        table = js.nn.neighbors(x, 3, submanifold=True)
        for _ in range(2):
            x = add(x, js.nn.submanifold_conv(x, weight, neighbors=table))
        return x

    out = jax.jit(lambda x: network(x, lambda *pair: js.map_values(jnp.add, *pair)))(x)
    assert out.capacity == 7
    assert_same(out, network(x.trim(), js.add))
    with pytest.raises(ValueError, match="map_values"):
        jax.jit(lambda x: network(x, js.add))(x)
    with pytest.raises(ValueError, match="map_values"):
        js.nn.submanifold_conv(js.concatenate([x, x], -1), weight)
