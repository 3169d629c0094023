"""`top_k` by value, and `matmul(top_k=)`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse._kernels.products import terms
from tests.helpers import FORMATS, KERNELS, assert_equal, assert_same, in_turn, random_dense


def largest_stored(values, stored, k):
    """Along the last axis. The earlier entry wins a tie."""
    ranks = np.where(stored, -values.astype(float), np.inf).argsort(kind="stable").argsort()
    return stored & (ranks < k)


@in_turn(3, dtype=["float32", "int8", jnp.bfloat16, "int32", "float16"], kernels=KERNELS)
def test_by_value(dtype, kernels):
    x = np.array([[-128, 3, -1, 0, 3, -2], [-5, -4, -3, -7, -6, -9]]).astype(dtype)
    assert js.top_k(x, 2, axis=1, by="value").coords[1].tolist() == [1, 4, 1, 2]
    assert js.top_k(js.asarray(x), 3, by="value").values.tolist() == [3, -1, 3]


def test_by_value_at_the_ends_of_the_range(kernels):
    x = np.float32([-np.inf, -0.0, 0.0, -np.nan, np.inf, -1e38])
    order = [3, 4, 1, 2, 5]
    for k in (1, 3, 5):
        assert js.top_k(x, k, by="value").coords[0].tolist() == sorted(order[:k])
    assert js.top_k(np.uint32([1, 2**32 - 1]), 1, by="value").coords[0].tolist() == [1]


@pytest.mark.parametrize("k", [1, 40, 3000, 9000])
def test_long_rows(k):
    rng, n = np.random.default_rng(0), 20_001
    rows = [rng.normal(size=n), np.arange(n), -np.arange(n), np.zeros(n), rng.integers(3, size=n)]
    x = np.float32([*rows, np.arange(n) % 16 == 0])
    expected = largest_stored(x, np.ones(x.shape, bool), k)
    assert_equal(js.top_k(x, k, axis=1, by="value").coords, expected.nonzero())


@in_turn(3, dtype=["float32", "int32", "int16", "float16"] * 2, kernels=KERNELS, format=FORMATS)
def test_largest_products(dtype, kernels, format, monkeypatch):
    monkeypatch.setattr(terms, "CHUNK", 7)
    a = random_dense((9, 8), 0, 0.3, int) - 3 * random_dense((9, 8), 0, 0.3, bool)
    b = random_dense((8, 12), 1, 0.4, int)
    expected = largest_stored(a @ b, (a != 0) @ (b != 0), 3)
    A, B = (js.asarray(x.astype(dtype), format=format, capacity=50) for x in (a, b))
    found = jax.jit(lambda A, B: js.matmul(A, B, top_k=3))(A, B)
    assert (found.format, found.capacity) == (format, 27)
    assert_equal(found.with_values(np.ones(27, bool)).todense(), expected)
    assert_same(found, (a @ b * expected).astype(dtype))
    assert (found.values < 0).any() and len(set(expected.sum(1))) > 1


def test_a_vector_a_huge_matrix_and_other_counts():
    A = js.asarray(np.float32([[1, 2, 0], [0, 1, 3]]))
    assert_same(js.matmul(js.asarray([1.0, 1.0]), A, top_k=1), np.float32([0, 3, 0]))
    assert_same(js.matmul(A.T, A, top_k=99), A.T @ A)
    assert js.matmul(A.T, A, top_k=0).nnz == 0
    wide = js.COO([[0, 5], [0, 2**30], [1, 5]], [1.0, 4.0, 2.0], (2, 2**30 + 1))
    assert js.matmul(A.T, wide, top_k=1).indices.tolist() == [[0, 2**30], [1, 2**30], [2, 5]]
    with pytest.raises(js.CapacityError, match="needs 3 slots"):
        js.matmul(A.T, A, top_k=1, capacity=2)


def test_the_whole_product_is_never_held(cpu_kernels):
    column = js.asarray(np.ones((4000, 1), np.float32), format="csr")
    f = jax.jit(js.grad(lambda A: js.matmul(A, A.T, top_k=2).sum()))
    assert f.lower(column).compile().memory_analysis().temp_size_in_bytes < 4000**2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: js.top_k(A, 1, by="size"), ValueError, "'magnitude' or 'value'"),
        (lambda A: js.top_k(1j * A, 1, by="value"), TypeError, "no order"),
        (lambda A: js.matmul(A, np.eye(2), top_k=1), TypeError, "two sparse operands"),
        (lambda A: js.matmul(js.prepare(A), np.eye(2), top_k=1), TypeError, "two sparse operands"),
        (lambda A: js.matmul(A, 1j * A, top_k=1), TypeError, "cannot rank"),
        (lambda A: js.matmul(A, A[0], top_k=1), ValueError, "must be a matrix"),
        (lambda A: js.matmul(A, js.stack([A, A]), top_k=1), ValueError, "broadcast_to"),
        (lambda A: js.matmul(A, A, top_k=1, semiring="min_plus"), ValueError, "semiring"),
        (lambda A: js.matmul(A, A, top_k=-1), ValueError, "top_k"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(js.eye(2))
