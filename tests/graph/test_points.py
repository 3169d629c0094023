"""`knn_graph` and `radius_graph`, against all pairs in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.spatial

import jsparse as js
from jsparse._kernels.graph import near_points
from jsparse._kernels.products import terms
from tests.derivatives import check_two_derivatives
from tests.helpers import KERNELS, assert_allclose, assert_equal, assert_same, in_turn


def all_distances(x, queries=None, batch=None, box=np.inf, metric="euclidean"):
    """In float64, with infinity between points that may not be joined."""
    a, b = (np.asarray(y, float) for y in (x if queries is None else queries, x))
    if metric == "cosine":
        distances = scipy.spatial.distance.cdist(a, b, "cosine")
    else:
        gaps = abs(a[:, None] - b[None]) % np.asarray(box, float)
        distances = np.hypot.reduce(np.minimum(gaps, box - gaps), -1, initial=0)
    if batch is not None:
        of_x, of_rows = (batch, batch) if queries is None else batch
        distances[(of_rows[:, None] != of_x[None]) | (of_x[None] < 0)] = np.inf
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    return distances


def nearest(distances, k):
    ranks = distances.argsort(kind="stable").argsort()
    return (ranks < k) & np.isfinite(distances)


def assert_graph(graph, distances, edges, rtol=2e-6):
    found = js.io.to_scipy(graph).tocoo()
    assert graph.format == "csr" and graph.shape == edges.shape and edges.any()
    assert_equal(found.coords, edges.nonzero())
    assert_allclose(found.data, distances[edges], rtol=rtol)


def clouds_of(kind, n, dims):
    """Coordinates with few bits, so that distances that tie do so in any arithmetic."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 200, (n, dims))
    return np.float32(
        {
            "even": x,
            "ties": x % 3,
            "duplicates": np.where(rng.random((n, 1)) < 0.9, x[0], x),
            "far clusters": x % 16 + 2**20 * rng.integers(0, 3, (n, 1)),
            "a line": x[:, :1] % 2 + np.arange(n)[:, None] * np.ones(dims),
        }[kind]
    )


@pytest.mark.parametrize("dims", [1, 2, 3, 4, 11])
@pytest.mark.parametrize("kind", ["even", "ties", "duplicates", "far clusters", "a line"])
def test_hard_clouds(kind, dims):
    x = clouds_of(kind, 1300, dims)
    distances = scipy.spatial.distance.cdist(x, x) + np.diag(np.full(len(x), np.inf))
    k = 70 if dims == 2 else 5
    assert_graph(js.graph.knn_graph(x, k), distances, nearest(distances, k))
    r = np.float32(np.quantile(distances, 0.01))
    assert_graph(js.graph.radius_graph(x, r), distances, np.float32(distances) <= r)


_rng = np.random.default_rng(1)
IDS, QUERY_IDS = _rng.choice([-1, 0, 7, 7, 7, 2**30], 150), _rng.choice([-3, 0, 5, 7], 40)
IDS[0] = 5  # A cloud of one point.
OPTIONS = {
    "plain": lambda dims: {},
    "queries": lambda dims: {"queries": _rng.random((40, dims), np.float32)},
    "batch": lambda dims: {"batch": IDS},
    "box": lambda dims: {"box": np.resize(np.float32([0.5, np.inf, 1.25]), dims)},
    "cosine": lambda dims: {"metric": "cosine"},
    "all": lambda dims: {
        "queries": 3 * _rng.random((40, dims), np.float32) - 1,
        "batch": (IDS, QUERY_IDS),
        "box": np.float32(1),
    },
}
OPTIONS = {(name, dims): make(dims) for name, make in OPTIONS.items() for dims in (3, 9)}


@pytest.mark.parametrize("case", OPTIONS, ids=str)
def test_options(case, kernels, monkeypatch):
    monkeypatch.setattr(near_points, "CHUNK", 5000)
    monkeypatch.setattr(terms, "CHUNK", 1000)
    x, options = np.random.default_rng(0).random((150, case[1]), np.float32), dict(OPTIONS[case])
    distances = all_distances(x, **options)
    r = np.quantile(distances[np.isfinite(distances)], 0.1001)
    room = (distances <= r).sum() + 5
    metric = options.pop("metric", "euclidean")
    if case[0] == "batch":
        x[IDS < 0] = np.nan

    @jax.jit
    def both(x, r, options):
        within = js.graph.radius_graph(x, r, capacity=room, metric=metric, **options)
        return js.graph.knn_graph(x, 4, metric=metric, **options), within

    knn, within = both(x, r, options)
    assert knn.capacity == 4 * len(distances)
    assert_graph(knn, distances, nearest(distances, 4), rtol=1e-4)
    assert_graph(within, distances, distances <= r, rtol=1e-4)
    with pytest.raises(js.CapacityError) as overflow:
        both(x, 1e9, options)[1].check()
    assert overflow.value.needed == np.isfinite(distances).sum()


@in_turn(
    3,
    change=[
        lambda x: (np.float32(1e20 * x), 1e20),
        lambda x: (np.float32(1e-25 * x), 1e-25),
        lambda x: (5_400_000 + x / 1000, 1e-3),
        lambda x: (jnp.asarray(2**30 + x), 1),
        lambda x: (np.float32([*x[:-1], [3e38, 0]]), 1),
    ]
    * 2,
    kernels=["native"] * 5 + ["portable"] * 5,
)
def test_points_in_any_unit_and_far_from_the_origin(change, kernels):
    points, unit = change(np.random.default_rng(0).integers(0, 999, (20, 2)))
    exact = np.asarray(points, np.float64)
    distances = scipy.spatial.distance_matrix(exact, exact)[:-1]
    knn = js.graph.knn_graph(points, 3).todense()[:-1]
    assert_allclose(knn, distances * (distances.argsort().argsort() <= 3), rtol=1e-6)
    within = js.graph.radius_graph(points, 300 * unit, capacity=200).todense()[:-1]
    assert_allclose(within, distances * (distances <= 300 * unit), rtol=1e-6)


