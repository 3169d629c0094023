"""Indices and values near the limits of their dtypes do not overflow."""

import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    assert_same,
)


@pytest.mark.parametrize(
    "shape", [(35000, 140000), (49000, 100000), (7, 7000, 100, 1000), (100000, 49000)]
)
def test_reshape_beyond_32_bits(shape):
    cells = np.array([[0, 1], [31234, 65537], [69999, 69998]])
    result = js.COO(cells, [1, 2, 3], (70000, 70000)).reshape(shape)
    expected = np.unravel_index(np.ravel_multi_index(cells.T, (70000, 70000)), shape)
    assert result.indices.tolist() == np.stack(expected, 1).tolist()


def test_ops_on_huge_shapes(kernels):
    n = 2**31 - 1
    x = js.COO([[n - 1, 5], [5, n - 2]], [2.0, 3.0], (n, n))

    def entries(y):
        return dict(
            zip(map(tuple, y.trim().indices.tolist()), y.trim().values.tolist(), strict=True)
        )

    assert entries(x @ x) == {(n - 1, n - 2): 6}
    assert entries(x.T + x)[5, n - 1] == 2
    assert entries(x[::-1, 5:]) == {(0, 0): 2, (n - 6, n - 7): 3}
    assert entries(js.take(x, [-1], 0)) == {(0, 5): 2}
    assert entries(x.max(0, sparse=True)) == {(5,): 2, (n - 2,): 3}
    assert entries(js.sampled_matmul(x, x, x @ x)) == {(n - 1, n - 2): 6}
    assert (x.sum(), x.min(), js.trace(x), x[5, -2]) == (5, 0, 0, 3)
    assert_same(x.mean() * float(n) ** 2, np.float32(5))
    wide = js.COO([[n - 1] * 5, [0] * 5, [n - 1] * 5], [1, 2, 3], (n,) * 5)
    assert entries(wide) == {(0,) * 5: 2, (n - 1,) * 5: 4}
    for grow in (
        lambda: js.concatenate([x, x]),
        lambda: js.kron(x, x),
        lambda: js.argmax(x),
        lambda: x.reshape(-1),
    ):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            grow()


def test_narrow_indices_and_values_do_not_overflow():
    full = js.COO(np.argwhere(np.ones((20, 20))).astype(np.int8), np.ones(400), (20, 20))
    assert full.tocsr().sum(1).tolist() == [20] * 20
    assert js.asarray(np.uint8([200, 100])).sum() == 300


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_adds_up_in_float32(dtype):
    ones = np.ones(4096, dtype)
    x = js.asarray(np.stack([ones, ones]), format="csr")
    sums = [
        x.sum(1)[0],
        (x @ ones)[0],
        (x @ x.T).values[0],
        js.COO(np.zeros((4096, 1), int), ones, (1,)).values[0],
        js.einsum("ij,j,j->i", x, ones, ones)[0],
    ]
    assert [(float(s), s.dtype) for s in sums] == [(4096, dtype)] * 5
