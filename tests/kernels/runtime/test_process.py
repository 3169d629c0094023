"""The C++ in a process: memory, instruction sets, importing, stored programs and the first call."""

import json
import pathlib
import re

import numpy as np
import pytest

import jsparse as js
from tests.helpers import assert_close, linux_only, python


@pytest.mark.slow
@linux_only
def test_many_calls_leak_nothing():
    code = """
import jax, jsparse as js
A = js.random(jax.random.key(0), (30, 30), 200, format="csr")
f = jax.jit(lambda A: js.matmul(A + A.T, A.tocoo() + A, capacity=900) @ A.sum(0))
def pages_after(calls):
    for _ in range(calls): f(A).block_until_ready()
    return int(open("/proc/self/statm").read().split()[1])
print(-pages_after(10_000) + pages_after(100_000))
"""
    # The smallest allocation, lost on each call, would come to 780 pages.
    assert int(python(code)) < 400


@linux_only
@pytest.mark.slow
def test_running_out_of_memory_is_an_exception():
    code = """
import resource, jax, numpy as np, jsparse as js
from jsparse._kernels.structure.pattern import Pattern
from jsparse._kernels.products.sparse_product import SparseProduct
A, row = js.eye(1, format="csr")._kernel_pattern, (np.int32([0, 10_000]), np.arange(10_000, dtype="int32"))
f = jax.jit(lambda row, n: SparseProduct(capacity=0).plan((A, Pattern(row, (1, n)))).count, static_argnums=1)
jax.block_until_ready(f(row, 10_000))
huge = f.lower(row, 2**31 - 1).compile()
limit = int(open("/proc/self/statm").read().split()[0]) * 4096 + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try: jax.block_until_ready(huge(row))
except Exception as error: print(error)
print(f(row, 10_000))
"""
    output = python(code)
    assert "jsparse: out of memory" in output and output.endswith("\n10000\n")


@linux_only
@pytest.mark.slow
def test_eager_ops_raise_when_their_results_do_not_fit():
    code = """
import faulthandler, resource, jax, numpy as np, jsparse as js
faulthandler.dump_traceback_later(200, exit=True)
n = 12_000
hub, others = np.zeros(n, int), np.arange(n)
arrow = js.COO(np.c_[np.r_[hub, others], np.r_[others, hub]], np.ones(2 * n), (n, n)) + n * js.eye(n)
plan = js.linalg.analyze(arrow, kind="cholesky", ordering=others)  # Its factor is full.
identity = js.eye(10**6, format="csr")
limit = int(open("/proc/self/statm").read().split()[0]) * 4096 + 2**29
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for op in [
    lambda: js.linalg.factorize(arrow, method="cholesky", plan=plan),
    lambda: identity.tobsr((500, 500)),
    lambda: js.kron(identity, js.eye(500)),
]:
    try: op()
    except jax.errors.JaxRuntimeError as error: print(error)
print(arrow.sum())
"""
    *errors, total = python(code).splitlines()
    assert ["out of memory" in error.lower() for error in errors] == [True] * 3
    assert float(total) == pytest.approx(12_000**2 + 2 * 12_000)


@pytest.mark.slow
def test_a_factorisation_on_many_threads():
    code = """
import numpy as np, scipy.sparse as sp, jsparse as js
from jsparse._kernels.runtime import cpu
blocks = [np.ones((150, 150), np.float32) + np.eye(150, dtype=np.float32)] * 130
A = js.asarray(sp.block_diag(blocks, "csr"))
print(js.linalg.slogdet(A, method="cholesky")[1], cpu.load().threads)
"""
    logarithm, threads = python(code, PJRT_NPROC="128").split()
    assert int(threads) == 128
    assert float(logarithm) == pytest.approx(130 * np.log(151), 1e-4)


