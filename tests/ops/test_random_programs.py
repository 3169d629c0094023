"""Random chains of ops on random arrays, against NumPy and between the two kinds of kernel."""

import os

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jsparse as js
from jsparse._kernels.runtime import choice
from tests.helpers import FORMATS, assert_equal, assert_same, with_nan_padding

SIZES = st.sampled_from([3, 2, 4, 1, 3, 2, 0])


def draw_array(draw, shape, dtype):
    """Small whole numbers, so that every result is exact."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    dense = (
        rng.integers(-3, 4, shape) * (rng.random(shape) < draw(st.sampled_from([0.6, 1, 0.2])))
    ).astype(dtype)
    format = draw(st.sampled_from(FORMATS)) if len(shape) > 1 else "coo"
    ndim = draw(st.sampled_from([None, *range(1, len(shape))] if format == "coo" else [None, 2]))
    x = js.asarray(dense, format=format, sparse_ndim=ndim)
    return with_nan_padding(x.with_capacity(x.capacity + draw(st.sampled_from([2, 0])))), dense


def draw_step(draw, shape):
    """An op, as a function of a namespace, an array of `shape` and another; and the other's shape."""
    ndim = len(shape)
    axis, size = draw(st.integers(0, ndim - 1)), draw(SIZES)
    order, before = draw(st.permutations(range(ndim))), (slice(None),) * axis
    stretch = tuple(draw(st.sampled_from([n, 1])) if n != 1 else size for n in shape)[
        draw(st.integers(0, ndim - 1)) :
    ]
    cut, picks = draw(st.slices(shape[axis])), np.arange(3) * 2 % max(shape[axis], 1)

    def options(xp, **sparse_only):
        return sparse_only if xp is js else {}

    steps = {
        "add": (lambda xp, x, y: x + y, stretch),
        "multiply": (lambda xp, x, y: y * x, stretch),
        "transpose": (lambda xp, x, y: xp.transpose(x, order), None),
        "reshape": (lambda xp, x, y: x.reshape([shape[i] for i in order]), None),
        "slice": (lambda xp, x, y: x[(*before, cut)], None),
        "take": (
            lambda xp, x, y: xp.take(x, picks[: shape[axis]], axis, **options(xp, capacity=400)),
            None,
        ),
        "concatenate": (
            lambda xp, x, y: xp.concatenate([x, y], axis),
            (*shape[:axis], size, *shape[axis + 1 :]),
        ),
        "stack": (lambda xp, x, y: xp.stack([y, x], axis), shape),
        "pad": (
            lambda xp, x, y: xp.pad(
                x, [(i == axis, size * (i == axis)) for i in np.arange(ndim).tolist()] * np.int32(1)
            ),
            None,
        ),
        "sum": (
            lambda xp, x, y: x.sum(
                axis, dtype=x.dtype, keepdims=ndim == 1, **options(xp, sparse=True)
            ),
            None,
        ),
        "matmul": (
            lambda xp, x, y: xp.matmul(x, y, **options(xp, capacity=400)),
            (shape[-1], size),
        ),
        "tensordot": (
            lambda xp, x, y: xp.tensordot(x, y, ([axis], [1]), **options(xp, capacity=400)),
            (size, shape[axis]),
        ),
    }
    if ndim > 1:
        steps["tril"] = (lambda xp, x, y: xp.tril(x, size - 2), None)
    if shape[axis]:
        steps["max"] = (
            lambda xp, x, y: x.max(axis, keepdims=True, **options(xp, sparse=True)),
            None,
        )
    return steps[draw(st.sampled_from(sorted(steps)))]


@pytest.mark.slow
@settings(
    max_examples=int(os.environ.get("JSPARSE_TEST_EXAMPLES", 25)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=["generate"],
)
@given(st.data())
def test_chain(data):
    dtype = data.draw(st.sampled_from(["float32", "int32", "int8", "bool", "complex64", "uint32"]))
    x, expected = draw_array(
        data.draw, tuple(data.draw(st.lists(SIZES, min_size=1, max_size=3))), dtype
    )
    ops, others = [], []
    while len(ops) < 3 and expected.ndim < 4:
        op, shape = draw_step(data.draw, expected.shape)
        y, dense = (None, None) if shape is None else draw_array(data.draw, shape, dtype)
        expected = op(np, expected, dense)
        ops.append(op)
        others.append(y)

    def chain(x, others):
        for op, y in zip(ops, others, strict=True):
            x = op(js, x, y)
        return x

    results = []
    for kind in ("native", "portable"):
        with choice.override(kind):
            results.append(jax.jit(chain)(x, others))
        assert_same(results[-1], expected)
    assert_equal(results[0].indices, results[1].indices)
