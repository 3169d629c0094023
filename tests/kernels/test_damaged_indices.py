"""The C++ stays in bounds, and ends, whatever its indices hold. `make sanitize` watches it closely."""

import itertools

import jax
import numpy as np
import pytest

from tests.helpers import assert_equal
from tests.kernels.cases import CASES, compiled

# A transpose with this many columns takes another path.
SIZES = [*((name, 5000) for name, case in CASES.items() if case.cpp), ("transpose/csr", 70_000)]


def damaged(leaf, rng):
    """Copies with one, a few or most cells changed, to junk that is wild, plausible or extreme."""
    ranges = [(-(2**31), 2**31), (0, int(leaf.max()) + 1), (-2, 2), (2**31 - 2, 2**31)]
    for count, (low, high) in itertools.product([1, 30, 2 * leaf.size], ranges):
        copy = np.array(leaf)
        copy.flat[rng.integers(leaf.size, size=count)] = rng.integers(low, high, count)
        yield copy


@pytest.mark.parametrize(("name", "size"), SIZES)
def test_neither_crash_nor_hang(name, size):
    kernel, operands = CASES[name].operands(size)
    program, rng = compiled(kernel), np.random.default_rng(0)
    leaves, tree = jax.tree.flatten(operands)
    before = program(operands)
    for i, leaf in enumerate(leaves):
        for junk in damaged(leaf, rng) if leaf.dtype in (np.int32, np.uint16) else ():
            jax.block_until_ready(program(tree.unflatten([*leaves[:i], junk, *leaves[i + 1 :]])))
    for old, new in zip(before, program(operands), strict=True):
        assert_equal(old, new)
