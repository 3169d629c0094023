"""The C++ refuses a call that does not suit the kernel's signature, and says why."""

import re

import jax
import numpy as np
import pytest

from jsparse._kernels.runtime import cpu
from tests.helpers import assert_equal

Type = jax.ShapeDtypeStruct

INDPTR, INDICES, VALUES = np.int32([0, 1, 2]), np.int32([1, 0]), np.float32([2, 3])
X = np.float32([[5], [7]])
Y = Type((2, 1), np.float32)
PRODUCT = {
    "kernel": "product",
    "operands": [INDPTR, INDICES, VALUES, X],
    "results": [Y],
    "options": [0, 1],
}
# These have a list of operands, and a shape and a list among the options.
GATHER = {"kernel": "gather", "operands": [INDICES, X], "results": [Y], "options": []}
WINDOW = {
    "kernel": "window",
    "operands": [INDPTR, INDICES, VALUES],
    "results": [Type(x.shape, x.dtype) for x in (INDPTR, INDICES, VALUES, np.int32(0))],
    "options": [2, 2, 2, 2, 0, 1, 2, 0, 1],
}

# The message, a call that works, and what is changed in it.
MISTAKES = [
    ("no kernel has this name", PRODUCT, {"kernel": "absent"}),
    (
        "the number of operands is 3, but must be 4",
        PRODUCT,
        {"operands": [INDPTR, INDICES, VALUES]},
    ),
    (
        "the number of operands is 5, but must be 4",
        PRODUCT,
        {"operands": [*PRODUCT["operands"], X]},
    ),
    ("the number of operands is 1, but must be 2", GATHER, {"operands": [INDICES]}),
    ("the number of results is 2, but must be 1", PRODUCT, {"results": [Y, Y]}),
    ("the number of options is 1, but must be 2", PRODUCT, {"options": [0]}),
    ("the number of options is 3, but must be 2", PRODUCT, {"options": [0, 1, 0]}),
    ("the number of options is 2, but must be 3", WINDOW, {"options": [2, 2]}),
    ("the number of options in its list is 1, but must be 6", WINDOW, {"options": [2, 2, 2, 2]}),
    ("a shape has -1 axes", WINDOW, {"options": [-1]}),
    (
        "operand 0 has dtype float32, but must have int32 or int64",
        PRODUCT,
        {"operands": [INDPTR.astype(np.float32), INDICES, VALUES, X]},
    ),
    (
        "operand 3 has dtype complex64, but must have float32",
        PRODUCT,
        {"operands": [INDPTR, INDICES, VALUES, X.astype(np.complex64)]},
    ),
    (
        "result 0 has dtype float16, but must have float32",
        PRODUCT,
        {"results": [Type((2, 1), np.float16)]},
    ),
    (
        "operand 3 has rank 1, but must have 2",
        PRODUCT,
        {"operands": [INDPTR, INDICES, VALUES, VALUES]},
    ),
    (
        "operand 1 has rank 0, but must have 1 to 2",
        PRODUCT,
        {"operands": [INDPTR, np.int32(0), VALUES, X]},
    ),
    (
        "operand 2 has rank 0, but must have 1 or more",
        GATHER,
        {"operands": [INDICES, X, np.float32(0)]},
    ),
    ("result 0 has rank 1, but must have 2", PRODUCT, {"results": [Type((2,), np.float32)]}),
]


def run(kernel, operands, results, options):
    assert cpu.register() is None
    operands = jax.device_put(operands, jax.devices("cpu")[0])
    program = jax.jit(lambda *arrays: cpu.call(kernel, results, *arrays, options=options))
    return jax.block_until_ready(program(*operands))


def test_the_calls_work_unchanged():
    assert_equal(run(**PRODUCT)[0], np.float32([[14], [15]]))
    assert_equal(run(**GATHER)[0], X[::-1])
    assert_equal(run(**WINDOW)[2], VALUES)


@pytest.mark.parametrize(("message", "call", "change"), MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_is_named(message, call, change):
    call = call | change
    expected = re.escape(f"jsparse: {call['kernel']}: {message}") + "$"
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"(?m){expected}"):
        run(**call)