@pytest.mark.parametrize("dims", [2, 8])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_doubles_whose_squares_do_not_fit(unit, dims, x64):
    x = np.random.default_rng(0).random((200, dims))
    x[::2] *= unit
    distances = all_distances(x)
    knn = js.graph.knn_graph(x, 3)
    assert_allclose(np.sort(knn.values.reshape(-1, 3)), np.sort(distances)[:, :3], rtol=1e-14)
    r = min(unit, 1) / 2
    assert_graph(js.graph.radius_graph(x, r), distances, distances <= r, rtol=1e-14)


def test_integers_that_no_double_holds(x64):
    times = 2**62 + np.array([[0], [1], [5], [2048], [7]])
    assert js.graph.knn_graph(times, 1).values.tolist() == [1, 1, 2, 2041, 2]


def test_nan_shows_and_infinity_is_far(kernels):
    x = np.float32([[0], [1], [np.nan], [3], [np.inf]])
    knn, within = js.graph.knn_graph(x, 2), js.graph.radius_graph(x, 1.0)
    assert knn.indices.tolist() == [1, 2, 0, 2, 0, 1, 1, 2, 0, 2]
    assert within.indices.tolist() == [1, 2, 0, 2, 0, 1, 3, 4, 2, 2]
    for graph in (knn, within):
        assert_equal(np.isnan(graph.values), (np.stack(graph.coords) == 2).any(0))


def test_cosine_in_any_unit_and_of_zero():
    x = np.float32([[3e30, 4e30], [4e-30, 3e-30], [0, 0], [-3, -4]])
    expected = [[0, 0.04, 1, 2], [0.04, 0, 1, 1.96], [1, 1, 0, 1], [2, 1.96, 1, 0]]
    assert_same(js.graph.knn_graph(x, 3, metric="cosine"), np.float32(expected))
    gradient = jax.grad(lambda x: js.graph.knn_graph(x, 3, metric="cosine").sum())(x)
    assert np.isfinite(gradient).all()


def test_derivatives_in_points_queries_and_box(x64):
    x, queries = np.random.default_rng(0).random((2, 12, 2))
    ids = np.int32([0] * 5 + [1] * 5 + [-1] * 2)

    @jax.jit
    def lengths(x, queries, box):
        options = {"queries": queries, "batch": (ids, ids)}
        periodic = js.graph.radius_graph(x, 0.3, box=box, capacity=50, **options)
        return periodic.values, js.graph.knn_graph(x, 2, metric="cosine", **options).values

    check_two_derivatives(lengths, x, queries, np.array([0.7, 0.9]))


def test_twins_and_padding_have_no_gradient():
    x, ids = jnp.array([[0.0], [0.0], [2.0], [np.nan]]), np.int32([0, 0, 0, -1])
    gradient = jax.grad(lambda x: js.graph.knn_graph(x, 1, batch=ids).sum())(x)
    assert gradient.ravel().tolist() == [-1, 0, 1, 0]


@in_turn(1, kernels=KERNELS)
def test_nothing_to_find(kernels):
    x = np.ones((3, 2), np.float32)
    graphs = [
        js.graph.knn_graph(x, 0),
        js.graph.knn_graph(x[:0], 0),
        js.graph.knn_graph(x, 3, queries=x[:0]),
        js.graph.radius_graph(x[:0], 1.0, queries=x),
        js.graph.radius_graph(x, 1.0, batch=[-1, -1, -1]),
    ]
    assert_same(graphs, [np.zeros(s, np.float32) for s in [(3, 3), (0, 0), (0, 3), (3, 0), (3, 3)]])
    assert js.graph.radius_graph(x, 0.0).nnz == js.graph.radius_graph(x[:, :0], 0.0).nnz == 6


def test_batch_axes_broadcast_and_auto_jit_finds_the_capacity():
    x = np.random.default_rng(0).random((2, 30, 2), np.float32)
    graphs = js.auto_jit(lambda x: js.graph.radius_graph(x, 0.3, queries=x[0, :9]))(x)
    for graph, points in zip(js.unbatch(graphs), x, strict=True):
        distances = all_distances(points, x[0, :9])
        assert_graph(graph, distances, distances <= 0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": np.ones((2, 3))}, "2 coordinates"),
        ({"batch": [0, 1]}, "each of 4 points"),
        ({"batch": [0] * 4, "queries": np.ones((4, 2))}, "a pair"),
        ({"box": [1, 2, 3]}, "each of 2 axes"),
        ({"box": 0}, "positive"),
        ({"box": 1, "metric": "cosine"}, "no period"),
        ({"metric": "manhattan"}, "'euclidean' or 'cosine'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        js.graph.knn_graph(np.ones((4, 2)), 1, **options)


def test_a_bad_traced_box_or_radius_fails():
    graph = jax.jit(lambda r, box: js.graph.radius_graph(jnp.eye(3), r, box=box, capacity=9))
    assert graph(1.0, 5.0).ok
    for bad in [(np.nan, 5.0), (1.0, -5.0)]:
        with pytest.raises(ValueError, match="radius is NaN, or whose box is not positive"):
            graph(*bad).check()
