"""`prepare`, and the matrix that it gives."""

import dataclasses
from typing import Self, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.arguments import Shape, as_dense
from jsparse._core.array import SparseArray, expect_sparse, on_device
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.bsr import without_blocks
from jsparse._core.convert import compressed, swap_matrix_axes
from jsparse._core.foreign import from_scipy
from jsparse._core.formats import BSR
from jsparse._core.values import with_values
from jsparse._kernels.prepared.cells import Sources
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse._ops.linear_algebra.arguments import as_precision, check_inner_sizes
from jsparse._ops.linear_algebra.copies import Copies, find_layouts
from jsparse._ops.linear_algebra.times_dense import is_matrix, matrix_times
from jsparse._ops.manipulation.transpose import matrix_transpose

Other = TypeVar("Other")

_DRIFTED = (
    "This prepared matrix is damaged: arithmetic was applied to its leaves. Keep the values as the "
    "parameters, and use with_values."
)


@exportable
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """A matrix that is laid out for many products, from `prepare`. It is a pytree, and a cache."""

    _matrix: SparseArray
    _copies: Copies
    _sources: tuple[Sources, ...]  # For each copy.
    _transposed: bool = static()

    # NumPy must defer to `__rmatmul__`.
    __array_ufunc__ = None

    @property
    def shape(self) -> Shape:
        """As the matrix's."""
        *batch, rows, columns = self._matrix.shape
        return (*batch, columns, rows) if self._transposed else (*batch, rows, columns)

    @property
    def ndim(self) -> int:
        """As the matrix's."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """As the matrix's."""
        return self._matrix.dtype

    @property
    def ok(self) -> jax.Array:
        """False if the matrix has failed, or if arithmetic on the leaves has changed it."""
        return self._matrix.ok & self._copies.ok

    @property
    def T(self) -> Self:
        """The transpose, at no cost. Its values keep their order."""
        return dataclasses.replace(self, _transposed=not self._transposed)

    def with_values(self, values: ArrayLike) -> Self:
        """The same layout with other values, which may be traced or of another dtype.

        Args:
          values: In the order and shape of the matrix's `values`. Those of padding are ignored.

        Raises:
          ValueError: They have another shape. To make a batch of values, use `jax.vmap`.
        """
        values, old = as_dense("with_values", "values", values), self._matrix.values
        if values.shape != old.shape:
            raise ValueError(
                f"with_values: values has shape {values.shape}, but must have {old.shape}. To make a "
                "batch of values, use jax.vmap."
            )
        matrix = with_values(self._matrix, values)
        return dataclasses.replace(
            self, _matrix=matrix, _copies=self._copies_of(without_blocks(matrix).values)
        )

    def __matmul__(self, other: ArrayLike) -> jax.Array:
        return times_prepared(self, other)

    def __rmatmul__(self, other: ArrayLike) -> jax.Array:
        return times_prepared(other, self)

    def __repr__(self) -> str:
        return f"prepare({self._matrix!r}){'.T' * self._transposed}"

    def __reduce__(self) -> tuple[object, ...]:
        if self._transposed:
            return getattr, (self.T, "T")
        return prepare, (unprepared(self),)

    def _copies_of(self, values: jax.Array) -> Copies:
        """For other values of the single entries."""
        layouts = (copy.layout for copy in self._copies.pair if copy)
        return Copies.of(tuple(zip(layouts, self._sources, strict=True)), values)

    def _entries(self) -> SparseArray:
        """This matrix as the CSR or CSC that has `_copies`."""
        entries = compressed(without_blocks(self._checked()))
        return swap_matrix_axes(entries) if self._transposed else entries

    def _checked(self) -> SparseArray:
        if is_concrete(self._copies.drift) and to_numpy(self._copies.drift).any():
            raise ValueError(_DRIFTED)
        return self._matrix

    def _holding(self, matrix: SparseArray) -> Self:
        """With the derivatives of `matrix`, which equals `unprepared(self)`."""
        return dataclasses.replace(
            self, _matrix=matrix_transpose(matrix) if self._transposed else matrix
        )


def unprepared(x: Prepared | Other) -> SparseArray | Other:
    """The matrix that `x` stands for, if it is prepared."""
    if not isinstance(x, Prepared):
        return x
    return matrix_transpose(x._checked()) if x._transposed else x._checked()


