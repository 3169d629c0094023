import ctypes
import ctypes.util
import os
import pathlib
import sys
import weakref

import numpy as np

from benchmarks.libraries.with_scipy import call, repeated
from benchmarks.libraries.with_scipy import to_host as to_host

# pip puts the library where the loader does not look.
for path in pathlib.Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
    os.environ.setdefault("MKL_RT", str(path))

import sparse_dot_mkl  # noqa: E402


class Description(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("type", "mode", "diag")]


VERSION = sparse_dot_mkl.get_version_string().split("Version ")[-1].split("-")[0]
MKL = ctypes.CDLL(os.environ.get("MKL_RT") or ctypes.util.find_library("mkl_rt"))
# The constants of mkl_spblas.h.
PLAIN, TRANSPOSED, ROW_MAJOR, ZERO_BASED = 10, 11, 101, 0
GENERAL = Description(20, 42, 50)
ONE, ZERO, EXPECTED_CALLS = ctypes.c_float(1), ctypes.c_float(0), 10**6


def mkl(name, *args):
    if status := getattr(MKL, f"mkl_sparse_{name}")(*args):
        raise RuntimeError(f"mkl_sparse_{name} returned {status}")


def address(array):
    return ctypes.c_void_p(array.ctypes.data)


def tune(handle, operation, columns):
    if columns:
        mkl("set_mm_hint", handle, operation, GENERAL, ROW_MAJOR, *columns, EXPECTED_CALLS)
    else:
        mkl("set_mv_hint", handle, operation, GENERAL, EXPECTED_CALLS)
    mkl("optimize", handle)


def by_handle(a, x, operation, tuned=False):
    """Times products through a handle, which MKL may have optimised for them beforehand."""
    handle, (m, n), columns = ctypes.c_void_p(), a.shape, x.shape[1:]
    arrays = map(address, (a.indptr, a.indptr[1:], a.indices, a.data))
    mkl("s_create_csr", ctypes.byref(handle), ZERO_BASED, m, n, *arrays)
    if tuned:
        tune(handle, operation, columns)
    shape, matrix = (m if operation == PLAIN else n, *columns), (operation, ONE, handle, GENERAL)
    source = address(x)

    # The arguments keep alive the memory that `handle` and `source` point to.
    def product(a, x):
        y = np.empty(shape, np.float32)
        if columns:
            mkl("s_mm", *matrix, ROW_MAJOR, source, *columns, *columns, ZERO, address(y), *columns)
        else:
            mkl("s_mv", *matrix, source, ZERO, address(y))
        return y

    weakref.finalize(product, mkl, "destroy", handle)
    return (call if columns else repeated)(product, a, x)


OPS = {
    "P @ x": lambda o: by_handle(o.a, o.dense(o.n), PLAIN, tuned=True),
    "P @ X, 16": lambda o: by_handle(o.a, o.dense(o.n, 16), PLAIN, tuned=True),
    "P @ X, 64": lambda o: by_handle(o.a, o.dense(o.n, 64), PLAIN, tuned=True),
    "P.T @ x": lambda o: by_handle(o.a, o.dense(o.m), TRANSPOSED, tuned=True),
    "P.T @ X, 16": lambda o: by_handle(o.a, o.dense(o.m, 16), TRANSPOSED, tuned=True),
    "P.T @ X, 64": lambda o: by_handle(o.a, o.dense(o.m, 64), TRANSPOSED, tuned=True),
    "A @ x": lambda o: by_handle(o.a, o.dense(o.n), PLAIN),
    "A @ X, 16": lambda o: by_handle(o.a, o.dense(o.n, 16), PLAIN),
    "A @ X, 64": lambda o: by_handle(o.a, o.dense(o.n, 64), PLAIN),
    "A.T @ x": lambda o: by_handle(o.a, o.dense(o.m), TRANSPOSED),
    "A.T @ X, 64": lambda o: by_handle(o.a, o.dense(o.m, 64), TRANSPOSED),
    "sparse @ sparse": lambda o: call(
        lambda a, b: sparse_dot_mkl.dot_product_mkl(a, b, reorder_output=True), o.a, o.factor
    ),
}
