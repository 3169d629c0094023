"""`ShardedCSR` and its products."""

import dataclasses
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jsparse._core.arguments import as_dense
from jsparse._core.array import SparseArray, on_device
from jsparse._core.convert import fold_batches, swap_matrix_axes, to_format
from jsparse._core.values import failing_with, with_values
from jsparse._kernels.segments import accumulator
from jsparse._kernels.unstable import is_concrete
from jsparse._ops.axes import reshape
from jsparse._ops.dense_products import times_dense
from jsparse._ops.pattern import read_points
from jsparse._ops.slicing import window

_STATIC = {"static": True}


def placed(x: Any, mesh: Any, axis: Any = None) -> Any:
    """Traced `x` with its first axis spread over a mesh axis, or whole on every device."""
    names = [
        name
        for name, kind in zip(mesh.axis_names, mesh.axis_types, strict=True)
        if kind == AxisType.Explicit
    ]
    if names:
        x = jax.sharding.reshard(x, NamedSharding(mesh, P(axis if axis in names else None)))
    return x if names else jax.lax.with_sharding_constraint(x, NamedSharding(mesh, P(axis)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedCSR:
    """A matrix with an equal block of rows on each device along one axis of a mesh.

    Make one with `shard_rows` or `from_local_rows`. It is a pytree that multiplies dense arrays
    with `@`, and that `js.linalg.solve` can iterate on. For anything else, call `gather()`.

    Examples:
      >>> mesh = jax.make_mesh((1,), ("rows",))
      >>> S = js.sharding.shard_rows(js.diags([1., 2.]), mesh, "rows")
      >>> isinstance(S, js.sharding.ShardedCSR), (S.T @ jnp.ones(2)).tolist()
      (True, [1.0, 2.0])
    """

    __module__ = "jsparse.sharding"
    _way_to_sparse = "Call its gather() first."
    blocks: SparseArray  # A batch of CSR matrices. The last rows may be spare.
    _rows: int = dataclasses.field(metadata=_STATIC)
    _mesh: Any = dataclasses.field(metadata=_STATIC)
    _axis: str = dataclasses.field(metadata=_STATIC)
    _transposed: bool = dataclasses.field(default=False, metadata=_STATIC)

    @property
    def shape(self) -> tuple[int, int]:
        """The whole matrix's rows and columns."""
        m, n = self._rows, self.blocks._shape[1]
        return (n, m) if self._transposed else (m, n)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the values."""
        return self.blocks.dtype

    @property
    def values(self) -> jax.Array:
        """The values, of shape `(devices, capacity)`, with each block's padding."""
        return self.blocks.values

    @property
    def nnz(self) -> jax.Array:
        """The stored entries in all blocks. Beyond 2^31 - 1 it needs x64, and is -1 without."""
        return _nnz(self)

    @property
    def ok(self) -> jax.Array:
        """False if any block has failed."""
        return self.blocks.ok.all()

    @property
    def T(self) -> "ShardedCSR":
        """The transpose, over the same blocks."""
        return dataclasses.replace(self, _transposed=not self._transposed)

    def with_values(self, values: Any) -> "ShardedCSR":
        """The same pattern with other values, shaped as `values` is."""
        values = as_dense("with_values", "values", values)
        if values.shape != self.values.shape:
            raise ValueError(
                f"with_values: values must have shape {self.values.shape}, got {values.shape}."
            )
        return dataclasses.replace(self, blocks=_with_values(self, values))

    def gather(self) -> SparseArray:
        """The whole matrix on every device, as CSR."""
        return _gather(self)

    def __matmul__(self, other: Any) -> jax.Array:
        if isinstance(other, SparseArray | ShardedCSR):
            self._unsupported()
        other = as_dense("matmul", "the dense operand", other)
        if other.ndim not in (1, 2) or len(other) != self.shape[1]:
            raise ValueError(
                f"matmul: shape {self.shape} needs a vector or matrix of {self.shape[1]} rows, got {other.shape}."
            )
        return _product(self, other)

    def __rmatmul__(self, other: Any) -> jax.Array:
        if isinstance(other, SparseArray):
            self._unsupported()
        return (self.T @ as_dense("matmul", "the dense operand", other).T).T

    def __repr__(self) -> str:
        return f"ShardedCSR(shape={self.shape}, axis={self._axis!r}, mesh={dict(self._mesh.shape)})"

    def _unsupported(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A ShardedCSR only multiplies dense arrays. Use with_values, or call gather() first."
        )

    __array_ufunc__ = None
    __array__ = __getitem__ = __neg__ = __abs__ = __pow__ = __truediv__ = _unsupported
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unsupported

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"ShardedCSR has no {name}. To use a sparse array's methods, call gather() first."
        )

    def _per_block(self, f: Any, out: P, *dense: tuple[jax.Array, P]) -> jax.Array:
        """`f(block, *dense)` on each device. A failed block makes every device's result NaN."""

        def local(blocks: SparseArray, *arrays: jax.Array) -> jax.Array:
            block = jax.tree.map(lambda leaf: leaf[0], blocks)._member()
            failures = jax.lax.psum(jnp.int32(~block._ok()), self._axis)
            return failing_with(failures == 0, f, block, *arrays)

        specs = (P(self._axis), *(spec for _, spec in dense))
        return jax.shard_map(local, mesh=self._mesh, in_specs=specs, out_specs=out)(
            self.blocks, *(x for x, _ in dense)
        )

    def _without_spare_rows(self, y: jax.Array) -> jax.Array:
        return y if len(y) == self._rows else placed(y, self._mesh)[: self._rows]

    # For the solvers. Explicit sharding has no rule for their inner products, so there the vectors
    # are whole on every device.

    def _for_solver(self, x: jax.Array) -> jax.Array:
        explicit = AxisType.Explicit in self._mesh.axis_types
        return jax.sharding.reshard(x, NamedSharding(self._mesh, P())) if explicit else x

    def _times_like(self, x: jax.Array) -> jax.Array:
        return self._for_solver(_product(self, x))

    def _diagonal(self) -> jax.Array:
        def read(block: SparseArray) -> jax.Array:
            rows = jnp.arange(len(block), dtype=block.indices.dtype)
            return read_points(
                block, rows, rows + len(block) * jax.lax.axis_index(self._axis).astype(rows.dtype)
            )

        return self._for_solver(self._without_spare_rows(self._per_block(read, P(self._axis))))


@jax.jit
def _nnz(S: ShardedCSR) -> jax.Array:
    counts = S.blocks.nnz.astype(int)
    return jnp.where(
        counts.astype(float).sum() < float(jnp.iinfo(counts.dtype).max), counts.sum(), -1
    )


@jax.jit
def _with_values(S: ShardedCSR, values: jax.Array) -> SparseArray:
    return with_values(S.blocks, placed(values, S._mesh, S._axis))


@jax.jit
def _product(S: ShardedCSR, x: jax.Array) -> jax.Array:
    if x.ndim == 1:
        return _product(S, x[:, None])[:, 0]
    mesh, axis = S._mesh, S._axis
    if not S._transposed:
        return S._without_spare_rows(S._per_block(times_dense, P(axis), (placed(x, mesh), P())))
    devices, height, n = S.blocks.shape
    if len(x) < devices * height:
        x = jnp.pad(placed(x, mesh), [(0, devices * height - len(x)), (0, 0)])
    even = n % devices == 0

    def summed(block: SparseArray, x: jax.Array) -> jax.Array:
        dtype = jnp.result_type(block.dtype, x)
        wide = np.dtype("float32") if dtype == np.bool_ else accumulator(dtype)
        part = times_dense(block, x.astype(wide), transposed=True, values=block.values.astype(wide))
        return (
            jax.lax.psum_scatter(part, axis, tiled=True) if even else jax.lax.psum(part, axis)
        ).astype(dtype)

    return S._per_block(summed, P(axis) if even else P(), (placed(x, mesh, axis), P(axis)))


@jax.jit
def _whole(S: ShardedCSR) -> SparseArray:
    return jax.tree.map(lambda leaf: placed(leaf, S._mesh), S.blocks)


def _gather(S: ShardedCSR) -> SparseArray:
    devices, height, n = S.blocks.shape
    blocks = _whole(S)
    if is_concrete(blocks):
        blocks = on_device(jax.device_get(blocks))
    matrix = to_format(reshape(fold_batches(blocks), (devices * height, n)), "csr")
    matrix = window("gather", matrix, {0: slice(S._rows)})
    return to_format(swap_matrix_axes(matrix), "csr") if S._transposed else matrix
