"""`zeros`, `eye` and `diags`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import (
    Shape,
    as_dense,
    as_format,
    as_int,
    as_ints,
    as_shape,
    as_size,
    as_value_dtype,
    index_dtype,
)
from jsparse._core.array import FORMATS, SparseArray, on_device
from jsparse._core.batching import runs_on_numpy_if
from jsparse._core.construct import from_entries
from jsparse._core.entries import draft_entries
from jsparse._core.restructure import Draft, restructure
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.numpy_too import array_module, converted, not_folded
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.structure.index import expand
from jsparse._kernels.structure.move import Gather

# For more, XLA's fused loops may repay their compilation.
_FEW_ENTRIES = 1 << 20


def zeros(
    shape: int | Sequence[int],
    *,
    format: str = "coo",
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """An array with no entries.

    Args:
      shape: The size of each axis.
      format: `"coo"`, `"csr"` or `"csc"`. For CSR and CSC, axes before the last two are batch axes.
      dtype: By default, JAX's default float.
      capacity: Slots in the result, for entries to come. By default, none.

    Returns:
      An array whose slots are all padding.

    Raises:
      ValueError: A size is negative, or `format` cannot hold `shape`.

    Examples:
      >>> js.zeros((2, 3), format="csr", capacity=4)
      CSR(float32[2,3], nnz=0, capacity=4)
    """
    shape = as_shape("zeros", shape)
    indices, values = np.zeros((0, len(shape)), np.int32), np.zeros(0, as_value_dtype(dtype))
    return from_entries("zeros", indices, values, shape, format, capacity)


def _diagonal_length(shape: Shape, k: int) -> int:
    return max(0, min(shape[0] + min(k, 0), shape[1] - max(k, 0)))


@runs_on_numpy_if(lambda offsets, shape, format: len(offsets) * min(shape) <= _FEW_ENTRIES)
def _draft_diagonals(*diagonals: jax.Array, offsets: Shape, shape: Shape, format: str) -> Draft:
    # In the order of their offsets, the diagonals give each row's entries in order.
    by_columns = FORMATS[format]._by_columns
    ranks = np.argsort(offsets)[:: -1 if by_columns else 1]
    lengths = np.array([_diagonal_length(shape, k) for k in offsets])[ranks]
    sizes = np.array([diagonal.size for diagonal in diagonals])
    total = int(lengths.sum())
    index, dtype = index_dtype((*shape, total)), jnp.result_type(*diagonals)
    starts = np.cumulative_sum(lengths, include_initial=True).astype(index)
    xp = array_module()
    owner = expand(not_folded(starts), total)

    # Facts of each diagonal are looked up, so that the program does not grow with their number.
    def of_owner(facts: Any) -> jax.Array:
        return take(xp.asarray(to_numpy(facts)[ranks], index), owner)

    k, first, size = of_owner(offsets), of_owner(np.cumsum(sizes) - sizes), of_owner(sizes)
    step = xp.arange(total, dtype=index) - take(xp.asarray(starts), owner)
    given = tuple(converted(diagonal, dtype).ravel() for diagonal in diagonals)
    values = Gather(distinct=False)(first + xp.minimum(step, size - 1), given, True)
    coords = [step - xp.minimum(k, 0), step + xp.maximum(k, 0)]
    order = [0 if by_columns else 1]
    return draft_entries(coords, values, shape, format, statuses.HEALTHY, keep=True, order=order)


def _from_diagonals(
    op: str, diagonals: Any, offsets: Shape, shape: Shape, format: str, capacity: int | None
) -> SparseArray:
    bound = sum(_diagonal_length(shape, k) for k in offsets)
    options = {"offsets": offsets, "shape": shape, "format": as_format(op, format)}
    return restructure(
        op, _draft_diagonals, [], diagonals, capacity=capacity, bound=bound, **options
    )


def eye(
    n: int,
    m: int | None = None,
    *,
    k: int = 0,
    format: str = "coo",
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """A matrix with ones on a diagonal.

    Args:
      n: The number of rows.
      m: The number of columns; by default, `n`.
      k: The diagonal: 0 is the main one, and positive ones are above it.
      format: `"coo"`, `"csr"` or `"csc"`.
      dtype: By default, JAX's default float.
      capacity: Slots in the result. By default, the diagonal's length.

    Returns:
      An `n` by `m` matrix, whose pattern is concrete even inside `jit`.

    Raises:
      ValueError: A size is negative.
      CapacityError: The diagonal is longer than `capacity`.

    Examples:
      >>> js.eye(2, 3, k=1).todense()
      Array([[0., 1., 0.],
             [0., 0., 1.]], dtype=float32)
    """
    shape = (as_size("eye", "n", n), as_size("eye", "m", n if m is None else m))
    k = min(max(as_int("eye", "k", k), -shape[0]), shape[1])
    return _from_diagonals(
        "eye", [on_device(np.ones((), as_value_dtype(dtype)))], (k,), shape, format, capacity
    )


def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    *,
    shape: Sequence[int] | None = None,
    format: str = "coo",
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """A matrix with the given diagonals, every element of which is stored.

    Args:
      diagonals: One diagonal, or a sequence of them if `offsets` is a sequence. Each has its
        diagonal's length, or is a scalar that fills it.
      offsets: Where each goes: 0 is the main diagonal, and positive ones are above it.
      shape: By default, the square that the diagonals' lengths imply.
      format: `"coo"`, `"csr"` or `"csc"`.
      dtype: By default, that of the diagonals.
      capacity: Slots in the result. By default, its `nnz`.

    Returns:
      A matrix whose pattern is concrete, even if the diagonals are traced.

    Raises:
      ValueError: An offset repeats, a diagonal has the wrong length, or scalars come with no
        `shape`.
      CapacityError: The diagonals have more elements than `capacity`.

    Examples:
      >>> js.diags([-1, 2], [-1, 0], shape=(2, 2)).todense()
      Array([[ 2,  0],
             [-1,  2]], dtype=int32)
    """
    given = list(diagonals) if np.ndim(offsets) else [diagonals]
    arrays = [as_dense("diags", "diagonals", diagonal, dtype) for diagonal in given]
    offsets = as_ints("diags", "offsets", offsets)
    if not arrays or len(arrays) != len(offsets) or len(set(offsets)) != len(offsets):
        raise ValueError(
            f"diags: {len(arrays)} diagonals need as many different offsets, got {offsets}."
        )
    if shape is None:
        sizes = [len(d) + abs(k) for d, k in zip(arrays, offsets, strict=True) if d.ndim]
        if not sizes:
            raise ValueError("diags: scalar diagonals give no size. Pass shape=.")
        shape = (max(sizes),) * 2
    shape = as_shape("diags", shape)
    if len(shape) != 2:
        raise ValueError(f"diags: shape must have 2 sizes, got {shape}.")
    for diagonal, k in zip(arrays, offsets, strict=True):
        length = _diagonal_length(shape, k)
        if not -shape[0] <= k <= shape[1] or diagonal.shape not in [(), (1,), (length,)]:
            raise ValueError(
                f"diags: diagonal {k} of shape {shape} has {length} elements, got shape {diagonal.shape}."
            )
    return _from_diagonals("diags", arrays, offsets, shape, format, capacity)
