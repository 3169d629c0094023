"""The worked examples and errors of the five founding ops, and their `compat` forms."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import assert_same, each_format, eager_and_jit, make, random_dense


def coo(shape, entries, dtype=np.float32):
    return js.COO(list(entries), np.array(list(entries.values()), dtype), shape)


class TestActivations(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_examples(self):
        for format in ("coo", "csr"):
            x = js.asarray([[0, -1, 0, 2], [0, 0, -3, 0], [4, 5, 0, 0]], format=format)
            assert self.variant(js.nn.relu)(x).values.tolist() == [0, 2, 0, 4, 5]
            root = self.variant(js.sqrt)(
                js.asarray([[0, 4, 0, 2], [0, 0, 0, 0], [0, 0, 16, 0]], format=format)
            )
            assert_same(root.values, np.sqrt([4, 2, 16]))
        assert root.indptr.tolist() == [0, 2, 2, 3]


def test_what_is_non_zero(kernels):
    assert js.asarray(np.array([0, np.nan, 5j, -0.0])).indices.tolist() == [[1], [2]]
    assert js.asarray([[0, 0], [0, 1], [0, 0]], sparse_ndim=1).values.tolist() == [[0, 1]]


def test_map_values_sees_one_entry_at_a_time():
    x = js.asarray([0.0, 2.0, 3.0], capacity=4)
    assert_same(
        jax.grad(lambda p: js.map_values(lambda v: jnp.log(v - 1) * p, x).sum())(1.0),
        np.log(np.float32(2)),
    )
    assert js.map_values(lambda v: v * x.values, x).shape == (3, 4)


@each_format
def test_add(format):
    (a, da), (b, db), weights = make(format, 0), make(format, 1), random_dense((4, 4), 2, 1)
    assert (a - a).nnz == a.nnz
    f = jax.jit(jax.grad(lambda s: (js.add(a, b, alpha=s[0], beta=s[1]).todense() * weights).sum()))
    assert_same(f(jnp.array([2.0, 3.0])), np.array([(weights * da).sum(), (weights * db).sum()]))
    assert_same(js.add(a, b, alpha=np.inf), np.where(da != 0, np.copysign(np.inf, da), db))


MATRIX = ((2, 6), [0, 2], [0, 1, 2], [0, 1], [1.0, 2.0])


def test_sparse_matrix_add():
    raw = list(map(np.array, MATRIX[1:]))
    compiled = jax.jit(
        chex.assert_max_traces(
            lambda *a: js.compat.sparse_matrix_add(
                (2, 6), *a[:4], (2, 6), *a[4:], 1, 1, capacity=2
            ),
            n=1,
        )
    )
    for result in (js.compat.sparse_matrix_add(*MATRIX, *MATRIX, 1, 1), compiled(*raw, *raw)):
        assert [x.tolist() for x in result] == [[2, 6], [0, 2], [0, 1, 2], [0, 1], [2, 4]]
    one = [np.array([0, 1]), np.array([0, 0, 1]), np.array([5, 0]), raw[3]]
    assert [x.tolist() for x in compiled(*one, *one)[1:]] == [[0, 1], [0, 0, 1], [5, 6], [2, 0]]
    overflowed = compiled(*one, *raw)
    assert overflowed[1].tolist() == [-1, -1] and np.isnan(overflowed[4]).all()


def test_sparse_matrix_add_on_a_batch():
    a = (jnp.array([2, 2, 3]), [0, 1, 3], [0, 0, 1, 0, 1, 2], [2, 0, 1], [1.0, 2.0, 3.0])
    b = ((2, 2, 3), [0, 2, 2], [0, 1, 2, 0, 0, 0], [1, 2], [4.0, 5.0])
    result = js.compat.sparse_matrix_add(*a, *b, 2, np.array([-1.0]))
    assert [x.tolist() for x in result[1:]] == [
        [0, 2, 4],
        [0, 1, 2, 0, 1, 2],
        [1, 2, 0, 1],
        [-4, -3, 4, 6],
    ]
    with pytest.raises(ValueError, match="a_indptr must run from 0"):
        js.compat.sparse_matrix_add(a[0], [0, 2, 3], *a[2:], *b, 1, 1)
    with pytest.raises(ValueError, match="shapes must be equal"):
        js.compat.sparse_matrix_add(*a, *MATRIX, 1, 1)


P, Q, R = {(0, 1): 1, (0, 2): 2}, {(0, 1): 3, (0, 2): 4}, {(1, 1): 5, (1, 2): 6, (1, 3): 7}


@pytest.mark.parametrize("concatenate", [js.concatenate, js.compat.sparse_concat])
@pytest.mark.parametrize(
    ("inputs", "axis", "shape", "indices", "values"),
    [
        (
            [((3, 4), {(0, 1): 1, (1, 2): 2}), ((3, 4), {(0, 0): 3, (1, 1): 4})],
            [1],
            (3, 8),
            [[0, 1], [0, 4], [1, 2], [1, 5]],
            [1, 3, 2, 4],
        ),
        (
            [((3, 6), R), ((3, 5), Q), ((3, 4), P)],
            [-1],
            (3, 15),
            [[0, 7], [0, 8], [0, 12], [0, 13], [1, 1], [1, 2], [1, 3]],
            [3, 4, 1, 2, 5, 6, 7],
        ),
        (
            [((3, 5), P), ((3, 5), Q), ((4, 5), R)],
            [],
            (10, 5),
            [[0, 1], [0, 2], [3, 1], [3, 2], [7, 1], [7, 2], [7, 3]],
            [1, 2, 3, 4, 5, 6, 7],
        ),
    ],
)
def test_concatenate(concatenate, inputs, axis, shape, indices, values):
    result = concatenate([coo(*x) for x in inputs], *axis)
    assert (result.shape, result.indices.tolist(), result.values.tolist()) == (
        shape,
        indices,
        values,
    )


@pytest.mark.parametrize(
    "dtype", ["int8", "uint16", "uint32", "int64", "uint64", "float16", "float64"]
)
def test_concatenate_keeps_dtypes(dtype, x64):
    x = coo((3, 4), P, dtype)
    for y in (x, x.tocsr()):
        result = js.concatenate([y, y], 1)
        assert (result.dtype, result.indices.dtype, result.values.tolist()) == (
            dtype,
            np.int64,
            [1, 2, 1, 2],
        )


def test_concatenate_errors():
    x, other, whole = coo((3, 4), P), coo((2, 5), P), coo((3, 4), P, np.int8)
    for args, ours, theirs in [
        (([x, x], 2), np.exceptions.AxisError, IndexError),
        (([x, x], -1.0), TypeError, TypeError),
        (([x, other],), ValueError, RuntimeError),
        (([x],), None, ValueError),
        (([whole, x],), None, TypeError),
    ]:
        with pytest.raises(theirs):
            js.compat.sparse_concat(*args)
        if ours is None:
            assert js.concatenate(*args).dtype == np.float32
        else:
            with pytest.raises(ours):
                js.concatenate(*args)


@eager_and_jit
def test_split(wrap):
    indices = np.array([[0, 0], [1, 1]])
    result = wrap(lambda v: js.compat.sparse_split(1, indices, v, (2, 2), 2))(np.array([1, 2]))
    assert [x.tolist() for x in result] == [[[0, 0]], [[1, 0]], [1], [2], [2, 1], [2, 1]]
    dense = random_dense((7, 3))
    for cuts in (2, 9, [2, 5, 99], [-2]):
        assert_same(
            wrap(lambda x, c=cuts: js.array_split(x, c))(js.asarray(dense, format="csr")),
            np.array_split(dense, cuts),
        )
    with pytest.raises(ValueError, match="array_split"):
        js.split(js.eye(7), 2)
    for count in (0, 3):
        with pytest.raises(ValueError, match="num_split"):
            js.compat.sparse_split(1, indices, [1, 2], (2, 2), count)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_embedding(dtype, x64):
    table, ids = (
        random_dense((17, 31), density=1),
        np.random.default_rng(0).integers(0, 17, (2, 4, 5)).astype(dtype),
    )
    assert_same(js.nn.embedding(table, ids), table[ids])
    assert_same(js.compat.lookup_table_v2(table, [16]), table[[16]])
    table[16] = np.nan
    assert_same(js.compat.lookup_table_v2(table, [16], 16), np.zeros((1, 31), np.float32))
    gradient = jax.grad(lambda t: js.nn.embedding(t, [3, 16, 3], padding_idx=-1).sum())(table)
    assert gradient[:, 0].tolist() == [0, 0, 0, 2] + [0] * 13


@pytest.mark.parametrize("bad", [-1, 3])
def test_embedding_never_clamps_or_wraps(bad):
    table, ids = np.ones((3, 2), np.float32), np.array([1, bad])
    with pytest.raises(IndexError, match=f"ids has {bad} at position 1"):
        js.nn.embedding(table, ids)
    assert_same(
        jax.jit(js.nn.embedding)(table, ids), np.float32([[1, 1], [np.nan, np.nan]]), equal_nan=True
    )
    gradient = jax.jit(jax.grad(lambda t, i: js.nn.embedding(t, i).sum()))(table, ids)
    assert gradient[:, 0].tolist() == [0, 1, 0]
