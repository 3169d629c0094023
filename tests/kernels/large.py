"""Matrices that are large enough to use threads and vectors, for comparing with SciPy."""

import numpy as np
import scipy.sparse as sp

import jsparse as js
from tests.helpers import assert_equal

M, N = 3000, 2500


def matrix(seed, dtype=np.float32, entries=120_000, shape=(M, N)):
    """Small whole numbers, so that sums are exact, in rows from empty to nearly full."""
    rng = np.random.default_rng(seed)
    rows, columns = (
        (shape[0] * rng.random(entries) ** 4).astype(int) // 2 * 2,
        rng.integers(0, shape[1], entries),
    )
    return sp.coo_array((whole((entries,), dtype, seed), (rows, columns)), shape=shape)


def whole(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).integers(1, 4, (2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def convert(source, format, index=np.int32):
    x = js.COO(
        np.stack(source.coords, 1).astype(index),
        source.data,
        source.shape,
        capacity=source.nnz + 99,
    )
    return js.asarray(x, format=format)


def assert_matches(x, expected):
    actual, expected = js.io.to_scipy(x), expected.asformat(x.format)
    expected.sum_duplicates()
    for name in ("row", "col", "data") if x.format == "coo" else ("indptr", "indices", "data"):
        assert_equal(getattr(actual, name), getattr(expected, name))
