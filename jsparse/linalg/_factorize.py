"""An LU factorisation as a pytree."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray, on_device
from jsparse._core.create import asarray
from jsparse._core.staging import Batched, staged
from jsparse._core.values import failing_with
from jsparse._kernels.segments import accumulator
from jsparse._kernels.unstable import is_concrete
from jsparse.linalg import _superlu
from jsparse.linalg._system import SINGULAR, as_square, check_finite, run_solver
from jsparse.linalg._triangular import solve_member


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Factorization:
    """`A[rows] = (lower @ upper)[:, columns]`, for permutations `rows` and `columns`."""

    lower: SparseArray
    upper: SparseArray
    rows: jax.Array
    columns: jax.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    @property
    def dtype(self) -> np.dtype:
        return self.lower.dtype

    def solve(self, b: Any) -> jax.Array:
        """Solve `A x = b` for a vector or a matrix, on the device. It is differentiable in `b`."""
        return run_solver(
            "solve",
            lambda lu, b: _solve(lu, Batched(b, 2)),
            self,
            b,
            lambda _: "the solution overflows",
        )


jax.export.register_pytree_node_serialization(
    Factorization,
    serialized_name="jsparse.Factorization",
    serialize_auxdata=lambda _: b"",
    deserialize_auxdata=lambda _: (),
)


@staged
def _solve(lu: Factorization, b: jax.Array) -> tuple[jax.Array, None]:
    def compute(b: jax.Array) -> jax.Array:
        y = solve_member(
            lu.lower._member(), b.at[lu.rows].get(unique_indices=True), lower=True, unit=True
        )
        return (
            solve_member(lu.upper._member(), y, lower=False, unit=False)
            .at[lu.columns]
            .get(unique_indices=True)
        )

    return failing_with(lu.lower._ok() & lu.upper._ok(), compute, b), None


def factorize(A: SparseArray) -> Factorization:
    """The LU factorisation of a concrete square matrix, as a pytree with a method `solve(b)`.

    That method needs no host callback, so it runs inside `jit` and `scan`, can be exported, and
    can be the preconditioner of `solve`.

    Raises:
      numpy.linalg.LinAlgError: `A` is singular.

    Examples:
      >>> lu = js.linalg.factorize(js.diags([2., 4.]))
      >>> jax.jit(lambda lu, b: lu.solve(b))(lu, jnp.array([6., 8.]))
      Array([3., 2.], dtype=float32)
    """
    op = "factorize"
    A = as_square(op, A)
    if not is_concrete(A) or A.batch_shape:
        raise TypeError(
            f"{op} needs one concrete matrix, got {A!r}. Factorise outside jit, or use js.linalg.solve."
        )
    check_finite(op, A)
    dtype = accumulator(jnp.result_type(A.dtype, 1.0))
    indptr, indices, values = map(np.asarray, (*A._leaves, A.values))
    matrix = _superlu.to_scipy(A.format, indptr, indices, values.astype(dtype))
    if (factors := _superlu.factor(matrix, A.dtype)) is None:
        raise np.linalg.LinAlgError(f"{op}: {SINGULAR}.")
    lu, (lower, upper) = factors.lu, (asarray(x, dtype=dtype) for x in factors.triangles())
    return Factorization(
        lower, upper, *on_device((np.argsort(lu.perm_r).astype(lu.perm_r.dtype), lu.perm_c))
    )
