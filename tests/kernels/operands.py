"""Operands for kernels, built in NumPy, with shapes that follow from one size alone."""

import functools
import math

import numpy as np
import scipy.sparse as sp

from jsparse._kernels.factor import analysis
from jsparse._kernels.structure.pattern import Pattern
from tests.matrices import grid, skewed

OK = np.array(True)  # Stands for a kernel's operand `ok`, which the checks find by identity.


@functools.cache
def _entries(shape, count, seed):
    """Ones at about `count` cells. The first rows are long, and every second row is empty."""
    rng = np.random.default_rng(seed)
    rows = (shape[0] * rng.random(count) ** 2).astype(int) // 2 * 2
    cells = (rows, rng.integers(shape[1], size=count))
    return sp.coo_array((np.ones(count), cells), shape).tocsr().sign()


@functools.cache
def _analysed(width):
    found = analysis.analyze(grid(width), None, 2**31 - 1)
    return analysis.supernodes_of(found), np.stack([found["slots"], found["mirrors"]])


def padded(array, length, fill):
    return np.pad(
        array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1), constant_values=fill
    )


def pattern_of(a, capacity, compressed=True):
    """Of a SciPy CSR matrix."""
    a = a.sorted_indices()
    rows, columns = (
        padded(index.astype(np.int32), capacity, size)
        for index, size in zip(a.tocoo().coords, a.shape, strict=True)
    )
    leaves = (a.indptr.astype(np.int32), columns) if compressed else (np.stack([rows, columns], 1),)
    return Pattern(leaves, a.shape)


class Operands:
    """Random operands around a matrix of `m` rows and `n` columns. Padding holds NaN."""

    def __init__(self, m, seed=0, dtype=np.float32):
        self.m, self.n, self.slots = m, m + m // 4, 10 * m
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)

    def numbers(self, *shape, ties=False):
        """Positive, so that no sum cancels, and with all their bits in use, so that sums round."""
        real, imaginary = self.rng.uniform(0.5, 1.5, (2, *shape))
        real = real.round(1) if ties else real
        return (real + 0.5j * imaginary if self.dtype.kind == "c" else real).astype(self.dtype)

    def integers(self, end, *shape, start=0, dtype=np.int32):
        return self.rng.integers(start, end, shape, dtype)

    def distinct(self, end, count):
        """Numbers below `end`, each once, and -1 for every tenth."""
        chosen = self.rng.permutation(end)[:count].astype(np.int32)
        chosen[::10] = -1
        return chosen

    def entries(self, shape=None, per_row=9):
        """The pattern of a matrix, in SciPy."""
        shape = shape or (self.m, self.n)
        return _entries(shape, per_row * shape[0], int(self.rng.integers(2**31)))

    def filled(self, a, capacity, *dense_shape, compressed=True, ties=False):
        """`(pattern, values)` with the pattern of `a`."""
        values = padded(self.numbers(a.nnz, *dense_shape, ties=ties), capacity, np.nan)
        return pattern_of(a, capacity, compressed), values

    def matrix(self, shape=None, *dense_shape, **options):
        a = self.entries(shape)
        return self.filled(a, 10 * a.shape[0], *dense_shape, **options)

    def graph(self, symmetric=False):
        """With many components, of which one is large."""
        a = self.entries((self.m, self.m), per_row=3)
        return self.filled(a + a.T if symmetric else a, 6 * self.m)

    def dominant(self):
        """A square matrix whose diagonal outweighs the rest of its row and column."""
        a = self.entries((self.m, self.m))
        a = (a + sp.diags_array(2 + 2 * (a.sum(0) + a.sum(1)))).sorted_indices()
        pattern, values = self.filled(a, self.slots)
        values[: a.nnz] *= a.data
        return pattern, values

    def cells(self, count):
        """An index array for each axis of the matrix, with repeats, in no order."""
        rows, columns = self.entries().nonzero()
        chosen = self.integers(len(rows), count)
        return [rows[chosen].astype(np.int32), columns[chosen].astype(np.int32)]

    def tree(self):
        """The supernodes of a grid with about `m` nodes."""
        return _analysed(math.isqrt(self.m))[0]

    def tree_entries(self, triangles):
        """What `Factor` takes for that grid: Hermitian for one triangle, and not for two."""
        width, seed = math.isqrt(self.m), self.rng.integers(2**31)
        a = grid(width, self.dtype, seed)
        a = (a if triangles == 1 else skewed(a)).sorted_indices()
        return a.data[_analysed(width)[1][:triangles]]

    def panels(self, triangles=1):
        """Triangular factors on that tree, which are well conditioned. LU's first has a unit diagonal."""
        tree = self.tree()
        sizes = zip(np.diff(tree.row_starts), np.diff(tree.columns), strict=True)
        weights = np.concatenate([np.tri(h, w).ravel("F") / (2 * h) for h, w in sizes])
        panels = (self.numbers(triangles, tree.size) * weights).astype(self.dtype)
        panels[:, tree.diagonal] = 1
        panels[-1, tree.diagonal] += self.numbers(tree.n).real
        return panels
