"""Graph algorithms, beside `scipy.sparse.csgraph`."""

import functools

import jax
import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

import jsparse as js
from benchmarks.libraries.jitting import Call
from benchmarks.timing import (
    check,
    ratio,
    row,
    speed_up,
)
from examples import graphsage

NAMES = ("usroads", "email-Enron", "wiki-Vote")


def weighted(path):
    """With random weights. SciPy gets them in float64, so that it converts nothing."""
    a = js.io.to_scipy(js.io.read(path))
    a.data = np.random.default_rng(0).uniform(1, 10, a.nnz).astype(np.float32)
    return js.asarray(a), a.astype(float)


def scipy_pagerank(a, tol=1e-6):
    """The power iteration, in float32, with the test for convergence that `js.graph.pagerank` has."""
    sums, n = a.sum(1), a.shape[0]
    chances = (sp.diags_array(np.divide(0.85, sums, out=0 * sums, where=sums != 0)) @ a).T
    x, last = np.full(n, 1 / n, a.dtype), 0
    while abs(x - last).sum() > tol:
        last, x = x, chances @ x
        x += (1 - x.sum()) / n
    return x


def finite(x):
    return np.nan_to_num(x, posinf=-1)


def cases(A, a):
    """A name, our call, SciPy's, and what of their results must agree."""
    hub, some = int(np.diff(a.indptr).argmax()), np.flatnonzero(np.diff(a.indptr))
    sources, narrow = some[:: len(some) // 64][:64].astype(np.int32), a.astype(np.float32)
    for kind in ("weak", "strong"):
        ours = Call(functools.partial(js.graph.connected_components, connection=kind), A)
        theirs = functools.partial(csgraph.connected_components, a, connection=kind)
        yield f"{kind} components", ours, theirs, (ours()[0], theirs()[0])
    ours, theirs = Call(js.graph.breadth_first, A, hub), lambda: csgraph.breadth_first_order(a, hub)
    yield "breadth-first search", ours, theirs, ((ours()[0] >= 0).sum(), len(theirs()[0]))
    for name, start in [("one source", hub), ("64 sources", sources)]:
        ours = Call(js.graph.shortest_path, A, start)
        theirs = functools.partial(csgraph.dijkstra, a, indices=start)
        yield f"shortest paths from {name}", ours, theirs, (finite(ours()), finite(theirs()))
    ours, theirs = Call(js.graph.minimum_spanning_tree, A), lambda: csgraph.minimum_spanning_tree(a)
    yield "spanning tree", ours, theirs, (ours().sum(), theirs().sum())
    ours, theirs = Call(js.graph.pagerank, A), lambda: scipy_pagerank(narrow)
    yield "PageRank", ours, theirs, (ours(), theirs())


def algorithms(matrices=None):
    for path in [path for name in NAMES if matrices for path in matrices.glob(f"{name}.mtx*")]:
        name, (A, a) = path.name.partition(".")[0], weighted(path)
        for what, ours, theirs, results in cases(A, a):
            check(*results)
            yield speed_up(f"{what}, {name}", "SciPy", ratio(theirs, ours, turns=5))
        key, seeds = jax.random.key(0), np.resize(np.flatnonzero(np.diff(a.indptr))[::5], 1024)
        sample = Call(graphsage.sample, key, A, seeds.astype(np.int32))
        weights = graphsage.initial_weights(key, (128, 256, 16))
        features, labels = jax.random.normal(key, (len(A), 128)), np.int32(seeds % 16)
        learn = Call(
            graphsage.learn, weights, graphsage.optimiser.init(weights), features, labels, sample()
        )
        measure = "time, over a GraphSAGE step with 128 features and 256 hidden"
        yield row(f"two-hop sample of 1,024 seeds, {name}", measure, ratio(sample, learn, turns=5))


PARTS = [algorithms]
