"""Threads, memory, other instruction sets, importing, and mutated files."""

import concurrent.futures
import hashlib
import os
import pathlib
import re
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pytest

import jsparse as js
from tests.helpers import assert_same, make

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")


def python(code, **environment):
    env = {**os.environ, "JAX_PLATFORMS": "cpu", **environment}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
        cwd=pathlib.Path(__file__).parents[1],
    )
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


@jax.jit
def program(A, X):
    def member(x):
        B = A * x[0, 0] + A.T
        return (
            B @ x,
            B.T @ x,
            B.T @ x[:, 0],
            js.sampled_matmul(x, x.T, A).values,
            js.COO(A.tocoo().indices // 2, A.values, A.shape).values,
        )

    return jax.vmap(member)(X)


def inputs():
    rng = np.random.default_rng(0)
    A = js.COO(rng.integers(0, 9000, (100_000, 2)), rng.random(100_000), (9000, 9000)).tocsr()
    return A, rng.random((2, 9000, 20), np.float32)


def digest(args):
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in program(*args))).hexdigest()


def test_threads_and_devices_agree_bit_for_bit():
    placed = [jax.device_put(inputs(), device) for device in jax.devices("cpu")[:2]]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(digest, placed * 16, timeout=120))) == 1


@pytest.mark.slow
def test_the_thread_count_changes_no_bit():
    code = """
import jsparse as js
from tests.test_kernels import digests
js.show_config()
print(*digests())
"""
    outputs = {threads: python(code, NPROC=str(threads)) for threads in (1, 2, 16)}
    for threads, output in outputs.items():
        assert (
            output.split(f"threads: {threads}\n")[1].split() == outputs[1].splitlines()[-1].split()
        )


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
def test_running_out_of_memory_is_an_exception():
    code = """
import resource, jax, numpy as np, jsparse as js
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.sparse_product import SparseProduct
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


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(("most", "name"), [("baseline", "baseline"), ("avx2", "AVX2")])
def test_other_instruction_sets(most, name):
    if most == "avx2" and "avx2" not in pathlib.Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this CPU lacks AVX2")
    chosen = "row_length or bfloat16 or largest_neighbour or csr-float32"
    code = f"""
import pytest, jsparse
assert pytest.main(["-q", "tests/test_kernels.py", "-k", {chosen!r}]) == 0
jsparse.show_config()
"""
    output = python(code, JSPARSE_MAX_ISA=most, JSPARSE_TEST_KERNELS="native")
    assert f"CPU kernels: native\ninstruction set: {name}\n" in output
    assert int(re.search(r"(\d+) passed", output)[1]) >= 15


@pytest.mark.slow
def test_with_the_optimisations_that_users_have():
    chosen = "(long_sums and not accelerator) or infinities or overflow or gives_its or far_from"
    files = ["tests/test_silent_faults.py", "tests/test_solver_faults.py"]
    code = f"""
import os, pytest
assert pytest.main(["-q", *{files!r}, "-k", {chosen!r}]) == 0
print(repr(os.environ["XLA_FLAGS"]))
"""
    output = python(code, XLA_FLAGS="", JSPARSE_TEST_OPTIMISED="1")
    assert output.endswith("''\n") and int(re.search(r"(\d+) passed", output)[1]) >= 20


def test_import_starts_no_backend_and_no_optional_package():
    code = """
import sys, jax, jsparse
jax.config.update("jax_num_cpu_devices", 3)  # This raises once a backend has started.
print([name for name in ("scipy.sparse", "optax", "lineax", "matplotlib", "torch") if name in sys.modules])
"""
    assert python(code) == "[]\n"


def by_hand(text, comment):
    """The cells of a file as `write` lays it out, parsed as plainly as can be."""
    lines = [
        line.partition(comment)[0].split()
        for line in text.decode(errors="replace").replace("\r", "\n").split("\n")
    ]
    cells = {}
    for *index, value in [line for line in lines if line][comment == "%" :]:
        key = tuple(int(i) - 1 for i in index)
        cells[key] = cells.get(key, 0) + float(value)
    return cells


@pytest.fixture
def traced_memory():
    tracemalloc.start()
    yield
    tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x.mtx", "x.tns", "x.mtx.gz", "x.npz"])
def test_mutated_files_are_read_rightly_or_refused(name, tmp_path, traced_memory):
    (x, dense), path, rng = make("coo"), tmp_path / name, np.random.default_rng(0)
    js.io.write(path, x)
    original, alphabet, accepted = path.read_bytes(), b"0123456789 \n-+.e%#,\0\xff", 0
    js.io.read(path, format="coo", capacity=32)
    for _ in range(400):
        start = rng.integers(len(original))
        junk = bytes(rng.choice(list(alphabet), rng.integers(3)).tolist())
        content = (
            original[:start]
            + junk
            + original[start + rng.choice([0, 1, len(junk), len(junk), 9999]) :]
        )
        path.write_bytes(content)
        try:
            y = js.io.read(path, format="coo", capacity=32)
        except ValueError as error:
            assert name in str(error)
            continue
        accepted += 1
        if name.endswith((".gz", ".npz")):
            assert_same(y, dense)
        else:
            cells = by_hand(content, "%" if name == "x.mtx" else "#")
            assert np.asarray(y.indices)[: int(y.nnz)].tolist() == list(map(list, sorted(cells)))
            assert_same(np.asarray(y.values)[: int(y.nnz)], [cells[key] for key in sorted(cells)])
    assert 0 < accepted < 400 and tracemalloc.get_traced_memory()[1] < 100e6
