"""Prints the thread count and a digest of each C++ kernel's results, for `test_threads.py`."""

import hashlib
import json

import jax
import numpy as np

from jsparse._kernels.runtime import cpu
from tests.kernels.cases import CASES, compiled
from tests.kernels.rows import LARGE


def digest(name):
    kernel, operands = CASES[name].operands(LARGE)
    results = jax.device_get(compiled(kernel)(operands))
    # A kernel that has failed writes the same bits on any number of threads.
    assert not any(
        np.isnan(x).any() or (x.dtype.kind == "i" and (x == -1).all()) for x in results
    ), name
    return hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest()


def main():
    digests = {name: digest(name) for name, case in CASES.items() if case.cpp}
    print(json.dumps([cpu.load().threads, digests]))
