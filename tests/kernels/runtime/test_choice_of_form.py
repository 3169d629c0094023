"""A decorated method is all that a form needs, and lowering picks the narrowest that suits."""

import re

import jax
import numpy as np
import pytest

from jsparse._kernels.runtime import choice, table
from jsparse._kernels.runtime.forms import Form


class Marked(table.Kernel):
    """Each form calls a function of its own, which shows in the program."""

    def results(self, x):
        return x

    def reference(self, x):
        return jax.lax.abs(x)

    @Form("accelerator")
    def on_accelerator(self, x):
        return jax.lax.neg(x)

    @Form("cpu")
    def on_cpu(self, x):
        raise AssertionError("The subclass overrides this.")


@pytest.fixture(scope="module")
def kernel():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "TABLE", {})  # Other tests want a row for each kernel of the table.

        class ByPlatform(Marked, name="by_platform"):
            def on_cpu(self, x):
                return jax.lax.floor(x)

            @Form("cuda")
            def on_cuda(self, x):
                return jax.lax.ceil(x)

            @Form("tpu")
            def on_tpu(self, x):
                return jax.lax.sqrt(x) if x.ndim == 1 else None

            @Form("rocm", opt_in="cusparse")
            @Form("cuda", opt_in="cusparse", exported=False, batched=False)
            def on_request(self, x):
                return jax.lax.tanh(x)

    return ByPlatform()


def marks(text):
    return set(re.findall(r"stablehlo\.(abs|negate|floor|ceil|sqrt|tanh)\b", text))


def lowered(f, platform, shape=(3,)):
    traced = jax.jit(f).trace(np.ones(shape, np.float32))
    return traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("requested", "platform", "mark"),
    [
        ("native", "cpu", "floor"),
        ("portable", "cpu", "abs"),
        ("accelerator", "cpu", "negate"),
        ("auto", "cuda", "ceil"),
        ("auto", "tpu", "sqrt"),
        ("auto", "rocm", "negate"),
        ("cusparse", "cuda", "tanh"),
        ("cusparse", "rocm", "tanh"),
        ("cusparse", "tpu", "sqrt"),
    ],
)
def test_each_platform_gets_its_form(requested, platform, mark, kernel):
    with choice.override(requested):
        assert marks(lowered(kernel, platform)) == {mark}


def test_a_form_that_declines_leaves_the_next(kernel):
    assert marks(lowered(kernel, "tpu", shape=(3, 2))) == {"negate"}


def test_a_form_can_refuse_a_batch(kernel):
    with choice.override("cusparse"):
        assert marks(lowered(jax.vmap(kernel), "cuda")) == {"ceil"}


def test_an_export_has_a_form_for_each_platform_and_calls_no_library(kernel):
    export = jax.export.export(jax.jit(kernel), platforms=["cpu", "cuda", "tpu"])
    with choice.override("cusparse"):
        text = export(np.ones(3, np.float32)).mlir_module()
    assert marks(text) == {"abs", "ceil", "sqrt"}


def test_a_form_that_could_never_run_is_refused():
    with pytest.raises(ValueError, match="No platform is 'gpu'"):
        Form("gpu")
    with pytest.raises(ValueError, match="cannot be 'pallas'"):
        Form("tpu", opt_in="pallas")
