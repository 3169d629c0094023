"""Constructors, conversions, pytrees, and the capacity and failure rules."""

import copy
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp

import jsparse as js
from tests.helpers import (
    FORMATS,
    KERNELS,
    assert_same,
    compilations,
    each_format,
    eager_and_jit,
    failed,
    in_turn,
    make,
    random_dense,
)

DIAGONAL, CORNER = np.float32([[1, 0], [0, 2]]), np.float32([[0, 3], [0, 0]])


@eager_and_jit
def test_constructors_sort_and_sum(wrap, kernels):
    expected = np.int32([[0, 2, 0], [4, 0, 5]])
    indices, mask = (
        np.int8([[1, 2], [1, 0], [9, 9], [0, 1], [1, 0]]),
        np.array([1, 1, 0, 1, 1], bool),
    )
    assert_same(
        wrap(lambda i, m: js.COO(i, np.int32([5, 1, 7, 2, 3]), (2, 3), mask=m))(indices, mask),
        expected,
    )
    raw = (np.array([0, 1, 4]), np.array([1, 2, 0, 0, 99]), np.array([2, 5, 1, 3, 7]))
    assert_same(wrap(lambda *raw: js.CSR(*raw, (2, 3)))(*raw), expected)
    assert_same(wrap(lambda *raw: js.CSC(*raw, (3, 2)))(*raw), expected.T)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: js.COO([[1, 2]], [1.0], (3, 2)), IndexError, "axis 1 of indices has 2"),
        (lambda: js.COO([[-1, 0]], [1.0], (3, 2)), IndexError, "has -1"),
        (lambda: js.COO([[0.0, 1.0]], [1.0], (3, 2)), TypeError, "must be integers"),
        (lambda: js.COO([[0, 1]], [1.0, 2.0], (3, 2)), ValueError, r"values has shape \(2,\)"),
        (lambda: js.COO([[0, 1]], [1.0], (3, 2, 2)), ValueError, "does not match"),
        (lambda: js.COO([[0, 1]], [1.0], (3, 2), mask=[1]), ValueError, "mask must be booleans"),
        (lambda: js.COO([[2**32]], [1.0], (3,)), ValueError, "jax_enable_x64"),
        (lambda: js.COO([[0]], [2**40], (3,)), ValueError, "jax_enable_x64"),
        (lambda: js.zeros((2**31, 2)), ValueError, "jax_enable_x64"),
        (lambda: js.zeros((2**30, 2), format="csr"), ValueError, 'format="coo"'),
        (lambda: js.zeros((2**30, 2)).tocsr(), ValueError, 'format="coo"'),
        (lambda: js.CSR([0, 2, 1], [0, 1], [1, 1], (2, 2)), ValueError, "falls from 2 to 1"),
        (lambda: js.CSR([1, 1, 2], [0, 1], [1, 1], (2, 2)), ValueError, "start at 0"),
        (lambda: js.CSR([0, 1, 3], [0, 1], [1, 1], (2, 2)), ValueError, "only 2 entries"),
        (lambda: js.CSR([0, 1], [0], [1], (2, 2)), ValueError, r"needs \(3,\)"),
        (lambda: js.CSC([0, 1, 2], [0, 2], [1, 1], (2, 2)), IndexError, "has 2"),
        (lambda: js.asarray([1], format="csr"), ValueError, "2 sparse axes"),
        (lambda: js.asarray([1], format="dok"), ValueError, "format must be"),
        (lambda: js.asarray(1.0), ValueError, "rank"),
        (lambda: js.asarray(["a"]), TypeError, "array of numbers"),
        (lambda: js.eye(2, capacity=-1), ValueError, "capacity must be 0 or more"),
        (lambda: js.diags([1, 2, 3], shape=(2, 2)), ValueError, "has 2 elements"),
        (lambda: js.random(jax.random.key(0), (2, 2), 5), ValueError, "only 4 cells"),
        (lambda: js.eye(2).with_values(np.ones(3)), ValueError, r"must start with \(2,\)"),
        (lambda: js.batch([js.eye(2)], shape=(1, 2)), ValueError, "at least"),
        (lambda: js.batch([js.eye(3)], capacity=2), js.CapacityError, "needs 3"),
        (lambda: np.asarray(js.eye(2)), TypeError, r"todense\(\)"),
        (lambda: jax.jit(js.asarray)(DIAGONAL), TypeError, "capacity=.*js.auto_jit"),
        (lambda: jax.jit(lambda x: x.check())(js.eye(2)), TypeError, r"\.ok"),
        (lambda: setattr(js.eye(2), "values", 0), AttributeError, "immutable"),
    ],
)
def test_bad_input(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize(
    ("build", "args"),
    [
        (lambda i: js.COO(i, jnp.ones(2), (3, 2)), [[[0, 0], [1, 2]]]),
        (lambda i: js.COO(i, jnp.ones(2), (3, 2)), [[[0, 0], [-1, 1]]]),
        (lambda p, i: js.CSR(p, i, jnp.ones(2), (2, 2)), [[0, 2, 1], [0, 1]]),
        (lambda p, i: js.CSR(p, i, jnp.ones(2), (2, 2)), [[0, 1, 3], [0, 1]]),
        (lambda p, i: js.CSC(p, i, jnp.ones(2), (2, 2)), [[0, 1, 2], [0, 2]]),
        (lambda i: js.take(js.eye(2, format="csr"), i, 0, capacity=4), [[0, 2]]),
        (lambda i: js.take(js.eye(2), i, 1, capacity=4), [[0, -3]]),
        (lambda i: js.asarray(DIAGONAL, sparse_ndim=1)[:, i], [2]),
        (lambda i: js.eye(2).at[i, 0].set(1), [2]),
    ],
)
def test_traced_bad_index_fails(build, args, kernels):
    x = jax.jit(build)(*map(np.array, args))
    assert not x.ok and np.isnan(x.values).all()
    with pytest.raises(IndexError):
        x.check()


@in_turn(1, format=FORMATS, kernels=KERNELS)
def test_overflow(format, kernels):
    a, b = js.asarray(DIAGONAL, format=format), js.asarray(CORNER, format=format)
    for f in (lambda: js.add(a, b, capacity=2), jax.jit(lambda: js.add(a, b, capacity=2))):
        with pytest.raises(js.CapacityError, match="add needs 3 slots, but capacity=2") as raised:
            f()
        assert pickle.loads(pickle.dumps(raised.value)).needed == 3
    total = jax.jit(lambda a, b: js.add(a, b, capacity=2))(a, b)
    assert not total.ok and "CapacityError" in repr(total)
    for leave in (
        total.check,
        total.trim,
        lambda: js.io.to_scipy(total),
        lambda: js.io.to_bcoo(total),
    ):
        with pytest.raises(js.CapacityError) as raised:
            leave()
        assert raised.value.needed == 3
    assert not (total + a).ok and np.isnan(total.with_values(np.ones(2)).values).all()
    product = js.value_and_grad(lambda a, b, x: (js.add(a, b, capacity=2) @ x).sum(), (0, 1, 2))
    value, (da, db, dx) = jax.jit(product)(a, b, np.ones(2, np.float32))
    assert np.isnan([value, *da.values, *db.values, *dx]).all()


def test_only_one_member_fails(kernels):
    dense = np.stack([CORNER, DIAGONAL])
    x = jax.vmap(lambda d: js.asarray(d, capacity=1))(dense)
    assert x.ok.tolist() == [True, False]
    assert np.isnan(x @ np.ones(2)).tolist() == [[False, False], [True, True]]
    gradient = jax.vmap(jax.grad(lambda d: js.asarray(d, capacity=1).sum()))(dense)
    assert_same(gradient[0], np.float32(CORNER != 0))
    assert np.isnan(gradient[1]).all()
    with pytest.raises(js.CapacityError, match="member 1"):
        x.check()


def test_failure_survives_a_long_max():
    assert np.isnan(failed(js.eye(5000)).max())
    assert np.isnan(js.diags(np.r_[np.ones(4999), np.nan]).max())


def test_default_capacities():
    a, b = js.asarray(DIAGONAL, capacity=3), js.asarray(DIAGONAL, capacity=5)
    assert (a + b).capacity == 2
    assert jax.jit(js.add)(a, b).capacity == 4  # The dense size.
    assert jax.jit(lambda a, b: js.concatenate([a, b]))(a, b).capacity == 8
    assert {y.capacity for y in (-b, b.T, b.tocsc(), b.reshape(4), js.eliminate_zeros(b))} == {5}
    assert b.trim().capacity == 2


@each_format
def test_closed_over_pattern_is_worked_out_once(format):
    a, b = js.asarray(DIAGONAL, format=format), js.asarray(CORNER, format=format)

    def f(v):
        result = js.tril(js.nn.relu(a.with_values(v)) + b, 1) @ b
        assert not isinstance(result.indices, jax.core.Tracer) and result.capacity == 1
        return result.sum()

    assert_same(jax.jit(jax.grad(f))(a.values), np.float32([3, 0]))
    assert_same(jax.vmap(f)(jnp.stack([a.values] * 2)), np.float32([3, 3]))
    mesh = jax.make_mesh((2,), ("d",), devices=jax.devices("cpu")[:2])
    spec = jax.P("d")
    values = jax.device_put(np.ones((2, 2), np.float32), jax.NamedSharding(mesh, spec))
    assert_same(
        jax.jit(jax.shard_map(lambda v: f(v[0])[None], mesh=mesh, in_specs=spec, out_specs=spec))(
            values
        ),
        np.float32([3, 3]),
    )


def test_vmap_of_values_shares_a_traced_pattern():
    a = js.asarray(DIAGONAL, format="csr")

    def f(a, values):
        return jax.vmap(lambda v: (a.with_values(v) + a).indices, out_axes=None)(values)

    assert jax.jit(f)(a, np.ones((3, 2), np.float32)).tolist() == [0, 1, 2, 2]


def test_host_data_of_any_nnz_compiles_once():
    def build(n):
        matrix = sp.random_array((9, 9), density=n / 81, format="csr", dtype=np.float32, rng=n)
        made = [js.asarray(m, capacity=32) for m in (matrix, matrix.tocoo(), matrix.toarray())]
        return made, js.batch(made[1:], capacity=40)

    build(5)
    with compilations() as count:
        for n in (0, 11, 32):
            build(n)
    assert not count


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: optax.apply_updates(
            x, optax.sgd(0.1).update(js.grad(js.sum)(x), optax.sgd(0.1).init(x))[0]
        ),
        lambda x: jax.tree.map(jnp.add, x, x),
        lambda x: jax.tree.map(lambda leaf: leaf * 1.0, x),
        lambda x: jax.tree.map(jnp.zeros_like, x),
        lambda x: jax.tree.map(jnp.negative, x),
    ],
)
@each_format
def test_arithmetic_on_leaves_fails(damage, format):
    with jax.numpy_rank_promotion("allow"):
        x = damage(js.asarray(DIAGONAL, format=format))
    assert not x.ok and not (x + x).ok and np.isnan(x @ np.ones(2)).all()
    with pytest.raises(ValueError, match=r"\.values.*js\.optim\.on_values"):
        x.check()


