"""The rows of docs/coming-from.md for PyG, jraph and spconv, against the libraries themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import assert_equal, assert_same, random_dense

pytestmark = pytest.mark.slow

N = 5
SENDERS, RECEIVERS = np.array([[0, 0, 1, 3, 4, 2], [1, 2, 2, 2, 0, 4]])
X, EDGES = random_dense((N, 3), 0, 1), random_dense((6, 3), 1, 1)


def graph(values, senders=SENDERS, receivers=RECEIVERS):
    return js.COO(np.stack([receivers, senders], 1), values, (N, N, *values.shape[1:]))


def messages(f, A):
    return js.map_values(f, A, A.with_values(jnp.asarray(X)[A.coords[1]]))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_pyg_sends_from_column_to_row(reduce, torch, pyg):
    edge_index = torch.tensor(np.stack([SENDERS, RECEIVERS]))
    theirs = pyg.nn.SimpleConv(reduce)(torch.tensor(X), edge_index, torch.tensor(EDGES[:, 0]))
    assert_same(js.nn.aggregate(graph(EDGES[:, 0]), X, reduce=reduce), theirs.numpy())
    assert not np.allclose(js.nn.aggregate(graph(EDGES[:, 0]).T, X, reduce=reduce), theirs)


def test_pyg_layers(torch, pyg):
    edge_index, x = torch.tensor(np.stack([SENDERS, RECEIVERS])), torch.tensor(X)
    A, plain = graph(EDGES), graph(np.ones(6, np.float32))
    gine = pyg.nn.GINEConv(torch.nn.Identity())(x, edge_index, torch.tensor(EDGES))
    assert_same(X + messages(lambda e, sender: jax.nn.relu(e + sender), A).sum(1), gine.numpy())
    assert_same(
        js.nn.softmax(A), graph(pyg.utils.softmax(torch.tensor(EDGES), edge_index[1]).numpy())
    )
    looped, weights = pyg.nn.conv.gcn_conv.gcn_norm(pyg.utils.to_undirected(edge_index))
    undirected = js.maximum(plain, plain.T)
    assert_same(js.graph.normalize(undirected + js.eye(N)), graph(weights.numpy(), *looped.numpy()))
    among, _ = pyg.utils.subgraph([2, 0, 4], edge_index, relabel_nodes=True)
    assert_same(
        js.graph.subgraph(plain, [2, 0, 4]), graph(np.ones(3, np.float32), *among.numpy())[:3, :3]
    )


def test_pyg_batches_and_neighbours(torch, pyg):
    data = pyg.data.Data(
        torch.tensor(X), torch.tensor(np.stack([SENDERS, RECEIVERS])), torch.tensor(EDGES)
    )
    theirs = pyg.data.Batch.from_data_list([data, data])
    A, ids = js.graph.pack([graph(EDGES)] * 2, nodes=2 * N, capacity=12)
    assert_equal(ids, theirs.batch)
    assert_same(A, js.COO(theirs.edge_index.flip(0).T.numpy(), theirs.edge_attr.numpy(), A.shape))
    pooled = pyg.nn.global_add_pool(theirs.x, theirs.batch)
    assert_same(jax.ops.segment_sum(theirs.x.numpy(), ids, 2), pooled.numpy())


def test_parallel_edges_are_summed_first(torch, pyg):
    senders, receivers, edges = [0, 0], [1, 1], np.float32([[3, 3, 3], [-3, -3, -3]])
    edge_index = torch.tensor([senders, receivers])
    theirs = pyg.nn.GINEConv(torch.nn.Identity(), eps=-1.0)(
        torch.tensor(X), edge_index, torch.tensor(edges)
    )

    def message(edge, sender):
        return jax.nn.relu(edge + sender)

    assert not np.allclose(messages(message, graph(edges, senders, receivers)).sum(1), theirs)
    by_edge = js.COO(np.stack([receivers, [0, 1]], 1), edges, (N, 2, 3))
    sent = by_edge.with_values(jnp.asarray(X)[jnp.asarray(senders)[by_edge.coords[1]]])
    assert_same(js.map_values(message, by_edge, sent).sum(1), theirs.numpy())


def test_jraph():
    jraph = pytest.importorskip("jraph")
    G = jraph.GraphsTuple(X, EDGES, RECEIVERS, SENDERS, None, np.array([N]), np.array([6]))
    network = jraph.GraphNetwork(
        lambda edge, sender, receiver, _: jnp.tanh(edge + sender),
        lambda node, sent, received, _: jnp.stack([sent, received]),
    )
    ours = messages(lambda edge, sender: jnp.tanh(edge + sender), graph(EDGES))
    assert_same(jnp.stack([ours.sum(0), ours.sum(1)]), network(G).nodes)
    assert_same(js.nn.softmax(graph(EDGES)), graph(jraph.segment_softmax(EDGES, RECEIVERS, N)))

    padded = jraph.pad_with_graphs(jraph.batch_np([G, G]), n_node=12, n_edge=16, n_graph=3)
    A, ids = js.graph.pack([graph(EDGES)] * 2, nodes=12, capacity=16)
    pairs, real = (
        np.stack([padded.receivers, padded.senders], 1),
        jraph.get_edge_padding_mask(padded),
    )
    assert_same(A, js.COO(pairs, padded.edges, A.shape, mask=real))
    assert_equal(ids, np.repeat(np.arange(3), padded.n_node))


def test_spconv(torch):
    spconv = pytest.importorskip("spconv.pytorch")
    x = js.asarray(random_dense((2, 5, 5, 5, 3), 0, 0.2, sparse_ndim=4), sparse_ndim=4)
    indices, features = (torch.tensor(np.asarray(leaf)) for leaf in (x.indices, x.values))
    start = spconv.SparseConvTensor(features, indices, x.shape[1:-1], 2)

    def run(layer, given):
        """The layer's result, that as a COO, and its weight in our layout."""
        with torch.no_grad():
            out = layer.eval()(given)
        shape = (2, *out.spatial_shape, 3)
        weight = getattr(layer, "weight", torch.ones(1, 1)).detach().movedim(0, -1).numpy()
        return out, js.COO(out.indices.numpy(), out.features.numpy(), shape), weight

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a CPU its threads race.
    try:
        _, same, w_same = run(spconv.SubMConv3d(3, 3, 3, bias=False), start)
        down, coarse, w_down = run(
            spconv.SparseConv3d(3, 3, 3, 2, 1, bias=False, indice_key="a"), start
        )
        _, back, w_back = run(spconv.SparseInverseConv3d(3, 3, 3, bias=False, indice_key="a"), down)
        _, grown, w_grown = run(spconv.SparseConvTranspose3d(3, 3, 3, 2, 1, bias=False), down)
        _, pooled, _ = run(spconv.SparseMaxPool3d(2), start)
    finally:
        torch.set_num_threads(threads)
    options = {"stride": 2, "padding": 1}
    assert_same(js.nn.submanifold_conv(x, w_same), same)
    assert_same(js.nn.conv(x, w_down, **options), coarse)
    assert_same(js.nn.conv_transpose(coarse, w_back, x, **options), back)
    assert_same(js.nn.conv_transpose(coarse, w_grown, **options), grown)
    assert_same(js.nn.relu(js.nn.max_pool(x, 2)), pooled)
