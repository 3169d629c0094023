"""`preconditioner`."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batchable, Batched, batched_jit
from jsparse._core.convert import to_format
from jsparse._kernels.factor.incomplete import IncompleteLU
from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse._kernels.runtime.segments import rowwise
from jsparse._ops.creation.matrices import eye
from jsparse._ops.elementwise.binary import add
from jsparse.linalg import _multigrid
from jsparse.linalg._linear import (
    as_matrix,
    diagonal_of,
    dot,
    is_hermitian,
    placed_for,
    pseudorandom,
    safe_divide,
    times,
    while_loop,
)
from jsparse.linalg._system import in_dtype, raise_unless, rows_of, working_dtype
from jsparse.linalg._triangular import solve_member
from jsparse.sharding import ShardedCSR

KINDS = ("jacobi", "block_jacobi", "chebyshev", "ichol", "ilu", "amg")

# The polynomial's degree, and the ratio of the largest eigenvalue to the least one that it inverts.
_DEGREE, _SPAN = 4, 30
# How much of the dropped fill goes to the diagonal, in each attempt at an incomplete factor.
_COMPENSATIONS = (0, 1 / 16, 1 / 4, 1)
_CURVATURE_STEPS = 50
_CAUSES = {
    "ichol": "A is not Hermitian positive definite. Use 'ilu'",
    "ilu": "a pivot of A is zero. Reorder its rows, or use js.linalg.factorize",
    "block_jacobi": "a pivot of a diagonal block of A is zero. Reorder its rows, or use 'jacobi'",
}


@exportable
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Preconditioner(Batchable):
    """A linear map from a residual to a correction. Jitted code can take it or close over it.

    Attributes:
      ok: False if making it failed while it was traced. Its corrections are then NaN.
      kind: As given to `preconditioner`, but `"ilu"` for the `"block_jacobi"` of a plain matrix.
      size: The rows of the matrix.
    """

    parts: Any
    ok: jax.Array
    kind: str = static()
    size: int = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The batch axes of the matrix."""
        return self.ok.shape

    def __repr__(self) -> str:
        return f"Preconditioner({self.kind!r}, size={self.size})"

    def __call__(self, residual: Any) -> jax.Array:
        """Apply the approximate inverse.

        Args:
          residual: A vector, or a matrix with one in each column.

        Returns:
          The correction, of the shape of `residual` with the batch axes of both.

        Raises:
          ValueError: `residual` does not have `size` rows.
        """
        residual = as_dense("preconditioner", "the residual", residual)
        if residual.ndim == 0 or rows_of(residual) != self.size:
            raise ValueError(
                f"The preconditioner is for {self.size} rows, but got shape {residual.shape}."
            )
        return _apply(self, Batched(residual, 2))


@batched_jit
def _apply(P: Preconditioner, r: jax.Array) -> jax.Array:
    dtype = jnp.result_type(r, *(x for x in jax.tree.leaves(P.parts) if x.dtype.kind in "fc"))
    parts, r = in_dtype(P.parts, dtype), r.astype(dtype)
    if P.kind == "jacobi":
        return rowwise(parts, r) * r
    if P.kind == "chebyshev":
        return parts.smooth(placed_for(parts.matrix, r), _DEGREE, _SPAN)
    if P.kind == "amg":
        return _multigrid.cycle(parts, r)
    if isinstance(parts, ShardedCSR):
        return parts._solve_by_blocks(_substitute, r)
    return _substitute(parts, r)


def _substitute(factors: SparseArray, r: jax.Array) -> jax.Array:
    """The solution with both triangles of `factors`, of which the lower has a unit diagonal."""
    columns = r[:, None] if r.ndim == 1 else r
    y = solve_member(factors, columns, lower=True, unit=True)
    return solve_member(factors, y, lower=False, unit=False).reshape(r.shape)


def _seems_definite(A: SparseArray, factors: SparseArray, steps: jax.Array) -> jax.Array:
    """Whether so many steps of conjugate gradients meet no direction in which `A` is negative."""

    def step(state: Any) -> Any:
        count, r, p, rho_before, _ = state
        z = _substitute(factors, r)
        rho = dot(r.conj(), z)
        p = z + safe_divide(rho, rho_before) * p
        q = times(A, p)
        curvature = dot(p.conj(), q)
        is_noise = abs(rho) < jnp.finfo(A.dtype).eps ** 0.5
        is_positive = is_noise | (curvature.real > 0)
        return count + 1, r - safe_divide(rho, curvature) * q, p, rho, is_positive

    def goes_on(state: Any) -> jax.Array:
        count, *_, is_positive = state
        return is_positive & (count < steps)

    r = pseudorandom(len(A), dtype=A.dtype) * jnp.sqrt(diagonal_of(A))
    start = jnp.int32(0), r, 0 * r, 0 * r.sum(), jnp.bool_(True)
    *_, is_positive = while_loop(goes_on, step, start, r)
    return is_positive


