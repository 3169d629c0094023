"""Sparse arrays of other libraries, recognised without importing those libraries."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.casting import Cast
from jsparse._core.construct import from_compressed, from_triplets
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete


def _is(x: Any, package: str, name: str) -> bool:
    return any(
        c.__name__ == name and f"{c.__module__}.".startswith(f"{package}.") for c in type(x).__mro__
    )


def _triplets(
    indices: Any,
    values: Any,
    shape: Any,
    dtype: Any,
    capacity: int | None,
    format: str = "coo",
    mask: Any = None,
) -> SparseArray:
    return from_triplets(
        "asarray",
        indices,
        values,
        shape,
        mask=mask,
        capacity=capacity,
        format=format,
        cast=Cast(dtype),
    )


def _compressed(
    format: str,
    indptr: Any,
    indices: Any,
    values: Any,
    shape: Any,
    dtype: Any,
    capacity: int | None,
) -> SparseArray:
    return from_compressed("asarray", format, indptr, indices, values, shape, capacity, Cast(dtype))


def _from_scipy(x: Any, dtype: Any, capacity: int | None) -> Any:
    if x.format in ("csr", "csc") and x.ndim == 2:
        return _compressed(x.format, x.indptr, x.indices, x.data, x.shape, dtype, capacity)
    x = x.tocoo()
    return _triplets(np.stack(x.coords, 1), x.data, x.shape, dtype, capacity)


def _from_jax(x: Any, dtype: Any, capacity: int | None) -> Any:
    format = "csr" if hasattr(x, "indptr") else "coo"
    x = x.to_bcoo() if format == "csr" else x
    if x.n_sparse == 0:
        return x.todense()
    xp, indices = (np, to_numpy(x.indices)) if is_concrete(x.indices) else (jnp, x.indices)
    # BCOO may share indices or values along a batch axis, and pads with indices past the end.
    slots = (*x.shape[: x.n_batch], x.nse)
    indices = xp.broadcast_to(indices, (*slots, x.n_sparse))
    values = jnp.broadcast_to(x.data, slots + x.shape[x.n_batch + x.n_sparse :])
    sizes = np.reshape(x.shape[x.n_batch :][: x.n_sparse], (1,) * len(slots) + (-1,))
    return _triplets(
        indices, values, x.shape, dtype, capacity, format=format, mask=(indices < sizes).all(-1)
    )


def _from_jax_matrix(x: Any, dtype: Any, capacity: int | None) -> Any:
    if hasattr(x, "indptr"):
        format = type(x).__name__.lower()
        return _compressed(format, x.indptr, x.indices, x.data, x.shape, dtype, capacity)
    indices: np.ndarray | jax.Array
    if is_concrete((x.row, x.col)):
        indices = np.stack([to_numpy(x.row), to_numpy(x.col)], 1)
    else:
        indices = jnp.stack([x.row, x.col], 1)
    return _triplets(indices, x.data, x.shape, dtype, capacity)


def check_fill_value(op: str, fill_value: Any) -> None:
    if fill_value != 0:
        raise ValueError(
            f"{op}: absent entries must be 0, but fill_value is {fill_value}. Subtract it in "
            "pydata/sparse first, or use a dense array."
        )


def _from_pydata(x: Any, dtype: Any, capacity: int | None) -> Any:
    check_fill_value("asarray", x.fill_value)
    axes = tuple(getattr(x, "compressed_axes", None) or ())
    if x.ndim == 2 and axes:
        return _compressed(
            "csr" if axes == (0,) else "csc", x.indptr, x.indices, x.data, x.shape, dtype, capacity
        )
    x = x.asformat("coo")
    return _triplets(x.coords.T, x.data, x.shape, dtype, capacity)


def _numpy(tensor: Any) -> np.ndarray:
    if str(tensor.dtype) == "torch.bfloat16":
        return tensor.float().numpy(force=True).astype(jnp.bfloat16)
    return tensor.numpy(force=True)


def _from_torch(x: Any, dtype: Any, capacity: int | None) -> Any:
    x, layout = x.detach(), str(x.layout).removeprefix("torch.")
    if layout == "strided":
        return _numpy(x)
    if layout in ("sparse_csr", "sparse_csc"):
        by_rows = layout == "sparse_csr"
        pattern = (
            (x.crow_indices(), x.col_indices()) if by_rows else (x.ccol_indices(), x.row_indices())
        )
        indptr, indices, values = map(_numpy, (*pattern, x.values()))
        return _compressed(layout[-3:], indptr, indices, values, x.shape, dtype, capacity)
    x = x.to_sparse_coo()
    return _triplets(_numpy(x._indices()).T, _numpy(x._values()), x.shape, dtype, capacity)


_READERS = [
    ("scipy.sparse", "sparray", _from_scipy),
    ("scipy.sparse", "spmatrix", _from_scipy),
    ("jax.experimental.sparse", "BCOO", _from_jax),
    ("jax.experimental.sparse", "BCSR", _from_jax),
    *(("jax.experimental.sparse", name, _from_jax_matrix) for name in ("COO", "CSR", "CSC")),
    ("sparse", "SparseArray", _from_pydata),
    ("torch", "Tensor", _from_torch),
]


def from_foreign_blocks(x: Any, dtype: Any, capacity: int | None) -> SparseArray | None:
    """A `BSR` if `x` is SciPy's or PyTorch's."""
    if _is(x, "torch", "Tensor") and str(x.layout) == "torch.sparse_bsr":
        x = x.detach()
        indptr, indices, values = map(_numpy, (x.crow_indices(), x.col_indices(), x.values()))
        return _compressed("bsr", indptr, indices, values, x.shape, dtype, capacity)
    if _is(x, "scipy.sparse", "bsr_array") or _is(x, "scipy.sparse", "bsr_matrix"):
        return _compressed("bsr", x.indptr, x.indices, x.data, x.shape, dtype, capacity)
    return None


def from_foreign(x: Any, dtype: Any, capacity: int | None) -> Any:
    """A sparse array if `x` is another library's. Otherwise `x`, or its dense data."""
    reader = next((reader for package, name, reader in _READERS if _is(x, package, name)), None)
    return reader(x, dtype, capacity) if reader else x


def from_scipy(x: Any) -> Any:
    """`x` converted if it is a sparse array of SciPy's, and otherwise as it is."""
    # No such array exists until something has imported the module, which is slow to load.
    sparse = sys.modules.get("scipy.sparse")
    return _from_scipy(x, None, None) if sparse is not None and sparse.issparse(x) else x
