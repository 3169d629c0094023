"""Long sums lose no precision, and keep what is infinite. XLA's optimiser must not undo that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse._kernels.reductions import sums
from jsparse._kernels.runtime import choice
from tests.helpers import FORMATS, KERNELS, assert_allclose, assert_same, in_turn, make


@in_turn(
    3,
    format=["csr", "csc", "coo"],
    dtype=["float32", "float32", "float64"],
    kernels=[*["native"] * 3, *["portable"] * 3, "accelerator"],
)
def test_long_sums(format, dtype, kernels):
    n, eps = 10**6, np.finfo(dtype).eps
    with jax.enable_x64(dtype == "float64"):
        pairs = np.stack([np.arange(n), np.ones(n, int)], 1)
        x = js.asarray(js.COO(pairs, np.full(n, 100.1, dtype), (n, 3)), format=format)

        @jax.jit
        def moments(x):
            totals = [
                x.sum(0)[1],
                x.sum(),
                x.sum(0, sparse=True).values[0],
                (1j * x).sum(0)[1].imag,
            ]
            means = [x.mean(0)[1], js.linalg.norm(x, axis=0)[1] / 1000, *(s / n for s in totals)]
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


@pytest.mark.parametrize("term_limit", [sums._FIXED_POINT_TERM_LIMIT, 3000])
def test_an_accelerator_adds_float32_as_float64_would(term_limit, monkeypatch):
    monkeypatch.setattr(sums, "_FIXED_POINT_TERM_LIMIT", term_limit)
    rng = np.random.default_rng(0)
    rows = [
        *([unit, -unit / 3, unit / 7] for unit in (3e38, 1e-36)),
        [1e8, 1, -1e8],
        [2**20, -(2**20 - 0.0625)],
        [np.inf, 1],
        [np.inf, -np.inf],
        [np.nan, 1],
        [3e38, 3e38],
        [3e38, 3e38, -3e38],
        [],
        np.full(3000, 1.9999999),
        rng.lognormal(0, 9, 1000),
    ]
    rows = [np.float32(row) for row in rows]
    ids = np.repeat(np.arange(len(rows), dtype=np.int32), [*map(len, rows)])
    with choice.override("accelerator"):
        found = jax.jit(lambda x: sums.Sums(len(rows))(ids, x, True))(np.concatenate(rows))
    with np.errstate(all="ignore"):
        expected = np.float32([row.sum(dtype=np.float64) for row in rows])
    assert_allclose(found, expected, rtol=2**-23, equal_nan=True)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_float32_needs_no_float64_on_an_accelerator(platform):
    def f(x):
        gradient = js.grad(lambda x: js.nn.softmax(x).values[0])(x)
        return x.sum(0), x.sum(1), (1j * x).sum(0), gradient, js.graph.normalize(x)

    text = jax.jit(f).trace(make("csr")[0]).lower(lowering_platforms=(platform,)).as_text()
    assert "scatter" in text and "f64" not in text


@pytest.mark.slow
def test_the_gradient_of_a_long_softmax():
    x = js.asarray(np.ones((2, 300_000), np.float32), format="csr")
    gradient = jax.jit(js.grad(lambda x: 0.1 * x.shape[1] * js.nn.softmax(x).values.sum()))(x)
    assert abs(gradient.values).max() < 1e-7


@pytest.mark.parametrize("unit", [1e20, 1e-30, 5e37])
def test_norms_neither_overflow_nor_underflow(unit):
    x = js.asarray(np.float32([[3 * unit, 0, 4 * unit], [0, 0, 0], [3, 4, 0]]))
    norm = js.linalg.norm
    found = [norm(x[0]), norm(1j * x[0]), *norm(x, axis=1), norm(x[0], 3), norm(x[0, ::2], -2)]
    expected = [5 * unit, 5 * unit, 5 * unit, 0, 5, 91 ** (1 / 3) * unit, 2.4 * unit]
    assert_allclose(found, expected, rtol=1e-6)
    assert_same(js.grad(norm)(x[0]), np.array([0.6, 0, 0.8]))
