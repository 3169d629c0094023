"""The kernels' table of tests. A kernel joins it by adding a row, and a test fails until it does.

A row is a function from `Operands` to a kernel and its operands. Its name starts with the kernel's.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jsparse._kernels.factor import multifrontal
from jsparse._kernels.factor.incomplete import IncompleteLU
from jsparse._kernels.factor.repivot import Repivot, Wanted
from jsparse._kernels.factor.sweep import Sweep
from jsparse._kernels.factor.triangular import Substitute
from jsparse._kernels.graph.components import Components, SpanningForest
from jsparse._kernels.graph.subsets import Subsets
from jsparse._kernels.graph.traversal import BreadthFirst, CuthillMcKee, ShortestPaths
from jsparse._kernels.nn.bags import Bags
from jsparse._kernels.nn.block_softmax import BlockSoftmax, BlockSoftmaxTangent
from jsparse._kernels.nn.convolution import Convolution
from jsparse._kernels.nn.neighbors import Geometry, NeighborTable
from jsparse._kernels.nn.rows import ReadRows, WriteRows
from jsparse._kernels.products.block_product import BlockProduct, MaskedBlockProduct
from jsparse._kernels.products.dense_product import BY_COLUMN, BY_ROW, VALUES, DenseProduct
from jsparse._kernels.products.extremes import Extremes, WinningTerms
from jsparse._kernels.products.gram import Gram
from jsparse._kernels.products.orthogonalise import Orthogonalise
from jsparse._kernels.products.semiring import LeastTerms, MinPlus
from jsparse._kernels.products.sparse_product import MaskedProduct, SparseProduct
from jsparse._kernels.reductions.largest import Largest
from jsparse._kernels.reductions.sums import Spread, Sums
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.from_dense import FromDense
from jsparse._kernels.structure.index import Compress, Expand
from jsparse._kernels.structure.merge import Merge
from jsparse._kernels.structure.move import Gather, Scatter, Tidy
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.structure.search import Diagonal, Locate, Search
from jsparse._kernels.structure.select import Band, Retain, Window
from jsparse._kernels.structure.sorting import Argsort
from jsparse._kernels.structure.stack import Stack
from jsparse._kernels.structure.take import TakeColumns, TakeRows
from jsparse._kernels.structure.transpose import Transpose
from tests.kernels.operands import OK, Operands, padded

# Rows of the matrix: for derivatives, for comparing forms, and to give many threads work.
TINY, SMALL, LARGE = 20, 300, 40_000


@dataclasses.dataclass(frozen=True)
class Case:
    build: Callable
    cpp: str | None  # What it calls on a CPU, by the name that the C++ registers.
    derivatives: type | None  # The dtype to check them in, if it has any.

    def operands(self, size, seed=0, dtype=np.float32):
        """The kernel, and a list of its operands."""
        kernel, *operands = self.build(Operands(size, seed, dtype))
        return kernel, operands


CASES = {}


def row(name, cpp, build, derivatives=None, **options):
    CASES[name] = Case(functools.partial(build, **options), cpp, derivatives)


def compiled(kernel):
    """A function of a list of operands, to the flat list of results."""
    return jax.jit(lambda operands: jax.tree.leaves(kernel(*operands)))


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


def read_rows(o):
    return ReadRows(), o.numbers(o.m, 9), o.integers(o.n, o.slots, start=-1)


def write_rows(o):
    return WriteRows(), o.numbers(o.n, 9), o.distinct(o.n, o.m), o.numbers(o.m, 9)


row("expand", "expand", expand, pairs=False)
row("expand/pairs", "expand", expand, pairs=True)
row("compress", "compress", compress, width=1)
row("compress/pairs", "compress", compress, width=2)
row("gather", "gather", gather, float)
row("gather/rows", "gather", gather_rows, float)
row("scatter", "scatter", scatter, float)
row("scatter/add", "scatter_add", scatter_add, float)
row("tidy", "tidy", tidy, float)
row("read_rows", "gather", read_rows, float)
row("write_rows", "replace", write_rows, float)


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


def largest(o):
    indptr = o.matrix()[0].leaves[0]
    return Largest(), indptr, o.integers(20, o.slots, dtype=np.uint32), np.int32(3)


def subsets(o):
    return Subsets(), o.integers(12, o.m), o.integers(2**32, o.m, 5, dtype=np.uint32)


def sums(o, runs):
    a, values = o.matrix()
    groups = a.leaves[0] if runs else a.leaves[1]
    return Sums(o.m if runs else o.n, runs), groups, values, OK


def spread(o):
    return Spread(), o.integers(o.n, o.slots, start=-1), o.numbers(o.m, 3)


row("argsort", None, argsort)
row("search/csr", None, find, kernel=Search(), compressed=True)
row("search/coo", None, find, kernel=Search(), compressed=False)
row("locate/csr", "locate_compressed", find, kernel=Locate(), compressed=True)
row("locate/coo", "locate_coordinates", find, kernel=Locate(), compressed=False)
row("diagonal", "diagonal", diagonal, float)
row("largest", "largest", largest)
row("subsets", "subsets", subsets)
row("sums/runs", "sum_runs", sums, float, runs=True)
row("sums/groups", "sum_groups", sums, float, runs=False)
row("spread", None, spread, float)


def structural(name, build):
    """Rows for a kernel that makes a pattern: with values in each layout, and for its maps."""

    def plan(o):
        kernel, structure, *_ = build(o, compressed=True)
        return kernel, structure, None, np.True_

    row(f"{name}/csr", name, build, float, compressed=True)
    row(f"{name}/coo", name, build, compressed=False)
    row(f"{name}/plan", name, plan)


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
row("merge/intersection", "merge", merge, float, compressed=True, function="multiply")
row("merge/comparison", "merge", merge, compressed=True, function="greater")
row("from_dense", "from_dense", from_dense, float, with_values=True)
row("from_dense/plan", "from_dense", from_dense, with_values=False)


def trilinear(kernel, structure, arrays):
    """The operands of a product, from all three of its arrays."""
    del arrays[kernel.wanted]
    return kernel, structure, *arrays, OK


def dense_product(o, wanted, width=(9,), compressed=True, column_major=False):
    a, values = o.matrix(compressed=compressed)
    dense = [o.numbers(*width, n) if column_major else o.numbers(n, *width) for n in a.shape]
    return trilinear(DenseProduct(wanted, column_major=column_major), a, [values, *dense])


def unordered_product(o):
    pairs = Pattern((np.stack(o.cells(o.slots), 1),), (o.m, o.n))
    return DenseProduct(BY_ROW, in_order=False), pairs, o.numbers(o.slots), o.numbers(o.n, 9), OK


def bfloat16_product(o):
    kernel, a, values, x, ok = dense_product(o, BY_ROW, (16,))
    return kernel, a, values.astype(jnp.bfloat16), x.astype(jnp.bfloat16), ok


def block_product(o, wanted):
    a, blocks = o.matrix((o.m // 4, o.n // 4), 2, 3)
    arrays = [blocks, o.numbers(2 * a.shape[0], 9), o.numbers(3 * a.shape[1], 9)]
    return trilinear(BlockProduct(wanted, (2, 3)), a, arrays)


def masked_block_product(o, wanted):
    a, blocks = o.matrix((o.m // 4, o.n // 4), 2, 3)
    allowed = o.rng.random(blocks.shape) < 0.8
    dense = [o.numbers(2 * a.shape[0], 9), o.numbers(3 * a.shape[1], 9)]
    return trilinear(MaskedBlockProduct(wanted, (2, 3)), (a, allowed), [blocks * allowed, *dense])


def convolution(o, wanted):
    table = np.stack([o.distinct(o.n, o.m) for _ in range(3)])
    arrays = [o.numbers(3, 5, 7), o.numbers(o.m, 7), o.numbers(o.n, 5)]
    return trilinear(Convolution(wanted, o.n, (5, 7)), table, arrays)


def winning_terms(o, wanted):
    a, values = o.matrix()
    starts, lengths = a.leaves[0][:-1, None], np.diff(a.leaves[0])[:, None]
    winners = np.where(lengths, starts + o.integers(o.n, o.m, 9) % np.maximum(lengths, 1), -1)
    arrays = [values, o.numbers(o.m, 9), o.numbers(o.n, 9)]
    return trilinear(WinningTerms(wanted), (a, winners), arrays)


def factors_and_product(o, ties=False):
    """`(patterns, values)` of two matrices, and of a part of their product."""
    a, b = o.entries(per_row=4), o.entries((o.n, o.m // 2), per_row=4)
    matrices = [o.filled(x, 2 * o.slots, ties=ties) for x in (a, b, a @ b)]
    return tuple(a for a, _ in matrices), [values for _, values in matrices]


def masked_product(o, wanted):
    return trilinear(MaskedProduct(wanted), *factors_and_product(o))


def sparse_product(o, with_values):
    patterns, values = factors_and_product(o)
    payload = (tuple(values[:2]), OK) if with_values else (None, np.True_)
    return SparseProduct(capacity=2 * o.slots), patterns[:2], *payload


def product_rows(name, build, *cpp, derivatives=float):
    """A row for each array that a product can give."""
    for wanted, called in enumerate(cpp):
        row(f"{name}/{wanted}", called, build, derivatives, wanted=wanted)


product_rows(
    "dense_product", dense_product, "sampled", "product", "transposed_product", derivatives=complex
)
for _wanted, _cpp in [(VALUES, "sampled"), (BY_ROW, "product"), (BY_COLUMN, "transposed_product")]:
    _row = functools.partial(row, build=dense_product, wanted=_wanted)
    _row(f"dense_product/{_wanted}/vector", _cpp, width=())
    _row(f"dense_product/{_wanted}/coo", _cpp, width=(40,), compressed=False)
    _by_columns = _cpp if _wanted == VALUES else f"{_cpp}_column_major"
    _row(f"dense_product/{_wanted}/column_major", _by_columns, column_major=True)
row("dense_product/unordered", "transposed_product", unordered_product, float)
row("dense_product/bfloat16", "product_bfloat16", bfloat16_product)
product_rows(
    "block_product", block_product, "block_sampled", "block_product", "block_transposed_product"
)
row("masked_block_product", "block_product", masked_block_product, float, wanted=BY_ROW)
product_rows(
    "convolution", convolution, "convolution_weights", "convolution", "convolution_transposed"
)
product_rows("winning_terms", winning_terms, "won_sampled", None, "won_transposed")
product_rows("masked_product", masked_product, *["masked_product"] * 3)
row("sparse_product", "sparse_product", sparse_product, float, with_values=True)
row("sparse_product/plan", "sparse_product", sparse_product, with_values=False)


def extremes(o, how, ties):
    kernel = Extremes(how, winners=ties)
    return kernel, *o.matrix(ties=ties), o.numbers(o.n, 9, ties=ties), OK


def min_plus(o):
    return MinPlus(), *o.matrix(ties=True), o.numbers(o.n, 9, ties=True)


def least_terms(o, multiply):
    patterns, values = factors_and_product(o, ties=True)
    return LeastTerms(multiply), patterns, *values[:2]


def bags(o, mode):
    a, weights = o.matrix()
    return Bags(mode, padding=1), a, weights if mode == "sum" else None, o.numbers(o.n, 9), OK


def gram(o):
    return Gram(), *o.matrix(), o.numbers(o.n), o.numbers() / 9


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


row("extremes", "extremes", extremes, float, how="max", ties=False)
row("extremes/ties", "extremes", extremes, how="min", ties=True)
row("min_plus", "min_plus", min_plus)
row("least_terms/sums", "least_terms", least_terms, multiply=False)
row("least_terms/products", "least_terms", least_terms, multiply=True)
row("bags/sum", "bags", bags, float, mode="sum")
row("bags/mean", "bags", bags, mode="mean")
row("gram", "gram", gram, complex)
row("block_softmax", "block_softmax", block_softmax, float)
row("block_softmax_tangent", "block_softmax_tangent", block_softmax_tangent, float)
row("neighbor_table", "neighbors", neighbor_table)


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


row("components/weak", "weak_components", components, strong=False)
row("components/strong", "strong_components", components, strong=True)
row("spanning_forest", "spanning_forest", spanning_forest)
row("breadth_first", "breadth_first", breadth_first)
row("shortest_paths", "shortest_paths", shortest_paths, negative=False)
row("shortest_paths/negative", "shortest_paths", shortest_paths, negative=True)
row("cuthill_mckee", "cuthill_mckee", cuthill_mckee)


def substitute(o, lower, unit, transposed):
    a, values = o.dominant()
    return (
        Substitute(lower, unit, transposed),
        a,
        values / 20 if unit else values,
        o.numbers(o.m, 3),
    )


def incomplete_lu(o):
    return IncompleteLU(), *o.dominant(), o.numbers() / 2


def orthogonalise(o):
    basis, (w, z) = o.numbers(9, o.slots) / o.slots, o.numbers(2, o.slots)
    return Orthogonalise(), basis, np.int32(1), np.int32(7), w, z


def factor(o, triangles):
    return multifrontal.Factor(), o.tree(), o.tree_entries(triangles)


def panel_map(o, kernel):
    return kernel, o.tree(), o.panels(), o.panels()


def lu_inverse(o):
    tree, factors = o.tree(), o.panels(2)
    seeds = np.zeros_like(factors)
    seeds[:, tree.diagonal] = 1 / factors[::-1, tree.diagonal]
    return multifrontal.Takahashi(), tree, seeds, factors


def sweep(o, triangle, transposed):
    tree = o.tree()
    return Sweep(triangle, transposed), tree, o.panels(1 + triangle), o.numbers(tree.n, 3)


def repivot(o, wanted):
    # It has one thread, and random matrices fill in.
    o = Operands(min(o.m, SMALL), o.rng.integers(2**31), o.dtype)
    orders = [o.rng.permutation(o.m).astype(np.int32) for _ in range(2)]
    return Repivot(wanted), np.True_, *o.dominant(), *orders, o.numbers(o.m, 3)


row("substitute", "substitute", substitute, lower=True, unit=False, transposed=False)
row("substitute/transposed", "substitute", substitute, lower=False, unit=True, transposed=True)
row("incomplete_lu", "incomplete_lu", incomplete_lu)
row("orthogonalise", "orthogonalise", orthogonalise)
row("factor/cholesky", "factor", factor, complex, triangles=1)
row("factor/lu", "factor", factor, triangles=2)
for _name, _kernel in {
    "symmetric_product": multifrontal.SymmetricProduct(),
    "hermitian_product": multifrontal.HermitianProduct(),
    "factor_tangent": multifrontal.FactorTangent(),
    "takahashi": multifrontal.Takahashi(),
}.items():
    row(_name, _name, panel_map, complex, kernel=_kernel)
row("takahashi/lu", "takahashi", lu_inverse)
row("sweep", "sweep", sweep, triangle=0, transposed=False)
row("sweep/transposed", "sweep", sweep, triangle=1, transposed=True)
for _wanted in (Wanted.SOLUTION, Wanted.TRANSPOSED_SOLUTION, Wanted.GRADIENT):
    row(f"repivot/{_wanted.name.lower()}", "repivot", repivot, wanted=_wanted)
