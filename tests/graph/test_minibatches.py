"""`pack`, and `sample_neighbors` by weight."""

import itertools

import jax
import numpy as np
import pytest

import jsparse as js
from jsparse._kernels.products import terms
from tests.helpers import (
    assert_identical,
    assert_same,
    compilations,
    each_format,
    failed,
    random_dense,
    with_nan_padding,
)


def molecules(format, sizes):
    dense = [random_dense((n, n, 2), n, sparse_ndim=2) for n in sizes]
    graphs = [js.asarray(x, sparse_ndim=2, format=format, capacity=x.size) for x in dense]
    return list(map(with_nan_padding, graphs)), dense


def pack(graphs):
    return js.graph.pack(graphs, nodes=12, capacity=40)


@each_format
def test_pack(format):
    graphs, dense = molecules(format, [3, 0, 1, 5])
    with compilations() as compiled:
        A, ids = pack(iter(graphs))
    assert not compiled and ids.tolist() == [0, 0, 0, 2, 3, 3, 3, 3, 3, 4, 4, 4]
    expected = np.zeros((12, 12, 2), np.float32)
    expected[:3, :3], expected[3:4, 3:4], expected[4:9, 4:9] = dense[0], dense[2], dense[3]
    assert (A.format, A.capacity) == (format, 40)
    assert_same(A, expected)
    assert_identical(jax.jit(pack)(graphs), (A, ids))


def test_pack_of_mixed_and_failed_graphs():
    A, _ = pack([js.eye(2, format="csc", dtype=int), js.eye(2).tobsr(2) / 2])
    assert (A.format, A.nnz) == ("csc", 4)
    assert_same(A, np.diag(np.float32([1, 1, 0.5, 0.5, *[0] * 8])))
    assert not pack([js.eye(2), failed(js.eye(2))])[0].ok


def test_pack_refuses_what_does_not_fit():
    with pytest.raises(ValueError, match="Pass nodes=13"):
        pack([js.eye(6), js.eye(7)])
    with pytest.raises(js.CapacityError, match="pack needs 49 slots"):
        pack([js.asarray(np.ones((7, 7)))])
    with pytest.raises(ValueError, match="square"):
        pack([js.eye(2, 3)])
    for graphs in ([], [js.eye(2), *molecules("coo", [2])[0]]):
        with pytest.raises(ValueError, match="one or more graphs with the same dense axes"):
            pack(graphs)


def draw(weights, fanout, times):
    """How often each subset of a row's edges comes."""
    A = js.CSR([0, len(weights)], np.arange(len(weights)), np.float32(weights), (1, len(weights)))
    nodes = np.zeros(times, np.int32)
    sample = js.graph.sample_neighbors(jax.random.key(0), A, nodes, fanout, weighted=True)
    subsets, counts = np.unique(
        sample.trim().indices.reshape(times, -1), axis=0, return_counts=True
    )
    return dict(zip(map(tuple, subsets.tolist()), counts, strict=True))


@pytest.mark.parametrize("unit", [1, 1e-37, 1e37])
def test_chances_follow_the_weights(unit, kernels, monkeypatch):
    monkeypatch.setattr(terms, "CHUNK", 1001)
    chances, times = np.array([0.1, 0, 0.2, 0.3, 0.4]), 20_000
    counts = draw(10 * unit * chances, 2, times)
    assert list(counts) == list(itertools.combinations([0, 2, 3, 4], 2))
    for pair, count in counts.items():
        p, q = chances[list(pair)]
        expected = times * p * q * (1 / (1 - p) + 1 / (1 - q))
        assert abs(count - expected) < 4 * expected**0.5


def test_a_huge_weight_does_not_hide_the_others(kernels):
    counts = draw([1e-30, 1e30, 3e-30], 2, 4000)
    assert list(counts) == [(0, 1), (1, 2)] and abs(counts[0, 1] - 1000) < 110
    assert draw([0, 2, 0], 2, 3) == {(1,): 3}


@pytest.mark.parametrize("weight", [-1, np.inf, np.nan])
def test_bad_weights(weight, kernels):
    A = js.asarray(np.float32([[1, weight], [2, 0]]))

    def sample(nodes):
        return js.graph.sample_neighbors(jax.random.key(0), A, nodes, 1, weighted=True)

    assert sample(np.int32([1, 2])).nnz == 1
    with pytest.raises(ValueError, match="finite, and 0 or more"):
        sample(np.int32([1, 0]))
    with pytest.raises(ValueError, match="negative, infinite or NaN"):
        jax.jit(sample)(np.int32([1, 0])).check()
