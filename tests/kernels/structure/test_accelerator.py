"""The sort for GPU and TPU, run on whatever device there is."""

import numpy as np
import pytest

from jsparse._kernels.runtime import choice
from jsparse._kernels.structure.sorting import Argsort
from tests.helpers import assert_equal


@pytest.mark.parametrize(
    "largest", [(5,), (3, 2**29, 2), (2**31 - 1,) * 2, (0, 9, 0, 2**20, 2**20), (3, 2**30)]
)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_radix_passes_sort_stably(largest, dtype, x64):
    rng = np.random.default_rng(0)
    keys = [rng.choice([0, n // 3, n // 2, n], 500).astype(dtype) for n in largest]
    with choice.override("accelerator"):
        assert_equal(Argsort(largest)(keys), np.lexsort(keys[::-1]))
