"""What a solver asks of a matrix, whether that is sparse, sharded or only a function."""

import abc
import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_dataclass

from jsparse._core.arguments import Shape
from jsparse._core.array import SparseArray
from jsparse._kernels.runtime.floats import unit_scale
from jsparse._kernels.runtime.pytrees import static
from jsparse._kernels.runtime.segments import accumulator
from jsparse._kernels.vectors.dense import Linear, dot, length, pseudorandom, safe_divide
from jsparse._ops.elementwise.binary import divide, multiply
from jsparse._ops.linear_algebra.copies import Copies, copied_for_loop, times_copied
from jsparse.sharding import ShardedCSR


class Operator(abc.ABC):
    """A linear map, and a pytree. Its methods are for one member of a batch."""

    shape: Shape
    dtype: np.dtype

    @abc.abstractmethod
    def times(self, x: jax.Array, transposed: bool = False) -> jax.Array:
        """The product of the matrix, or of its transpose, with a vector or with columns."""

    @property
    def T(self) -> "Operator":
        """The transpose of a square operator."""
        return Function.like(self, Partial(type(self).times, self, transposed=True))

    def for_loop(self, transposed: bool = False) -> Self:
        """The same map, laid out for many products with it, or with its transpose."""
        return self

    def divided_by(self, gain: jax.Array) -> Linear:
        """The product with `A / gain`."""
        return lambda x: self.times(x) / gain.astype(x.dtype)

    def adjoint_times(self, x: jax.Array) -> jax.Array:
        return self.times(x.conj(), True).conj()

    def precise_times(self, X: jax.Array) -> jax.Array:
        """The product with columns, to more digits if that can be had."""
        return self.times(X)

    def placed(self, x: jax.Array) -> jax.Array:
        """Vectors `x`, on the devices where a solver needs them."""
        return x

    def hermitian_part(self) -> "Operator":
        """`(A + A^H) / 2`, for derivatives. A function is taken to stay Hermitian."""
        return self


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Function(Operator):
    """A square matrix that is known by its product, `f`, which is a pytree too."""

    f: Linear
    shape: Shape = static()
    dtype: np.dtype = static()

    @classmethod
    def like(cls, A: Operator, f: Linear) -> Self:
        return cls(f, A.shape[-2:], A.dtype)

    def times(self, x: jax.Array, transposed: bool = False) -> jax.Array:
        if transposed:
            return jax.vjp(self.times, x)[1](x)[0]
        return self.f(x).astype(x.dtype)


@register_dataclass
class Identity(Function):
    """Stands for a mass matrix or a preconditioner that was not given."""

    @classmethod
    def of(cls, A: Operator) -> Self:
        return cls.like(A, Partial(jnp.asarray))

    def times(self, x: jax.Array, transposed: bool = False) -> jax.Array:
        return x

    def divided_by(self, gain: jax.Array) -> Linear:
        return self.times  # Its gain is 1.


