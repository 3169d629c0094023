"""Graph algorithms. A stored `A[i, j]` is an edge from `i` to `j` with that weight, zero included."""

from jsparse.graph._connectivity import (
    connected_components,
    minimum_spanning_tree,
    reverse_cuthill_mckee,
)
from jsparse.graph._packing import pack
from jsparse.graph._pagerank import pagerank
from jsparse.graph._paths import breadth_first, shortest_path
from jsparse.graph._points import knn_graph, radius_graph
from jsparse.graph._sampling import sample_neighbors, subgraph
from jsparse.graph._scaling import laplacian, normalize

__all__ = [
    "breadth_first",
    "connected_components",
    "knn_graph",
    "laplacian",
    "minimum_spanning_tree",
    "normalize",
    "pack",
    "pagerank",
    "radius_graph",
    "reverse_cuthill_mckee",
    "sample_neighbors",
    "shortest_path",
    "subgraph",
]
