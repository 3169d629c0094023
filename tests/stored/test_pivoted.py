"""The words of factors that were pivoted still load, and are read rather than made anew."""

import gzip
import pickle

import numpy as np
import pytest

from jsparse._kernels.runtime import choice
from tests.fixtures.pivoted.write import FILE, MATRICES
from tests.helpers import assert_allclose, slow
from tests.matrices import normal


def load(kind, kernels):
    return pickle.loads(gzip.decompress(FILE.read_bytes()))[kind, kernels]


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("written_by", ["native", "portable"])
@pytest.mark.parametrize("read_by", ["native", *slow("portable")])
def test_either_kernels_solve_with_either_factors(kind, written_by, read_by):
    F, dense, b = load(kind, written_by), np.float64(MATRICES[kind]), np.float32(normal(42))
    with choice.override(read_by):
        assert_allclose(F.solve(b), np.linalg.solve(dense, b), atol=1e-4)
        assert_allclose(F.slogdet(), np.linalg.slogdet(dense), rtol=1e-5)
        if kind == "ldl":
            positive = (np.linalg.eigvalsh(dense) > 0).sum()
            assert F.inertia() == (positive, 42 - positive, 0)


@pytest.mark.parametrize("kind", MATRICES)
def test_the_cpp_uses_the_stored_factors(kind):
    """They are of no use for the matrix with its sign changed, which new factors would solve."""
    F = load(kind, "native")
    F.matrix = -F.matrix
    with choice.override("native"), pytest.raises(np.linalg.LinAlgError, match="unstable"):
        F.solve(np.ones(42, np.float32))
