"""What the contract suite does not cover of `js.nn`, and agreement with PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import assert_allclose, assert_same, each_format, in_turn, make, random_dense

TABLE = random_dense((6, 3), density=1)
IDS, INDPTR = np.array([1, 4, 4, 0, 5, 5, 2]), np.array([0, 3, 3, 4, 6, 7])


@each_format
def test_softmax_edge_cases(format):
    x = js.asarray(
        js.COO([[0, 0], [0, 2], [2, 1], [2, 2]], [0.0, 0.0, 3e38, -3e38], (3, 3)), format=format
    )
    assert_same(js.nn.softmax(x), [[0.5, 0, 0.5], [0, 0, 0], [0, 1, 0]])
    for capacity in (0, 3):
        assert js.nn.softmax(js.zeros((2, 2), format=format, capacity=capacity)).nnz == 0


@pytest.mark.slow
def test_softmax_along_a_batch_axis_and_a_huge_one():
    x, dense = make("batched")
    assert_same(
        js.nn.softmax(x, 0), np.where(dense != 0, jax.nn.softmax(dense, 0, where=dense != 0), 0)
    )
    assert js.nn.softmax(
        js.COO([[5, 0], [5, 9], [2**30, 1]], [1.0, 1.0, 7.0], (2**31 - 1,) * 2)
    ).values.tolist() == [0.5, 0.5, 1]


def test_dropout():
    x = js.eye(10_000, capacity=10_009)
    y = jax.jit(js.nn.dropout)(jax.random.key(0), x, 0.75)
    assert set(y.values.tolist()) == {0, 4} and y.nnz == x.nnz
    assert abs(y.sum() / 10_000 - 1) < 0.07  # Four standard deviations.


@pytest.mark.parametrize("tail", [(2,), (2, 3)])
@pytest.mark.parametrize("reduce", ["sum", "min"])
def test_aggregate_with_heads(tail, reduce):
    edges, x = random_dense((5, 4, *tail), 1, sparse_ndim=2), random_dense((4, 2, 3), 2, 1)
    edges[3] = 0
    terms = edges.reshape(5, 4, 2, -1) * x
    expected = (
        terms.sum(1)
        if reduce == "sum"
        else np.nan_to_num(terms.min(1, where=terms != 0, initial=np.inf), posinf=0)
    )
    assert_same(js.nn.aggregate(js.asarray(edges, sparse_ndim=2), x, reduce=reduce), expected)


@pytest.mark.parametrize("mask_shape", [(5, 7), (4, 5, 7), (2, 1, 5, 7)])
def test_attention_matches_jax(mask_shape):
    q, k, v = (
        random_dense(shape, i, 1)
        for i, shape in enumerate([(2, 5, 4, 3), (2, 7, 2, 3), (2, 7, 2, 3)])
    )
    mask = random_dense(mask_shape) != 0
    mask[..., 0], mask[..., 3, :] = True, False
    with jax.numpy_rank_promotion("allow"):
        expected = jax.nn.dot_product_attention(q, k, v, mask=mask, scale=3.0).at[:, 3].set(0)
    assert_same(js.nn.attention(q, k, v, js.asarray(mask), scale=3.0), expected)
    assert np.isfinite(js.nn.attention(q, k, v, js.asarray(mask), scale=1e9)).all()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag_matches_torch(mode):
    torch = pytest.importorskip("torch")
    weights, cotangent = (
        random_dense((7,), density=1) if mode == "sum" else None,
        random_dense((5, 3), 3, 1),
    )
    table, factors = (
        None if x is None else torch.tensor(x, requires_grad=True) for x in (TABLE, weights)
    )
    expected = torch.nn.functional.embedding_bag(
        torch.tensor(IDS),
        table,
        torch.tensor(INDPTR),
        mode=mode,
        per_sample_weights=factors,
        include_last_offset=True,
        padding_idx=5,
    )
    expected.backward(torch.tensor(cotangent))
    for ours in (TABLE, js.nn.active_rows(TABLE, IDS, capacity=7)):
        out, pull_back = js.vjp(
            lambda t, w: js.nn.embedding_bag(
                t, IDS, indptr=INDPTR, weights=w, mode=mode, padding_idx=-1
            ),
            ours,
            weights,
        )
        d_table, d_weights = pull_back(cotangent)
        assert_same([out, d_table], [expected.detach().numpy(), table.grad.numpy()])
        if mode == "sum":
            assert_same(d_weights, factors.grad.numpy())


def test_embedding_and_softmax_match_torch():
    torch = pytest.importorskip("torch")
    table = torch.tensor(TABLE, requires_grad=True)
    (torch.nn.functional.embedding(torch.tensor(IDS), table, padding_idx=4) ** 2).sum().backward()
    assert_same(
        jax.grad(lambda t: (js.nn.embedding(t, IDS, padding_idx=4) ** 2).sum())(TABLE),
        table.grad.numpy(),
    )
    x, dense = make("csr")
    source = torch.tensor(dense, requires_grad=True)
    expected = torch.sparse.softmax(source.to_sparse(), 1).to_dense()
    (expected**2).sum().backward()
    assert_same(
        [js.nn.softmax(x), js.grad(lambda x: (js.nn.softmax(x) ** 2).sum())(x)],
        [expected.detach().numpy(), source.grad.numpy()],
    )


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("bad", [-1, 7])
def test_a_traced_bad_id_spoils_only_its_bag(mode, bad):
    ids = np.array([[1, bad], [2, 2]])
    f = jax.jit(lambda t, ids: js.nn.embedding_bag(t, ids, mode=mode))
    assert_same(
        f(TABLE, ids),
        np.stack([np.full(3, np.nan), TABLE[2] * (2 if mode == "sum" else 1)]).astype(np.float32),
        equal_nan=True,
    )
    assert np.flatnonzero(jax.grad(lambda t: f(t, ids).sum())(TABLE)[:, 0]).tolist() == [2]
    rows = jax.jit(js.nn.active_rows)(TABLE, ids)
    assert rows.capacity == 4 and not rows.ok and np.isnan(js.nn.embedding(rows, [2])).all()


def test_traced_indptr_that_decreases():
    assert np.isnan(
        jax.jit(lambda p: js.nn.embedding_bag(TABLE, IDS, indptr=p))(np.array([0, 4, 2]))
    ).all()


@in_turn(1, mode=["mean", "sum", "max"], kernels=["native", "portable", "native"])
def test_the_padding_of_a_sample_is_an_id(mode, kernels):
    ids = js.graph.sample_neighbors(jax.random.key(0), js.eye(6, k=1), [0, 3, 5], 2).indices
    assert ids.tolist() == [1, 4, 6, 6, 6, 6]
    rows = js.nn.active_rows(TABLE, ids)
    assert rows.indices.ravel().tolist() == [1, 4]

    def look_up(table, ids):
        bags = js.nn.embedding_bag(table, ids.reshape(2, 3), mode=mode, padding_idx=6)
        return js.nn.embedding(table, ids, padding_idx=6), bags

    @jax.jit
    def gradient(ids):
        rows = js.nn.active_rows(TABLE, ids)
        return js.grad(lambda table: look_up(table, ids)[0].sum())(rows)

    padded = np.vstack([TABLE, 0 * TABLE[:1]])
    bags = np.stack([getattr(TABLE[[1, 4]], mode)(0), padded[6]])
    for table in (TABLE, rows):
        assert_same(look_up(table, ids), [padded[ids], bags])
    assert_same(gradient(ids), np.float32(np.isin(np.indices(TABLE.shape)[0], [1, 4])))


@in_turn(1, kernels=["native", "accelerator"], format=["csc", "coo"])
def test_long_sums(kernels, format):
    n = 2**15
    features = np.full((n, 2), 100.1, np.float32)
    row = js.asarray(np.ones((1, n), np.float32), format=format)
    grid = js.COO(np.indices((1, n)).reshape(2, n).T, features, (1, 2 * n, 2))

    @jax.jit
    def means(features, row, grid):
        keys = features[:, None]
        return [
            js.nn.aggregate(row, features, reduce="mean"),
            js.nn.aggregate(row, features[:, 0]) / n,
            js.nn.embedding_bag(features, jnp.arange(n), mode="mean"),
            js.nn.batch_norm(grid, np.zeros(2), np.ones(2), training=True, momentum=0)[1],
            js.nn.avg_pool(grid, n).values[0],
            js.nn.voxelize(0 * features, features, 1, (2, 2))[0].values[0],
            js.nn.attention(0 * keys[:1], keys, keys, row),
        ]

    for mean in means(features, row, grid):
        assert_allclose(mean, 100.1, rtol=2e-6)


@pytest.mark.slow
def test_long_rows_of_blocks(cpu_kernels):
    n = 2**16
    scores = np.float32(np.arange(n) == 0)[None] + 1
    blocks = js.asarray(scores).tobsr((1, 2))
    assert_allclose(js.nn.softmax(blocks).values[0, 0, 0], np.e / (np.e + n - 1), rtol=2e-6)
    keys = np.full((n, 1, 2), 100.1, np.float32)
    assert_allclose(js.nn.attention(0 * keys[:1], keys, keys, blocks), 100.1, rtol=4e-6)


def test_no_temporary_of_ids_by_width(cpu_kernels):
    table, ids = (
        jax.ShapeDtypeStruct((1000, 256), np.float32),
        jax.ShapeDtypeStruct((100, 1000), np.int32),
    )
    for mode in ("sum", "mean", "max"):
        f = jax.jit(
            jax.value_and_grad(
                lambda t, i, mode=mode: (js.nn.embedding_bag(t, i, mode=mode) ** 2).sum()
            )
        )
        assert (
            f.lower(table, ids).compile().memory_analysis().temp_size_in_bytes
            < 100_000 * 256 * 4 / 10
        )


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (lambda: js.nn.embedding_bag(TABLE, [[0, 6]]), IndexError, "ids has 6"),
        (
            lambda: js.nn.embedding_bag(TABLE, IDS, indptr=[0, 4, 2]),
            ValueError,
            "indptr must not decrease",
        ),
        (lambda: js.nn.embedding_bag(TABLE, IDS, mode="median"), ValueError, "mode.*'median'"),
        (lambda: js.nn.embedding_bag(TABLE, IDS, weights=[1.0]), ValueError, "weights"),
        (lambda: js.nn.embedding(TABLE, IDS, padding_idx=7), IndexError, "padding_idx=7"),
        (lambda: js.nn.embedding(TABLE, [6], padding_idx=0), IndexError, "ids has 6"),
        (lambda: js.nn.active_rows(TABLE, [7]), IndexError, "ids has 7"),
        (lambda: js.nn.active_rows(TABLE, [-1]), IndexError, "ids has -1"),
        (lambda: js.nn.active_rows(TABLE, IDS, capacity=2), js.CapacityError, "needs 5"),
        (lambda: js.nn.aggregate(js.eye(6), TABLE, reduce="any"), ValueError, "reduce.*'any'"),
        (lambda: js.nn.aggregate(js.eye(5), TABLE), ValueError, r"start with \(5,\)"),
        (
            lambda: js.nn.attention(*[jnp.ones((3, 1, 2))] * 3, js.eye(4)),
            ValueError,
            r"mask must have shape \(3, 3\)",
        ),
        (lambda: js.nn.dropout(jax.random.key(0), js.eye(2), 1.5), ValueError, "rate"),
    ],
)
def test_bad_input(op, error, message):
    with pytest.raises(error, match=message):
        op()
