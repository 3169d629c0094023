"""Functions that make sparse arrays."""

import math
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
    index_dtype,
)
from jsparse._core.array import BSR, SparseArray, on_device
from jsparse._core.bsr import without_blocks
from jsparse._core.construct import from_triplets
from jsparse._core.convert import resize, to_format, with_sparse_ndim
from jsparse._core.coordinates import unravel
from jsparse._core.draft import Draft, entries
from jsparse._core.foreign import from_foreign, from_foreign_blocks
from jsparse._core.from_dense import from_dense
from jsparse._core.restructure import restructure
from jsparse._core.staging import settled
from jsparse._core.values import astype
from jsparse._kernels.assemble import Assemble
from jsparse._kernels.index import expand
from jsparse._kernels.move import Gather
from jsparse._kernels.pattern import Pattern
from jsparse._kernels.segments import scatter, take
from jsparse._kernels.selection import Retain


def _check_sparse_ndim(sparse_ndim: Any, shape: Shape, format: str | None) -> None:
    if not shape or not (
        sparse_ndim is None or 1 <= as_int("asarray", "sparse_ndim", sparse_ndim) <= len(shape)
    ):
        raise ValueError(
            f"asarray: sparse_ndim must be from 1 to the rank, got {sparse_ndim} for shape {shape}."
        )
    if format in ("csr", "csc") and (len(shape) < 2 or sparse_ndim not in (None, 2)):
        raise ValueError(
            f"asarray: {format.upper()} has 2 sparse axes, got shape {shape} and "
            f'sparse_ndim={sparse_ndim}. Use format="coo".'
        )


def asarray(
    x: Any,
    *,
    format: str | None = None,
    sparse_ndim: int | None = None,
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """Convert a dense array, or a sparse one from here or from another library.

    Args:
      x: A dense array, or a sparse one of jsparse, SciPy, `jax.experimental.sparse`,
        pydata/sparse or PyTorch. A sparse source keeps its stored zeros.
      format: `"coo"`, `"csr"` or `"csc"`. By default a CSR or CSC source's own, else COO. For CSR
        and CSC, axes before the last two become batch axes unless `sparse_ndim=2` is given.
        `"bsr"` takes a source that has blocks, such as SciPy's `bsr_array`, with its block size.
      sparse_ndim: How many leading axes are sparse. A slice along the rest is stored whole if any
        of its elements is non-zero.
      dtype: The values' dtype. A source's repeated entries are summed before they are cast.
      capacity: Slots in the result. By default, its `nnz`, or a jsparse source's capacity.
        A traced dense `x` needs it, or `auto_jit`.

    Raises:
      CapacityError: The pattern is concrete and does not fit. A traced result has `ok` false.

    Examples:
      >>> x = js.asarray([[0, 2], [3, 0]], format="csr")
      >>> x.indptr, x.values
      (Array([0, 1, 2], dtype=int32), Array([2, 3], dtype=int32))
    """
    if format == "bsr" and (blocks := from_foreign_blocks(x, dtype, capacity)) is not None:
        return blocks
    if isinstance(x, BSR) and format in (None, "bsr") and sparse_ndim is None:
        return resize("asarray", x if dtype is None else astype(x, dtype), capacity)
    if format is not None:
        as_format("asarray", format)
    # Changing the axes changes the slots needed, so then the capacity applies at the end.
    regrouped = sparse_ndim is not None or (format in ("csr", "csc") and getattr(x, "ndim", 2) != 2)
    x = from_foreign(without_blocks(x), dtype, None if regrouped else capacity)
    if isinstance(x, SparseArray):
        _check_sparse_ndim(sparse_ndim, x.shape if sparse_ndim is None else x._shape, format)
        y = x if dtype is None else astype(x, dtype)
        y = y if sparse_ndim is None else with_sparse_ndim(y, sparse_ndim)
        return resize("asarray", to_format(y, format or y.format), capacity)
    x, format = as_dense("asarray", "x", x, dtype), format or "coo"
    _check_sparse_ndim(sparse_ndim, x.shape, format)
    batch_ndim = x.ndim - 2 if format != "coo" and sparse_ndim is None else 0
    return from_dense(x, format, sparse_ndim or x.ndim - batch_ndim, batch_ndim, capacity)


def from_entries(
    op: str, indices: Any, values: Any, shape: Shape, format: str, capacity: int | None, **cast: Any
) -> SparseArray:
    if as_format(op, format) == "coo" or len(shape) == 2:
        return from_triplets(op, indices, values, shape, capacity=capacity, format=format, **cast)
    return resize(
        op, to_format(from_triplets(op, indices, values, shape, **cast), format), capacity
    )


def _value_dtype(dtype: Any) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float if dtype is None else dtype)


