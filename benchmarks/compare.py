"""Times each op in each library. A library has a process of its own, and they take turns."""

import concurrent.futures
import importlib
import multiprocessing
import os
import re
import sys
import time

from benchmarks import inputs
from benchmarks.timing import agree, fingerprint, median_seconds

OURS, PORTABLE, JAX_SPARSE = "jsparse", "jsparse, portable", "JAX sparse"
# SciPy comes first, since the others' results are checked against its own.
LIBRARIES = {
    "SciPy": "with_scipy",
    OURS: "with_jsparse",
    "PyTorch": "with_torch",
    "MKL": "with_mkl",
    "GraphBLAS": "with_graphblas",
    JAX_SPARSE: "with_jax_sparse",
    PORTABLE: "with_jsparse",
}
# Each op's target: its speed-up over the fastest peer, as a geometric mean.
TARGETS = {
    "A @ x": 1,
    "A @ X, 16": 2,
    "A @ X, 64": 2,
    "A.T @ x": 1,
    "A.T @ X, 64": 1,
    "COO A @ x": 1,
    "COO A @ X, 64": 1,
    "COO A.T @ x": 1,
    "COO A.T @ X, 64": 1,
    "sampled, 64": 2,
    "value and gradient": 2,
    "build": 2,
    "add": 1.5,
    "add, same pattern": 1.5,
    "CSR to CSC": 1.5,
    "concatenate, axis 0": 1.5,
    "concatenate, axis 1": 1.5,
    "split, axis 0": 1.5,
    "split, axis 1": 1.5,
    "dense to sparse": 1.5,
    "sparse @ sparse": 1.3,
}


def _module(library):
    if library == PORTABLE:
        os.environ["JSPARSE_KERNELS"] = "portable"
    return importlib.import_module(f"benchmarks.libraries.{LIBRARIES[library]}")


def _describe(library):
    try:
        module = _module(library)
    except ImportError as error:
        return f"missing ({error})", []
    return module.VERSION, list(module.OPS)


def _measure(library, matrix, ops):
    module, operands, results = _module(library), inputs.Operands(matrix), {}
    for op in ops:
        if op == "sparse @ sparse" and operands.factor is None:
            continue
        call = module.OPS[op](operands)
        check = fingerprint(module.to_host(call()))
        results[op] = median_seconds(call) / (inputs.LOOP if op.endswith("@ x") else 1), check
    return results


def _wanted(library, op, name, offered):
    """The wider API, and the two libraries that take seconds to sort, run on two inputs only."""
    standard = name in ("random 1M", "stencil 1M")
    if library in (JAX_SPARSE, PORTABLE):
        return op in offered[JAX_SPARSE] and (
            standard or (library == JAX_SPARSE and op.startswith("A @"))
        )
    return standard or op in TARGETS


def run(folder, millions, only_ops="", only_inputs="", only_libraries=""):
    """Returns each library's version, and seconds by op, input and library."""
    context = multiprocessing.get_context("spawn")
    chosen = [
        name for name in LIBRARIES if name in ("SciPy", OURS) or re.search(only_libraries, name)
    ]
    workers = {name: concurrent.futures.ProcessPoolExecutor(1, context) for name in chosen}
    versions, offered, seconds = {}, {JAX_SPARSE: []}, {}
    for library, worker in workers.items():
        versions[library], offered[library] = worker.submit(_describe, library).result()
    for name, matrix in inputs.matrices(folder, millions, only_inputs):
        expected = {}
        for library, worker in workers.items():
            ops = [
                op
                for op in offered[library]
                if re.search(only_ops, op) and _wanted(library, op, name, offered)
            ]
            if not ops:
                continue
            print(f"{name}, {matrix.nnz:,} entries: {library}", file=sys.stderr, flush=True)
            time.sleep(0.25)  # Until the last library's threads have stopped spinning.
            for op, (took, check) in worker.submit(_measure, library, matrix, ops).result().items():
                if not agree(check, expected.setdefault(op, check)):
                    raise AssertionError(
                        f"{library} and SciPy differ on {op} for {name}: {check}, {expected[op]}"
                    )
                seconds.setdefault(op, {}).setdefault(name, {})[library] = took
    for worker in workers.values():
        worker.shutdown()
    return versions, seconds
