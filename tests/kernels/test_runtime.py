"""The C++ in a process: memory, instruction sets, importing, and the first call."""

import pathlib
import re

import pytest

from tests.helpers import linux_only, python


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
assert pytest.main(["-q", "tests/kernels/test_against_scipy.py", "-k", {chosen!r}]) == 0
jsparse.show_config()
"""
    output = python(code, JSPARSE_MAX_ISA=most)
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
