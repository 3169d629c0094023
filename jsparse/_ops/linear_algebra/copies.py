"""Copies of a matrix in the layout that suits its device, and products through them."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import Shape
from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import Batchable
from jsparse._core.convert import compressed, suits_compression, to_format
from jsparse._kernels.prepared.cells import FillCells, Sources
from jsparse._kernels.prepared.copy import Copy, CopyInSlices, Layout
from jsparse._kernels.prepared.groups import Groups
from jsparse._kernels.prepared.product import Pair, PreparedProduct
from jsparse._kernels.prepared.slices import MOST_INDICES, Slices
from jsparse._kernels.products.trilinear import counting_dtype
from jsparse._kernels.runtime import choice, cpu
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import run_now
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse._ops.linear_algebra.times_dense import times_dense

# For a matrix as kernels see it, which for CSC is the transpose, and for the transpose of that.
Layouts = tuple[tuple[Layout, Sources], ...]

# In a smaller matrix, a product's time is mostly that of the call.
_LEAST_COPIED = 2**14


def _kind_for(x: SparseArray) -> type[Layout] | None:
    on_cpu = all(device.platform == "cpu" for device in jnp.asarray(x.indices).devices())
    if not on_cpu or choice.requested() == "accelerator":
        return Groups
    return Slices if cpu.in_use() else None


def _on_host(x: SparseArray) -> tuple[np.ndarray, np.ndarray]:
    """The `indptr` and `indices` of a compressed matrix, checked, as the C++ takes them."""
    indptr, indices = (np.ascontiguousarray(to_numpy(leaf), np.int32) for leaf in x._index_leaves)
    is_sound = indptr[0] == 0 and indptr[-1] <= len(indices) and (indptr[:-1] <= indptr[1:]).all()
    indices = indices[: indptr[-1]]
    columns = x._kernel_pattern.shape[1]
    if not is_sound or (indices.size and indices.view(np.uint32).max() >= columns):
        raise ValueError("prepare: the indices of A are damaged.")
    return indptr, indices


def _can_copy(x: SparseArray) -> bool:
    return suits_compression(x) and x.capacity > 0 and max(x._shape) + x.capacity < MOST_INDICES


def _by_other_axis(x: SparseArray) -> SparseArray:
    return to_format(x, "csr" if x._by_columns else "csc")


def find_layouts(x: SparseArray) -> Layouts:
    """For the concrete pattern of one matrix. There are none if it must stay as it is."""
    with run_now():
        kind, shape = _kind_for(x), x._kernel_pattern.shape
        if not (kind and _can_copy(x)) or statuses.error_of(x.status):
            return ()
        x = compressed(x._with_raw_values(on_device(np.arange(x.capacity, dtype=np.int32))))
        own = kind.of(*_on_host(x), None, shape)
        swapped = _by_other_axis(x)
        other = kind.of(*_on_host(swapped), to_numpy(swapped.values), shape[::-1])
        indices = jnp.asarray(x.indices)
        is_placed = indices.committed and len(indices.devices()) == 1
        return jax.device_put((own, other), indices.sharding) if is_placed else (own, other)


@jax.jit
def _cells(sources: list[Sources], values: jax.Array) -> list[jax.Array]:
    if values.ndim > 1:
        return jax.vmap(_cells)(sources, values)
    return [FillCells()(one, jax.lax.stop_gradient(values)) for one in sources]


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Copies(Batchable):
    """The copies of a matrix of single entries, in the order of `Layouts`. They have no derivative."""

    pair: Pair
    # This is 0, but has a gradient. An optimiser that took all leaves for parameters would change the
    # matrix and not its copies. It then changes this too, so that the products fail. Copies that stay
    # inside a solver have none.
    drift: jax.Array | None = None

    @classmethod
    def of(cls, layouts: Layouts, values: jax.Array) -> Self:
        """The leaves of the layouts have the batch axes of the values."""
        drift = on_device(np.zeros(values.shape[:-1], np.float32))
        if not layouts:
            return cls((None, None), drift)
        cells = _cells([sources for _, sources in layouts], values)
        own, other = map(Copy, (layout for layout, _ in layouts), cells)
        return cls((own, other), drift)

    @property
    def batch_shape(self) -> Shape:
        return () if self.drift is None else self.drift.shape

    @property
    def ok(self) -> jax.Array:
        return jnp.asarray(True) if self.drift is None else self.drift == 0

    def map_cells(self, f: Callable[[jax.Array], jax.Array]) -> Self:
        """Those of the matrix whose values are `f` of this one's. It must keep zeros."""
        own, other = (copy and Copy(copy.layout, f(copy.cells)) for copy in self.pair)
        return dataclasses.replace(self, pair=(own, other))

    def times(
        self,
        x: SparseArray,
        dense: jax.Array,
        *,
        transposed: bool = False,
        column_major: bool = False,
        careful: bool = False,
    ) -> jax.Array:
        """As `times_dense`, for the matrix `x` that these are copies of. See `DenseProduct` for `careful`."""
        values, ok = x.values, x._ok() & self.ok
        if self.drift is not None and jnp.issubdtype(x.dtype, jnp.inexact):
            values = with_derivative_of(values, values * (1 + self.drift).astype(x.dtype))
        dtype = jnp.result_type(values, dense)
        common = counting_dtype(dtype)
        kernel = PreparedProduct(transposed != x._by_columns, column_major, careful)
        operands = x._kernel_pattern, self.pair, values.astype(common), dense.astype(common), ok
        return kernel(*operands).astype(dtype)


def copied_for_loop(x: SparseArray, transposed: bool, given: Copies | None = None) -> Copies | None:
    """Under `batched_jit`, copies for many products with a compressed `x`, or with its transpose.

    Those that are `given` are kept. On a CPU one that is missing is made, if `x` is large enough to gain.
    """
    side = transposed != x._by_columns
    copies = given and given.map_cells(lambda cells: cells.astype(x.dtype))
    if copies and copies.pair[side]:
        return copies
    has_dtypes = x.indices.dtype == np.int32 and x.dtype in cpu.INEXACT
    if not (has_dtypes and x.capacity >= _LEAST_COPIED and _can_copy(x)):
        return copies
    source = jax.lax.stop_gradient(x)
    source = _by_other_axis(source) if side else source
    new = CopyInSlices()(source._kernel_pattern, source.values)
    copies = copies or Copies((None, None))
    own, other = copies.pair
    return dataclasses.replace(copies, pair=(own, new) if side else (new, other))


def times_copied(
    x: SparseArray, copies: Copies | None, dense: jax.Array, transposed: bool
) -> jax.Array:
    """As `times_dense`, through the copies if there are any."""
    if copies is None:
        return times_dense(x, dense, transposed=transposed)
    return copies.times(x, dense, transposed=transposed)
