"""The four formats, and all that differs between them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import jax

from jsparse._core.arguments import Shape, check_indptr_length
from jsparse._core.array import SparseArray, query
from jsparse._core.batching import constant_folded
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import masked
from jsparse._kernels.structure.move import Tidy


class COO(SparseArray):
    """A sparse array of any rank, as a list of coordinates and values.

    Entries may come in any order. Those at one position are summed, or or-ed if boolean.

    Args:
      indices: Integers of shape `(*batch, n, sparse_ndim)`.
      values: Of shape `(*batch, n, *dense_shape)`.
      shape: The array's shape, with or without the batch axes.
      mask: Booleans of shape `(*batch, n)`. Entries where it is false are left out.
      capacity: Slots in the result. By default, its `nnz` if the pattern is concrete and `n`
        if it is traced.

    Raises:
      IndexError: A concrete index is out of range. A traced one makes `ok` false instead.
      CapacityError: The pattern is concrete and does not fit.

    Examples:
      >>> js.COO([[1, 0], [0, 1], [1, 0]], [1, 2, 3], (2, 2)).todense()
      Array([[0, 2],
             [4, 0]], dtype=int32)
    """

    format = "coo"
    _fields = ("indices", "values", "status")
    _compressed = False

    if TYPE_CHECKING:

        def __init__(
            self,
            indices: Any,
            values: Any,
            shape: Sequence[int],
            *,
            mask: Any = None,
            capacity: int | None = None,
        ) -> None: ...

    @property
    def sparse_ndim(self) -> int:
        return self.indices.shape[-1]

    @property
    def capacity(self) -> int:
        return self.indices.shape[-2]

    @classmethod
    def _index_shapes(cls, shape: Shape, indices: Shape) -> tuple[int, dict[str, Shape]]:
        capacity, width, *_ = (*indices, 0, 0)
        sparse_ndim = max(1, min(width, len(shape)))
        return sparse_ndim, {"indices": (capacity, sparse_ndim)}

    def _padding_index(self, shape: Shape) -> Shape:
        return shape[: self.sparse_ndim]

    def _tidied(self, values: jax.Array) -> jax.Array:
        return poison(masked(self._mask(), values), self._ok())


class Compressed(SparseArray):
    """What `CSR`, `CSC` and `BSR` share."""

    _fields = ("indptr", "indices", "values", "status")
    _compressed = True
    indptr: jax.Array

    if TYPE_CHECKING:

        def __init__(
            self,
            indptr: Any,
            indices: Any,
            values: Any,
            shape: Sequence[int],
            *,
            capacity: int | None = None,
        ) -> None: ...

    @property
    def sparse_ndim(self) -> int:
        return 2

    @property
    def capacity(self) -> int:
        return self.indices.shape[-1]

    @classmethod
    def _index_shapes(cls, shape: Shape, indices: Shape) -> tuple[int, dict[str, Shape]]:
        major, _ = cls._axis_order(2)
        return 2, {"indices": indices[:1] or (0,), "indptr": (shape[major] + 1,)}

    @classmethod
    def _check_size(cls, shape: Shape, entries: int) -> None:
        major, _ = cls._axis_order(2)
        check_indptr_length(shape[major], entries)

    def _padding_index(self, shape: Shape) -> int:
        _, minor = self._order
        return shape[minor]

    def _tidied(self, values: jax.Array) -> jax.Array:
        return Tidy()(values, self._nnz(), self._ok())


class CSR(Compressed):
    """A sparse matrix stored by rows: the fastest format for products.

    A row's entries may come in any order. Those at one position are summed, or or-ed if boolean.

    Args:
      indptr: Integers of shape `(*batch, rows + 1)`. Row `i` has the entries from `indptr[i]` up
        to `indptr[i + 1]`, and those past `indptr[-1]` are left out.
      indices: Each entry's column, of shape `(*batch, n)`.
      values: Of shape `(*batch, n, *dense_shape)`.
      shape: The array's shape, with or without the batch axes.
      capacity: As for `COO`.

    Raises:
      ValueError: A concrete `indptr` is invalid. A traced one makes `ok` false instead.
      IndexError: As for `COO`.
      CapacityError: As for `COO`.

    Examples:
      >>> js.CSR([0, 1, 2], [1, 0], [2, 3], (2, 2)).todense()
      Array([[0, 2],
             [3, 0]], dtype=int32)
    """

    format = "csr"


class CSC(Compressed):
    """A sparse matrix stored by columns. The arguments are `CSR`'s, with rows and columns swapped.

    Examples:
      >>> js.CSC([0, 1, 2], [1, 0], [2, 3], (2, 2)).todense()
      Array([[0, 3],
             [2, 0]], dtype=int32)
    """

    format = "csc"
    _by_columns = True


class BSR(Compressed):
    """A sparse matrix of dense blocks, stored by rows of blocks: the format for accelerators.

    Every cell of a stored block is an entry. A slot holds a block, so `capacity`, `mask` and `coords`
    count blocks, while `nnz` counts entries. Products with dense arrays, `sampled_matmul`, `softmax`,
    `attention`, transposes and elementwise ops work on whole blocks. Other ops convert it to CSR.

    Args:
      indptr: As for `CSR`, over the rows of blocks.
      indices: Each block's column, counted in blocks.
      values: Of shape `(*batch, n, block height, block width)`.
      shape: The matrix's shape in cells, with or without the batch axes.
      capacity: As for `COO`, in blocks.

    Raises:
      ValueError: The blocks do not tile `shape`, or as for `CSR`.
      IndexError: As for `COO`.
      CapacityError: As for `COO`.

    Examples:
      >>> js.BSR([0, 1], [1], [[[1, 2], [3, 4]]], (2, 4)).todense()
      Array([[0, 0, 1, 2],
             [0, 0, 3, 4]], dtype=int32)
    """

    # Privately it is a CSR with two dense axes: `_shape` is the grid of blocks, then a block's shape.
    format = "bsr"

    @property
    def blocksize(self) -> Shape:
        """The rows and columns of a block."""
        return self._dense_shape

    @property
    def shape(self) -> Shape:
        """The sizes of the batch axes, then the rows and columns in cells."""
        block_rows, block_columns, height, width = self._shape
        return (*self.batch_shape, block_rows * height, block_columns * width)

    @property
    def nnz(self) -> jax.Array:
        """The number of cells in the stored blocks."""
        return query(self._indices_alone(), what=BSR._cells)

    def _cells(self) -> jax.Array:
        return self._nnz() * math.prod(self.blocksize)

    def _layout_facts(self) -> list[str]:
        return [f"blocksize={self.blocksize}"]

    def _with_raw_values(self, values: Any) -> Self:
        if self.blocksize and values.shape[len(self.batch_shape) + 1 :] != self.blocksize:
            raise ValueError(
                f"The values of this BSR must be blocks of {self.blocksize}, got shape {values.shape}."
            )
        return super()._with_raw_values(values)

    @property
    def _cells_per_slot(self) -> Shape:
        return self.blocksize

    def _as_blocks(self) -> CSR:
        return CSR._unflatten(self._shape, self._flatten()[0])

    @classmethod
    def _from_blocks(cls, blocks: SparseArray) -> Self:
        return cls._unflatten(blocks._shape, blocks._flatten()[0])

    def _tiled(self, dense: Any) -> Any:
        *leading, m, n = (1,) * (2 - dense.ndim) + dense.shape
        rows = (1, 1) if m == 1 else self._shape[0::2]
        columns = (1, 1) if n == 1 else self._shape[1::2]
        return constant_folded(lambda x: x.reshape(*leading, *rows, *columns).swapaxes(-2, -3))(
            dense
        )

    def _untiled(self, dense: Any) -> Any:
        return dense.swapaxes(-2, -3).reshape(dense.shape[:-4] + self.shape[-2:])


# Two arrays of one of these formats give a third. Two BSRs need not, if their blocks differ.
Same = TypeVar("Same", COO, CSR, CSC)
