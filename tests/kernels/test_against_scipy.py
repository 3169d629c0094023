"""The kernels at sizes that use threads and vectors, against SciPy."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse._kernels.products import sparse_product
from tests.helpers import (
    FORMATS,
    assert_equal,
    assert_same,
    in_turn,
    random_dense,
    slow,
)

M, N = 3000, 2500


def matrix(seed, dtype=np.float32, entries=120_000, shape=(M, N)):
    """Small whole numbers, so that sums are exact, in rows from empty to nearly full."""
    rng = np.random.default_rng(seed)
    rows, columns = (
        (shape[0] * rng.random(entries) ** 4).astype(int) // 2 * 2,
        rng.integers(0, shape[1], entries),
    )
    return sp.coo_array((whole((entries,), dtype, seed), (rows, columns)), shape=shape)


def whole(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).integers(1, 4, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def convert(source, format, index=np.int32):
    x = js.COO(
        np.stack(source.coords, 1).astype(index),
        source.data,
        source.shape,
        capacity=source.nnz + 99,
    )
    return js.asarray(x, format=format)


def assert_matches(x, expected):
    actual, expected = js.io.to_scipy(x), expected.asformat(x.format)
    expected.sum_duplicates()
    for name in ("row", "col", "data") if x.format == "coo" else ("indptr", "indices", "data"):
        assert_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("format", "dtype", "index"),
    [
        ("csr", "float32", "int32"),
        ("csc", "float64", "int64"),
        ("coo", "float32", "int64"),
        ("csr", "complex64", "int32"),
    ],
)
def test_structure(format, dtype, index, x64):
    a, b = matrix(0, dtype), matrix(1, dtype)
    x, y, a, b = convert(a, format, index), convert(b, format, index), a.tocsr(), b.tocsr()
    chosen = np.random.default_rng(0).integers(0, N, 4000)
    for ours, theirs in [
        *((js.asarray(x, format=other), a) for other in FORMATS),
        (x + y, a + b),
        (x + x, a + a),
        (x * y, a * b),
        (js.concatenate([x, y]), sp.vstack([a, b])),
        (js.concatenate([x, y], 1), sp.hstack([a, b])),
        (js.block_diag([x, y]), sp.block_diag([a, b])),
        (x[2:2900], a[2:2900]),
        (x[1:, 700:1900], a[1:, 700:1900]),
        (x[::2, ::-3], a[::2, ::-3]),
        (x[chosen], a[chosen]),
        (x[:, chosen], a[:, chosen]),
        (js.tril(x), sp.tril(a)),
        (js.asarray(a.toarray(), format=format), a),
        (js.sample(x + y, y), (a + b) * (b != 0)),
    ]:
        assert_matches(ours, theirs)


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


@pytest.mark.parametrize("shape", [(70, 80, 90), *slow((400_000,), (30, 2, 2**20, 2**20))])
def test_coo_of_any_rank(shape):
    """Against the same entries as a matrix, whose columns are the used cells of the later axes."""
    rng = np.random.default_rng(0)
    cells = np.stack([rng.integers(0, min(n, 90), 200_000) * max(n // 90, 1) for n in shape], 1)
    cells[:, 0] = rng.integers(0, shape[0], len(cells))
    values = whole((len(cells),), np.float32)
    x, y = (js.COO(cells[part], values[part], shape) for part in (np.s_[:120_000], np.s_[80_000:]))

    def summed(*parts):
        pairs, inverse = np.unique(
            np.concatenate([i for i, _ in parts]), return_inverse=True, axis=0
        )
        return pairs, np.bincount(inverse, np.concatenate([v for _, v in parts]))

    a, b = ((np.asarray(z.indices), np.asarray(z.values)) for z in (x, y))
    last = np.eye(len(shape), dtype=int)[-1]
    for ours, theirs in [
        (x + y, summed((cells[:120_000], values[:120_000]), (cells[80_000:], values[80_000:]))),
        (js.concatenate([x, y], -1), summed(a, (b[0] + shape[-1] * last, b[1]))),
        (x.T, summed((a[0][:, ::-1], a[1]))),
        (x[..., 3:], [part[a[0][:, -1] >= 3] for part in (a[0] - 3 * last, a[1])]),
    ]:
        assert_equal(ours.indices, theirs[0])
        assert_equal(ours.values, theirs[1])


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


def test_transpose_of_many_scattered_columns():
    a = matrix(0, entries=700_000, shape=(50_000, 70_001))
    assert_matches(convert(a, "csr").tocsc(), a)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_merging_banded_matrices(dtype, x64):
    a, b = (
        sp.diags_array(
            whole((len(offsets), 20_000), dtype, seed), offsets=offsets, shape=(20_000, 20_050)
        )
        for seed, offsets in enumerate([(0, 1, 7, 50), (1, 2, 7, 9, 30)])
    )
    a, b = a.tocsr(), b.tocsr()
    x, y = js.asarray(a), js.asarray(b)
    assert_matches(x + y, a + b)
    assert_matches(y * x, b * a)
    assert_matches(js.eliminate_zeros(x - y), a - b)
    assert_matches(js.eliminate_zeros(x > y), a > b)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_extremes_keep_nan(name):
    a, b = (random_dense((40, 40), seed) for seed in (0, 1))
    a[::3, ::5], b[::4, ::2] = np.nan, np.nan
    result = getattr(js, name)(*(js.asarray(x, format="csr") for x in (a, b)))
    assert_equal(result.todense(), getattr(np, name)(a, b), equal_nan=True)


@pytest.mark.parametrize("compare", [operator.ne, operator.lt, operator.gt])
@pytest.mark.parametrize("same_pattern", [False, True])
def test_comparisons_mask_values_and_gradients(compare, same_pattern):
    a = random_dense((40, 40), 0)
    b = a * whole(a.shape, a.dtype) / 2 if same_pattern else random_dense((40, 40), 1)
    x, y = (js.asarray(m, format="csr") for m in (a, b))
    expected = compare(a, b)
    assert_equal(jax.jit(compare)(x, y).todense(), expected, strict=True)
    gradient = jax.jit(js.grad(lambda x, y: (x * compare(x, y)).sum()))(x, y)
    assert_equal(gradient.todense(), expected & (a != 0))


@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_bags(mode, weighted, kernels):
    rng, rows = np.random.default_rng(0), whole((50, 20), np.float32)
    indptr = np.cumulative_sum(rng.integers(0, 40, 3000), include_initial=True)
    ids, weights = rng.integers(0, 50, indptr[-1]), whole((indptr[-1],), np.float32)
    kept = sp.csr_array((ids != 7, ids, indptr), (3000, 50))
    expected = sp.csr_array((kept.data * weights**weighted, ids, indptr), kept.shape) @ rows
    if mode == "mean":
        expected /= np.maximum(kept @ np.ones(50), 1)[:, None]
    rows[7], spoilt = np.nan, np.flatnonzero(np.diff(indptr))[[3, -1]]
    ids[indptr[spoilt]], expected[spoilt] = [-1, 50], np.nan
    options = {"weights": weights if weighted else None, "mode": mode, "padding_idx": 7}
    pool = jax.jit(lambda ids, indptr: js.nn.embedding_bag(rows, ids, indptr=indptr, **options))
    assert_same(pool(ids, indptr), expected, equal_nan=True)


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
    monkeypatch.setattr(sparse_product, "CHUNK", 3)
    a, b = random_dense((9, 11), 0, 0.4), random_dense((11, 7), 1, 0.6)
    f = jax.export.export(jax.jit(lambda x, y: js.matmul(x, y, capacity=63)))
    x, y = js.asarray(a, format="csr"), js.asarray(b, format="csr")
    assert_same(f(x, y).call(x, y), a @ b)


def test_overflow_is_counted_exactly(kernels):
    a, b = matrix(0, entries=9000).tocsr(), matrix(1, entries=9000).tocsr()
    x, y, room = js.asarray(a), js.asarray(b), {"capacity": 1000}

    def overflow(x, y):
        return [
            js.add(x, y, **room),
            js.concatenate([x, y], 1, **room),
            js.tril(x, N, **room),
            js.matmul(x.T, y, **room),
            js.take(x, np.arange(M), 0, **room),
        ]

    for result, needed in zip(
        jax.jit(overflow)(x, y),
        [(a + b).nnz, a.nnz + b.nnz, a.nnz, (a.T @ b).nnz, a.nnz],
        strict=True,
    ):
        with pytest.raises(js.CapacityError) as raised:
            result.check()
        assert raised.value.needed == needed