@pytest.mark.slow
def test_a_stored_executable_runs_after_the_import_alone_and_needs_no_blas(tmp_path):
    # Stored by a process with no compilation cache, since a cached program loses its code when stored.
    store = """
import os, pickle, jax, numpy as np, jsparse as js
from jax.experimental.serialize_executable import serialize
A = js.asarray(np.float32(1 + np.diag(np.arange(1, 31))), format="csr")
plans = {kind: js.linalg.analyze(A, kind=kind) for kind in ("cholesky", "lu")}
def solutions(values):
    B = A.with_values(values)
    return [js.linalg.solve(B, B @ np.eye(30, 6), method=kind, plan=plans[kind]) for kind in plans]
with open(os.environ["PROGRAM"], "wb") as file:
    pickle.dump((serialize(jax.jit(solutions).lower(A.values).compile()), np.array(A.values)), file)
"""
    run = """
import os, pickle, sys, jsparse
from jax.experimental.serialize_executable import deserialize_and_load
program, values = pickle.load(open(os.environ["PROGRAM"], "rb"))
print([x.tolist() for x in deserialize_and_load(*program)(values)])
assert "scipy.linalg" not in sys.modules
"""
    path = str(tmp_path / "program")
    python(store, PROGRAM=path)
    solutions = np.array(json.loads(python(run, PROGRAM=path)))
    assert_close(solutions, np.stack([np.eye(30, 6)] * 2), 1e-5)


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(("widest", "name"), [("baseline", "baseline"), ("avx2", "AVX2")])
def test_other_instruction_sets(widest, name):
    if widest == "avx2" and "avx2" not in pathlib.Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this CPU lacks AVX2")
    chosen = "row_length or bfloat16 or largest_neighbour or csr-float32 or every_size or banded or test_slices"
    files = [
        "tests/kernels/structure/test_against_scipy.py",
        "tests/kernels/products/test_against_scipy.py",
        "tests/kernels/prepared/test_layouts.py",
        "tests/linalg/test_factorizations.py",
    ]
    code = f"""
import pytest, jsparse
assert pytest.main(["-q", *{files!r}, "-k", {chosen!r}]) == 0
jsparse.show_config()
"""
    output = python(code, JSPARSE_MAX_ISA=widest)
    assert f"CPU kernels: native\ninstruction set: {name}\n" in output
    assert int(re.search(r"(\d+) passed", output)[1]) >= 15


def test_import_starts_no_backend_and_no_optional_package():
    code = """
import sys, jax, jsparse
jax.config.update("jax_num_cpu_devices", 3)  # This raises once a backend has started.
print([name for name in ("scipy.sparse", "optax", "lineax", "matplotlib", "torch") if name in sys.modules])
"""
    assert python(code) == "[]\n"


@pytest.mark.parametrize(
    "context", ['jax.set_mesh(jax.make_mesh((2,), ("d",)))', 'jax.transfer_guard("disallow")']
)
@pytest.mark.slow
def test_first_op_in_any_context(context):
    code = f"""
import jax, numpy as np, jsparse as js
jax.config.update("jax_num_cpu_devices", 2)
with {context}:
    print(jax.jit(lambda x: js.eye(3) @ x)(jax.device_put(np.ones(3, np.float32))).tolist())
js.show_config()
"""
    output = python(code, JSPARSE_KERNELS="native")
    assert "[1.0, 1.0, 1.0]" in output and "kernels: native" in output


def test_results_are_read_through_to_numpy():
    """These hang or abort on the result of a program that ran out of memory."""
    package = pathlib.Path(js.__file__).parent
    direct = re.compile(r"\b(np\.asarray|np\.asanyarray|jax\.device_get)\b")
    readers = {path for path in package.rglob("*.py") if direct.search(path.read_text())}
    of_files = {package / "io" / name for name in ("_hdf5.py", "_matlab.py")}
    # These have NumPy's arrays alone, or call `wait_for` first.
    on_host = {package / "_kernels/runtime/direct.py", *package.glob("_kernels/eager/*.py")}
    on_host.add(package / "graph/_packing.py")
    assert readers - of_files - on_host == {package / "_kernels" / "runtime" / "host.py"}


@linux_only
@pytest.mark.slow
def test_paths_that_do_not_fit_raise():
    code = """
import faulthandler, resource, jax, numpy as np, jsparse as js
faulthandler.dump_traceback_later(200, exit=True)
A = js.eye(40_000, k=1, format="csr")
limit = int(open("/proc/self/statm").read().split()[0]) * 4096 + 2**30
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try: jax.block_until_ready(js.graph.shortest_path(A, np.arange(40_000)))
except (jax.errors.JaxRuntimeError, MemoryError): print("raised")
"""
    assert python(code) == "raised\n"


@linux_only
@pytest.mark.slow
def test_ctrl_c_stops_the_wait_for_eigsh():
    code = """
import faulthandler, os, signal, sys, threading, time, traceback, jsparse as js
faulthandler.dump_traceback_later(200, exit=True)
A = js.diags([-1.0, 2, -1], [-1, 0, 1], shape=(200_000, 200_000), format="csr")
def is_waiting():
    stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
    return any(frame.name == "wait_for" for frame in stack)
def interrupt():
    while not all(time.sleep(0.1) or is_waiting() for _ in range(5)): pass
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try: js.linalg.eigsh(A, 3, which="SA", maxiter=10**6)
except KeyboardInterrupt: print("interrupted", flush=True)
os._exit(0)  # The program itself runs on.
"""
    assert python(code) == "interrupted\n"