@pytest.mark.parametrize("layout", ["coo3d", "batched", "blocks"])
def test_plain_pytree(layout):
    x, dense = make(layout)
    names = [path[0].name for path, _ in jax.tree.leaves_with_path(x)]
    assert names == ["indptr"] * (x.format != "coo") + ["indices", "values", "status"]
    assert (np.asarray(x.status) == 2**24 + 1).all()
    assert "None" in repr(jax.tree.map(lambda _: None, x))
    assert jax.eval_shape(lambda: x).shape == x.shape
    for clone in (
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
        eqx.combine(*eqx.partition(x, eqx.is_inexact_array)),
    ):
        assert_same(clone, dense)
    exported = jax.export.export(jax.jit(lambda x: x + x))(x)
    assert_same(jax.export.deserialize(exported.serialize()).call(x), 2 * dense)

    def loops(x):
        x = jax.lax.fori_loop(0, 2, lambda _, x: js.add(x, x, capacity=x.capacity), x)
        return jax.lax.cond(x.ok.all(), lambda: -x, lambda: x)

    assert_same(jax.jit(loops)(x), -4 * dense)


def test_pickle_does_not_cut_wide_indices():
    with jax.enable_x64(True):
        stored = pickle.dumps(js.COO([[2**40]], [1.0], (2**41,)))
        assert pickle.loads(stored).indices.tolist() == [[2**40]]
    with pytest.raises(ValueError, match="jax_enable_x64"):
        pickle.loads(stored)


