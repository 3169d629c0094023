"""Every kind of slice and of group gives SciPy's products, on patterns that are chosen to make them."""

import functools

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse._kernels.prepared.copy import CopyInSlices
from jsparse._kernels.prepared.product import PreparedProduct
from tests.helpers import assert_allclose, assert_equal, in_turn
from tests.kernels.large import matrix, whole


def with_lengths(lengths, columns):
    rng = np.random.default_rng(0)
    indices = np.concatenate([np.sort(rng.choice(columns, n, replace=False)) for n in lengths])
    indptr = np.cumulative_sum(lengths, include_initial=True)
    return sp.csr_array((np.ones(len(indices)), indices, indptr), (len(lengths), columns))


def band(n, offsets, density=1.0):
    a = sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=(n, n)).tocsr()
    a.data *= np.random.default_rng(0).random(a.nnz) < density
    a.eliminate_zeros()
    return a


PATTERNS = {
    "stencil": lambda: band(3001, [-55, -1, 0, 1, 55]),
    "band with holes": lambda: band(3001, range(-5, 6), density=0.7),
    "blocks": lambda: sp.kron(band(300, [-7, 0, 2]), np.ones((6, 6))),
    "hubs": lambda: matrix(0),
    "arrow": lambda: sp.block_array(
        [[sp.eye_array(20_000), np.ones((20_000, 1))], [np.ones((1, 20_000)), None]]
    ),
    "wide": lambda: with_lengths([40, 0, 3] * 900, 70_000),
    "one long row in each slice": lambda: with_lengths([33, 1, 1, 1, 1, 1, 1, 1] * 300, 900),
    "every length": lambda: with_lengths(np.arange(0, 1100, 7), 1100),
    "fewer than a slice": lambda: sp.csr_array(np.tri(7, 5)),
    "one entry": lambda: sp.eye_array(5000, 3, k=-4999),
}


@functools.cache
def made(name, dtype):
    """With small whole numbers, so that sums are exact."""
    a = PATTERNS[name]().tocsr()
    a.sum_duplicates()
    return sp.csr_array((whole((a.nnz,), dtype), a.indices, a.indptr), a.shape)


@jax.jit
def both_ways(P, x, y):
    return P @ x, P.T @ y


def check_products(a, width, spoil=lambda x: x):
    x, y = (spoil(whole((n, *width), a.dtype)) for n in a.shape[::-1])
    for ours, theirs in zip(
        both_ways(js.prepare(js.asarray(a)), x, y), [a @ x, a.T @ y], strict=True
    ):
        assert_equal(ours, theirs, equal_nan=True, strict=True)


@pytest.mark.parametrize("width", [(), (3,), (70,)], ids=str)
@pytest.mark.parametrize("name", PATTERNS)
def test_slices(name, width):
    check_products(made(name, np.float32), width)


@in_turn(name=list(PATTERNS), dtype=[np.float64, np.complex64, np.complex128], width=[(), (19,)])
def test_slices_in_other_dtypes(name, dtype, width, x64):
    check_products(made(name, dtype), width)


@in_turn(4, name=list(PATTERNS), width=[(), (3,)], kernels=["accelerator"])
def test_groups(name, width, kernels):
    check_products(made(name, np.float32), width)


@in_turn(
    name=[*PATTERNS, "stencil", "hubs"],
    width=[(), (3,), ()],
    kernels=["native"] * len(PATTERNS) + ["accelerator"] * 2,
)
def test_an_absent_entry_ignores_infinity_and_nan(name, width, kernels):
    def spoil(x):
        x[::701], x[2::1303] = np.inf, np.nan
        return x

    check_products(made(name, np.float32), width, spoil)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_copy_fits_the_room_that_its_capacity_gives(name):
    @jax.jit
    def product(A, x):
        operands = A._kernel_pattern, A.values
        copies = CopyInSlices()(*operands), None
        return PreparedProduct(False)(operands[0], copies, operands[1], x, True)

    a = made(name, np.float32)
    x = whole(a.shape[1:], np.float32)
    assert_equal(product(js.asarray(a), x), a @ x)


@pytest.mark.parametrize("width", [(), (4,)], ids=str)
def test_a_hub_is_summed_accurately(width):
    n = 10**6
    P = js.prepare(js.asarray(sp.csr_array(np.full((1, n), 0.1, np.float32))))
    assert_allclose(P @ np.ones((n, *width), np.float32), n * np.float32(0.1), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "limit"), [("stencil", 2), ("blocks", 2.5), ("hubs", 2.5), ("every length", 3)]
)
def test_the_copies_take_the_memory_that_the_manual_says(name, limit):
    def size(tree):
        return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))

    A = js.asarray(made(name, np.float32))
    assert size(js.prepare(A)) - size(A) <= limit * size(A)