def times_prepared(
    a: Prepared | ArrayLike, b: Prepared | ArrayLike, precision: object = None
) -> jax.Array:
    """`matmul` of a prepared matrix and a dense array, in either order."""
    op, on_left = "matmul", not isinstance(a, Prepared)
    matrix, other = (b, a) if on_left else (a, b)
    assert isinstance(matrix, Prepared)
    if isinstance(from_scipy(other), SparseArray | Prepared):
        raise TypeError(f"{op}: `@` on a prepared matrix takes dense arrays. Use js.matmul.")
    dense = as_dense(op, "a" if on_left else "b", other)
    left, right = (dense, matrix) if on_left else (matrix, dense)
    check_inner_sizes(op, left, right, 1)
    return _product(
        matrix._matrix,
        matrix._copies,
        Batched(dense, 2),
        transposed=on_left != matrix._transposed,
        on_left=on_left,
        precision=as_precision(precision),
    )


@batched_jit
def _product(
    x: SparseArray,
    copies: Copies,
    dense: jax.Array,
    *,
    transposed: bool,
    on_left: bool,
    precision: object,
) -> jax.Array:
    if isinstance(x, BSR) and dense.ndim > 1:  # Dense products of the blocks beat any layout.
        return matrix_times(x, dense, on_left=on_left, transposed=transposed, precision=precision)
    column_major = on_left and dense.ndim > 1
    return copies.times(without_blocks(x), dense, transposed=transposed, column_major=column_major)


def _shared_pattern(op: str, x: SparseArray) -> SparseArray:
    """The pattern of every member of a batch, or a failed one if any has failed."""
    pattern, rank = x._indices_alone(), len(x.batch_shape)
    if not rank:
        return pattern
    on_host = jax.tree.map(lambda leaf: to_numpy(leaf).reshape(-1, *leaf.shape[rank:]), pattern)
    if not all(len(leaf) and (leaf == leaf[:1]).all() for leaf in jax.tree.leaves(on_host)):
        raise ValueError(
            f"{op}: the members of a batch must share one pattern. Prepare each of js.unbatch(A)."
        )
    return on_device(jax.tree.map(lambda leaf: leaf[0], on_host))


def prepare(A: SparseArray) -> Prepared:
    """Lay a matrix and its transpose out for many products with dense arrays.

    That takes the time of about 100 products, and about twice the matrix's memory besides the matrix.

    Args:
      A: A matrix in any format, or a batch on one pattern. Its values may be traced, but not its pattern.

    Returns:
      A pytree with `shape`, `dtype`, `ok`, `T`, `@` on either side of a dense array, and `with_values(v)`
      for `v` in the order of `A.values`. Its products are `A`'s, up to the order of the sums, and have the
      same derivatives. The solvers and `js.nn.aggregate` take it. It is a cache for `A`'s kind of device:
      it pickles as `A`, and its leaves may differ between releases.

    Raises:
      TypeError: `A` is not sparse, or its pattern is traced.
      ValueError: `A` is no matrix, has dense axes, or is a batch of different patterns.

    Examples:
      >>> P = js.prepare(js.asarray([[0., 2.], [3., 0.]]))
      >>> P @ jnp.array([1., 10.]), P.T @ jnp.array([1., 10.])
      (Array([20.,  3.], dtype=float32), Array([30.,  2.], dtype=float32))
      >>> jax.grad(lambda v: (P.with_values(v) @ jnp.array([1., 10.])).sum())(jnp.ones(2))
      Array([10.,  1.], dtype=float32)
    """
    op = "prepare"
    if isinstance(A, Prepared):
        return A
    if not (is_matrix(expect_sparse(op, A, "A")) or isinstance(A, BSR)):
        raise ValueError(f"{op}: A must be a matrix with no dense axes, got {A!r}.")
    if not A._has_concrete_pattern:
        raise TypeError(
            f"{op}: the pattern of A must be concrete. Prepare it outside jit, and pass the result in, "
            "or call its with_values."
        )
    entries = without_blocks(A)
    layouts = find_layouts(_shared_pattern(op, entries))
    if A.batch_shape:
        layouts = jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, A.batch_shape), layouts)
    sources = tuple(sources for _, sources in layouts)
    return Prepared(A, Copies.of(layouts, entries.values), sources, False)
