"""Settings for the tests, and for the examples in docstrings and docs."""

import collections
import gc
import os
import pathlib
import random
import subprocess

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse._kernels import choice

# The kinds of kernel that tests go through: all, unless the user has picked one. Workers inherit it.
_KINDS = os.environ.get("JSPARSE_KERNELS") or "native portable accelerator"
_KINDS = os.environ.setdefault("JSPARSE_TEST_KERNELS", _KINDS)
os.environ.setdefault("JSPARSE_KERNELS", "native")
_VARIANTS = "kernels cpu_kernels forms format layout wrap dtype method mesh shape dataset"
_TURNS = 6
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
pytest.register_assert_rewrite("tests.helpers")

# Tracing and compiling tiny programs is most of the suite's time.
_FLAGS = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):  # Later releases drop the flag, and abort on an unknown one.
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
if not os.environ.get("JSPARSE_TEST_OPTIMISED"):
    os.environ["XLA_FLAGS"] = " ".join([*_FLAGS, os.environ.get("XLA_FLAGS", "")])
jax.config.update("jax_traceback_in_locations_limit", 0)


def _commit():
    try:
        git = subprocess.run(
            ["git", "rev-parse", "HEAD"],
            cwd=pathlib.Path(__file__).parent,
            capture_output=True,
            text=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return git.stdout[:8]


# In the environment, so that the workers of xdist inherit it and collect the same tests.
os.environ["JSPARSE_TEST_SEED"] = os.environ.get("JSPARSE_TEST_SEED") or _commit() or "0"


def pytest_terminal_summary(terminalreporter):
    if not os.environ.get("JSPARSE_TEST_ALL"):
        seed = os.environ["JSPARSE_TEST_SEED"]
        terminalreporter.write_line(f"The sample of cases: JSPARSE_TEST_SEED={seed}")


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="run one variant of each case, and some slow ones"
    )


def _quick_selection(items):
    """Cases that differ only in `_VARIANTS` make the same assertions, so the seed picks one.

    It also picks which of the slow cases have their turn.
    """
    variants = collections.defaultdict(list)
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        case = [repr(value) for name, value in params.items() if name not in _VARIANTS.split()]
        variants[item.nodeid.partition("[")[0], *case].append(item)
    seed = os.environ["JSPARSE_TEST_SEED"]
    chosen = [random.Random(seed + same[0].nodeid).choice(same) for same in variants.values()]
    slow = [item for item in chosen if item.get_closest_marker("slow")]
    return {*chosen} - {*slow} | {*slow[random.Random(seed).randrange(_TURNS) :: _TURNS]}


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        chosen = _quick_selection(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]
    # Put the cases of each contract row together, since they share traces and programs.
    places = [i for i, item in enumerate(items) if item.path.name == "test_contract.py"]
    cases = sorted((items[i] for i in places), key=lambda item: item.callspec.params["row"])
    for place, item in zip(places, cases, strict=True):
        items[place] = item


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


@pytest.fixture(params=_KINDS.split())
def kernels(request):
    with choice.override(request.param):
        yield request.param


@pytest.fixture(params=["native", "portable"])
def cpu_kernels(request):
    """For tests of memory, since a CPU stores the terms that an accelerator fuses away."""
    with choice.override(request.param):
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
