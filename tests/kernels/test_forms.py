"""Each form of each kernel gives what its reference form gives on a CPU.

The accelerator forms run on the default device, which is a GPU if there is one. This file and its
imports need nothing beyond JAX, SciPy and pytest, so that it runs where nothing can be installed.
"""

import functools
import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsparse._kernels.eager.interpreter import Interpreter
from jsparse._kernels.runtime import choice, table
from jsparse._kernels.runtime.direct import NeedsJax
from jsparse._kernels.structure.structural import Structural
from tests.helpers import assert_identical, assert_same
from tests.kernels.cases import CASES, compiled
from tests.kernels.operands import OK
from tests.kernels.rows import SMALL, Through

each_case = pytest.mark.parametrize("name", CASES)
TIMES_DENSE = [name for name in CASES if re.match("dense_product/[12]", name)]


def run(name, form, device):
    """The text of a row's program and its results. On the way, it checks those of a failed array."""
    kernel, operands = CASES[name].operands(SMALL)
    with choice.override(form):
        lowered = compiled(kernel).lower(jax.device_put(operands, device))
        program = lowered.compile()
    if operands[-1] is OK:
        for result in program([*operands[:-1], np.False_]):
            is_float = jnp.issubdtype(result.dtype, jnp.inexact)
            assert not is_float or np.isnan(np.asarray(result)).all()
    return lowered.as_text(), jax.device_get(program(operands))


@functools.cache
def reference(name):
    return run(name, "portable", jax.devices("cpu")[0])[1]


@functools.cache
def native(name):
    return run(name, "native", jax.devices("cpu")[0])


@each_case
def test_native(name):
    text, results = native(name)
    called = re.findall(r'kernel = "(\w+)"', text)
    assert CASES[name].cpp in called or (CASES[name].cpp is None and not called)
    assert_same(results, reference(name))
    assert all(len(np.unique(x)) > 1 for x in results if x.size > 1), "the row tests too little"


@each_case
def test_interpreted(name):
    kernel, operands = CASES[name].operands(SMALL)
    program = jax.make_jaxpr(compiled(kernel))(operands)
    try:
        results = Interpreter(program)([np.asarray(x) for x in jax.tree.leaves(operands)])
    except NeedsJax:
        assert not isinstance(kernel, Structural), "eager ops that make a pattern would compile"
    else:
        assert_identical(results, native(name)[1])


@each_case
def test_accelerator(name):
    assert_same(run(name, "accelerator", jax.devices()[0])[1], reference(name))


@pytest.mark.parametrize("name", TIMES_DENSE)
def test_cusparse(name):
    """Without CUDA, JAX computes the same calls itself."""
    kernel, (pattern, values, x, _) = CASES[name].operands(SMALL)
    product = jax.jit(kernel.on_cusparse)
    if kernel.column_major:
        assert product(pattern, values, x, True) is None
    else:
        assert_same([product(pattern, values, x, True)], reference(name))
        assert np.isnan(product(pattern, values, x, False)).all()


def test_every_kernel_has_a_row():
    for name, case in CASES.items():
        kernel = case.operands(SMALL)[0]
        kernel = kernel.kernel if isinstance(kernel, Through) else kernel
        assert type(kernel) is table.TABLE[name.partition("/")[0]]
    assert {name.partition("/")[0] for name in CASES} == table.TABLE.keys()


def test_every_cpp_kernel_has_a_row():
    sources = list((pathlib.Path(__file__).parents[2] / "jsparse").rglob("*.cc"))
    if not sources:
        pytest.skip("a wheel has no C++ sources")
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    registered = set(re.findall(r'^Register \w+\("(\w+)"', text, re.MULTILINE))
    # No primitive calls these. The tests of `show_config` and of Jacobians do.
    assert registered - {case.cpp for case in CASES.values()} == {
        "describe",
        "colour_columns",
        "colour_stars",
    }