def test_index_dtypes(x64, kernels):
    narrow, wide = (js.COO(np.array([[1, 0]], t), [1.0], (2, 2)) for t in (np.int32, np.int64))
    assert [x.indices.dtype for x in (narrow, wide, js.eye(2), narrow + wide, narrow.tocsc())] == [
        "int32",
        "int64",
        "int32",
        "int64",
        "int32",
    ]
    long = js.COO(np.int32([[2**31 - 2]]), [1.0], (2**31 - 1,))
    assert js.concatenate([long, long]).indices.tolist() == [[2**31 - 2], [2**32 - 3]]


@each_format
def test_makers(format):
    assert_same(js.zeros((2, 3, 4), format=format, dtype=np.int8), np.zeros((2, 3, 4), np.int8))
    for k in (-5, -1, 0, 2, 4):
        assert_same(js.eye(3, 4, k=k, format=format), np.eye(3, 4, k))
    diagonals, offsets = [[1.0, 2, 3], 7, [4, 5]], [1, 0, -1]
    assert_same(
        js.diags(diagonals, offsets, shape=(3, 4), format=format),
        sp.diags_array([[1.0, 2, 3], [7] * 3, [4, 5]], offsets=offsets, shape=(3, 4)),
    )


@pytest.mark.parametrize(("shape", "nnz"), [((3, 4), 12), ((3, 4), 5), ((30, 20), 50)])
def test_random_is_exact_and_uniform(shape, nnz):
    x = jax.vmap(lambda key: js.random(key, shape, nnz))(jax.random.split(jax.random.key(0), 2000))
    assert x.ok.all() and (x.nnz == nnz).all()
    share = nnz / np.prod(shape)
    assert np.abs(js.count_nonzero(x, 0) / 2000 - share).max() <= 5 * np.sqrt(
        share * (1 - share) / 2000
    )


@each_format
@eager_and_jit
def test_batch_pads(format, wrap):
    small, large = random_dense((2, 3)), random_dense((3, 2), 1)
    x = wrap(lambda *xs: js.batch(xs, shape=(4, 3), capacity=9))(
        js.asarray(small, format=format), js.asarray(large)
    )
    assert (x.format, x.batch_shape, x.capacity) == (format, (2,), 9)
    assert_same(js.unbatch(x), [np.pad(small, [(0, 2), (0, 0)]), np.pad(large, [(0, 1), (0, 1)])])


def test_a_shape_may_have_the_dense_axes_or_not():
    dense = random_dense((2, 3, 2))
    x, padded = js.asarray(dense, sparse_ndim=2), np.pad(dense, [(0, 1), (0, 1), (0, 0)])
    for shape in [(3, 4), (3, 4, 2)]:
        assert_same(js.batch([x], shape=shape), padded[None])
        assert_same(js.block_diag([x], shape=shape), padded)
        assert_same(js.block_diag(js.batch([x]), shape=shape), padded)
    for join in (js.batch, js.block_diag):
        with pytest.raises(ValueError, match=r"shape=\(3, 4, 5\).*dense axes"):
            join([x], shape=(3, 4, 5))
