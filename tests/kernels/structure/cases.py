"""The table's rows for the kernels that read a pattern, make one, or move values."""

import numpy as np
import scipy.sparse as sp

from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.from_dense import FromDense
from jsparse._kernels.structure.index import Compress, Expand
from jsparse._kernels.structure.merge import Merge
from jsparse._kernels.structure.move import Gather, Scatter, Tidy
from jsparse._kernels.structure.search import Diagonal, Locate, Search
from jsparse._kernels.structure.select import Band, Retain, Window
from jsparse._kernels.structure.sorting import Argsort
from jsparse._kernels.structure.stack import Stack
from jsparse._kernels.structure.take import TakeColumns, TakeRows
from jsparse._kernels.structure.transpose import Transpose
from tests.kernels.operands import OK
from tests.kernels.rows import Rows

ROWS = Rows()


def expand(o, pairs):
    indptr, columns = o.matrix()[0].leaves
    return Expand(o.slots), indptr, columns if pairs else None


def compress(o, width):
    (pairs,) = o.matrix(compressed=False)[0].leaves
    return Compress(o.m), pairs[:, :width]


def gather(o):
    return Gather(), o.distinct(2 * o.slots, o.slots), (o.numbers(o.slots), o.numbers(o.m)), OK


def gather_rows(o):
    return Gather(distinct=False), o.integers(o.n, o.slots, start=-1), (o.numbers(o.m, 3),), OK


def scatter(o):
    return Scatter((o.slots, o.m)), o.distinct(2 * o.slots, o.slots), o.numbers(o.slots), OK


def scatter_add(o):
    kernel = Scatter((o.m,), distinct=False, exact=True)
    return kernel, o.integers(o.n, o.slots, start=-1), o.numbers(o.slots, 3), OK


def tidy(o):
    a, values = o.matrix()
    return Tidy(), values, a.leaves[0][-1], OK


ROWS.add("expand", "expand", expand, pairs=False)
ROWS.add("expand/pairs", "expand", expand, pairs=True)
ROWS.add("compress", "compress", compress, width=1)
ROWS.add("compress/pairs", "compress", compress, width=2)
ROWS.add("gather", "gather", gather, float)
ROWS.add("gather/rows", "gather", gather_rows, float)
ROWS.add("scatter", "scatter", scatter, float)
ROWS.add("scatter/add", "scatter_add", scatter_add, float)
ROWS.add("tidy", "tidy", tidy, float)


def argsort(o):
    # Each key fills most of a word, so a radix sort takes two passes.
    return Argsort((2**20, 2**20)), [index << 4 for index in o.cells(o.slots)]


def find(o, kernel, compressed):
    a = o.entries()
    rows, columns = (index[:: a.nnz // o.m][: o.m].astype(np.int32) for index in a.nonzero())
    queries = [np.tile(rows, 2), np.append(columns, o.integers(o.n, o.m))]
    return kernel, o.filled(a, o.slots, compressed=compressed)[0], queries


def diagonal(o):
    a = o.entries() + sp.diags_array(np.arange(o.m) % 2.0, offsets=1, shape=(o.m, o.n))
    return Diagonal((0, 1)), *o.filled(a, o.slots), OK


ROWS.add("argsort", None, argsort)
ROWS.add("search/csr", None, find, kernel=Search(), compressed=True)
ROWS.add("search/coo", None, find, kernel=Search(), compressed=False)
ROWS.add("locate/csr", "locate_compressed", find, kernel=Locate(), compressed=True)
ROWS.add("locate/coo", "locate_coordinates", find, kernel=Locate(), compressed=False)
ROWS.add("diagonal", "diagonal", diagonal, float)


def structural(name, build):
    """Rows for a kernel that makes a pattern: with values in each layout, and for its maps."""

    def plan(o):
        kernel, structure, *_ = build(o, compressed=True)
        return kernel, structure, None, np.True_

    ROWS.add(f"{name}/csr", name, build, float, compressed=True)
    ROWS.add(f"{name}/coo", name, build, compressed=False)
    ROWS.add(f"{name}/plan", name, plan)


def assemble(o, compressed):
    coords, values = o.cells(o.slots), o.numbers(o.slots)
    coords[0][::7], values[::7] = o.m, np.nan
    kernel = Assemble((o.m, o.n), compressed, unsorted=2, repeats=True, capacity=o.slots)
    return kernel, coords, (values,), OK


def merge(o, compressed, function="subtract"):
    (a, u), (b, v) = (o.matrix(compressed=compressed) for _ in range(2))
    return Merge(function, capacity=2 * o.slots), (a, b), (u, v), OK


def stack(o, compressed):
    (a, u), (b, v) = (o.matrix((o.m, n), compressed=compressed) for n in (o.n, o.m))
    kernel = Stack((o.m, o.n + o.m), ((0, 0), (0, o.n)), capacity=2 * o.slots)
    return kernel, [a, b], (u, v), OK


def transpose(o, compressed):
    a, values = o.matrix(compressed=compressed)
    return Transpose(compressed, capacity=o.slots), a, (values,), OK


def take_rows(o, compressed):
    a, values = o.matrix(compressed=compressed)
    return TakeRows(capacity=2 * o.slots), (a, o.integers(o.m + 1, o.m // 2)), (values,), OK


def take_columns(o, compressed):
    a, values = o.matrix(compressed=compressed)
    return TakeColumns(capacity=o.slots), (a, o.integers(o.n + 1, o.n // 2)), (values,), OK


def window(o, compressed):
    a, values = o.matrix(compressed=compressed)
    return Window((range(2, o.m - 1, 2), range(1, o.n - 3, 3)), capacity=o.slots), a, (values,), OK


def band(o, compressed):
    a, values = o.matrix(compressed=compressed)
    return Band(-o.m // 4, o.m // 2, capacity=o.slots), a, (values,), OK


def retain(o, compressed):
    a, values = o.matrix(compressed=compressed)
    return Retain(capacity=o.slots), (a, o.rng.random(o.slots) < 0.5), (values,), OK


def from_dense(o, with_values):
    matrix = o.numbers(o.m, 17) * (o.rng.random((o.m, 17)) < 0.3)
    kernel = FromDense(capacity=o.slots)
    return (kernel, matrix, (matrix,), OK) if with_values else (kernel, matrix, None, np.True_)


for _build in (assemble, merge, stack, transpose, take_rows, take_columns, window, band, retain):
    structural(_build.__name__, _build)
ROWS.add("merge/intersection", "merge", merge, float, compressed=True, function="multiply")
ROWS.add("merge/comparison", "merge", merge, compressed=True, function="greater")
ROWS.add("from_dense", "from_dense", from_dense, float, with_values=True)
ROWS.add("from_dense/plan", "from_dense", from_dense, with_values=False)
