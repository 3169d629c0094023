"""Times the main ops on this machine's device, beside cuSPARSE as JAX and PyTorch call it."""

import argparse
import os

import jax

from benchmarks import compare, inputs, report
from benchmarks.timing import in_new_process

# Each column's library, and its JSPARSE_KERNELS. SciPy's results check the others.
COLUMNS = {
    "SciPy, on the host": ("SciPy", ""),
    "jsparse": (compare.OURS, ""),
    "jsparse with cuSPARSE": (compare.OURS, "cusparse"),
    compare.JAX_SPARSE: (compare.JAX_SPARSE, ""),
    "PyTorch": ("PyTorch", ""),
}
OPS = ["A @ x", "A @ X, 16", "A @ X, 64", "COO A @ X, 64", "A.T @ X, 64", "sampled, 64"]
OPS += ["value and gradient", "build", "add", "CSR to CSC"]


def _device():
    return jax.devices()[0].device_kind


def milliseconds(matrix):
    """By column and op. A library that is missing has no ops."""
    times, expected = {}, {}
    for column, (library, kernels) in COLUMNS.items():
        os.environ["JSPARSE_KERNELS"] = kernels
        ops = [op for op in in_new_process(compare.describe, library)[1] if op in OPS]
        results = in_new_process(compare.measure, library, matrix, ops, expected) if ops else {}
        times[column] = {op: f"{1e3 * took:.3g}" for op, (took, _) in results.items()}
        expected = expected or {op: check for op, (_, check) in results.items()}
    return times


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--millions", type=float, default=10, help="entries in each matrix")
    millions = parser.parse_args().millions
    print(f"Milliseconds on {in_new_process(_device)}.")
    for name, matrix in inputs.matrices(None, [millions], "random|stencil"):
        times = milliseconds(matrix)
        rows = [[op, *(times[column].get(op, "") for column in COLUMNS)] for op in OPS]
        print(f"\n{report.table([name, *COLUMNS], rows)}", flush=True)


if __name__ == "__main__":
    main()
