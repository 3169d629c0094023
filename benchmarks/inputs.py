"""The matrices, and the other operands that every library gets."""

import functools
import pathlib
import re

import numpy as np
import scipy.io
import scipy.sparse as sp

# Sparse @ sparse is left out where it would sum more terms than this.
MOST_TERMS = 3 * 10**8
LIDAR = (1, 41, 1600, 1408)


def loop(shape):
    """Vector products in a timed call. They spread its overhead, which a large matrix dwarfs."""
    return 50 if max(shape) < 500_000 else 10


def repeats(op, shape):
    return loop(shape) if op.endswith("@ x") else 1


def random(entries):
    n, rng = entries // 10, np.random.default_rng(0)
    return sp.coo_array((np.ones(entries), rng.integers(0, n, (2, entries))), shape=(n, n))


def poisson(side, ndim):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kronsum(line if ndim == 2 else sp.kronsum(line, line), line, format="csr")


def stencil(entries):
    return poisson(round((entries / 7) ** (1 / 3)) + 1, 3)


def power_law(entries):
    n, rng = entries // 10, np.random.default_rng(0)
    ends = rng.permutation(n)[(n * rng.random((2, entries)) ** 2.5).astype(int)]
    return sp.coo_array((np.ones(entries), ends), shape=(n, n))


def surfaces(count):
    """The cells of voxels on the surfaces of spheres, in a grid of `LIDAR`'s size."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((40, 30_000, 3))
    centres = rng.uniform((20, 20, 20), (21, 1580, 1388), (40, 1, 3))
    points = centres + 15 * directions / np.linalg.norm(directions, axis=2, keepdims=True)
    cells = np.unique(points.reshape(-1, 3).astype(np.int32), axis=0)[:count]
    assert len(cells) == count
    return np.pad(cells, [(0, 0), (1, 0)])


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
    def transposed(self):
        return Operands(narrow(self.a.T))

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

    def network(self):
        """The features and the two weights of a graph network on the matrix."""
        return self.dense(self.n, 64), [self.dense(64, 64) - 0.5, self.dense(64, 16) - 0.5]

    def voxels(self):
        """A hundredth as many cells as the matrix has entries, their features, and a weight."""
        cells = surfaces(min(self.a.nnz // 100, 100_000))
        return cells, self.dense(len(cells), 32), self.dense(3, 3, 3, 32, 32) - 0.5

    def voxels_as_matrix(self):
        """As `voxels`, with a matrix from each offset of each voxel to the voxel that reads it."""
        cells, features, weight = self.voxels()
        keys = np.ravel_multi_index(cells.T, LIDAR)
        offsets = np.indices((1, 3, 3, 3)).reshape(4, 1, -1) - np.c_[[0, 1, 1, 1]][..., None]
        wanted = np.ravel_multi_index(cells.T[..., None] + offsets, LIDAR)
        sources = np.searchsorted(keys, wanted) % len(keys)
        rows, offset = np.nonzero(keys[sources] == wanted)
        entries = np.ones(len(rows)), (rows, 27 * sources[rows, offset] + offset)
        reads = narrow(sp.coo_array(entries, shape=(len(keys), 27 * len(keys))))
        return reads, features, weight.reshape(27, 32, 32).swapaxes(0, 1).reshape(32, -1)

    def system(self, ndim, entries_per_unknown):
        """A positive definite matrix on a grid, and a right-hand side."""
        side = round((self.a.nnz / entries_per_unknown) ** (1 / ndim))
        a = poisson(side, ndim) + 0.01 * sp.eye_array(side**ndim)
        return narrow(a), self.dense(side**ndim)

    def iterative_system(self):
        return self.system(3, 10)

    def direct_system(self):
        return self.system(2, 250)


def cantilever(nx, ny, nz, stiffness=1.0):
    """Linear elasticity on so many cubes, clamped at x = 0: the matrix as BSR, and the rigid motions.

    `stiffness` is a number, or one for each cube.
    """
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    shear, lame = 1 / 2.6, 0.3 / (1.3 * 0.4)  # For Poisson's ratio 0.3.
    element = np.zeros((8, 3, 8, 3))
    for point in 0.5 + (corners - 0.5) / np.sqrt(3):
        factors = np.where(corners, point, 1 - point)
        slopes = np.where(corners, 1, -1) * factors.prod(1, keepdims=True) / factors
        pairs = np.einsum("ai,bj->aibj", slopes, slopes) / 8
        traces = np.einsum("akbk,ij->aibj", pairs, np.eye(3))
        element += lame * pairs + shear * (pairs.swapaxes(1, 3) + traces)
    shape = (nx + 1, ny + 1, nz + 1)
    cubes = np.indices((nx, ny, nz)).reshape(3, -1, 1)
    nodes = np.ravel_multi_index(tuple(cubes + corners.T[:, None]), shape)
    unknowns = np.int32(3 * nodes[..., None] + np.arange(3)).reshape(-1, 24)
    values = np.broadcast_to(stiffness, len(nodes))[:, None] * element.ravel()
    cells = np.repeat(unknowns, 24, 1).ravel(), np.tile(unknowns, 24).ravel()
    clamped = shape[1] * shape[2]
    matrix = sp.csr_array((values.ravel(), cells))[3 * clamped :, 3 * clamped :]
    points = np.indices(shape).reshape(3, -1).T[clamped:]
    rotations = np.cross(np.eye(3)[None], points[:, None]).swapaxes(1, 2).reshape(-1, 3)
    return matrix.tobsr((3, 3)), np.hstack([np.tile(np.eye(3), (len(points), 1)), rotations])
