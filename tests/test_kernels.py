"""The kernels at sizes that use threads and vectors, against SciPy; and on hostile leaves."""

import functools
import hashlib
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse._kernels import choice, sparse_product, table
from jsparse._kernels.gram import Gram
from jsparse._kernels.incomplete import IncompleteLU
from jsparse._kernels.orthogonalise import Orthogonalise
from tests.helpers import FORMATS, assert_same, each_format, random_dense, replace
from tests.test_factorizations import grid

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
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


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
        np.testing.assert_array_equal(results[0], a @ right)
        np.testing.assert_array_equal(results[1], a.T @ left)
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
            np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("shape", [(400_000,), (70, 80, 90), (30, 2, 2**20, 2**20)])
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
        np.testing.assert_array_equal(ours.indices, theirs[0])
        np.testing.assert_array_equal(ours.values, theirs[1])


@pytest.mark.parametrize("width", [3, 8, 34, 64, 200])
def test_bfloat16_products_round_once(width):
    a, right = matrix(0).tocsr(), whole((N, width), np.float32)
    a.data = np.minimum(a.data, 200)
    result = js.asarray(a, dtype=jnp.bfloat16) @ right.astype(jnp.bfloat16)
    np.testing.assert_array_equal(result, (a @ right).astype(jnp.bfloat16), strict=True)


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
    np.testing.assert_array_equal(result.todense(), getattr(np, name)(a, b))


@pytest.mark.parametrize("compare", [operator.ne, operator.lt, operator.gt])
@pytest.mark.parametrize("same_pattern", [False, True])
def test_comparisons_mask_values_and_gradients(compare, same_pattern, kernels):
    a = random_dense((40, 40), 0)
    b = a * whole(a.shape, a.dtype) / 2 if same_pattern else random_dense((40, 40), 1)
    x, y = (js.asarray(m, format="csr") for m in (a, b))
    expected = compare(a, b)
    np.testing.assert_array_equal(jax.jit(compare)(x, y).todense(), expected, strict=True)
    gradient = jax.jit(js.grad(lambda x, y: (x * compare(x, y)).sum()))(x, y)
    np.testing.assert_array_equal(gradient.todense(), expected & (a != 0))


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
    assert_same(pool(ids, indptr), expected)


@pytest.mark.parametrize("mean", [0.5, 3, 7, 12, 40])
def test_vector_product_at_each_row_length(mean):
    a = sp.random_array((5003, 4001), density=mean / 4001, rng=0, dtype=np.float32, format="csr")
    a.data, v = np.ceil(3 * a.data), whole((4001,), np.float32)
    v[::500] = np.inf
    np.testing.assert_array_equal(js.asarray(a) @ v, a @ v)


@pytest.mark.parametrize("dtype", ["float32", "int32", "complex64"])
def test_sparse_products(dtype, kernels):
    entries = 30_000 if kernels == "native" else 6000
    a, b = matrix(0, dtype, entries, (900, 700)), matrix(1, dtype, entries, (700, 9000))
    x, y = convert(a, "csr"), convert(b, "csr")
    assert_matches(x @ y, a @ b)
    if dtype == "float32":
        ga, gb = js.grad(lambda x, y: (x @ y).sum(), (0, 1))(x, y)
        assert_matches(ga, (a.tocsr() != 0) * b.sum(1)[None])
        assert_matches(gb, (b.tocsr() != 0) * a.sum(0)[:, None])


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


def block_layers(x, dense):
    return js.nn.softmax(x * 0).values[0, 0, 0] + (x @ dense).sum()


def convolution(x, dense):
    weight = dense[:6, :4].reshape(3, 2, 4) // 2
    return js.nn.submanifold_conv(js.map_values(lambda v: v % 4, x), weight).values.sum()


