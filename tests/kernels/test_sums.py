"""Long sums lose no precision, and keep what is infinite. XLA's optimiser must not undo that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    FORMATS,
    KERNELS,
    assert_allclose,
    assert_same,
    in_turn,
)


@pytest.mark.parametrize(
    ("format", "dtype"), [("csr", "float32"), ("csc", "float32"), ("coo", "float64")]
)
def test_long_sums(format, dtype, cpu_kernels):
    n, eps = 10**6, np.finfo(dtype).eps
    with jax.enable_x64(dtype == "float64"):
        pairs = np.stack([np.arange(n), np.ones(n, int)], 1)
        x = js.asarray(js.COO(pairs, np.full(n, 100.1, dtype), (n, 3)), format=format)

        @jax.jit
        def moments(x):
            sums = [x.sum(0)[1], x.sum(), x.sum(0, sparse=True).values[0], (1j * x).sum(0)[1].imag]
            means = [x.mean(0)[1], js.linalg.norm(x, axis=0)[1] / 1000, *(s / n for s in sums)]
            return means, js.std(x, 0)[1], js.nn.softmax(x * (jnp.arange(n) == 0)[:, None] / 99, 0)

        means, deviation, weights = moments(x)
        assert_allclose(means, 100.1, rtol=8 * eps)
        assert deviation < 200 * eps
        assert_allclose(np.asarray(weights.values, float).sum(), 1, rtol=8 * eps)


@in_turn(format=FORMATS, kernels=KERNELS)
def test_sums_keep_infinities(format, kernels, x64):
    dense = np.array([[np.inf, 1, 0], [np.inf, -np.inf, 0], [1e308, -1e308, 3.0]])
    with np.errstate(invalid="ignore"):
        assert_same(
            [js.asarray(dense, format=format).sum(i) for i in (0, 1)],
            [dense.sum(i) for i in (0, 1)],
            equal_nan=True,
        )


@pytest.mark.parametrize("unit", [1e20, 1e-30, 5e37])
def test_norms_neither_overflow_nor_underflow(unit):
    x = js.asarray(np.float32([[3 * unit, 0, 4 * unit], [0, 0, 0], [3, 4, 0]]))
    norm = js.linalg.norm
    found = [norm(x[0]), norm(1j * x[0]), *norm(x, axis=1), norm(x[0], 3), norm(x[0, ::2], -2)]
    expected = [5 * unit, 5 * unit, 5 * unit, 0, 5, 91 ** (1 / 3) * unit, 2.4 * unit]
    assert_allclose(found, expected, rtol=1e-6)
    assert_same(js.grad(norm)(x[0]), np.array([0.6, 0, 0.8]))