@dataclasses.dataclass(frozen=True, eq=False)
class Matrix(Operator):
    """An operator whose entries are stored."""

    entries: SparseArray | ShardedCSR

    @staticmethod
    def of(entries: "SparseArray | ShardedCSR | Matrix") -> "Matrix":
        if isinstance(entries, Matrix):
            return entries
        return Whole(entries) if isinstance(entries, SparseArray) else Spread(entries)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.entries.shape

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self.entries.dtype

    def with_values(self, values: jax.Array) -> "Matrix":
        return Matrix.of(self.entries.with_values(values))

    def scaled(self, factor: jax.Array) -> "Matrix":
        return self.with_values(factor * self.entries.values)

    def magnitudes(self) -> "Matrix":
        return self.with_values(abs(self.entries.values))

    def times_diagonal(self, scales: jax.Array) -> "Matrix":
        """The matrix with each column multiplied by its scale."""
        return Matrix.of(multiply(self.entries, scales[None]))

    def hermitian_part(self) -> Operator:
        return Function.like(self, Partial(_hermitian_part_times, self))

    def diagonal(self) -> jax.Array:
        return self.placed(self.entries.diagonal())

    def row_sizes(self, transposed: bool = False) -> jax.Array:
        """The sum of the magnitudes in each row, or in each column."""
        sizes = self.magnitudes()
        return sizes.times(jnp.ones(self.shape[0 if transposed else 1], sizes.dtype), transposed)

    def column_norms(self) -> jax.Array:
        """The 2-norm of each column, with no square that could overflow or underflow."""
        sums = self.row_sizes(transposed=True)
        shares = self.magnitudes().times_diagonal(safe_divide(jnp.ones_like(sums), sums))
        squares = shares.with_values(shares.entries.values**2)
        return sums * jnp.sqrt(squares.row_sizes(transposed=True))

    def precise_times(self, X: jax.Array) -> jax.Array:
        """The product with columns, with half as many digits again where the terms cancel.

        The leading halves of both factors lie on one grid, so their products add up exactly.
        """
        grid = 2.0 ** (jnp.finfo(X.dtype).nmant // 2)

        def halves(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            leading = jnp.round(x * grid) / grid
            return leading, x - leading

        row_units = (1 / unit_scale(self.row_sizes())).astype(X.dtype)[:, None]
        column_units = (2 / unit_scale(abs(X).max(0, keepdims=True))).astype(X.dtype)
        A, X = Matrix.of(divide(self.entries, row_units)), X / column_units
        A_high, A_low = map(A.with_values, halves(A.entries.values))
        X_high, X_low = halves(X)
        rest = A_high.times(X_low) + A_low.times(X)
        return (A_high.times(X_high) + rest) * row_units * column_units


def _hermitian_part_times(A: Matrix, x: jax.Array) -> jax.Array:
    return (A.times(x) + A.adjoint_times(x)) / 2


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Whole(Matrix):
    """A compressed matrix that is all in one place, or a batch of them."""

    entries: SparseArray
    copies: Copies | None = None

    def times(self, x: jax.Array, transposed: bool = False) -> jax.Array:
        return times_copied(self.entries, self.copies, x, transposed)

    def for_loop(self, transposed: bool = False) -> Self:
        return type(self)(self.entries, copied_for_loop(self.entries, transposed, self.copies))

    def scaled(self, factor: jax.Array) -> Matrix:
        entries = self.entries.with_values(factor * self.entries.values)
        fixed = jax.lax.stop_gradient(factor)
        copies = self.copies and self.copies.map_cells(lambda cells: fixed * cells)
        return dataclasses.replace(self, entries=entries, copies=copies)


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Spread(Matrix):
    """A matrix whose rows lie on several devices."""

    entries: ShardedCSR

    def times(self, x: jax.Array, transposed: bool = False) -> jax.Array:
        matrix = self.entries.T if transposed else self.entries
        return self.placed(matrix @ x).astype(x.dtype)

    def placed(self, x: jax.Array) -> jax.Array:
        return self.entries._for_solver(x)


def gain_of(A: Operator) -> jax.Array:
    """How much `A` lengthens a typical vector, or 1 if it is zero. It has no derivative."""
    x = pseudorandom(A.shape[1], dtype=A.dtype)
    gain = length(jax.lax.stop_gradient(A).times(x)) / length(x)
    return jnp.where(gain == 0, 1, gain)


def is_hermitian(A: Operator) -> jax.Array:
    """Whether a pair of typical vectors finds no asymmetry beyond rounding. NaN is asymmetric."""
    pair = pseudorandom(A.shape[1], 2, dtype=A.dtype, seed=1)
    images = jax.lax.stop_gradient(A).times(pair)
    products = dot(pair.T, safe_divide(images, length(images).max()))
    return abs(products[0, 1] - products[1, 0].conj()) <= jnp.finfo(A.dtype).eps ** 0.5


def trace_function(op: str, f: Linear, n: int, dtype: np.dtype) -> Function:
    """A user's function, for vectors of `dtype` or of a wider one if `f` promotes them.

    What it closed over becomes its leaves, and so has derivatives.
    """
    dtype = accumulator(jnp.result_type(dtype, 1.0))
    for _ in range(2):
        # A new function each time, since JAX would not trace the old one again for a new closure.
        closed = jax.make_jaxpr(lambda x: f(x))(jax.ShapeDtypeStruct((n,), dtype))
        if [x.shape for x in closed.out_avals] != [(n,)]:
            raise ValueError(
                f"{op}: a function must map {n} values to {n}, got {closed.out_avals}."
            )
        wider = jnp.result_type(dtype, closed.out_avals[0].dtype)
        if wider == dtype:
            break
        dtype = wider

    def evaluate(constants: list[jax.Array], x: jax.Array) -> jax.Array:
        if x.ndim == 2:
            return jax.vmap(evaluate, (None, 1), 1)(constants, x)
        return jax.core.eval_jaxpr(closed.jaxpr, constants, x)[0]

    return Function(Partial(evaluate, list(closed.consts)), (n, n), dtype)


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Complexified(Operator):
    real: Operator

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return self.real.shape

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return np.result_type(self.real.dtype, np.complex64)

    def times(self, x: jax.Array, transposed: bool = False) -> jax.Array:
        return jax.lax.complex(*(self.real.times(part, transposed) for part in (x.real, x.imag)))

    def precise_times(self, X: jax.Array) -> jax.Array:
        return jax.lax.complex(*map(self.real.precise_times, (X.real, X.imag)))


def complexified(A: Operator) -> Operator:
    """`A` for complex vectors."""
    return A if A.dtype.kind == "c" else _Complexified(A)