def zeros(
    shape: int | Sequence[int],
    *,
    format: str = "coo",
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """An array with no entries, float by default, with `capacity` slots or none.

    Examples:
      >>> js.zeros((2, 3), format="csr", capacity=4)
      CSR(float32[2,3], nnz=0, capacity=4)
    """
    shape = as_shape("zeros", shape)
    indices, values = np.zeros((0, len(shape)), np.int32), np.zeros(0, _value_dtype(dtype))
    return from_entries("zeros", indices, values, shape, format, capacity)


def _diagonal_length(shape: Shape, k: int) -> int:
    return max(0, min(shape[0] + min(k, 0), shape[1] - max(k, 0)))


def _describe_diagonals(*diagonals: jax.Array, offsets: Shape, shape: Shape, format: str) -> Draft:
    # In the order of their offsets, the diagonals give each row's entries in order.
    ranks = np.argsort(offsets)[:: -1 if format == "csc" else 1]
    lengths = np.array([_diagonal_length(shape, k) for k in offsets])[ranks]
    sizes = np.array([diagonal.size for diagonal in diagonals])
    index, dtype = index_dtype((*shape, total := int(lengths.sum()))), jnp.result_type(*diagonals)
    starts = np.cumulative_sum(lengths, include_initial=True).astype(index)
    # Facts of each diagonal are looked up, so that the program does not grow with their number.
    owner = expand(jax.lax.optimization_barrier(starts), total)
    k, first, size = (
        take(jnp.asarray(facts[ranks], index), owner)
        for facts in (np.array(offsets), np.cumsum(sizes) - sizes, sizes)
    )
    step = jnp.arange(total, dtype=index) - take(jnp.asarray(starts), owner)
    given = tuple(diagonal.astype(dtype).ravel() for diagonal in diagonals)
    values = Gather(distinct=False)(first + jnp.minimum(step, size - 1), given, True)
    coords, order = [step - jnp.minimum(k, 0), step + jnp.maximum(k, 0)], [int(format != "csc")]
    return entries(coords, values, shape, format, statuses.HEALTHY, keep=True, order=order)


def _from_diagonals(
    op: str, diagonals: Any, offsets: Shape, shape: Shape, format: str, capacity: int | None
) -> SparseArray:
    bound = sum(_diagonal_length(shape, k) for k in offsets)
    options = {"offsets": offsets, "shape": shape, "format": as_format(op, format)}
    return restructure(
        op, _describe_diagonals, [], diagonals, capacity=capacity, bound=bound, **options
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
    """An `n` by `m` matrix with ones on diagonal `k`, square and float by default.

    Examples:
      >>> js.eye(2, 3, k=1).todense()
      Array([[0., 1., 0.],
             [0., 0., 1.]], dtype=float32)
    """
    shape = (as_size("eye", "n", n), as_size("eye", "m", n if m is None else m))
    k = min(max(as_int("eye", "k", k), -shape[0]), shape[1])
    return _from_diagonals(
        "eye", [on_device(np.ones((), _value_dtype(dtype)))], (k,), shape, format, capacity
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


@settled
def _draw(
    key: jax.Array, *, shape: Shape, nnz: int, dtype: np.dtype
) -> tuple[jax.Array, jax.Array]:
    keys = jax.random.split(key, 1 + len(shape))
    size, index = math.prod(shape), index_dtype((*shape, 4 * nnz + 256))
    if size <= 4 * nnz + 256:
        coords = unravel(
            jax.random.permutation(keys[1], jnp.arange(size, dtype=index))[:nnz], shape
        )
    else:
        # The first `nnz` distinct draws are a uniform sample. Too few is far less likely than
        # 2^-64, and would leave indices of -1, which fail.
        draws = jnp.arange(2 * nnz + 64, dtype=index)
        # One generator for all axes, since each takes XLA long to compile.
        along = jax.vmap(lambda key, n: jax.random.randint(key, draws.shape, 0, n, index))
        coords = list(along(keys[1:], np.array(shape, index)))
        _, slots, _ = Assemble(len(draws), shape, False, len(shape), repeats=True).plan(coords)
        first = take(scatter(jnp.full_like(draws, len(draws)), slots, draws, "min"), slots) == draws
        numbered = Pattern((draws[:, None],), draws.shape)
        chosen = Retain(len(draws)).plan((numbered, first)).carried[:nnz]
        coords = [take(c, chosen, -1) for c in coords]
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = jax.lax.complex(*jax.random.uniform(keys[0], (2, nnz), jnp.finfo(dtype).dtype))
    elif jnp.issubdtype(dtype, jnp.floating):
        values = jax.random.uniform(keys[0], (nnz,), dtype)
    else:
        values = jax.random.randint(keys[0], (nnz,), 1, 100).astype(dtype)
    return jnp.stack(coords, 1), values


def random(
    key: jax.Array,
    shape: int | Sequence[int],
    nnz: int,
    *,
    format: str = "coo",
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """An array with exactly `nnz` entries, at positions drawn uniformly.

    Floats, and both parts of complex values, are uniform on [0, 1). Integers run from 1 to 99.

    Examples:
      >>> js.random(jax.random.key(0), (10**6, 10**6), 5)
      COO(float32[1000000,1000000], nnz=5, capacity=5)
    """
    shape, nnz = as_shape("random", shape), as_size("random", "nnz", nnz)
    if nnz > math.prod(shape):
        raise ValueError(f"random: nnz={nnz}, but shape {shape} has only {math.prod(shape)} cells.")
    indices, values = _draw(key, shape=shape, nnz=nnz, dtype=_value_dtype(dtype))
    return from_entries("random", indices, values, shape, format, capacity)
