"""Ops refuse to densify, and name what is wrong with a bad argument."""

import jax
import numpy as np
import pytest

import jsparse as js


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x + 1,
        lambda x: x == 0,
        lambda x: x / x,
        lambda x: x >= x,
        lambda x: 1 / x,
        lambda x: x**0,
        lambda x: x > -1,
        lambda x: ~(x > 0),
        lambda x: x + np.ones(2),
        lambda x: jax.jit(lambda t: x > t)(0.5),
    ],
)
def test_nothing_densifies_unasked(op):
    with pytest.raises(TypeError, match=r"todense\(\).*js\.map_values"):
        op(js.eye(2))


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (lambda x: x + js.eye(3), ValueError, r"add: shapes \(2, 2\) and \(3, 3\)"),
        (lambda x: x @ np.ones(3), ValueError, r"\(2, 2\) and \(3,\) do not multiply"),
        (lambda x: js.add(x, x, alpha=np.ones(2)), ValueError, "alpha must be a scalar"),
        (lambda x: x.sum(2), np.exceptions.AxisError, "sum"),
        (lambda x: x.sum(sparse=True), ValueError, "keepdims"),
        (lambda x: x.reshape(3, -1), ValueError, "4 cells"),
        (lambda x: x.transpose(0, 0), ValueError, "repeated"),
        (lambda x: x[2], IndexError, "has 2, out of range for size 2"),
        (lambda x: x[0, 0, 0], IndexError, "at most 2"),
        (lambda x: x[0.5], TypeError, "integers"),
        (lambda x: x.at[0, 0, :].set(1), IndexError, "each of 2 sparse axes"),
        (lambda x: x.astype(int).at[0, 0].set(0.5), TypeError, "astype"),
        (lambda x: js.locate(x, [[0, 2]]), IndexError, "has 2"),
        (lambda x: js.retain(x, [True]), ValueError, "each slot"),
        (lambda x: js.sample(np.ones((3, 2, 2)), x), ValueError, "does not broadcast"),
        (lambda x: js.einsum("ij,jk", x, x), TypeError, "exactly one"),
        (lambda x: js.einsum("ij,j->k", x, np.ones(2)), ValueError, "output letter"),
        (lambda x: js.einsum("ij,j", x, np.ones(3)), ValueError, "size 2 with one of 3"),
        (
            lambda x: js.sampled_matmul(np.ones((2, 1)), np.ones((1, 3)), x),
            ValueError,
            "pattern's shape",
        ),
        (lambda x: js.pad(x, -1), ValueError, "0 or more"),
        (lambda x: jax.jit(js.matmul)(x, x), TypeError, "capacity=.*auto_jit"),
        (
            lambda x: jax.jit(lambda i: js.take(x, i, 0))(np.arange(2)),
            TypeError,
            "capacity=.*auto_jit",
        ),
        (lambda x: jax.jit(lambda x: x[np.arange(2)])(x), TypeError, "Call take with capacity="),
        (lambda x: js.sqrt(np.ones(2)), TypeError, "js.asarray"),
    ],
)
def test_bad_arguments(op, error, message):
    with pytest.raises(error, match=message):
        op(js.eye(2))
