"""Settings for the tests, and for the examples in docstrings and docs."""

import os
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse._kernels import cpu

os.environ.setdefault("JSPARSE_KERNELS", "native")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
# Compiling tiny programs is most of the suite's time.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=0 {os.environ.get('XLA_FLAGS', '')}"
pytest.register_assert_rewrite("tests.helpers")


@pytest.fixture(autouse=True)
def _example_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        doctest_namespace.update(jax=jax, jnp=jnp, np=np, js=js, folder=folder)


@pytest.fixture(autouse=True)
def _free_programs(request):
    """Each compiled program holds memory maps, of which a process gets only so many."""
    yield
    request.session.finished = getattr(request.session, "finished", 0) + 1
    if request.session.finished % 100 == 0:
        jax.clear_caches()


@pytest.fixture(params=["native", "portable"])
def kernels(request):
    with cpu.override(request.param):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data():
    if "JSPARSE_TEST_DATA" not in os.environ:
        pytest.skip("JSPARSE_TEST_DATA is not set")
    return pathlib.Path(os.environ["JSPARSE_TEST_DATA"])
