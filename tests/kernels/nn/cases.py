"""The table's rows for the kernels of neural networks."""

import numpy as np

from jsparse._kernels.nn.bags import Bags
from jsparse._kernels.nn.block_softmax import BlockSoftmax, BlockSoftmaxTangent
from jsparse._kernels.nn.convolution import Convolution
from jsparse._kernels.nn.filters import FilterProduct
from jsparse._kernels.nn.neighbors import Geometry, NeighborTable
from jsparse._kernels.nn.pooling import PoolMaxima, PoolMeans, PoolSums, Ties
from jsparse._kernels.nn.rows import ReadRows, WriteRows
from tests.kernels.operands import OK, padded
from tests.kernels.rows import Rows, trilinear

ROWS = Rows()


def read_rows(o):
    return ReadRows(), o.numbers(o.m, 9), o.integers(o.n, o.slots, start=-1)


def write_rows(o):
    return WriteRows(), o.numbers(o.n, 9), o.distinct(o.n, o.m), o.numbers(o.m, 9)


def convolution(o, wanted):
    table = np.stack([o.distinct(o.n, o.m) for _ in range(3)])
    arrays = [o.numbers(3, 5, 7), o.numbers(o.m, 7), o.numbers(o.n, 5)]
    return trilinear(Convolution(wanted, o.n, (5, 7)), table, arrays)


def depthwise(o, wanted):
    table = np.stack([o.distinct(o.n, o.m) for _ in range(3)])
    arrays = [o.numbers(3, 1, 11), o.numbers(o.m, 11), o.numbers(o.n, 11)]
    return trilinear(Convolution(wanted, o.n, (11, 11), depthwise=True), table, arrays)


def filter_product(o, wanted):
    a, filters = o.matrix(None, 11)
    return trilinear(FilterProduct(wanted), a, [filters, o.numbers(o.m, 11), o.numbers(o.n, 11)])


def pooling(o, kernel):
    return kernel(o.m), o.integers(o.m + 1, o.n, 3, start=-1), o.numbers(o.n, 11)


def pool_sums(o, transposed, tied):
    _, slots, _ = pooling(o, PoolSums)
    ties = Ties(*(o.numbers(rows, 11, ties=True) for rows in (o.n, o.m))) if tied else None
    return PoolSums(o.m, transposed), slots, ties, o.numbers(o.m if transposed else o.n, 11)


def bags(o, mode):
    a, weights = o.matrix()
    return Bags(mode, padding=1), a, weights if mode == "sum" else None, o.numbers(o.n, 9), OK


def block_softmax(o):
    a, scores = o.matrix((o.m // 4, o.n // 4), 2, 3)
    return BlockSoftmax(), a.leaves[0], scores, o.rng.random(scores.shape) < 0.8


def block_softmax_tangent(o):
    a, tangent = o.matrix((o.m // 4, o.n // 4), 2, 3)
    weights = padded(o.numbers(a.leaves[0][-1], 2, 3) / 9, len(tangent), 0)
    return BlockSoftmaxTangent(), a.leaves[0], weights, tangent


def neighbor_table(o):
    geometry = Geometry(window=(3, 2), stride=(1, 2), padding=(2, 0), dilation=(2, 1))
    shapes = (o.m, 12), geometry.output_shape((o.m, 12))
    return NeighborTable(geometry), *(o.matrix(shape, compressed=False)[0] for shape in shapes)


ROWS.add("read_rows", "gather", read_rows, float)
ROWS.add("write_rows", "replace", write_rows, float)
ROWS.add_products(
    "convolution", convolution, "convolution_weights", "convolution", "convolution_transposed"
)
ROWS.add_products(
    "convolution/depthwise",
    depthwise,
    "convolution_weights",
    "convolution",
    "convolution_transposed",
    derivatives=None,
)
ROWS.add_products(
    "filter_product", filter_product, "filter_sampled", "filter_product", "filter_transposed"
)
ROWS.add("pool_means", "pool_sums", pooling, float, kernel=PoolMeans)
ROWS.add("pool_maxima", "pool_maxima", pooling, float, kernel=PoolMaxima)
ROWS.add("pool_sums", "pool_sums", pool_sums, float, transposed=False, tied=False)
ROWS.add("pool_sums/ties", "pool_sums", pool_sums, transposed=False, tied=True)
ROWS.add("pool_sums/transposed", "pool_spread", pool_sums, transposed=True, tied=True)
ROWS.add("bags/sum", "bags", bags, float, mode="sum")
ROWS.add("bags/mean", "bags", bags, mode="mean")
ROWS.add("block_softmax", "block_softmax", block_softmax, float)
ROWS.add("block_softmax_tangent", "block_softmax_tangent", block_softmax_tangent, float)
ROWS.add("neighbor_table", "neighbors", neighbor_table)
