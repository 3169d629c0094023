"""Padding, absent entries and repeated ones behave as the dense array's zeros and sums do."""

import jax
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    FORMATS,
    KERNELS,
    assert_same,
    each_format,
    eager_and_jit,
    in_turn,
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


@in_turn(1, format=FORMATS, kernels=KERNELS)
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


@in_turn(1, format=FORMATS, kernels=KERNELS)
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
