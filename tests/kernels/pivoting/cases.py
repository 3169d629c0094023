"""The table's rows for LU and LDL^H with pivoting."""

import functools
import math

import jax
import numpy as np
import scipy.sparse as sp

import jsparse as js
from jsparse._kernels.pivoting.factors import room_for
from jsparse._kernels.pivoting.kernels import Backsolve, Decompose, SelectInverse, System
from tests.kernels.operands import padded, pattern_of
from tests.kernels.rows import Rows, Through
from tests.matrices import grid, skewed

ROWS = Rows()


def matrix(width, dtype, seed, hermitian):
    """A grid, and pairs of unknowns that have zeros on the diagonal. It is indefinite."""
    a = grid(width, dtype, seed)
    pairs = sp.kron(sp.eye_array(width), [[0, 3], [3, 0]], format="csr")
    pairs.eliminate_zeros()
    links = sp.eye_array(2 * width, width**2) / 2
    a = sp.block_array([[a, links.T], [links, pairs]], format="csr").astype(dtype)
    return (a if hermitian else skewed(a)).sorted_indices()


@functools.cache
def pivots(width, hermitian):
    A = js.asarray(matrix(width, np.float32, 0, hermitian))
    return jax.device_get(js.linalg.analyze(A, kind="ldl" if hermitian else "lu")._pivots)


def system(o, hermitian, planned=True):
    width = math.isqrt(o.m)
    a = matrix(width, o.dtype, o.rng.integers(2**31), hermitian)
    plan = pivots(width, hermitian) if planned else None
    return System(pattern_of(a, a.nnz + 3), padded(a.data, a.nnz + 3, np.nan), plan, np.True_)


def decomposer(system, hermitian):
    tree, dtype = system.pivots.tree, system.values.dtype
    room = room_for(tree.n, tree.size, tree.rows.size, dtype, hermitian=hermitian)
    return Decompose(hermitian, dtype, room)


def decompose(o, hermitian):
    def use(kernel, system, b):
        found = kernel(system)
        x = Backsolve(hermitian, None, True)(system, found, b).x
        counts = found.header.positive + 2, found.header.negative + 2
        return found.fault, found.sign, found.logabsdet, counts, x

    given = system(o, hermitian)
    return Through(decomposer(given, hermitian), use), given, o.numbers(given.n, 3)


def backsolve(o):
    given = system(o, hermitian=False, planned=False)
    kernel = Through(
        Backsolve(False, o.dtype, False), lambda kernel, system, b: kernel(system, None, b).x
    )
    return kernel, given, o.numbers(given.n, 11)


def select_inverse(o, hermitian, directions):
    def use(kernel, system, directions):
        factors = decomposer(system, hermitian)(jax.lax.stop_gradient(system))
        return kernel(system, factors, directions)

    given = system(o, hermitian)
    changes = [o.numbers(given.a.capacity) for _ in range(directions)]
    return Through(SelectInverse(hermitian, None), use), given, changes


ROWS.add("decompose/lu", "decompose", decompose, hermitian=False)
ROWS.add("decompose/ldl", "decompose", decompose, hermitian=True)
ROWS.add("backsolve", "backsolve", backsolve)
ROWS.add("select_inverse/ldl", "select_inverse", select_inverse, hermitian=True, directions=0)
ROWS.add(
    "select_inverse/lu", "select_inverse", select_inverse, complex, hermitian=False, directions=1
)
