"""Lists of entries with no padding, as SciPy gives them. Their lengths need concrete arrays."""

import jax
import numpy as np

from jsparse._core.array import SparseArray, expect_sparse, on_device
from jsparse._core.axes import fold_batches, sparsify
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import in_format
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now


def _by_cells(x: SparseArray) -> SparseArray:
    """Healthy `x` with a slot for each stored cell."""
    return sparsify(fold_batches(without_blocks(x.check())), x.ndim)


def stored_index(x: SparseArray, name: str, axis: int) -> jax.Array:
    """Each stored entry's index along `axis`, in the order of the slots."""
    # An AttributeError, since `hasattr` lets any other through.
    if x.ndim < -axis:
        raise AttributeError(f"{name}: shape {x.shape} has no rows. Use col, or coords.")
    if not (isinstance(x.status, jax.Array | np.ndarray) and is_concrete(x._pattern())):
        raise AttributeError(
            f"{name}: the number of entries is not known unless the pattern is concrete. "
            f"Use A.coords[{axis}], which has padding where A.mask is false."
        )
    with run_now():
        cells = _by_cells(x._with_raw_values(on_device(np.zeros(x.values.shape, bool))))
        return on_device(to_numpy(cells.coords[axis])[: int(to_numpy(cells.nnz))])


def _nonzero_entries(op: str, x: SparseArray) -> tuple[jax.Array, ...]:
    if not is_concrete(expect_sparse(op, x)):
        raise TypeError(
            f"{op}: the number of non-zeros is not known when the array is traced. "
            "Use the coords, values and mask of js.eliminate_zeros(x), which have padding."
        )
    with run_now():
        cells = in_format(_by_cells(x), "coo")
        indices, values = to_numpy(cells.indices), to_numpy(cells.values)
        keep = to_numpy(cells.mask) & (values != 0)
    return on_device((*indices[keep].T, values[keep]))


def find(x: SparseArray) -> tuple[jax.Array, ...]:
    """The indices and values of the non-zero entries, in row-major order.

    Args:
      x: A concrete sparse array. Its stored zeros and its padding are left out.

    Returns:
      An index array for each axis, then the values.

    Raises:
      TypeError: `x` is traced, so the result's length is unknown.

    Examples:
      >>> [part.tolist() for part in js.find(js.asarray([[0, 2], [3, 0]]))]
      [[0, 1], [1, 0], [2, 3]]
    """
    return _nonzero_entries("find", x)


def nonzero(x: SparseArray) -> tuple[jax.Array, ...]:
    """An index array per axis for the non-zero entries: `jsparse.find` without the values."""
    return _nonzero_entries("nonzero", x)[:-1]