def _incomplete(A: SparseArray, *, definite: bool) -> tuple[SparseArray, jax.Array]:
    """The factors as one matrix. For a Hermitian one they are Cholesky's, but for a scaling."""
    diagonal = abs(diagonal_of(A))
    eps = jnp.finfo(A.dtype).eps

    def attempt(number: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        weight = jnp.asarray(_COMPENSATIONS, A.dtype)[number]
        values = IncompleteLU()(A._kernel_pattern, A.values, weight)
        pivots = diagonal_of(A._replace(values=values))
        sizes = pivots.real if definite else abs(pivots)
        ok = (sizes > 8 * eps * diagonal).all() & jnp.isfinite(values).all()
        return number + 1, values, ok

    def goes_on(state: Any) -> jax.Array:
        attempts, _, ok = state
        return ~ok & (attempts < len(_COMPENSATIONS))

    first = attempt(jnp.int32(0))
    attempts, values, ok = jax.lax.while_loop(goes_on, lambda state: attempt(state[0]), first)
    if definite:
        # Compensation can hide that the matrix is indefinite.
        steps = jnp.where(attempts > 1, jnp.int32(_CURVATURE_STEPS), 0)
        factors = A._replace(values=values)
        ok &= is_hermitian(A, len(A), A.dtype) & _seems_definite(A, factors, steps)
    return A._replace(values=jnp.where(ok, values, jnp.nan)), ok


@batched_jit
def _prepare(A: Any, *, kind: str) -> Preconditioner:
    A = jax.lax.stop_gradient(A)
    parts: Any
    if kind == "block_jacobi":
        parts, ok = A._factor_diagonal_blocks(functools.partial(_incomplete, definite=False))
    elif kind in ("ichol", "ilu"):
        parts, ok = _incomplete(A, definite=kind == "ichol")
    elif kind == "jacobi":
        parts = _multigrid.inverse_diagonal(A)
        ok = jnp.isfinite(diagonal_of(A)).all()
    else:
        parts = _multigrid.smoother(A)
        ok = jnp.isfinite(parts.scales).all()
    return Preconditioner(parts, ok, kind, A.shape[0])


def make_preconditioner(op: str, A: Any, kind: str) -> Preconditioner:
    if kind not in KINDS:
        raise ValueError(
            f"{op}: a preconditioner's kind must be one of {', '.join(map(repr, KINDS))}, got {kind!r}."
        )
    A = as_matrix(op, A, square=True)
    A = in_dtype(A, working_dtype(A.dtype))
    if kind in ("ichol", "ilu", "amg") and isinstance(A, ShardedCSR):
        raise TypeError(
            f"{op}: {kind!r} needs the whole matrix. Use 'jacobi', 'block_jacobi' or 'chebyshev'."
        )
    if kind == "block_jacobi" and isinstance(A, SparseArray):
        kind = "ilu"
    if kind == "amg":
        return Preconditioner(_multigrid.hierarchy(op, A), jnp.asarray(np.True_), kind, len(A))
    filled = A
    if kind in ("ichol", "ilu"):  # Every pivot needs a slot.
        identity = eye(A.shape[-1], dtype=A.dtype, format="csr")
        filled = add(to_format(A, "csr"), identity, beta=0)
    result = _prepare(filled, kind=kind)
    raise_unless(op, result.ok, A, lambda: _CAUSES.get(kind, "the entries of A overflow"))
    return result


def as_preconditioner(op: str, A: Any, given: Any) -> Any:
    """A user's argument `preconditioner`, as None or something to call."""
    if isinstance(given, str):
        if callable(A):
            raise TypeError(f"{op}: preconditioner={given!r} needs a matrix, but A is a function.")
        return make_preconditioner(op, A, given)
    if given is not None and not callable(given):
        raise ValueError(
            f"{op}: preconditioner must be a kind such as 'jacobi', or a function, got {given!r}."
        )
    return given


def preconditioner(A: Any, kind: str) -> Preconditioner:
    """An approximate inverse of `A`, for `solve` and `eigsh`. It still serves as the values drift.

    Args:
      A: A square matrix, or a batch of them. The first three kinds also take a `ShardedCSR`.
      kind: `"jacobi"` divides by the diagonal. `"block_jacobi"` is `"ilu"` of each device's diagonal
        block, of which a plain matrix has one. `"chebyshev"` is a polynomial for a positive definite
        matrix. `"ichol"` and `"ilu"` are Cholesky and LU with no fill. `"amg"` is a cycle of
        smoothed-aggregation multigrid. It needs the extra `amg`, and one concrete matrix.

    Returns:
      A pytree that maps a residual to a correction when called. It has no derivative in `A`.

    Raises:
      numpy.linalg.LinAlgError: `A` is not square. Or it is concrete, and not finite, or found not to be
        positive definite by `"ichol"`, or gives `"ilu"` a pivot of zero. If it is traced, `ok` is false
        and corrections are NaN.
      ValueError: `kind` is unknown.
      TypeError: The kind does not take a `ShardedCSR`, or `"amg"` is given a batch or a traced matrix.
      ImportError: `"amg"` is asked for without the extra `amg`.

    Examples:
      >>> A = js.diags([-1., 2., -1.], [-1, 0, 1], shape=(3, 3))
      >>> P = js.linalg.preconditioner(A, "ichol")
      >>> js.linalg.solve(A, jnp.ones(3), method="cg", preconditioner=P).round(4)
      Array([1.5, 2. , 1.5], dtype=float32)
    """
    return make_preconditioner("preconditioner", A, kind)
