"""Sparse arrays of other libraries, from ours."""

from typing import Any

import numpy as np

from jsparse._core.array import SparseArray, expect_sparse
from jsparse._core.axes import fold_batches, sparsify
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format
from jsparse._core.formats import BSR
from jsparse._core.values import cleaned
from jsparse._kernels.jax_compat import is_concrete
from jsparse._kernels.segments import accumulator


def all_sparse(x: SparseArray) -> SparseArray:
    """Healthy, concrete `x` with no batch or dense axes."""
    return sparsify(fold_batches(without_blocks(x.check())), x.ndim)


def host_entries(x: SparseArray) -> tuple[np.ndarray, np.ndarray]:
    """The indices and values of the stored cells, in row-major order."""
    x = in_format(all_sparse(x), "coo")
    return np.asarray(x.indices)[: int(x.nnz)], np.asarray(x.values)[: int(x.nnz)]


def to_scipy(x: SparseArray) -> Any:
    """A copy as a SciPy `csr_array`, `csc_array`, `bsr_array` or `coo_array`, without the padding.

    An array with batch or dense axes gives a `coo_array`. Half precision becomes float32.

    Examples:
      >>> js.io.to_scipy(js.eye(2, format="csr")).toarray()
      array([[1., 0.],
             [0., 1.]], dtype=float32)
    """
    import scipy.sparse

    keeps_blocks = isinstance(expect_sparse("to_scipy", x), BSR) and not x.batch_shape
    x = x.check() if keeps_blocks else all_sparse(x)
    options = {"shape": x.shape, "copy": True}
    indices, values = (np.asarray(leaf)[: int(x._slots_used)] for leaf in (x.indices, x.values))
    values = values.astype(accumulator(x.dtype), copy=False)
    if not x._compressed:
        return scipy.sparse.coo_array((values, tuple(indices.T)), **options)
    return getattr(scipy.sparse, f"{x.format}_array")(
        (values, indices, np.asarray(x._index_leaves[0])), **options
    )


def to_bcoo(x: SparseArray) -> Any:
    """The same array as a `jax.experimental.sparse.BCOO`. This also works under `jit`.

    Examples:
      >>> js.io.to_bcoo(js.eye(2))
      BCOO(float32[2, 2], nse=2)
    """
    from jax.experimental.sparse import BCOO

    if is_concrete(expect_sparse("to_bcoo", x).status):
        x.check()
    x = in_format(x, "coo")
    # BCOO's ops rely on zeros in the padding.
    return BCOO(
        (cleaned(x).values, x.indices),
        shape=x.shape,
        indices_sorted=True,
        unique_indices=True,
    )
