import os
import pathlib
import sys

from benchmarks.libraries.with_scipy import call, repeated
from benchmarks.libraries.with_scipy import to_host as to_host

# pip puts the library where the loader does not look.
for path in pathlib.Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
    os.environ.setdefault("MKL_RT", str(path))

import sparse_dot_mkl  # noqa: E402

VERSION = sparse_dot_mkl.get_version_string().split("Version ")[-1].split("-")[0]
product = sparse_dot_mkl.dot_product_mkl

OPS = {
    "A @ x": lambda o: repeated(product, o.a, o.dense(o.n)),
    "A @ X, 16": lambda o: call(product, o.a, o.dense(o.n, 16)),
    "A @ X, 64": lambda o: call(product, o.a, o.dense(o.n, 64)),
    "A.T @ x": lambda o: repeated(product, o.a.T, o.dense(o.m)),
    "A.T @ X, 64": lambda o: call(product, o.a.T, o.dense(o.m, 64)),
    "sparse @ sparse": lambda o: call(
        lambda a, b: product(a, b, reorder_output=True), o.a, o.factor
    ),
}
