"""The methods of SciPy's arrays that are more than another name for a function here."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jsparse._core.arguments import as_dense
from jsparse._core.array import S, SparseArray
from jsparse._core.batching import constant_folded
from jsparse._core.convert import to_format
from jsparse._core.foreign import from_scipy
from jsparse._core.values import astype, todense
from jsparse._kernels.runtime.host import to_numpy
from jsparse._ops.elementwise import binary
from jsparse._ops.linear_algebra.matmul import matmul, tensordot


def toarray(x: SparseArray) -> jax.Array:
    """`todense()`, by SciPy's name. The result is a JAX array."""
    return todense(x)


def asformat(x: SparseArray, format: str | None) -> SparseArray:
    """The same array as `"coo"`, `"csr"` or `"csc"`. None keeps the format."""
    if format in (None, x.format):
        return x
    if format not in ("coo", "csr", "csc"):
        raise ValueError(
            f'asformat: format must be "coo", "csr" or "csc", got {format!r}. Use tobsr(blocksize) '
            "for blocks, and js.io.to_scipy(A).asformat for SciPy's other formats."
        )
    return to_format(x, format)


def copy(x: S) -> S:
    """The same array in buffers of its own, so that donating one leaves the other."""
    return jax.tree.map(constant_folded(jnp.copy), x)


def dot(a: Any, b: Any) -> Any:
    """`numpy.dot`: `a @ b` for matrices and vectors, and `a * b` for a scalar."""
    a, b = (
        x if isinstance(x, SparseArray | int | float | complex) else as_dense("dot", name, x)
        for name, x in (("a", from_scipy(a)), ("b", from_scipy(b)))
    )
    ranks = [getattr(x, "ndim", 0) for x in (a, b)]
    if 0 in ranks:
        return binary.multiply(a, b)
    return matmul(a, b) if ranks[1] <= 2 else tensordot(a, b, ([-1], [-2]))


def power(x: SparseArray, n: ArrayLike, dtype: DTypeLike | None = None) -> Any:
    """`x ** n`, elementwise, after a cast to `dtype` if one is given."""
    return binary.power(x if dtype is None else astype(x, dtype), n)


def matvec(x: SparseArray, v: ArrayLike) -> np.ndarray:
    """`x @ v` as a NumPy array, for `scipy.sparse.linalg`. In JAX code, write `x @ v`."""
    # A copy, since SciPy's solvers write to it.
    return to_numpy(matmul(x.check(), v)).copy()


def rmatvec(x: SparseArray, v: ArrayLike) -> np.ndarray:
    """`x.conj().T @ v` as a NumPy array, for `scipy.sparse.linalg`."""
    # From the left, since transposing a COO sorts it.
    return to_numpy(matmul(np.conj(to_numpy(v)).T, x.check())).copy().conj().T
