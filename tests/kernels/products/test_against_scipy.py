"""The products at sizes that use threads and vectors, against SciPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse._kernels.products import terms
from tests.helpers import assert_equal, assert_same, in_turn, random_dense
from tests.kernels.large import M, N, assert_matches, convert, matrix, whole


@pytest.mark.parametrize(
    ("format", "dtype", "index", "widths"),
    [
        ("csr", "float32", "int32", (1, 2, 3, 7, 16, 33, 64, 200)),
        ("csr", "float64", "int64", (1, 5, 64)),
        ("csc", "complex64", "int32", (1, 3, 40)),
        ("coo", "complex128", "int64", (1, 9)),
        ("coo", "float32", "int32", (1, 16, 70)),
    ],
)
def test_dense_products(format, dtype, index, widths, x64, kernels):
    a = matrix(0, dtype).tocsr()
    x, (rows, columns) = convert(a.tocoo(), format, index), a.tocoo().coords
    for k in widths if kernels == "native" else widths[-1:]:
        left, right = whole((M, k), dtype, 1), whole((N, k), dtype, 2)
        results = jax.jit(lambda x, u, v: (x @ v, x.T @ u, js.sampled_matmul(u, v.T, x)))(
            x, left, right
        )
        assert_equal(results[0], a @ right)
        assert_equal(results[1], a.T @ left)
        assert_matches(
            results[2],
            sp.coo_array(((left[rows] * right[columns]).sum(1), (rows, columns)), shape=a.shape),
        )


@pytest.mark.parametrize(
    ("format", "dtype", "counts"),
    [("csr", "float32", (1, 5, 16, 150)), ("coo", "float64", (3, 70)), ("csc", "complex64", (19,))],
)
def test_products_with_vectors_as_rows(format, dtype, counts, x64, kernels):
    a = matrix(0, dtype)
    x = convert(a, format)

    @jax.jit
    def products(x, left, right):
        mapped = jax.vmap(jax.vmap(js.matmul, (None, 0)), (None, 0))(x, right[None])[0]
        return left @ x, right @ x.T, mapped, jax.vmap(js.matmul, (None, 1))(x, right.T)

    for k in counts if kernels == "native" else counts[-1:]:
        left, right = whole((k, M), dtype, 1), whole((k, N), dtype, 2)
        expected = [left @ a, *[right @ a.T] * 3]
        for pair in zip(products(x, left, right), expected, strict=True):
            assert_equal(*pair)


@pytest.mark.parametrize("width", [3, 8, 34, 64, 200])
def test_bfloat16_products_round_once(width):
    a, right = matrix(0).tocsr(), whole((N, width), np.float32)
    a.data = np.minimum(a.data, 200)
    result = js.asarray(a, dtype=jnp.bfloat16) @ right.astype(jnp.bfloat16)
    assert_equal(result, (a @ right).astype(jnp.bfloat16), strict=True)


@pytest.mark.parametrize("width", [1, 7, 64, 70])
def test_largest_neighbour_and_its_gradients(width):
    a, rng = matrix(0).tocsr(), np.random.default_rng(0)
    h, weights = rng.permutation(N * width).reshape(N, width) - 999, whole((M, width), np.float32)
    h, rows = h.astype(np.float32), np.flatnonzero(np.diff(a.indptr))
    terms = a.data[:, None] * h[a.indices]
    winners = np.stack([a.indptr[i] + terms[a.indptr[i] : a.indptr[i + 1]].argmax(0) for i in rows])
    best, by_values, by_h = np.zeros_like(weights), np.zeros(a.nnz), np.zeros(h.shape)
    best[rows], cells = np.take_along_axis(terms, winners, 0), (a.indices[winners], range(width))
    np.add.at(by_values, winners, weights[rows] * h[cells])
    np.add.at(by_h, cells, weights[rows] * a.data[winners])
    value, pull = js.vjp(functools.partial(js.nn.aggregate, reduce="max"), js.asarray(a), h)
    ga, gh = pull(weights)
    assert_same([value, ga.values, gh], [best, by_values, by_h])


def test_product_of_far_diagonals():
    n = 300_000
    a = sp.diags_array([2, 3, 5], offsets=[-n // 3, 0, n // 2], shape=(n, n), dtype=np.float32)
    x = js.asarray(a.tocsr())
    assert_matches(x @ x, a @ a)


@pytest.mark.parametrize("mean", [0.5, 3, 7, 12, 40])
def test_vector_product_at_each_row_length(mean):
    a = sp.random_array((5003, 4001), density=mean / 4001, rng=0, dtype=np.float32, format="csr")
    a.data, v = np.ceil(3 * a.data), whole((4001,), np.float32)
    v[::500] = np.inf
    assert_equal(js.asarray(a) @ v, a @ v)


@in_turn(
    3,
    dtype=2 * ["float32", "int32", "complex64"],
    kernels=[*3 * ["native"], "accelerator", "portable", "portable"],
)
def test_sparse_products(dtype, kernels):
    entries = 30_000 if kernels == "native" else 6000
    a, b = matrix(0, dtype, entries, (900, 700)), matrix(1, dtype, entries, (700, 9000))
    x, y = convert(a, "csr"), convert(b, "csr")
    assert_matches(x @ y, a @ b)
    if dtype == "float32":
        ga, gb = js.grad(lambda x, y: (x @ y).sum(), (0, 1))(x, y)
        assert_matches(ga, (a.tocsr() != 0) * b.sum(1)[None])
        assert_matches(gb, (b.tocsr() != 0) * a.sum(0)[:, None])


@pytest.mark.slow
def test_portable_product_across_chunk_borders(monkeypatch):
    monkeypatch.setattr(terms, "CHUNK", 3)
    a, b = random_dense((9, 11), 0, 0.4), random_dense((11, 7), 1, 0.6)
    f = jax.export.export(jax.jit(lambda x, y: js.matmul(x, y, capacity=63)))
    x, y = js.asarray(a, format="csr"), js.asarray(b, format="csr")
    assert_same(f(x, y).call(x, y), a @ b)
