"""Sparse arrays of other libraries, from ours."""

from typing import TYPE_CHECKING

import numpy as np

from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import fold_batches, sparsify
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format
from jsparse._core.formats import BSR
from jsparse._core.values import cleaned
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import accumulator

if TYPE_CHECKING:
    from jax.experimental.sparse import BCOO
    from scipy.sparse import bsr_array, coo_array, csc_array, csr_array


def all_sparse(x: SparseArray) -> SparseArray:
    """Healthy, concrete `x` with no batch or dense axes."""
    return sparsify(fold_batches(without_blocks(x.check())), x.ndim)


def host_entries(x: SparseArray) -> tuple[np.ndarray, np.ndarray]:
    """The indices and values of the stored cells, in row-major order."""
    x = in_format(all_sparse(x), "coo")
    nnz = int(to_numpy(x.nnz))
    return to_numpy(x.indices)[:nnz], to_numpy(x.values)[:nnz]


def to_scipy(x: SparseArray) -> "coo_array | csr_array | csc_array | bsr_array":
    """A copy as a SciPy sparse array, without the padding.

    Args:
      x: A concrete sparse array.

    Returns:
      A `coo_array`, `csr_array`, `csc_array` or `bsr_array`, as the format of `x` is, with its shape and
      dtype. An array with batch or dense axes gives a `coo_array`. Half precision becomes float32.

    Raises:
      TypeError: `x` is not sparse, or is traced.
      ValueError: `x` has failed. The error is that of `x.check()`, which may be an `IndexError`.

    Examples:
      >>> js.io.to_scipy(js.eye(2, format="csr")).toarray()
      array([[1., 0.],
             [0., 1.]], dtype=float32)
    """
    import scipy.sparse

    keeps_blocks = isinstance(expect_sparse("to_scipy", x), BSR) and not x.batch_shape
    x = x.check() if keeps_blocks else all_sparse(x)
    options = {"shape": x.shape, "copy": True}
    used = int(to_numpy(x._slots_used))
    indices, values = (to_numpy(leaf)[:used] for leaf in (x.indices, x.values))
    values = values.astype(accumulator(x.dtype), copy=False)
    if not x._compressed:
        return scipy.sparse.coo_array((values, tuple(indices.T)), **options)
    scipy_class = getattr(scipy.sparse, f"{x.format}_array")
    indptr = to_numpy(x._index_leaves[0])
    return scipy_class((values, indices, indptr), **options)


def to_bcoo(x: SparseArray) -> "BCOO":
    """The same array as a `jax.experimental.sparse.BCOO`. This also works under `jit`.

    Args:
      x: A sparse array of any format.

    Returns:
      A `BCOO` with the shape, dtype and batch and dense axes of `x`, and sorted, unique indices. Its
      `nse` is the capacity of `x` as a COO.

    Raises:
      TypeError: `x` is not sparse.
      ValueError: A concrete `x` has failed. The error is that of `x.check()`, which may be an
        `IndexError`. If `x` is traced, float values are NaN instead.

    Examples:
      >>> js.io.to_bcoo(js.eye(2))
      BCOO(float32[2, 2], nse=2)
    """
    from jax.experimental.sparse import BCOO

    if is_concrete(expect_sparse("to_bcoo", x).status):
        x.check()
    x = in_format(x, "coo")
    # BCOO's ops rely on zeros in the padding.
    values = cleaned(x).values
    return BCOO((values, x.indices), shape=x.shape, indices_sorted=True, unique_indices=True)
