"""The matrices, and the other operands that every library gets."""

import functools
import pathlib
import re

import numpy as np
import scipy.io
import scipy.sparse as sp

# Sparse @ sparse is left out where it would sum more terms than this.
MOST_TERMS = 3 * 10**8


def loop(shape):
    """Vector products in a timed call. They spread its overhead, which a large matrix dwarfs."""
    return 50 if max(shape) < 500_000 else 10


def repeats(op, shape):
    return loop(shape) if op.endswith("@ x") else 1


def random(entries):
    n, rng = entries // 10, np.random.default_rng(0)
    return sp.coo_array((np.ones(entries), rng.integers(0, n, (2, entries))), shape=(n, n))


def stencil(entries):
    side = round((entries / 7) ** (1 / 3)) + 1
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(sp.kronsum(line, line), line)


def power_law(entries):
    n, rng = entries // 10, np.random.default_rng(0)
    ends = rng.permutation(n)[(n * rng.random((2, entries)) ** 2.5).astype(int)]
    return sp.coo_array((np.ones(entries), ends), shape=(n, n))


def matrices(folder, millions, only="", fewest=100_000):
    """Yields names and float32 CSR matrices. Rows sum to 1, so repeated products stay in range."""
    files = sorted(pathlib.Path(folder).glob("*.mtx*")) if folder else []
    sources = [
        (path.name.split(".")[0], functools.partial(scipy.io.mmread, path)) for path in files
    ]
    for size in millions:
        sources += [
            (f"{make.__name__} {size:g}M", functools.partial(make, int(size * 1e6)))
            for make in (random, stencil, power_law)
        ]
    for i, (name, load) in enumerate(sources):
        if not re.search(only, name):
            continue
        a = sp.csr_array(load())
        if a.nnz >= fewest or i >= len(files):
            a = sp.csr_array(
                (np.random.default_rng(1).uniform(0.5, 1.5, a.nnz), a.indices, a.indptr),
                shape=a.shape,
            )
            a.data /= np.repeat(a.sum(1), np.diff(a.indptr))
            yield name, narrow(a)


def operands(millions, name="random"):
    return Operands(next(matrices(None, [millions], name))[1])


def narrow(a):
    a = a.tocsr().sorted_indices()
    return sp.csr_array(
        (a.data.astype(np.float32), a.indices.astype(np.int32), a.indptr.astype(np.int32)),
        shape=a.shape,
    )


class Operands:
    """Everything derived from one matrix, the same in every process."""

    def __init__(self, a):
        self.a, (self.m, self.n) = a, a.shape

    def dense(self, rows, *columns):
        return np.random.default_rng(2).random((rows, *columns), np.float32)

    @functools.cached_property
    def other(self):
        """A matrix of the same kind with another pattern: the rows moved round by one."""
        return narrow(self.a[np.roll(np.arange(self.m), 1)])

    @functools.cached_property
    def triplets(self):
        """The entries shuffled, with a tenth of them twice."""
        coo = self.a.tocoo()
        order = np.random.default_rng(3).permutation(coo.nnz + coo.nnz // 10) % coo.nnz
        return coo.row[order], coo.col[order], coo.data[order]

    @functools.cached_property
    def corner(self):
        return self.a[:4000, :4000].toarray()

    @functools.cached_property
    def factor(self):
        """What to multiply the matrix by: itself or its transpose, unless that is too much work."""
        b = self.a if self.m == self.n else narrow(self.a.T)
        return b if np.diff(b.indptr)[self.a.indices].sum() <= MOST_TERMS else None

    def picks(self, size):
        return np.random.default_rng(4).integers(0, size, size // 2, np.int32)

    def of(self, op):
        """The sparse and the dense operands of an op in a library's `FUNCTIONS`."""
        if op == "multiply":
            return [self.a, self.a + self.other], []
        if op.startswith(("add", "concatenate")):
            return [self.a, self.other], []
        return [self.a], [self.dense(self.n)] if op == "A @ x" else []

    @functools.cached_property
    def value_sets(self):
        """Eight sets of values for the matrix, none of them zero."""
        return self.a.data * (0.5 + self.dense(8, self.a.nnz))
