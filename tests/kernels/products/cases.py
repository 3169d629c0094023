"""The table's rows for the products."""

import functools

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jsparse._kernels.products.block_product import BlockProduct, MaskedBlockProduct
from jsparse._kernels.products.dense_product import BY_COLUMN, BY_ROW, VALUES, DenseProduct
from jsparse._kernels.products.extremes import Extremes, WinningTerms
from jsparse._kernels.products.gram import Gram
from jsparse._kernels.products.kronecker import Kronecker
from jsparse._kernels.products.largest_products import Factors, LargestProducts
from jsparse._kernels.products.semiring import LeastTerms, MinPlus
from jsparse._kernels.products.sparse_product import MaskedProduct, SparseProduct
from jsparse._kernels.structure.pattern import Pattern
from tests.kernels.operands import OK
from tests.kernels.rows import Rows, trilinear

ROWS = Rows()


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


def kronecker(o, with_values):
    (a, u), (b, v) = o.matrix(), o.filled(sp.csr_array([[1, 0, 1], [0, 0, 0], [0, 1, 0]]), 4)
    payload = ((u, v), OK) if with_values else (None, np.True_)
    return Kronecker(capacity=3 * o.slots), (a, b), *payload


def sparse_product(o, with_values):
    patterns, values = factors_and_product(o)
    payload = (tuple(values[:2]), OK) if with_values else (None, np.True_)
    return SparseProduct(capacity=2 * o.slots), patterns[:2], *payload


def largest_products(o):
    patterns, values = factors_and_product(o)
    values = tuple(values[:2])
    return LargestProducts(3, capacity=3 * o.m), Factors(patterns[:2], values), values, OK


ROWS.add("largest_products", "sparse_product", largest_products, float)
ROWS.add_products(
    "dense_product", dense_product, "sampled", "product", "transposed_product", derivatives=complex
)
for _wanted, _cpp in [(VALUES, "sampled"), (BY_ROW, "product"), (BY_COLUMN, "transposed_product")]:
    _row = functools.partial(ROWS.add, build=dense_product, wanted=_wanted)
    _row(f"dense_product/{_wanted}/vector", _cpp, width=())
    _row(f"dense_product/{_wanted}/coo", _cpp, width=(40,), compressed=False)
    _by_columns = _cpp if _wanted == VALUES else f"{_cpp}_column_major"
    _row(f"dense_product/{_wanted}/column_major", _by_columns, column_major=True)
ROWS.add("dense_product/unordered", "transposed_product", unordered_product, float)
ROWS.add("dense_product/bfloat16", "product_bfloat16", bfloat16_product)
ROWS.add_products(
    "block_product", block_product, "block_sampled", "block_product", "block_transposed_product"
)
ROWS.add("masked_block_product", "block_product", masked_block_product, float, wanted=BY_ROW)
ROWS.add_products("winning_terms", winning_terms, "won_sampled", None, "won_transposed")
ROWS.add_products("masked_product", masked_product, *["masked_product"] * 3)
ROWS.add("kronecker", "kronecker", kronecker, complex, with_values=True)
ROWS.add("kronecker/plan", "kronecker", kronecker, with_values=False)
ROWS.add("sparse_product", "sparse_product", sparse_product, float, with_values=True)
ROWS.add("sparse_product/plan", "sparse_product", sparse_product, with_values=False)


def extremes(o, how, ties):
    kernel = Extremes(how, winners=ties)
    return kernel, *o.matrix(ties=ties), o.numbers(o.n, 9, ties=ties), OK


def min_plus(o):
    return MinPlus(), *o.matrix(ties=True), o.numbers(o.n, 9, ties=True)


def least_terms(o, multiply):
    patterns, values = factors_and_product(o, ties=True)
    return LeastTerms(multiply), patterns, *values[:2]


def gram(o):
    return Gram(), *o.matrix(), o.numbers(o.n), o.numbers() / 9


ROWS.add("extremes", "extremes", extremes, float, how="max", ties=False)
ROWS.add("extremes/ties", "extremes", extremes, how="min", ties=True)
ROWS.add("min_plus", "min_plus", min_plus)
ROWS.add("least_terms/sums", "least_terms", least_terms, multiply=False)
ROWS.add("least_terms/products", "least_terms", least_terms, multiply=True)
ROWS.add("gram", "gram", gram, complex)
