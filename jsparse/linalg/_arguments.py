"""Checking the arguments that the solvers share."""

import math
from collections.abc import Mapping
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.typing import ArrayLike, DTypeLike

from jsparse._core.arguments import Shape, as_dense, broadcast_shapes
from jsparse._core.array import SparseArray
from jsparse._core.axes import as_matrix_batch
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import compressed
from jsparse._core.foreign import from_scipy
from jsparse._core.trees import map_arrays
from jsparse._core.values import astype, todense
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.segments import accumulator
from jsparse._kernels.vectors.dense import Linear, T
from jsparse._ops.linear_algebra.prepared import Prepared
from jsparse.linalg._operator import Matrix, Operator, Whole, trace_function
from jsparse.sharding import ShardedCSR

# What users give for a matrix, and for a vector or columns.
MatrixLike = SparseArray | ShardedCSR | Prepared
OperatorLike = MatrixLike | Linear
Vectors = jax.Array | npt.ArrayLike | SparseArray


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype: ...


def working_dtype(dtype: DTypeLike) -> np.dtype:
    return accumulator(jnp.result_type(dtype, 1.0))


def widened(tree: T, dtype: DTypeLike) -> T:
    """`tree` with its sparse arrays in the dtype to work in for `dtype`."""
    wide = working_dtype(dtype)
    return map_arrays(lambda x: astype(x, wide) if isinstance(x, SparseArray) else x, tree)


def as_choice(op: str, name: str, choice: str, table: Mapping[str, T]) -> T:
    if not (isinstance(choice, str) and choice in table):
        raise ValueError(
            f"{op}: {name} must be one of {', '.join(map(repr, table))}, got {choice!r}."
        )
    return table[choice]


def as_tolerance(op: str, name: str, value: ArrayLike) -> ArrayLike:
    if isinstance(value, float | int) and value >= 0:
        return value
    if jnp.ndim(value) or (is_concrete(value) and not to_numpy(value) >= 0):
        raise ValueError(f"{op}: {name} must be a scalar of 0 or more, got {value}.")
    return value


def _check_shape(op: str, name: str, shape: Shape, square: bool) -> None:
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted = "square" if square else "a matrix"
        raise np.linalg.LinAlgError(f"{op}: {name} must be {wanted}, got shape {shape}.")


def as_compressed(op: str, A: object, name: str = "A", *, square: bool = True) -> SparseArray:
    """A CSR or CSC matrix, or a batch of them."""
    matrix = A._entries() if isinstance(A, Prepared) else as_sparse(op, A, name)
    _check_shape(op, name, matrix.shape, square)
    return compressed(as_matrix_batch(matrix))


def as_matrix(op: str, A: object, name: str = "A", *, square: bool = False) -> Matrix:
    if not isinstance(A, ShardedCSR):
        copies = A._copies if isinstance(A, Prepared) else None
        return Whole(as_compressed(op, A, name, square=square), copies)
    _check_shape(op, name, A.shape, square)
    return Matrix.of(A)


def as_operator_for(op: str, A: OperatorLike, b: Shaped, name: str = "A") -> Operator:
    """A square matrix, or a function of vectors like those of `b`."""
    if callable(A):
        return trace_function(op, A, rows_of(b.shape), b.dtype)
    return as_matrix(op, A, name, square=True)


def rows_of(shape: Shape) -> int:
    """The rows of a vector, a matrix or a batch of matrices. A scalar counts as having one."""
    return shape[-2] if len(shape) > 1 else math.prod(shape)


def as_vectors(op: str, name: str, b: Vectors) -> jax.Array:
    """A right-hand side as a dense array, since a solution is dense whatever it is given."""
    b = from_scipy(b)
    if not isinstance(b, SparseArray):
        return as_dense(op, name, b)
    if is_concrete(b.status):
        b.check()
    # Only floats could show that it has failed.
    return todense(astype(b, jnp.result_type(b.dtype, 1.0)))


@jax.jit
def _as_column(b: jax.Array) -> jax.Array:
    """Indexing eagerly would take longer than a small solve."""
    return b[:, None]


def as_columns(op: str, name: str, given: Vectors, shape: Shape) -> jax.Array:
    """A right-hand side for a matrix of `shape`, with an axis for its columns."""
    b = as_vectors(op, name, given)
    if b.ndim == 0 or rows_of(b.shape) != shape[-2]:
        raise ValueError(
            f"{op}: {name} must be a vector or matrix with {shape[-2]} rows, got shape {b.shape}."
        )
    broadcast_shapes(op, shape[:-2], b.shape[:-2])
    return _as_column(b) if b.ndim == 1 else b