def everything(x, y, dense):
    room = {"capacity": 50_000}
    return [
        x + y,
        x * y,
        x.tocsc(),
        x.tocoo(),
        x.tocoo().tocsr(),
        x[3:, 2:-2],
        x[5:90],
        js.tril(x),
        x.max(1),
        js.argmax(x, 0),
        js.concatenate([x, y]),
        js.concatenate([x, y], 1),
        js.take(x, np.arange(50), 0, **room),
        js.sample(y, x),
        js.maximum(x, y),
        x[::2, ::3],
        x.diagonal(),
        x.sum(0),
        js.var(x, 1),
        js.eliminate_zeros(x),
        js.eliminate_zeros(x * (x.diagonal() > 0)),
        js.retain(x, x.values > 0.5),
        js.linalg.solve_triangular(x, dense),
        js.linalg.solve_triangular(x.T, dense[:, 0], lower=True),
        js.nn.embedding_bag(dense, x.indices.ravel(), indptr=y.tocsr().indptr, padding_idx=0),
        dense.T @ x,
        dense.T @ x.T,
        x @ dense,
        x @ dense[:, 0],
        x.T @ dense,
        x.T @ dense[:, 0],
        js.sampled_matmul(dense, dense.T, x),
        js.value_and_grad(lambda x, y: js.matmul(x, y, **room).sum(), (0, 1))(x, y),
        js.take(x, np.arange(300) * 7 % 200, 1, **room),
        js.COO(y.tocoo().indices // 2, y.values, y.shape, mask=y.mask),
        js.asarray(dense[:500], format="csr", **room),
        x.astype(jnp.bfloat16) @ dense[:, :8].astype(jnp.bfloat16),
        js.tanh(x),
        Gram()(x.tocsr()._kernel_pattern, x.tocsr().values, dense[:, 0], dense[0, 0]),
        Orthogonalise()(dense.T / 64, np.int32(1), np.int32(7), dense[:, 0], dense[:, 1]),
        IncompleteLU()(x.tocsr()._kernel_pattern, x.tocsr().values, np.float32(0.5)),
        js.optim.apply_updates(dense, js.nn.active_rows(dense, x.indices.ravel()[:500])),
        js.grad(lambda x, y: (js.concatenate([x + y, y], 1)[::2, 5:] ** 2).sum(), (0, 1))(x, y),
        js.grad(lambda x: (js.take(x, np.arange(900) % 700, 0, **room) ** 2).sum())(x),
        js.grad(lambda x, d: (js.nn.aggregate(x, d, reduce="max") ** 2).sum(), (0, 1))(x, dense),
    ]


def graphs_and_networks(x, y, dense):
    room = {"capacity": 50_000}
    return [
        js.graph.connected_components(y),
        js.graph.connected_components(y, connection="strong"),
        js.graph.breadth_first(y, 3, directed=False),
        js.graph.shortest_path(abs(y), 3),
        js.graph.minimum_spanning_tree(y),
        js.graph.reverse_cuthill_mckee(y),
        js.graph.sample_neighbors(jax.random.key(0), x, np.arange(600), 3),
        js.matmul(x, dense, semiring="min_plus"),
        js.matmul(x, y, semiring="max_times", **room),
        js.top_k(x, 3, axis=1),
        js.top_k(x, 1000),
        js.value_and_grad(block_layers, (0, 1))(
            y[:200, :200].tobsr((2, 4), capacity=5000), dense[:200]
        ),
        js.value_and_grad(convolution, (0, 1))(
            x.with_values(x.values[:, None] * dense[:1, :2]), dense
        ),
    ]


def both_lists(x, y, dense):
    return everything(x, y, dense), graphs_and_networks(x, y, dense)


def digests():
    """Of results whose sums round, at a size that gives work to many threads."""
    n, rng = 30_000, np.random.default_rng(0)
    pairs = (n * rng.random((2, 300_000, 2)) ** 2).astype(np.int32)
    dense = rng.random((n, 40), np.float32)
    for format in ("csr", "coo"):
        x, y = (js.asarray(js.COO(p, rng.random(len(p)), (n, n)), format=format) for p in pairs)
        results = jax.jit(both_lists)(x, y, dense), jax.jit(js.matmul)(x.T, dense[:, :2])
        for leaf in jax.tree.leaves(results):
            yield hashlib.sha256(np.asarray(leaf).tobytes()).hexdigest()[:8]
    A = js.asarray(grid(200, np.float32))
    F = js.linalg.factorize(A, method="cholesky")
    for result in (F.solve(np.ones(len(A), np.float32)), F.selected_inverse().values):
        yield hashlib.sha256(np.asarray(result).tobytes()).hexdigest()[:8]


def small_operands():
    x, y = (convert(matrix(seed, entries=3000, shape=(700, 700)), "csr") for seed in (0, 1))
    return x + js.eye(700) * 4096, y, whole((700, 9), np.float32)


def assert_forms_agree(f):
    results, operands = [], small_operands()
    for kind in ("portable", "native", "accelerator"):
        with choice.override(kind):
            results.append(jax.tree.leaves(jax.jit(f)(*operands)))
    for reference, *others in zip(*results, strict=True):
        for other in others:
            if reference.dtype == np.float32:
                np.testing.assert_allclose(other, reference, rtol=1e-5, atol=1e-9)
            else:
                np.testing.assert_array_equal(other, reference)


@pytest.mark.slow
def test_kernels_for_graphs_and_networks_agree_with_their_references():
    assert_forms_agree(graphs_and_networks)


def test_every_kernel_agrees_with_its_reference(monkeypatch):
    bound, forms = set(), table._forms
    monkeypatch.setattr(table, "_forms", lambda k, *rest: bound.add(type(k)) or forms(k, *rest))
    jax.clear_caches()
    assert_forms_agree(everything)
    jax.jit(graphs_and_networks).lower(*small_operands())
    # test_factorizations.py holds both forms of the others to dense results.
    assert {k.__module__ for k in set(table.TABLE.values()) - bound} == {
        "jsparse._kernels.multifrontal",
        "jsparse._kernels.repivot",
    }


@each_format
def test_arbitrary_leaves_neither_crash_nor_hang(format):
    n = 6000
    source = sp.random_array((n, n), density=40_000 / n**2, rng=0, dtype=np.float32)
    x, dense = convert(source, format), whole((n, 9), np.float32)
    spoil_leaves(functools.partial(jax.jit(both_lists), dense=dense), x)


def test_arbitrary_leaves_in_a_large_transpose():
    x = convert(matrix(0, entries=700_000, shape=(50_000, 70_001)), "csr")
    spoil_leaves(jax.jit(lambda x, _: x.tocsc()), x)


def spoil_leaves(f, x):
    rng = np.random.default_rng(0)
    before = jax.tree.leaves(f(x, x))
    for trial in range(24):
        name = "indptr" if x.format != "coo" and trial % 2 else "indices"
        leaf = np.array(getattr(x, name))
        spots = rng.integers(0, len(leaf), [1, 30, len(leaf)][trial // 2 % 3])
        low, high = [(-(2**31), 2**31), (0, leaf.max()), (-2, 2), (2**31 - 2, 2**31)][trial // 6]
        leaf[spots] = rng.integers(low, high, leaf[spots].shape)
        y = replace(x, **{name: jnp.asarray(leaf)})
        jax.block_until_ready([f(x, y), f(y, x), f(y, y)])
    for old, new in zip(before, jax.tree.leaves(f(x, x)), strict=True):
        np.testing.assert_array_equal(old, new)
