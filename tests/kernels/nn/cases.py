"""The table's rows for the kernels of neural networks."""

import numpy as np

from jsparse._kernels.nn.bags import Bags
from jsparse._kernels.nn.block_softmax import BlockSoftmax, BlockSoftmaxTangent
from jsparse._kernels.nn.convolution import Convolution
from jsparse._kernels.nn.neighbors import Geometry, NeighborTable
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
ROWS.add("bags/sum", "bags", bags, float, mode="sum")
ROWS.add("bags/mean", "bags", bags, mode="mean")
ROWS.add("block_softmax", "block_softmax", block_softmax, float)
ROWS.add("block_softmax_tangent", "block_softmax_tangent", block_softmax_tangent, float)
ROWS.add("neighbor_table", "neighbors", neighbor_table)
