"""The kernels that make a pattern, at sizes that use threads and vectors, against SciPy."""

import operator

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from tests.helpers import FORMATS, assert_equal, random_dense, slow
from tests.kernels.large import M, N, assert_matches, convert, matrix, whole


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


@pytest.mark.parametrize("offsets", [range(-2, 3), range(-20, 21)], ids=["short", "long"])
def test_columns_of_banded_rows(offsets):
    n = 20_000
    a = sp.diags_array(
        [k % 3 + 1.0 for k in offsets], offsets=offsets, shape=(n, n), dtype=np.float32
    ).tocsr()
    x = js.asarray(a, capacity=a.nnz + 5)
    for key in (np.s_[:, :9000], np.s_[3:-5, 9000:], np.s_[:, 7000:7003]):
        assert_matches(x[key], a[key])
    assert not jax.jit(lambda x: js.split(x, [9000], 1, capacity=1000)[0])(x).ok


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
