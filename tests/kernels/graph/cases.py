"""The table's rows for the kernels on graphs."""

import numpy as np

from jsparse._kernels.graph.components import Components, SpanningForest
from jsparse._kernels.graph.near_points import NearPoints, Points
from jsparse._kernels.graph.subsets import Subsets, WeightedSubsets
from jsparse._kernels.graph.traversal import BreadthFirst, CuthillMcKee, ShortestPaths
from tests.kernels.rows import Rows

ROWS = Rows()


def subsets(o):
    return Subsets(), o.integers(12, o.m), o.integers(2**32, o.m, 5, dtype=np.uint32)


def weighted_subsets(o):
    a, weights = o.matrix()
    weights[::7] = 0
    rows, seeds = o.integers(o.m + 1, o.n), o.integers(2**32, o.n, 2, dtype=np.uint32)
    return WeightedSubsets(5), a.leaves[0], weights, rows, seeds


def components(o, strong):
    return Components(strong), o.graph()[0]


def spanning_forest(o):
    graph, _ = o.graph()
    return SpanningForest(), graph, o.integers(20, graph.capacity, dtype=np.uint32)


def breadth_first(o):
    return BreadthFirst(), o.graph()[0], np.int32(0)


def shortest_paths(o, negative):
    graph, weights = o.graph(symmetric=True)
    if negative:  # Differences of a potential change no cycle's length.
        indptr, ends = graph.leaves
        starts = np.repeat(np.arange(o.m), np.diff(indptr))
        potential = 3 * o.numbers(o.m)
        weights[: len(starts)] += potential[starts] - potential[ends[: len(starts)]]
    return ShortestPaths(), graph, weights, np.int32(0)


def cuthill_mckee(o):
    return CuthillMcKee(), o.graph(symmetric=True)[0]


def near_points(o, k, dims, others=False):
    def points(count):
        # Few bits, so that distances which tie do so in every form.
        words = o.integers(256, count, dims, 1).astype(o.dtype)
        return Points(words, o.integers(1 + o.m // 200, count, start=-1))

    box = np.full(dims, 256 if others else np.inf, o.dtype)
    kernel = NearPoints(k, capacity=(k or 40) * o.m)
    radius = o.dtype.type(np.inf if k else 50)
    return kernel, points(o.m), points(o.m // 2) if others else None, box, radius


ROWS.add("near_points/tree", "near_points", near_points, k=3, dims=2, others=True)
ROWS.add("near_points/products", "near_points", near_points, k=3, dims=9)
ROWS.add("near_points/radius", "near_points", near_points, k=None, dims=3)
ROWS.add("subsets", "subsets", subsets)
ROWS.add("weighted_subsets", "weighted_subsets", weighted_subsets)
ROWS.add("components/weak", "weak_components", components, strong=False)
ROWS.add("components/strong", "strong_components", components, strong=True)
ROWS.add("spanning_forest", "spanning_forest", spanning_forest)
ROWS.add("breadth_first", "breadth_first", breadth_first)
ROWS.add("shortest_paths", "shortest_paths", shortest_paths, negative=False)
ROWS.add("shortest_paths/negative", "shortest_paths", shortest_paths, negative=True)
ROWS.add("cuthill_mckee", "cuthill_mckee", cuthill_mckee)
