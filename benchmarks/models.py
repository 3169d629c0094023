"""The parts of graph and point-cloud models, beside SciPy, scikit-learn, PyG and plain JAX."""

import functools
import importlib
import importlib.util
import os

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.spatial import cKDTree

import jsparse as js
from benchmarks.inputs import LIDAR, surfaces
from benchmarks.learning import torch
from benchmarks.libraries.jitting import Call
from benchmarks.timing import check, ratio, row, speed_up
from examples import graph_classification as example

rng = np.random.default_rng(0)


def peer(name):
    """A module, or None if its package is missing."""
    return importlib.import_module(name) if importlib.util.find_spec(name.split(".")[0]) else None


def clouds(n, dims):
    """Points that are spread evenly, in 50 clusters of very different widths, and much repeated."""
    even = rng.random((n, dims), np.float32)
    yield "even", even
    centres, widths = rng.random((50, dims)), np.geomspace(1e-4, 1e-1, 50)[:, None]
    cluster = rng.integers(50, size=n)
    yield "clustered", np.float32(centres[cluster] + widths[cluster] * rng.normal(size=(n, dims)))
    yield "100 copies of each", even[rng.integers(n // 100, size=n)]


def few_dimensions():
    def by_tree(x):
        return cKDTree(x).query(x, 17, workers=-1)[0][:, 1:]

    for n in (12_000, 1_000_000):
        for kind, x in clouds(n, 3):
            ours = Call(lambda x: js.graph.knn_graph(x, 16), x)
            check(1 + np.sort(ours().values.reshape(n, 16)), 1 + by_tree(x), 1e-7)
            speed = ratio(functools.partial(by_tree, x), ours, turns=3)
            yield speed_up(f"`knn_graph`, k = 16, {n:,} points in 3-d, {kind}", "`cKDTree`", speed)


def radii():
    def by_tree(x, r, box):
        return cKDTree(x, boxsize=box).query_ball_point(x, r, workers=-1, return_sorted=True)

    def by_pairs(x, r, box):
        return cKDTree(x, boxsize=box).query_pairs(r, output_type="ndarray")

    for n, box in [(20_000, None), (20_000, 1.0), (1_000_000, None)]:
        x, r = rng.random((n, 3), np.float32), (5 / n) ** (1 / 3)
        ours = Call(functools.partial(js.graph.radius_graph, r=r, box=box, capacity=22 * n), x)
        check(ours().nnz, 2 * len(by_pairs(x, r, box)), 1e-5)
        case = f"`radius_graph`, 20 edges each, {n:,} points in 3-d" + (", periodic" if box else "")
        for name, f in [("`query_ball_point`", by_tree), ("`query_pairs`", by_pairs)]:
            yield speed_up(case, name, ratio(functools.partial(f, x, r, box), ours, turns=3))


def many_dimensions():
    if not (neighbors := peer("sklearn.neighbors")):
        return

    def by_sklearn(x):
        return neighbors.NearestNeighbors(n_neighbors=15, n_jobs=-1).fit(x).kneighbors()[0]

    for n in (4_000, 50_000):
        for kind, x in clouds(n, 50):
            ours = Call(lambda x: js.graph.knn_graph(x, 15), x)
            check(1 + np.sort(ours().values.reshape(n, 15)), 1 + by_sklearn(x), 1e-6)
            speed = ratio(functools.partial(by_sklearn, x), ours, turns=3)
            yield speed_up(
                f"`knn_graph`, k = 15, {n:,} points in 50-d, {kind}", "scikit-learn", speed
            )


def collated(graphs):
    """As one writes it by hand, for graphs that are `(size, edges, features)` in NumPy."""
    sizes = [size for size, _, _ in graphs]
    starts = np.cumsum([0, *sizes])
    edges = np.concatenate(
        [edges + start for (_, edges, _), start in zip(graphs, starts, strict=False)]
    )
    spare = [(0, example.CAPACITY - len(edges)), (0, 0)]
    features = np.pad(np.concatenate([features for _, _, features in graphs]), spare)
    ids = np.repeat(
        np.arange(len(graphs) + 1, dtype=np.int32), [*sizes, example.NODES - starts[-1]]
    )
    return np.pad(np.int32(edges), spare, constant_values=example.NODES), features, ids


def classify_by_segments(weights, edges, features, ids):
    h = jnp.tile(weights["atom"], (len(ids), 1))
    for layer in weights["layers"]:
        messages = jnp.tanh(features @ layer["bond"]) * (h @ layer["sender"])[edges[:, 1]]
        h += jnp.tanh(jax.ops.segment_sum(messages, edges[:, 0], len(h)) @ layer["update"])
    return jax.ops.segment_sum(h, ids, example.BATCH) @ weights["readout"] + weights["bias"]


def jax_epoch(model, collate, graphs, labels, weights):
    step = example.training_step(model)

    def epoch():
        current, state = weights, example.optimiser.init(weights)
        for first in range(0, len(graphs), example.BATCH):
            chosen = slice(first, first + example.BATCH)
            current, state, _ = step(current, state, collate(graphs[chosen]), labels[chosen])
        return jax.block_until_ready(current["readout"])

    return epoch


def pyg_epoch(pyg, graphs, labels, weights):
    class Layer(pyg.nn.MessagePassing):
        def forward(self, edge_index, sent, bonds):
            return self.propagate(edge_index, sent=sent, bonds=bonds)

        def message(self, sent_j, bonds):
            return torch.tanh(bonds) * sent_j

    layer = Layer(flow="target_to_source")
    data = [
        pyg.data.Data(
            edge_index=torch.tensor(edges.T).long(),
            edge_attr=torch.tensor(features),
            y=torch.tensor([float(label)]),
            num_nodes=size,
        )
        for (size, edges, features), label in zip(graphs, labels, strict=True)
    ]

    def epoch():
        own = jax.tree.map(lambda x: torch.tensor(np.asarray(x), requires_grad=True), weights)
        optimiser = torch.optim.Adam(jax.tree.leaves(own), 0.002)
        for batch in pyg.loader.DataLoader(data, example.BATCH):
            h = own["atom"].expand(batch.num_nodes, -1)
            for w in own["layers"]:
                sent, bonds = h @ w["sender"], batch.edge_attr @ w["bond"]
                h = h + torch.tanh(layer(batch.edge_index, sent, bonds) @ w["update"])
            logits = pyg.nn.global_add_pool(h, batch.batch) @ own["readout"] + own["bias"]
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.y).backward()
            optimiser.step()
        return own["readout"].detach()

    return epoch


def small_graphs():
    graphs, labels = zip(*(example.make_graph(rng) for _ in range(2048)), strict=True)
    plain = [(len(A), np.array(A.indices), np.array(A.values)) for A in graphs]
    labels, weights = np.array(labels), example.initial_weights(rng)
    pack = functools.partial(js.graph.pack, nodes=example.NODES, capacity=example.CAPACITY)
    ours = jax_epoch(example.classify, pack, graphs, labels, weights)
    peers = {"`segment_sum`": jax_epoch(classify_by_segments, collated, plain, labels, weights)}
    if pyg := peer("torch_geometric"):
        peers["PyG"] = pyg_epoch(pyg, plain, labels, weights)
    for name, theirs in peers.items():
        check(ours(), theirs(), 0.05)
        yield speed_up(
            "an epoch of `graph_classification.py`, 2,048 graphs", name, ratio(theirs, ours)
        )


def weighted_sampling():
    degrees = np.minimum(rng.zipf(1.8, 100_000) + 4, 10_000)
    rows = np.repeat(np.arange(100_000), degrees)
    a = sp.csr_array((rng.random(len(rows), np.float32), (rows, rng.permutation(rows))))
    nodes = np.int32(rng.integers(100_000, size=10_000))

    def by_numpy():
        taken = a[nodes]
        owners = np.repeat(np.arange(len(nodes)), np.diff(taken.indptr))
        order = np.lexsort([rng.exponential(size=taken.nnz) / taken.data, owners])
        return taken.indices[order[np.arange(taken.nnz) - taken.indptr[owners] < 10]]

    sample = functools.partial(js.graph.sample_neighbors, fanout=10, weighted=True)
    ours = Call(sample, jax.random.key(0), js.asarray(a), nodes)
    check(ours().nnz, len(by_numpy()), 0)
    case = "weighted `sample_neighbors`, 10 edges for each of 10,000 nodes, with hubs"
    yield speed_up(case, "a sort in NumPy", ratio(by_numpy, ours))


def largest_entries():
    x = rng.standard_normal((512, 8192), np.float32)
    ours = Call(lambda x: js.top_k(x, 32, axis=1, by="value"), x)
    theirs = Call(lambda x: jax.lax.top_k(x, 32), x)
    check(ours().coords[1], np.sort(theirs()[1]).ravel(), 0)
    yield speed_up(
        "`top_k`, 32 in each row of a dense 512 x 8,192", "`lax.top_k`", ratio(theirs, ours)
    )
    if not (topn := peer("sparse_dot_topn")):
        return
    for items, skew in [(20_000, 2), (200_000, 1), (100_000, 4)]:
        cells = rng.integers(3 * items, size=25 * items), items * rng.random(25 * items) ** skew
        ratings = sp.csr_matrix((rng.random(25 * items, np.float32), np.int32(cells)))
        by_item = ratings.T.tocsr()
        ours = Call(
            functools.partial(js.matmul, top_k=20), js.asarray(by_item), js.asarray(ratings)
        )
        theirs = functools.partial(
            topn.sp_matmul_topn, by_item, ratings, 20, n_threads=os.cpu_count()
        )
        check(ours().sum(1), theirs().sum(1).A1, 1e-5)
        case = f"`matmul(top_k=20)`, {items:,} items of popularity rank^{1 / skew - 1:g}"
        yield speed_up(case, "`sparse_dot_topn`", ratio(theirs, ours))


def forward_and_backward(f, *args):
    def loss(*args):
        return (f(*args).values ** 2).sum()

    yield "forward", Call(lambda *args: f(*args).values, *args)
    yield "with gradients", Call(js.grad(loss, (0, 1)), *args)


def relative_times(case, measure, ours, other):
    for (what, first), (_, second) in zip(ours, other, strict=True):
        yield row(f"{case}, 100,000 voxels, 32 channels, {what}", measure, ratio(first, second))


def voxel_layers():
    x = js.COO(surfaces(100_000), rng.standard_normal((100_000, 32), np.float32), (*LIDAR, 32))
    weight = rng.standard_normal((3, 3, 3, 32, 32), np.float32)

    def layer(x, weight, table):
        return js.nn.submanifold_conv(x, weight, groups=32 // weight.shape[-2], neighbors=table)

    table = js.nn.neighbors(x, 3, submanifold=True)
    narrow, full = (forward_and_backward(layer, x, w, table) for w in (weight[..., :1, :], weight))
    yield from relative_times("depthwise `submanifold_conv`", "time, over a full one", narrow, full)

    room = js.nn.conv(x, weight, stride=2, padding=1).capacity
    down = {"stride": 2, "padding": 1, "capacity": room}
    for pool in (js.nn.max_pool, js.nn.avg_pool):
        ours = forward_and_backward(lambda x, _, pool=pool: pool(x, 3, **down), x, weight)
        conv = forward_and_backward(functools.partial(js.nn.conv, **down), x, weight)
        yield from relative_times(f"`{pool.__name__}`", "time, over `conv`'s", ours, conv)

    coarse = js.nn.conv(x, weight[:2, :2, :2], stride=2)
    up = functools.partial(js.nn.conv_transpose, stride=2)
    grow = functools.partial(up, capacity=8 * coarse.capacity)
    free = forward_and_backward(grow, coarse, weight[:2, :2, :2])
    given = forward_and_backward(up, coarse, weight[:2, :2, :2], grow(coarse, weight[:2, :2, :2]))
    measure = "time, over that with the pattern given"
    yield from relative_times("`conv_transpose` with no pattern", measure, free, given)

    def network(v, w):
        return jnp.tanh(v @ w) @ w

    operands = x.with_capacity(110_000), weight[0, 0, 0]
    safe = forward_and_backward(lambda x, w: js.map_values(lambda v: network(v, w), x), *operands)
    raw = forward_and_backward(lambda x, w: x.with_values(network(x.values, w)), *operands)
    yield from relative_times("`map_values` of two layers", "time, over `with_values`", safe, raw)


PARTS = [
    few_dimensions,
    radii,
    many_dimensions,
    small_graphs,
    weighted_sampling,
    largest_entries,
    voxel_layers,
]
