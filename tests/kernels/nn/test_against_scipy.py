"""Bags at sizes that use threads and vectors, against SciPy."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from tests.helpers import assert_same
from tests.kernels.large import whole


@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_bags(mode, weighted, kernels):
    rng, rows = np.random.default_rng(0), whole((50, 20), np.float32)
    indptr = np.cumulative_sum(rng.integers(0, 40, 3000), include_initial=True)
    ids, weights = rng.integers(0, 50, indptr[-1]), whole((indptr[-1],), np.float32)
    kept = sp.csr_array((ids != 7, ids, indptr), (3000, 50))
    expected = sp.csr_array((kept.data * weights**weighted, ids, indptr), kept.shape) @ rows
    if mode == "mean":
        expected /= np.maximum(kept @ np.ones(50), 1)[:, None]
    rows[7], spoilt = np.nan, np.flatnonzero(np.diff(indptr))[[3, -1]]
    ids[indptr[spoilt]], expected[spoilt] = [-1, 50], np.nan
    options = {"weights": weights if weighted else None, "mode": mode, "padding_idx": 7}
    pool = jax.jit(lambda ids, indptr: js.nn.embedding_bag(rows, ids, indptr=indptr, **options))
    assert_same(pool(ids, indptr), expected, equal_nan=True)
