"""Times each op in each library. They take turns, each in a new process for every input."""

import gc
import importlib
import os
import re
import sys
import time
from concurrent.futures.process import BrokenProcessPool

from benchmarks import inputs
from benchmarks.libraries import by_member
from benchmarks.timing import agree, fingerprint, in_new_process, median_seconds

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
STANDARD = ("random 1M", "stencil 1M")
# The ops that run on every input, and what the manual calls them.
MAIN_OPS = {
    "P @ x": "P @ x",
    "P @ X, 16": "P @ X, 16 columns",
    "P @ X, 64": "P @ X, 64 columns",
    "P.T @ x": "P.T @ x",
    "P.T @ X, 16": "P.T @ X, 16 columns",
    "P.T @ X, 64": "P.T @ X, 64 columns",
    "A @ x": "A @ x",
    "A @ X, 16": "A @ X, 16 columns",
    "A @ X, 64": "A @ X, 64 columns",
    "A.T @ x": "A.T @ x",
    "A.T @ X, 64": "A.T @ X, 64 columns",
    "COO A @ x": "COO A @ x",
    "COO A @ X, 64": "COO A @ X, 64 columns",
    "COO A.T @ x": "COO A.T @ x",
    "COO A.T @ X, 64": "COO A.T @ X, 64 columns",
    "sampled, 64": "sampled_matmul, 64 columns",
    "value and gradient": "value and gradient of A @ X, 64 columns",
    "build": "build from triplets",
    "add": "add",
    "add, same pattern": "add, same pattern",
    "CSR to CSC": "CSR to CSC",
    "concatenate, axis 0": "concatenate, axis 0",
    "concatenate, axis 1": "concatenate, axis 1",
    "split, axis 0": "split, axis 0",
    "split, axis 1": "split, axis 1",
    "dense to sparse": "dense to sparse",
    "sparse @ sparse": "sparse @ sparse",
}
# These have little to warm up, so a first call that takes this many seconds is the only one.
SLOW = {"SciPy": 1, "PyTorch": 1, JAX_SPARSE: 0.3, PORTABLE: 0.3}
# A peer that takes this many times the fastest one's time sits out the larger matrices of that kind.
FAR_BEHIND = 4


def label(op):
    """What the manual calls an op."""
    op = MAIN_OPS.get(op, op)
    return op.replace(", gradient", ", with its gradient").replace(", vmap", ", vmap of 8")


def _module(library):
    if library == PORTABLE:
        os.environ["JSPARSE_KERNELS"] = "portable"
    return importlib.import_module(f"benchmarks.libraries.{LIBRARIES[library]}")


def _ops_of(library):
    """A peer that cannot tune a matrix can still transpose it beforehand."""
    ops = dict(_module(library).OPS)
    if library in ("SciPy", "PyTorch", "GraphBLAS"):
        for operand in ("x", "X, 16", "X, 64"):
            plain = ops[f"P @ {operand}"] = ops[f"A @ {operand}"]
            ops[f"P.T @ {operand}"] = lambda o, plain=plain: plain(o.transposed)
    return ops


def describe(library):
    try:
        module = _module(library)
    except ImportError as error:
        return f"missing ({error})", [], []
    return module.VERSION, list(_ops_of(library)), list(getattr(module, "TRANSFORMS", []))


def measure(library, matrix, ops, expected):
    """Each op's seconds and fingerprint. One that differs from `expected` is not timed."""
    module, operands, results = _module(library), inputs.Operands(matrix), {}
    for op in ops:
        if op == "sparse @ sparse" and operands.factor is None:
            continue
        gc.collect()
        call = (_ops_of(library).get(op) or module.TRANSFORMS[op])(operands)
        if library in (JAX_SPARSE, PORTABLE):
            call.compiled = call.compiled.lower(*call.args).compile()
        start = time.perf_counter()
        result = call()
        took = time.perf_counter() - start
        result = module.to_host(result)
        check = fingerprint(by_member(result) if op.endswith("vmap") else result)
        if library != "SciPy" and not agree(check, expected[op]):
            raise AssertionError(f"{library} and SciPy differ on {op}: {check}, {expected[op]}")
        del result
        if library not in SLOW or took < SLOW[library]:
            took = median_seconds(call)
        results[op] = took / inputs.repeats(op, matrix.shape), check
    return results


def _wanted(library, op, name, offered):
    """The wider API, and the two libraries that take seconds to sort, run on two inputs only."""
    standard = name in STANDARD
    if library in (JAX_SPARSE, PORTABLE):
        return op in offered[JAX_SPARSE] and (
            standard or (library == JAX_SPARSE and op.startswith("A @ X"))
        )
    return standard or op in MAIN_OPS


def _outrun(library, name, by_input):
    """Whether a peer fell far behind at an op on a smaller generated matrix of the same kind."""
    kind, _, size = name.partition(" ")
    if not size or name in STANDARD or library in ("SciPy", OURS):
        return False
    for other, times in by_input.items():
        peers = {peer: took for peer, took in times.items() if peer not in (OURS, PORTABLE)}
        if other.startswith(f"{kind} ") and peers.get(library, 0) > FAR_BEHIND * min(
            peers.values()
        ):
            return True
    return False


def run(folder, millions, only_ops="", only_inputs="", only_libraries=""):
    """Returns each library's version, and seconds by op, input and library."""
    chosen = [
        name for name in LIBRARIES if name in ("SciPy", OURS) or re.search(only_libraries, name)
    ]
    versions, offered, transforms, seconds = {}, {}, {}, {}
    # The portable kernels run the ops of JAX sparse, whether or not that is timed.
    for library in dict.fromkeys(chosen + [JAX_SPARSE] * (PORTABLE in chosen)):
        versions[library], offered[library], transforms[library] = in_new_process(describe, library)
    for name, matrix in inputs.matrices(folder, millions, only_inputs):
        expected = {}
        for library in chosen:
            ops = [op for op in offered[library] if _wanted(library, op, name, offered)]
            if name == STANDARD[0] and library != PORTABLE:
                ops += transforms[library]
            ops = [op for op in ops if re.search(only_ops, op)]
            ops = [op for op in ops if not _outrun(library, name, seconds.get(op, {}))]
            if not ops:
                continue
            print(f"{name}, {matrix.nnz:,} entries: {library}", file=sys.stderr, flush=True)
            try:
                results = in_new_process(measure, library, matrix, ops, expected)
            except BrokenProcessPool:  # As when memory runs out.
                if library in ("SciPy", OURS):
                    raise
                versions[library] += f" (its process died on {name})"
                continue
            for op, (took, check) in results.items():
                expected.setdefault(op, check)
                seconds.setdefault(op, {}).setdefault(name, {})[library] = took
    return versions, seconds
