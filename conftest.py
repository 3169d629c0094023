"""Settings for the tests, and for the examples in docstrings and docs."""

import gc
import os
import pathlib

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse._kernels.runtime import choice
from tests.helpers import MESHES, make_mesh, slow

os.environ.setdefault("JSPARSE_KERNELS", "native")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_traceback_in_locations_limit", 0)

# Tracing and compiling tiny programs is most of the suite's time.
_UNOPTIMISED = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):  # Later releases drop the flag, and abort on an unknown one.
    _UNOPTIMISED.append("--xla_cpu_use_fusion_emitters=false")


def pytest_addoption(parser):
    parser.addoption(
        "--optimised", action="store_true", help="compile with XLA's optimiser on, as users do"
    )
    parser.addoption(
        "--soak", metavar="SEED", help="give the contract suite random layouts, and every form"
    )


def pytest_configure(config):
    if not config.option.optimised:
        os.environ["XLA_FLAGS"] = " ".join([*_UNOPTIMISED, os.environ.get("XLA_FLAGS", "")])
    if hasattr(config, "cache"):
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_collection_finish():
    # JAX makes objects fast enough to set off full collections, which need not visit the imports.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def _example_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        doctest_namespace.update(jax=jax, jnp=jnp, np=np, js=js, folder=folder)


@pytest.fixture(autouse=True)
def _free_programs():
    """Each compiled program holds memory maps, of which a process gets only so many."""
    yield
    if len(jax.extend.backend.get_backend().live_executables()) > 2000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(params=["native", *slow("portable", "accelerator")])
def kernels(request):
    """For hard inputs, which the table in tests/kernels does not give to each form."""
    with choice.override(request.param):
        yield request.param


@pytest.fixture(params=["native", *slow("portable")])
def cpu_kernels(request):
    """As `kernels`, where an accelerator would run the same program, or its memory would differ."""
    with choice.override(request.param):
        yield request.param


@pytest.fixture(params=[*MESHES[:2], *slow(*MESHES[2:])], ids=str)
def mesh(request):
    shape, mode = request.param
    with jax.set_mesh(mesh := make_mesh(shape, getattr(jax.sharding.AxisType, mode))):
        yield mesh


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data():
    if "JSPARSE_TEST_DATA" not in os.environ:
        pytest.skip("JSPARSE_TEST_DATA is not set")
    return pathlib.Path(os.environ["JSPARSE_TEST_DATA"])
