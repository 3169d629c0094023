"""`js.graph` and products in semirings, beside SciPy and NetworkX."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import csgraph

import jsparse as js
from tests.helpers import (
    FORMATS,
    KERNELS,
    assert_allclose,
    assert_equal,
    assert_same,
    each_format,
    eager_and_jit,
    failed,
    in_turn,
    random_dense,
    with_nan_padding,
)

N, KEY = 60, jax.random.key(0)


def graph(format="csr", seed=0, edges=110):
    """With self-loops, stored zeros and isolated nodes, at one capacity for all."""
    rng = np.random.default_rng(seed)
    cells = np.unique(rng.integers(0, N - 5, (edges, 2), np.int32), axis=0)
    cells[:3, 1] = cells[:3, 0]
    cells = np.unique(cells, axis=0)
    weights = rng.permutation(len(cells)).astype(np.float32) * (np.arange(len(cells)) % 9 != 4)
    source = sp.coo_array((weights, cells.T), (N, N)).tocsr()
    return with_nan_padding(js.asarray(source, format=format, capacity=420)), source


def graphs(format):
    return [graph(format, seed, edges) for seed, edges in enumerate([110, 50, 420, 0])]


def unweighted(source):
    return sp.csr_array((np.ones(source.nnz), source.indices, source.indptr), source.shape)


@pytest.mark.parametrize("connection", ["weak", "strong"])
@in_turn(1, format=FORMATS, kernels=KERNELS)
def test_components(format, connection, kernels):
    find = jax.jit(lambda A: js.graph.connected_components(A, connection=connection))
    for A, source in graphs(format):
        count, labels = csgraph.connected_components(source, connection=connection)
        firsts = np.unique(labels, return_index=True)[1]
        assert_same(find(A), [count, np.argsort(np.argsort(firsts))[labels]], dtypes=False)
    assert find(failed(A))[0] == -1


@pytest.mark.parametrize("directed", [True, False])
@in_turn(1, format=FORMATS, kernels=KERNELS)
def test_searches(format, directed, kernels):
    sources = np.int32([0, 7, N - 1])

    @jax.jit
    def search(A, sources):
        paths = js.graph.shortest_path(A, sources, directed=directed, return_predecessors=True)
        ones = js.graph.shortest_path(
            A.with_values(jnp.ones(A.capacity)), sources, directed=directed
        )
        return (
            jax.vmap(lambda s: js.graph.breadth_first(A, s, directed=directed))(sources),
            paths,
            ones,
        )

    for A, source in graphs(format):
        (levels, before), (distances, parents), ones = jax.device_get(search(A, sources))
        hops = csgraph.dijkstra(source, directed, sources, unweighted=True)
        assert_same([distances, ones], [csgraph.dijkstra(source, directed, sources), hops])
        assert (levels == np.where(np.isinf(hops), -1, hops)).all()
        lengths = csgraph.csgraph_to_dense(source, np.inf)
        lengths = lengths if directed else np.minimum(lengths, lengths.T)
        assert ((before >= 0) == (levels > 0)).all() and ((parents >= 0) == (levels > 0)).all()
        for s, j in np.argwhere(levels > 0):
            assert (
                before[s, j]
                == np.flatnonzero((levels[s] == levels[s, j] - 1) & (lengths[:, j] < np.inf))[0]
            )
            assert distances[s, parents[s, j]] + lengths[parents[s, j], j] == distances[s, j]
    (levels, _), (distances, _), _ = search(A, sources + 1)
    assert (levels[2] == -1).all() and np.isnan(distances[2]).all() and distances[0, 1] == 0


@pytest.mark.slow
def test_negative_weights_and_gradients(kernels):
    A, source = graph(edges=300)
    potential = np.random.default_rng(0).integers(0, 200, N).astype(np.float32)
    entries = source.tocoo()
    source.data += potential[entries.row] - potential[entries.col]
    A = js.asarray(source)
    distances, parents = js.graph.shortest_path(A, 0, return_predecessors=True)
    assert_same(distances, csgraph.bellman_ford(source, indices=0))
    expected, j = np.zeros((N, N), np.float32), 30
    while j:
        expected[parents[j], j], j = 1, int(parents[j])
    assert_same(js.grad(lambda A: js.graph.shortest_path(A, 0)[30])(A), expected)
    for bad in (-abs(A), A.with_values(A.values.at[5].set(np.nan))):
        assert np.isnan(jax.jit(lambda A: js.graph.shortest_path(A, 0))(bad)).all()
        with pytest.raises(ValueError, match="negative cycle"):
            js.graph.shortest_path(bad, 0)


def test_rounding_neither_makes_nor_hides_a_negative_cycle(cpu_kernels):
    A = js.COO([[0, 1], [1, 2], [2, 1]], np.float32([0.1, 2, -2]), (3, 3))
    assert_same(js.graph.shortest_path(A, 0), [0, 0.1, 2.1])
    rng = np.random.default_rng(0)
    lead, loop = np.float32(rng.random((2, 200)) * 10.0 ** rng.integers(-20, 20, (2, 200)))
    search = jax.jit(jax.vmap(lambda w: js.graph.shortest_path(A.with_values(w), 0)))
    expected = np.stack([0 * lead, lead, lead + loop], 1)
    assert_allclose(search(np.stack([lead, loop, -loop], 1)), expected, rtol=2e-7)
    # The least that a cycle can be negative, far from the source.
    barely = np.stack([1e5 * loop, loop, -np.nextafter(loop, np.inf)], 1)
    assert np.isnan(search(barely)).all()


@pytest.mark.parametrize("back_edge", [False, True])
def test_negative_weights_on_a_long_chain(back_edge):
    """Passes in the order of a queue would improve each node once for every node before it."""
    n = 400_000
    chain = np.arange(2, n)
    starts = [np.zeros(n - 1, int), chain, [1]]
    ends = [np.arange(1, n), chain - 1, [n - 1 if back_edge else 0]]
    weights = np.concatenate([np.zeros(n - 1), -np.ones(n - 2), [n]], dtype=np.float32)
    edges = slice(None if back_edge else -1)
    cells = np.concatenate(starts)[edges], np.concatenate(ends)[edges]
    A = js.asarray(sp.csr_array((weights[edges], cells), (n, n)))
    assert_equal(js.graph.shortest_path(A, 0), [0, *range(2 - n, 1)])


ON_EDGES = {
    "components": js.graph.connected_components,
    "shortest_path": lambda A: js.graph.shortest_path(A, 0),
    "breadth_first": lambda A: js.graph.breadth_first(A, 0, directed=False),
    "tree": js.graph.minimum_spanning_tree,
    "order": js.graph.reverse_cuthill_mckee,
    "sample": lambda A: js.graph.sample_neighbors(KEY, A, np.arange(6), 1),
}


@in_turn(2, name=ON_EDGES)
def test_the_zeros_of_blocks_are_no_edges(name):
    dense = np.diag(np.float32([1, 2, 0, 4, 5]), 1)
    blocks = js.asarray(sp.bsr_array(dense, blocksize=(2, 2)), format="bsr")
    expected = ON_EDGES[name](js.asarray(dense, format="csr"))
    assert_same(ON_EDGES[name](blocks), expected)
    assert_same(jax.jit(ON_EDGES[name])(blocks), expected)
    if name == "shortest_path":
        gradient = js.grad(lambda A: js.graph.shortest_path(A, 0)[2])(blocks)
        assert_same(gradient, np.diag(np.float32([1, 1, 0, 0, 0]), 1))


def scalings(A):
    kinds = [js.graph.normalize(A, kind=kind).values for kind in ("row", "column", "symmetric")]
    return js.graph.pagerank(A), js.graph.laplacian(A, normed=True).values, *kinds


def test_the_unit_of_the_weights_does_not_matter():
    dense = np.float32([[0, 1, 0.5, 1], [0.5, 0, 1, 0], [1, 1, 0, 0.75], [0.5, 0, 1, 0]])
    A = js.asarray(dense, format="csr")

    @jax.jit
    def with_gradient(values):
        def score(values):
            results = scalings(A.with_values(values))
            return sum(x[1] for x in results), results

        return jax.grad(score, has_aux=True)(values)

    gradient, results = with_gradient(A.values)
    assert_same(results[0], [*nx.pagerank(nx.DiGraph(dense), tol=1e-12).values()])
    assert_same(results[2], (dense / dense.sum(1, keepdims=True))[dense != 0])
    for unit in np.float32([3e38, 1e30, 1e-30, 3e-38]):
        scaled_gradient, scaled = with_gradient(A.values * unit)
        assert_same(scaled, results)
        if 1e-31 < unit < 1e31:  # Beyond that, the gradient itself is out of range.
            assert_same(scaled_gradient * unit, gradient)
    row_units = np.repeat(np.float32([3e38, 1, 1e-37, 1e20]), np.diff(A.indptr))
    _, mixed = with_gradient(A.values * row_units)
    assert_same([mixed[0], mixed[2]], [results[0], results[2]])


def test_a_hub_loses_no_precision(cpu_kernels):
    leaves, alpha = 30_000, 0.85
    spokes = sp.csr_array((np.full(leaves, 0.1, "f4"), np.arange(1, leaves + 1), [0, leaves]))
    spokes.resize(leaves + 1, leaves + 1)
    A = js.asarray(spokes + spokes.T)
    ranks, normed, row, column, symmetric = jax.jit(scalings)(A)
    assert_allclose(ranks[0], (alpha + (1 - alpha) / (leaves + 1)) / (1 + alpha), rtol=4e-6)
    found = [-normed[1] * leaves**0.5, row[0] * leaves, column[leaves] * leaves]
    assert_allclose([*found, symmetric[0] * leaves**0.5], 1, rtol=1e-6)


@eager_and_jit
def test_normalize_keeps_the_pattern_of_a_stack(wrap):
    dense = np.zeros((50, 100, 100), np.float32)
    dense[0, np.arange(100) // 2, np.arange(100)] = np.arange(1, 101)
    dense[1:, 3, 4] = 2
    A = js.asarray(dense)
    normalized = wrap(js.graph.normalize)(A)
    assert (normalized.capacity, normalized.batch_shape) == (149, ())
    assert_equal(normalized.indices, A.indices)
    sums = dense.sum(1, keepdims=True) * dense.sum(2, keepdims=True)
    assert_same(normalized, dense / np.sqrt(np.maximum(sums, 1)))


@in_turn(0, shape=[(4, 4), (3, 4, 4), (4, 4)], batched=[False, False, True])
def test_normalize_keeps_dense_and_batch_axes(shape, batched):
    dense = abs(random_dense(shape, density=1))
    A = js.batch([*map(js.asarray, dense)]) if batched else js.asarray(dense, sparse_ndim=1)
    normalized = js.graph.normalize(A, kind="column")
    assert jax.tree.structure(normalized) == jax.tree.structure(A)
    assert_same(normalized, dense / dense.sum(-2, keepdims=True))


@in_turn(1, format=FORMATS, kernels=KERNELS)
def test_spanning_tree_and_ordering(format, kernels):
    both = jax.jit(
        lambda A: (
            js.graph.minimum_spanning_tree(A.with_values(A.values - 20)),
            js.graph.reverse_cuthill_mckee(A),
        )
    )
    for A, source in graphs(format):
        tree, order = both(A)
        source.data += 1  # SciPy drops the edges of weight 0 from its tree.
        expected = csgraph.minimum_spanning_tree(source)
        assert (tree.nnz, tree.sum()) == (expected.nnz, expected.sum() - 21 * expected.nnz)
        assert csgraph.connected_components(js.io.to_scipy(tree))[0] == N - tree.nnz
        assert sorted(order.tolist()) == list(range(N))
    shuffle = np.random.default_rng(0).permutation(N)
    band = sp.csr_array(sp.diags_array([1.0, 1.0], offsets=[1, 2], shape=(N, N)))[shuffle][
        :, shuffle
    ]
    order = np.asarray(both(js.asarray(band, format=format, capacity=420))[1])
    assert abs(np.subtract(*band[order][:, order].nonzero())).max() == 2


@each_format
def test_laplacians_and_scaling(format):
    A, source = graph(format)
    dense = source.toarray()
    for normed in (False, True):
        expected = csgraph.laplacian(source, normed).toarray()
        assert_same(js.graph.laplacian(A, normed=normed), expected)
    rows, columns = (
        np.divide(1, s, out=0 * s, where=s != 0) for s in (dense.sum(1)[:, None], dense.sum(0))
    )
    for kind, scale in [("row", rows), ("column", columns), ("symmetric", np.sqrt(rows * columns))]:
        assert_same(js.graph.normalize(A, kind=kind), dense * scale)
    assert np.isfinite(js.grad(lambda A: js.graph.normalize(A).sum())(A).values).all()


@each_format
def test_pagerank(format, x64):
    A, source = graph(format)
    A, personal = A.astype(float), np.arange(N) % 3.0
    expected = nx.pagerank(
        nx.DiGraph(source), personalization=dict(enumerate(personal)), tol=1e-15, max_iter=999
    )
    assert_same(
        js.graph.pagerank(A, personalization=personal), [*expected.values()], tolerance=1e-11
    )

    def score(ranks):
        return jnp.sin(jnp.arange(N)) @ ranks

    def by_dense(A, p):
        sums = (weights := A.todense()).sum(1, keepdims=True)
        chances = jnp.where(sums == 0, p[None] / p.sum(), weights / jnp.where(sums == 0, 1, sums))
        return score(jnp.linalg.solve(jnp.eye(N) - 0.85 * chances.T, 0.15 * p / p.sum()))

    ours = jax.jit(js.grad(lambda A, p: score(js.graph.pagerank(A, personalization=p)), (0, 1)))
    A = js.eliminate_zeros(A)
    assert_same(ours(A, personal), jax.jit(js.grad(by_dense, (0, 1)))(A, personal), tolerance=1e-10)
    for matrix, options in [(-A, {}), (A, {"maxiter": 4}), (A, {"personalization": 0 * personal})]:
        with pytest.raises(ValueError, match="no result"):
            js.graph.pagerank(matrix, **options)


@pytest.mark.slow
def test_no_nodes(kernels):
    A = js.zeros((0, 0), format="csr")
    assert js.graph.connected_components(A, connection="strong")[0] == 0
    assert js.graph.shortest_path(A, np.zeros(0, int)).shape == (0, 0)
    assert js.graph.pagerank(A).shape == js.graph.reverse_cuthill_mckee(A).shape == (0,)
    assert js.graph.minimum_spanning_tree(A).shape == js.graph.laplacian(A).shape == (0, 0)


def test_samples_are_uniform_subsets(kernels):
    A = js.asarray(np.float32([[1, 2, 3, 4, 5], [0, 6, 0, 0, 0]]), format="csr")
    draw = jax.jit(lambda nodes: js.graph.sample_neighbors(KEY, A, nodes, 2))
    sample = draw(np.int32([1, 2, *[0] * 10_000]))
    assert (sample.capacity, sample.indptr[:4].tolist()) == (20_004, [0, 1, 1, 3])
    dense = np.asarray(sample.todense())
    assert dense[0, 1] == 6 and ((dense[2:] == 0) | (dense[2:] == np.arange(1, 6)[None])).all()
    _, counts = np.unique(dense[2:], axis=0, return_counts=True)
    assert len(counts) == 10 and abs(counts - 1000).max() < 120  # Four standard deviations.
    assert not draw(np.int32([3, *[0] * 10_001])).ok


@each_format
@pytest.mark.slow
def test_subgraph(format):
    (A, source), nodes = graph(format, edges=300), np.int32([5, N, 9, 5, *range(20, 50)])
    expected = np.pad(source.toarray(), (0, 1))[nodes][:, nodes]
    assert_same([js.graph.subgraph(A, nodes), jax.jit(js.graph.subgraph)(A, nodes)], [expected] * 2)
    assert not jax.jit(js.graph.subgraph)(A, nodes - 6).ok


@in_turn(
    2,
    semiring=["min_plus", "or_and", "max_plus", "max_times"],
    format=FORMATS,
    kernels=["native", *KERNELS],
)
def test_semirings(format, semiring, kernels):
    a, b, x = (
        abs(random_dense((6, 7), 0, 0.3)),
        random_dense((7, 5), 1) ** 2,
        random_dense((7, 5), 2, 1),
    )
    zero = {"min_plus": np.inf, "max_plus": -np.inf}.get(semiring, 0)

    def expected(a, b):
        a, b = (jnp.where(y == 0, zero, y) for y in (a, b))
        terms = a[..., None] + b[None] if "plus" in semiring else a[..., None] * b[None]
        return (terms != 0).any(1) if semiring == "or_and" else getattr(terms, semiring[:3])(1)

    def product(a, b, **options):
        return js.matmul(a, b, semiring=semiring, **options)

    def finite(y):
        return jnp.where(jnp.isinf(y), 0, y).astype(y.dtype)

    A, B = (with_nan_padding(js.asarray(y, format=format, capacity=30)) for y in (a, b))
    ours = jax.jit(
        lambda A, B: [
            product(A, x),
            product(A, x[:, 0]),
            product(x.T, A.T),
            product(A, B, capacity=30),
        ]
    )
    full = expected(a, x)
    assert_same(ours(A, B), [full, full[:, 0], full.T, finite(expected(a, b))])
    if "plus" in semiring:
        gradient = js.grad(lambda A: finite(product(A, x)).sum() + product(A, B).sum())(A)
        assert_same(
            gradient, jax.grad(lambda a: (finite(expected(a, x)) + finite(expected(a, b))).sum())(a)
        )
