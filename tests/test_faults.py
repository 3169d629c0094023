"""Faults that sparse libraries are prone to, and the rule on densifying."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    assert_same,
    each_format,
    eager_and_jit,
    make,
    random_dense,
    with_nan_padding,
)


@eager_and_jit
def test_duplicates_merge_before_non_linear_ops(wrap, kernels):
    def run(op, indices, values):
        return wrap(lambda i, v: op(js.COO(i, v, (3,))).todense())(
            np.array(indices), np.array(values)
        ).tolist()

    assert run(lambda x: x * x, [[0], [2], [0]], [2, 5, 4]) == [36, 0, 25]
    assert run(lambda x: x // 4, [[0], [0]], [5, 7]) == [3, 0, 0]
    assert run(lambda x: x, [[0], [0]], [False, True]) == [True, False, False]


def test_padding_does_not_leak(kernels):
    assert_same(js.sample(np.array([9, 8, 7]), js.asarray([0, 4, 0], capacity=3)), [0, 8, 0])
    assert jax.grad(jax.grad(lambda t: (js.asarray([3 * t, 0], capacity=4) ** 2).sum()))(1.0) == 18


@each_format
def test_absent_times_infinity_is_absent(format, kernels):
    x = with_nan_padding(js.asarray([[0.0, 0], [0, 2]], format=format, capacity=3))
    v, other = np.float32([np.inf, 5]), js.asarray([[np.inf, np.inf], [0, 5]], format=format)
    for result in (
        x @ v,
        v @ x,
        (x @ np.stack([v, v], 1))[:, 0],
        js.einsum("ij,j,i->i", x, v, v) / 5,
    ):
        assert_same(result, [0, 10])
    for result in (
        x * v,
        x * other,
        x @ other,
        x / np.float32([0, 0.2]),
        js.sampled_matmul(x, other, js.eye(2)),
    ):
        assert_same(result, [[0, 0], [0, 10]])


@each_format
def test_gradient_of_sparse_product(format, kernels):
    a, b = js.diags([2.0, 3.0], format=format), js.asarray([[0.0, 5], [7, 0]], format=format)
    assert_same(
        js.grad(lambda a, b: (a @ b).sum(), (0, 1))(a, b), [[[5, 0], [0, 7]], [[0, 2], [3, 0]]]
    )


@each_format
@eager_and_jit
def test_transposes(format, wrap):
    x = js.asarray([[0, 2 + 3j], [0, 0]], format=format)
    assert_same(wrap(lambda x: x.conj().T @ np.array([1, 0]))(x), [0, 2 - 3j])
    assert_same(
        wrap(lambda x: x.T @ np.array([1, 10]))(js.asarray([[0, 2], [3, 0]], format=format)),
        [30, 2],
    )


@pytest.mark.parametrize(
    "shape", [(35000, 140000), (49000, 100000), (7, 7000, 100, 1000), (100000, 49000)]
)
def test_reshape_beyond_32_bits(shape):
    cells = np.array([[0, 1], [31234, 65537], [69999, 69998]])
    result = js.COO(cells, [1, 2, 3], (70000, 70000)).reshape(shape)
    expected = np.unravel_index(np.ravel_multi_index(cells.T, (70000, 70000)), shape)
    assert result.indices.tolist() == np.stack(expected, 1).tolist()


def test_ops_on_huge_shapes(kernels):
    n = 2**31 - 1
    x = js.COO([[n - 1, 5], [5, n - 2]], [2.0, 3.0], (n, n))

    def entries(y):
        return dict(
            zip(map(tuple, y.trim().indices.tolist()), y.trim().values.tolist(), strict=True)
        )

    assert entries(x @ x) == {(n - 1, n - 2): 6}
    assert entries(x.T + x)[5, n - 1] == 2
    assert entries(x[::-1, 5:]) == {(0, 0): 2, (n - 6, n - 7): 3}
    assert entries(js.take(x, [-1], 0)) == {(0, 5): 2}
    assert entries(x.max(0, sparse=True)) == {(5,): 2, (n - 2,): 3}
    assert entries(js.sampled_matmul(x, x, x @ x)) == {(n - 1, n - 2): 6}
    assert (x.sum(), x.min(), js.trace(x), x[5, -2]) == (5, 0, 0, 3)
    assert_same(x.mean() * float(n) ** 2, np.float32(5))
    wide = js.COO([[n - 1] * 5, [0] * 5, [n - 1] * 5], [1, 2, 3], (n,) * 5)
    assert entries(wide) == {(0,) * 5: 2, (n - 1,) * 5: 4}
    for grow in (
        lambda: js.concatenate([x, x]),
        lambda: js.kron(x, x),
        lambda: js.argmax(x),
        lambda: x.reshape(-1),
    ):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            grow()


def test_narrow_indices_and_values_do_not_overflow():
    full = js.COO(np.argwhere(np.ones((20, 20))).astype(np.int8), np.ones(400), (20, 20))
    assert full.tocsr().sum(1).tolist() == [20] * 20
    assert js.asarray(np.uint8([200, 100])).sum() == 300


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_adds_up_in_float32(dtype):
    ones = np.ones(4096, dtype)
    x = js.asarray(np.stack([ones, ones]), format="csr")
    sums = [
        x.sum(1)[0],
        (x @ ones)[0],
        (x @ x.T).values[0],
        js.COO(np.zeros((4096, 1), int), ones, (1,)).values[0],
        js.einsum("ij,j,j->i", x, ones, ones)[0],
    ]
    assert [(float(s), s.dtype) for s in sums] == [(4096, dtype)] * 5


@each_format
def test_nothing_stored(format):
    x = js.zeros((0, 3), format=format)
    assert js.diagonal(x).shape == (0,) and (x.T @ x).shape == (3, 3)
    assert_same(
        [x.sum(0), js.prod(x, 0), x.T @ np.ones((0, 2))],
        [np.zeros(3), np.ones(3), np.zeros((3, 2))],
    )
    with pytest.raises(ValueError, match="empty axis"):
        x.max(0)


def test_broadcasting_and_absent_zeros():
    assert_same(js.asarray([[2, 0]]) * np.array([[1, 1], [3, 3]]), [[2, 0], [6, 0]])
    assert js.argmax(js.COO([[0], [1]], [-4, 0], (3,))) == 1
    assert js.argmax(js.COO([[0], [2]], [-4, 0], (3,))) == 1
    tied = js.grad(js.max)(js.COO([[0], [1]], [-4.0, 0.0], (3,)))
    assert tied.values.tolist() == [0, 0.5]


@pytest.mark.parametrize("layout", ["coo", "batched", "blocks"])
def test_operands_of_lower_rank_broadcast(layout):
    (x, dense), row = make(layout), random_dense((4,), 3)
    full = np.broadcast_to(row, dense.shape)
    assert_same(
        [x + js.asarray(row), js.asarray(row) * x, row * x],
        [dense + full, dense * full, dense * full],
    )


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x + 1,
        lambda x: x == 0,
        lambda x: x / x,
        lambda x: x >= x,
        lambda x: 1 / x,
        lambda x: x**0,
        lambda x: x > -1,
        lambda x: ~(x > 0),
        lambda x: x + np.ones(2),
        lambda x: jax.jit(lambda t: x > t)(0.5),
    ],
)
def test_nothing_densifies_unasked(op):
    with pytest.raises(TypeError, match=r"todense\(\).*js\.map_values"):
        op(js.eye(2))


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (lambda x: x + js.eye(3), ValueError, r"add: shapes \(2, 2\) and \(3, 3\)"),
        (lambda x: x @ np.ones(3), ValueError, r"\(2, 2\) and \(3,\) do not multiply"),
        (lambda x: js.add(x, x, alpha=np.ones(2)), ValueError, "alpha must be a scalar"),
        (lambda x: x.sum(2), np.exceptions.AxisError, "sum"),
        (lambda x: x.sum(sparse=True), ValueError, "keepdims"),
        (lambda x: x.reshape(3, -1), ValueError, "4 cells"),
        (lambda x: x.transpose(0, 0), ValueError, "repeated"),
        (lambda x: x[2], IndexError, "has 2, out of range for size 2"),
        (lambda x: x[0, 0, 0], IndexError, "at most 2"),
        (lambda x: x[0.5], TypeError, "integers"),
        (lambda x: x.at[0, 0, :].set(1), IndexError, "each of 2 sparse axes"),
        (lambda x: x.astype(int).at[0, 0].set(0.5), TypeError, "astype"),
        (lambda x: js.locate(x, [[0, 2]]), IndexError, "has 2"),
        (lambda x: js.retain(x, [True]), ValueError, "each slot"),
        (lambda x: js.sample(np.ones((3, 2, 2)), x), ValueError, "does not broadcast"),
        (lambda x: js.einsum("ij,jk", x, x), TypeError, "exactly one"),
        (lambda x: js.einsum("ij,j->k", x, np.ones(2)), ValueError, "output letter"),
        (lambda x: js.einsum("ij,j", x, np.ones(3)), ValueError, "size 2 with one of 3"),
        (
            lambda x: js.sampled_matmul(np.ones((2, 1)), np.ones((1, 3)), x),
            ValueError,
            "pattern's shape",
        ),
        (lambda x: js.pad(x, -1), ValueError, "0 or more"),
        (lambda x: jax.jit(js.matmul)(x, x), TypeError, "capacity=.*auto_jit"),
        (
            lambda x: jax.jit(lambda i: js.take(x, i, 0))(np.arange(2)),
            TypeError,
            "capacity=.*auto_jit",
        ),
        (lambda x: jax.jit(lambda x: x[np.arange(2)])(x), TypeError, "Call take with capacity="),
        (lambda x: js.sqrt(np.ones(2)), TypeError, "js.asarray"),
    ],
)
def test_bad_arguments(op, error, message):
    with pytest.raises(error, match=message):
        op(js.eye(2))


ROWS, MASK = np.array([2, 0, -1]), np.array([True, False, True, True])
KEYS = np.s_[
    (1, 2),
    (1, -1, 0),
    (ROWS,),
    (slice(None), ROWS),
    (ROWS, ROWS),
    (ROWS, slice(1, None), ROWS),
    (0, None, ..., ROWS),
    (..., MASK),
    np.ix_(ROWS, ROWS[:2]),
    (slice(None), *np.ix_(ROWS, ROWS)),
    (slice(5, 1, -3), None, 1),
    (slice(2, 2),),
    (None, ROWS[:, None], 1),
]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["coo3d", "batched", "blocks"])
def test_indexing(layout):
    x, dense = make(layout)
    for key in KEYS:
        assert_same(x[key], dense[key])
    assert_same(x[x > 0], dense[dense > 0])
    assert isinstance(x[0][np.ix_(ROWS, ROWS)], js.SparseArray)


def test_block_with_gaps_and_repeated_set():
    a, b = js.eye(2, format="csr"), js.eye(1, 3)
    result = js.block([[a, None], [None, b]])
    assert result.format == "csr"
    assert_same(result, js.block_diag([a, b]))
    assert_same(a.at[[0, 0, 1], [1, 1, 1]].set([5.0, 6.0, 7.0]), [[1, 6], [0, 7]])


def temporary_bytes(f, *args):
    return jax.jit(f).lower(*args).compile().memory_analysis().temp_size_in_bytes


def test_sparse_product_memory(kernels):
    a, b = (js.asarray(random_dense((256, 1024), seed, 0.3), format="csr") for seed in (0, 1))
    f = js.value_and_grad(lambda a, b: js.matmul(a, b.T, capacity=65536).sum(), (0, 1))
    assert temporary_bytes(f, a, b) < 20e6  # The 6 million terms would take 72 MB.


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_no_temporary_of_nnz_by_k(format, cpu_kernels):
    n, nnz, k = 2000, 400_000, 128
    x = jax.eval_shape(lambda: js.zeros((n, n), format=format, capacity=nnz))
    dense = jax.ShapeDtypeStruct((n, k), np.float32)
    for op in (
        lambda x, d: x @ d,
        lambda x, d: d.T @ x,
        lambda x, d: js.sampled_matmul(d, d.T, x).values,
        lambda x, d: js.einsum("ij,ik,jk->ik", x, d, d),
    ):
        assert (
            temporary_bytes(js.grad(lambda x, d, op=op: (op(x, d) ** 2).sum(), (0, 1)), x, dense)
            < nnz * k * 4 / 8
        )


def test_no_dense_sized_temporary(kernels):
    n, nnz = 2**19, 1000
    x = jax.eval_shape(lambda: js.zeros((n, n), format="csr", capacity=nnz))

    def program(x):
        left, right = js.split(x, 2, axis=1)
        return js.nn.relu(js.concatenate([right, left], 1) + x.T).sum()

    assert temporary_bytes(js.grad(program), x) < 100 * n
