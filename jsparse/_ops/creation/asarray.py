"""`asarray`."""

from typing import Any, Literal, TypedDict, Unpack, overload

from jsparse._core.arguments import Shape, as_dense, as_format, as_int
from jsparse._core.array import FORMATS, SparseArray
from jsparse._core.axes import with_sparse_ndim
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import resize, to_format
from jsparse._core.eager import assembled_on_host
from jsparse._core.foreign import from_foreign, from_foreign_blocks
from jsparse._core.formats import BSR, COO, CSC, CSR
from jsparse._core.from_dense import from_dense
from jsparse._core.values import astype


class _Options(TypedDict, total=False):
    sparse_ndim: int | None
    dtype: Any
    capacity: int | None


def _check_sparse_ndim(sparse_ndim: Any, shape: Shape, format: type[SparseArray]) -> None:
    ndim = 1 if sparse_ndim is None else as_int("asarray", "sparse_ndim", sparse_ndim)
    if not 1 <= ndim <= len(shape):
        raise ValueError(
            f"asarray: sparse_ndim must be from 1 to the rank, got {sparse_ndim} for shape {shape}."
        )
    if format._compressed and (len(shape) < 2 or sparse_ndim not in (None, 2)):
        raise ValueError(
            f"asarray: {format.__name__} has 2 sparse axes, got shape {shape} and "
            f'sparse_ndim={sparse_ndim}. Use format="coo".'
        )


@overload
def asarray(x: Any, *, format: Literal["coo"], **options: Unpack[_Options]) -> COO: ...
@overload
def asarray(x: Any, *, format: Literal["csr"], **options: Unpack[_Options]) -> CSR: ...
@overload
def asarray(x: Any, *, format: Literal["csc"], **options: Unpack[_Options]) -> CSC: ...
@overload
def asarray(x: Any, *, format: Literal["bsr"], **options: Unpack[_Options]) -> BSR: ...
@overload
def asarray(x: Any, *, format: str | None = None, **options: Unpack[_Options]) -> SparseArray: ...
@assembled_on_host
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

    Returns:
      A sparse array of the shape of `x`. From a dense one it stores the non-zeros.

    Raises:
      CapacityError: The pattern is concrete and the result does not fit. A traced result has `ok`
        false instead.
      ValueError: `format` or `sparse_ndim` does not suit the shape, or a value does not fit
        `dtype`.
      TypeError: `x` is not an array of numbers, or is traced and dense with no `capacity`.

    Examples:
      >>> x = js.asarray([[0, 2], [3, 0]], format="csr")
      >>> x.indptr, x.values
      (Array([0, 1, 2], dtype=int32), Array([2, 3], dtype=int32))
    """
    if format == "bsr" and (blocks := from_foreign_blocks(x, dtype, capacity)) is not None:
        return blocks
    if isinstance(x, BSR) and format in (None, "bsr") and sparse_ndim is None:
        return resize("asarray", x if dtype is None else astype(x, dtype), capacity)
    wanted = FORMATS["coo" if format is None else as_format("asarray", format)]
    # Changing the axes changes the slots needed, so then the capacity applies at the end.
    regrouped = sparse_ndim is not None or (wanted._compressed and getattr(x, "ndim", 2) != 2)
    x = from_foreign(without_blocks(x), dtype, None if regrouped else capacity)
    if isinstance(x, SparseArray):
        _check_sparse_ndim(sparse_ndim, x.shape if sparse_ndim is None else x._shape, wanted)
        y = x if dtype is None else astype(x, dtype)
        y = y if sparse_ndim is None else with_sparse_ndim(y, sparse_ndim)
        return resize("asarray", to_format(y, format or y.format), capacity)
    x = as_dense("asarray", "x", x, dtype)
    _check_sparse_ndim(sparse_ndim, x.shape, wanted)
    batch_ndim = x.ndim - 2 if wanted._compressed and sparse_ndim is None else 0
    return from_dense(x, wanted.format, sparse_ndim or x.ndim - batch_ndim, batch_ndim, capacity)
