"""Tests every kernel's accelerator form on the default device, and times ops beside other libraries.

It installs nothing and needs no C++. Each result is printed and written to a file when it is known.
"""

import argparse
import concurrent.futures
import functools
import importlib
import importlib.util
import os
import pathlib
import queue
import sys
import time

from benchmarks import inputs
from benchmarks.timing import agree, fingerprint, median_seconds
from tests.gpu.worker import JobFailed, Worker

# Each column's module of `benchmarks.libraries`, the package that it needs, and its JSPARSE_KERNELS.
# SciPy comes first, since the others' results are checked against its own.
COLUMNS = {
    "SciPy on the host": ("with_scipy", "scipy", ""),
    "jsparse": ("with_jsparse", "jax", "accelerator"),
    "jsparse with cuSPARSE": ("with_jsparse", "jax", "cusparse"),
    "JAX sparse": ("with_jax_sparse", "jax", ""),
    "PyTorch": ("with_torch", "torch", ""),
    "CuPy": ("with_cupy", "cupy", ""),
}
PRODUCTS = ["A @ x", "A @ X, 16", "A @ X, 64", "COO A @ X, 64", "A.T @ X, 64", "value and gradient"]
OTHER_OPS = ["sampled, 64", "build", "add", "CSR to CSC"]
PROGRAMS = ["GCN step", "convolution", "CG", "Cholesky"]
# The most telling come first, in case time runs out.
TIMED = [("random", op) for op in PRODUCTS + PROGRAMS + OTHER_OPS]
TIMED += [("stencil", op) for op in PRODUCTS]
WITH_CUSPARSE = [*PRODUCTS, "GCN step", "CG"]


def describe_device():
    import jax

    device = jax.devices()[0]
    return device.platform, f"{device.device_kind}, JAX {jax.__version__}"


def list_tests():
    from tests.kernels import test_forms

    forms = [("test_accelerator", name) for name in test_forms.CASES]
    return forms + [("test_cusparse", name) for name in test_forms.TIMES_DENSE]


def run_test(test, name):
    from tests.kernels import test_forms

    getattr(test_forms, test)(name)


operands = functools.lru_cache(1)(inputs.operands)


def measure(library, millions, matrix, op, expected):
    """An op's seconds and the fingerprint of its result, or None if the library lacks it."""
    module = importlib.import_module(f"benchmarks.libraries.{library}")
    prepare = (module.OPS | module.PROGRAMS).get(op)
    if prepare is None:
        return None
    given = operands(millions, matrix)
    call = prepare(given)
    found = fingerprint(module.to_host(call()))
    if expected and not agree(found, expected):
        raise AssertionError(f"the result differs from SciPy's: {found}, {expected}")
    return median_seconds(call) / inputs.repeats(op, given.a.shape), found


def record(out, *fields):
    line = "\t".join(" ".join(field.split())[:400] for field in fields)
    for file in (out, sys.stdout):
        file.write(f"{line}\n")
        file.flush()


def check_kernels(out, new_worker):
    """Whether all the tests pass. They run on several processes, since compiling is their cost."""
    count = min(8, max(2, os.cpu_count() // 2))
    workers = [new_worker(JSPARSE_KERNELS="accelerator") for _ in range(count)]
    idle = queue.SimpleQueue()
    tests = workers[0].run(list_tests)
    for worker in workers:
        idle.put(worker)

    def passes(test):
        worker, outcome = idle.get(), "passed"
        try:
            worker.run(run_test, *test)
        except JobFailed as failure:
            outcome = f"FAILED {failure}"
        idle.put(worker)
        record(out, *test, outcome)
        return outcome == "passed"

    with concurrent.futures.ThreadPoolExecutor(count) as threads:
        passed = sum(threads.map(passes, tests))
    for worker in workers:
        worker.close()
    record(out, "tests", f"{passed} of {len(tests)} passed")
    return passed == len(tests)


def time_libraries(out, new_worker, columns, millions):
    """Whether jsparse ran every op, and rightly. The libraries take turns."""
    workers = {column: new_worker(JSPARSE_KERNELS=COLUMNS[column][2]) for column in columns}
    all_ran = True
    for matrix, op in TIMED:
        expected = None
        for column, worker in workers.items():
            if column.endswith("cuSPARSE") and op not in WITH_CUSPARSE:
                continue
            try:
                measured = worker.run(measure, COLUMNS[column][0], millions, matrix, op, expected)
            except JobFailed as failure:
                record(out, matrix, op, column, f"FAILED {failure}")
                all_ran &= not column.startswith("jsparse")
                continue
            if measured:
                seconds, found = measured
                expected = expected or found
                record(out, matrix, op, column, f"{1e3 * seconds:.3g} ms")
    for worker in workers.values():
        worker.close()
    return all_ran


def main():
    parser = argparse.ArgumentParser("python -m tests.gpu.check", description=__doc__)
    parser.add_argument("--out", type=pathlib.Path, default="build/gpu-check.tsv")
    parser.add_argument("--millions", type=float, default=10, help="entries in each matrix")
    parser.add_argument("--minutes", type=float, default=8.5, help="when to stop, done or not")
    options = parser.parse_args()
    start, seconds = time.monotonic(), 60 * options.minutes
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Many processes share the device.

    def until(share):
        return functools.partial(Worker, start + share * seconds, longest_job=seconds / 6)

    options.out.parent.mkdir(parents=True, exist_ok=True)
    with options.out.open("w", encoding="utf-8") as out:
        probe = until(1)()
        platform, description = probe.run(describe_device)
        probe.close()
        record(out, "device", platform, description)
        columns = [
            name for name, (_, needs, _) in COLUMNS.items() if importlib.util.find_spec(needs)
        ]
        if platform != "gpu":
            columns.remove("jsparse with cuSPARSE")
        record(out, "left out", ", ".join(name for name in COLUMNS if name not in columns))
        tests_pass = check_kernels(out, until(0.6))
        all_ran = time_libraries(out, until(1), columns, options.millions)
        record(out, "seconds", f"{time.monotonic() - start:.0f}")
    return 0 if tests_pass and all_ran else 1


if __name__ == "__main__":
    sys.exit(main())
