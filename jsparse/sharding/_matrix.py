"""`ShardedCSR`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax.typing import ArrayLike

from jsparse._core.arguments import as_axes, as_axis, as_dense, as_int, as_operand
from jsparse._core.array import SparseArray, on_device
from jsparse._core.axes import fold_batches
from jsparse._core.convert import swap_matrix_axes, to_format
from jsparse._core.sharded import Sharded
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import accumulator
from jsparse._ops.elementwise.map_values import map_values
from jsparse._ops.manipulation.reshape import reshape
from jsparse._ops.manipulation.split import slice_axes
from jsparse.sharding import _blockwise
from jsparse.sharding._layout import Layout
from jsparse.sharding._plan import ExchangePlan, share_of

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedCSR(Sharded):
    """A matrix with an equal block of rows on each device along one axis of a mesh.

    Make one with `shard_rows` or `from_local_rows`. It is a pytree that multiplies dense arrays
    with `@`, and scales by a scalar, a row or a column with `*` and `/`. The functions of one operand,
    `sampled_matmul`, `nn.aggregate`, `nn.softmax` and the iterative solvers take it too. For
    anything else, call `gather()`.

    Attributes:
      blocks: A batch of CSR matrices, one for each device. The last rows may be spare, and are empty.

    Examples:
      >>> mesh = jax.make_mesh((1,), ("rows",))
      >>> S = js.sharding.shard_rows(js.diags([1., 2.]), mesh, "rows")
      >>> isinstance(S, js.sharding.ShardedCSR), (S.T @ jnp.ones(2)).tolist()
      (True, [1.0, 2.0])
    """

    _way_to_sparse = "Call its gather() first."
    blocks: SparseArray  # Checkpoints hold these leaves alone.
    _rows: int = dataclasses.field(metadata=_STATIC)
    _mesh: Any = dataclasses.field(metadata=_STATIC)
    _axis: str = dataclasses.field(metadata=_STATIC)
    _transposed: bool = dataclasses.field(default=False, metadata=_STATIC)
    _plan: ExchangePlan | None = dataclasses.field(default=None, metadata=_STATIC)

    @property
    def _layout(self) -> Layout:
        return Layout(self._mesh, self._axis, (self._rows, self.blocks._shape[1]), self._plan)

    @property
    def _spread_axis(self) -> int:
        """The axis of this matrix that is divided among the devices."""
        return 1 if self._transposed else 0

    @property
    def shape(self) -> tuple[int, int]:
        """The whole matrix's rows and columns."""
        m, n = self._layout.shape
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
        return _blockwise.count_entries(self.blocks)

    @property
    def ok(self) -> jax.Array:
        """False if any block has failed, or needs rows that the exchange was not planned for."""
        return _blockwise.is_sound(self._layout, self.blocks)

    @property
    def traffic(self) -> int:
        """The most bytes that a device receives in `self @ X`, for each column of `X`.

        `X` is sharded by rows, and has this matrix's dtype.
        """
        devices, columns = self._layout.devices, self._layout.shape[1]
        rows = self._plan.halo if self._plan else (devices - 1) * share_of(columns, devices)
        if not self._transposed:
            return rows * self.dtype.itemsize
        # Partial sums travel at full width, and twice in an all-reduce.
        trips = 2 if self._plan is None and columns % devices else 1
        itemsize = 4 if self.dtype == np.bool_ else accumulator(self.dtype).itemsize
        return trips * rows * itemsize

    @property
    def T(self) -> "ShardedCSR":
        """The transpose, over the same blocks."""
        return dataclasses.replace(self, _transposed=not self._transposed)

    def with_values(self, values: Any) -> Self:
        """The same pattern with other values.

        Args:
          values: An array of shape `(devices, capacity)` and any dtype. Its padding is ignored.

        Returns:
          A `ShardedCSR` with this layout, and the dtype of `values`.

        Raises:
          ValueError: `values` has another shape.
        """
        values = as_dense("with_values", "values", values)
        if values.shape != self.values.shape:
            raise ValueError(
                f"with_values: values must have shape {self.values.shape}, got {values.shape}."
            )
        return self._with_blocks(_blockwise.with_placed_values(self._layout, self.blocks, values))

    def gather(self) -> SparseArray:
        """The whole matrix on every device, as CSR."""
        devices, height, n = self.blocks.shape
        blocks = _blockwise.replicated(self._layout, self.blocks)
        if is_concrete(blocks):
            blocks = on_device(jax.tree.map(to_numpy, blocks))
        matrix = to_format(reshape(fold_batches(blocks), (devices * height, n)), "csr")
        matrix = slice_axes("gather", matrix, {0: slice(self._rows)})
        return to_format(swap_matrix_axes(matrix), "csr") if self._transposed else matrix

    def sum(self, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> jax.Array:
        """Sum the entries, without gathering them.

        Args:
          axis: The axis or axes to sum over. By default, both.
          dtype: The result's dtype. By default, that of `jax.numpy.sum`.
          keepdims: Keep the summed axes, with size 1.

        Returns:
          A dense array.

        Raises:
          ValueError: `axis` is out of range, or is `()`.
        """
        layout = self._layout
        axes = as_axes("sum", axis, 2)
        if not axes:
            raise ValueError("sum: axis=() would make a ShardedCSR dense. Call gather() first.")
        dtype = jax.eval_shape(lambda: jnp.zeros(1, self.dtype).sum(dtype=dtype)).dtype
        blocks = self.blocks._with_raw_values(self.values.astype(dtype).astype(accumulator(dtype)))
        if axes == (self._spread_axis,):
            sums = _blockwise.transposed_product(layout, blocks, jnp.ones(self._rows, blocks.dtype))
        else:
            sums = _blockwise.row_sums(layout, blocks)
        if len(axes) == 2:
            sums = sums.sum()
        sums = sums.astype(dtype)
        return jnp.expand_dims(sums, axes) if keepdims else sums

    def diagonal(self, offset: int = 0) -> jax.Array:
        """The diagonal `offset` places above the main one, as a dense vector."""
        offset = as_int("diagonal", "offset", offset)
        if self._transposed:
            offset = -offset
        return _blockwise.diagonal(self._layout, self.blocks, offset)

    def __matmul__(self, other: Any) -> jax.Array:
        if isinstance(other, SparseArray | ShardedCSR):
            self._unsupported()
        other = as_dense("matmul", "the dense operand", other)
        if other.ndim not in (1, 2) or len(other) != self.shape[1]:
            raise ValueError(
                f"matmul: shape {self.shape} needs a vector or matrix of {self.shape[1]} rows, got {other.shape}."
            )
        product = _blockwise.transposed_product if self._transposed else _blockwise.product
        return product(self._layout, self.blocks, other)

    def __rmatmul__(self, other: Any) -> jax.Array:
        if isinstance(other, SparseArray):
            self._unsupported()
        return (self.T @ as_dense("matmul", "the dense operand", other).T).T

    def __mul__(self, other: Any) -> Self:
        return self._scaled("multiply", other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Self:
        return self._scaled("divide", other)

    def __neg__(self) -> Self:
        return self.with_values(-self.values)

    def __abs__(self) -> Self:
        return self.with_values(abs(self.values))

    def __repr__(self) -> str:
        facts = [f"shape={self.shape}", f"axis={self._axis!r}", f"mesh={dict(self._mesh.shape)}"]
        if hasattr(self.values, "dtype"):
            facts.append(f"traffic={self.traffic} B/column")
        indptr = self.blocks._index_leaves[0]
        # Counting across processes is a collective, which would hang if one alone printed.
        if is_concrete(indptr) and getattr(indptr, "is_fully_addressable", False):
            counts = to_numpy(indptr)[..., -1]
            balance = counts.max() / counts.mean() if counts.any() else 1
            facts.append(f"balance={balance:.2f}")
        return f"ShardedCSR({', '.join(facts)})"

    def _unsupported(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A ShardedCSR multiplies dense arrays, and scales by them. For other operators, use "
            "js.map_values or with_values, or call gather() first."
        )

    __array_ufunc__ = None
    __array__ = __getitem__ = __pow__ = _unsupported
    __add__ = __radd__ = __sub__ = __rsub__ = _unsupported

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"ShardedCSR has no {name}. To use a sparse array's methods, call gather() first."
        )

    def _with_blocks(self, blocks: SparseArray) -> Self:
        return dataclasses.replace(self, blocks=blocks)

    def _map_values(self, f: Callable[..., ArrayLike], *others: object) -> Self:
        def blocks_of(other: object) -> SparseArray:
            if not isinstance(other, ShardedCSR):
                raise TypeError(
                    f"map_values: with a ShardedCSR, the others must be sharded too, got {other!r}."
                )
            if (other._layout, other._transposed) != (self._layout, self._transposed):
                raise ValueError(
                    f"map_values: the arrays must be sharded alike, got {self!r} and {other!r}. "
                    "Make one from the other, with map_values or with_values."
                )
            return other.blocks

        blocks = map_values(f, self.blocks, *map(blocks_of, others))
        if blocks._dense_shape:
            raise ValueError(
                f"map_values: a ShardedCSR holds scalars, but f returns shape {blocks._dense_shape}. "
                "Call gather() first."
            )
        return self._with_blocks(blocks)

    def _map_rows(self, op: str, f: Callable[[Any], Any], axis: Any) -> Self:
        axis = 1 if axis is None else as_axis(op, axis, 2)
        if axis == self._spread_axis:
            raise ValueError(
                f"{op}: along axis {axis}, the entries of this ShardedCSR lie on several devices. "
                "Transpose the matrix before it is sharded."
            )
        return self._with_blocks(_blockwise.map_blocks(self._layout, self.blocks, f))

    def _reduce_neighbours(self, op: str, f: Callable[..., jax.Array], x: Any) -> jax.Array:
        x = as_dense(op, "x", x)
        if self._transposed:
            raise ValueError(
                f"{op}: the rows of a transposed ShardedCSR lie on several devices. Use @ for "
                "their sums, or transpose the matrix before it is sharded."
            )
        if x.shape[:1] != self.shape[1:]:
            raise ValueError(
                f"{op}: for A of shape {self.shape}, x must have {self.shape[1]} rows, got {x.shape}."
            )
        return _blockwise.reduce_neighbours(self._layout, self.blocks, f, x)

    def _sampled(self, a: Any, b: Any) -> Self:
        op = "sampled_matmul"
        if isinstance(a, SparseArray | Sharded) or isinstance(b, SparseArray | Sharded):
            raise TypeError(f"{op}: a sharded pattern needs dense a and b. Call gather() first.")
        a, b = as_dense(op, "a", a), as_dense(op, "b", b)
        m, n = self.shape
        if b.ndim != 2 or a.shape != (m, len(b)) or b.shape[1] != n:
            raise ValueError(
                f"{op}: for a sharded pattern of shape {self.shape}, a and b must have shapes "
                f"({m}, k) and (k, {n}), got {a.shape} and {b.shape}."
            )
        factors = (b.T, a) if self._transposed else (a, b.T)
        return self._with_blocks(_blockwise.sampled(self._layout, self.blocks, *factors))

    def _binary(self, op: str, a: Any, b: Any, capacity: int | None) -> Self:
        if capacity is not None:
            raise TypeError(
                f"{op}: a ShardedCSR keeps its capacity. Leave capacity={capacity} out."
            )
        is_scaling = op == "multiply" or (op == "divide" and a is self)
        if not is_scaling:
            self._unsupported()
        return self._scaled(op, b if a is self else a)

    def _scaled(self, op: str, factor: Any) -> Self:
        if isinstance(factor, SparseArray | Sharded):
            self._unsupported()
        factor = as_operand(op, "the dense operand", factor)
        m, n = self.shape
        shape = jnp.shape(factor)
        if not shape:
            return self._map_values(lambda value: getattr(jnp, op)(value, factor))
        if shape in ((1,), (1, 1)):
            return self._scaled(op, factor.reshape(()))
        if shape not in ((m, 1), (n,), (1, n)):
            raise ValueError(
                f"{op}: a ShardedCSR of shape {self.shape} takes a scalar, {(m, 1)} for its rows or "
                f"{(n,)} for its columns, got {shape}. For any other shape, call gather() first."
            )
        axis = 0 if shape == (m, 1) else 1
        block_axis = 0 if axis == self._spread_axis else 1
        blocks = _blockwise.scaled(self._layout, self.blocks, factor.ravel(), op, block_axis)
        return self._with_blocks(blocks)

    # For the solvers. Explicit sharding has no rule for their inner products, so there the vectors
    # are whole on every device.

    def _for_solver(self, x: jax.Array) -> jax.Array:
        whole = NamedSharding(self._mesh, P())
        return jax.sharding.reshard(x, whole) if self._layout.is_explicit else x

    def _factor_diagonal_blocks(self, factor: Callable[..., Any]) -> tuple["ShardedCSR", jax.Array]:
        """`factor` of each device's diagonal block, which gives a matrix and whether it is sound."""

        def local(block: SparseArray) -> Any:
            square = _blockwise.diagonal_block(self._layout, block, transposed=self._transposed)
            return factor(square)

        factors, ok = self._layout.on_devices(local, self.blocks)
        return ShardedCSR(factors, self._rows, self._mesh, self._axis), ok.all()

    def _solve_by_blocks(self, solve: Callable[..., jax.Array], r: jax.Array) -> jax.Array:
        """`solve(block, rows of r)` on each device, for the result of `_factor_diagonal_blocks`."""
        x = self._layout.per_block(solve, self.blocks, [r])
        return self._for_solver(self._layout.trimmed(x, self._rows))
