"""What the solvers share: checking `A x = b`, and turning a failure into an error or NaN."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.arguments import as_dense, broadcast_shapes
from jsparse._core.array import SparseArray
from jsparse._core.axes import as_matrix_batch
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import compressed
from jsparse._core.foreign import from_scipy
from jsparse._core.trees import map_arrays
from jsparse._core.values import astype, todense
from jsparse._kernels.runtime.derivative_errors import check_derivative
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._kernels.runtime.segments import accumulator

SINGULAR = "the matrix is singular to the precision of its entries"


def working_dtype(dtype: Any) -> np.dtype:
    return accumulator(jnp.result_type(dtype, 1.0))


def if_concrete(tree: Any) -> Any:
    """`tree` without its derivatives if its values are known now, as under `grad`, or else None."""
    tree = jax.tree.map(without_tangent, tree)
    return tree if is_concrete(tree) else None


def as_tolerance(op: str, name: str, value: Any) -> Any:
    if jnp.ndim(value) or (is_concrete(value) and not to_numpy(value) >= 0):
        raise ValueError(f"{op}: {name} must be a scalar of 0 or more, got {value}.")
    return value


def as_square(op: str, A: Any) -> SparseArray:
    """A compressed square matrix, or a batch of them."""
    A = as_sparse(op, A, "A")
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise np.linalg.LinAlgError(f"{op}: A must be square, got shape {A.shape}.")
    return compressed(as_matrix_batch(A))


def in_dtype(tree: Any, dtype: Any) -> Any:
    """`tree` with its sparse arrays in `dtype`."""
    return map_arrays(lambda x: astype(x, dtype) if isinstance(x, SparseArray) else x, tree)


def rows_of(b: Any) -> int:
    """The rows of a vector, a matrix or a batch of matrices."""
    return len(b) if b.ndim == 1 else b.shape[-2]


def as_side(op: str, name: str, b: Any) -> Any:
    """A right-hand side as a dense array, since a solution is dense whatever it is given."""
    b = from_scipy(b)
    if not isinstance(b, SparseArray):
        return as_dense(op, name, b)
    if is_concrete(b.status):
        b.check()
    # Only floats could show that it has failed.
    return todense(astype(b, jnp.result_type(b.dtype, 1.0)))


def as_columns(op: str, name: str, b: Any, shape: tuple[int, ...]) -> Any:
    """A right-hand side for a matrix of `shape`, with an axis for its columns."""
    b = as_side(op, name, b)
    if b.ndim == 0 or rows_of(b) != shape[-2]:
        raise ValueError(
            f"{op}: {name} must be a vector or matrix with {shape[-2]} rows, got shape {b.shape}."
        )
    broadcast_shapes(op, shape[:-2], b.shape[:-2])
    return b[:, None] if b.ndim == 1 else b


@constant_folded
@batched_jit
def _has_nan(x: jax.Array) -> jax.Array:
    return jnp.isnan(x).any()


@dataclasses.dataclass(frozen=True)
class _FailedDerivative:
    """Makes the error for a derivative's solve, from its residual if that is known."""

    op: str

    def __call__(self, residual: float | None) -> Exception:
        if residual is None:
            return np.linalg.LinAlgError(
                f"{self.op}: the solve for a derivative overflowed, was given NaN or did not converge."
            )
        return np.linalg.LinAlgError(
            f"{self.op}: the solve for a derivative did not converge: the residual is {residual:.3g} "
            "times its right-hand side, which is above rtol. Raise maxiter or rtol, turn "
            "jax_enable_x64 on, or use another method."
        )


@constant_folded
@batched_jit
def _narrowed(x: jax.Array, b: jax.Array, *, dtype: np.dtype, direct: bool) -> jax.Array:
    """`x` in `dtype`, with NaN for a column that overflows or underflows there."""

    def largest(columns: jax.Array) -> jax.Array:
        return abs(jax.lax.stop_gradient(columns)).max(-2, keepdims=True, initial=0)

    # Below the smallest normal number, rounding changes a solution by more than its precision.
    size, limits = largest(x), jnp.finfo(dtype)
    is_zero = size == 0
    if direct:  # Zero is then the solution for zero alone.
        is_zero &= largest(jnp.broadcast_to(b, x.shape)) == 0
    fits = is_zero | ((size >= float(limits.tiny)) & (size <= float(limits.max)))
    return (x * jnp.where(fits, 1, jnp.nan).astype(x.dtype)).astype(dtype)


def check_gradients(op: str, tree: Any) -> Any:
    """`tree`, but a concrete gradient with NaN for one of its arrays is an error."""

    def checked(x: Any) -> Any:
        if isinstance(x, SparseArray):
            return x._replace(values=checked(x.values))
        is_inexact = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
        return check_derivative(x, _FailedDerivative(op), forward=False) if is_inexact else x

    return map_arrays(checked, tree)


def run_solver(
    op: str,
    solver: Callable[..., Any],
    A: Any,
    b: Any,
    cause: Callable[[Any], str],
    *,
    direct: bool = True,
    full_output: bool = False,
) -> Any:
    """`solver(A, b)`, which gives a solution that is NaN where it failed, and a report for `cause`.

    A `direct` solver has no tolerance that 0 could meet. With `full_output` the report, which has
    an item for each column, is returned too, and a derivative that fails is only NaN.
    """
    b = as_side(op, "b", b)
    columns = as_columns(op, "b", b, A.shape)
    dtype = jnp.result_type(A.dtype, columns, 1.0)
    wide = accumulator(dtype)
    A = in_dtype(A, wide)
    if full_output:
        x, report = solver(A, columns.astype(wide))
    else:
        x, report = solver(*check_gradients(op, (A, columns.astype(wide))))
        x = check_derivative(x, _FailedDerivative(op), forward=True)
    result = _narrowed(x, columns, dtype=dtype, direct=direct)
    if known := if_concrete((result, x, report, A, columns)):
        returned, x, report, A, columns = known
        if to_numpy(_has_nan(returned)):
            unfit = f"the solution is too large or small for {dtype}. Scale b, or use a wider dtype"
            report = jax.tree.map(to_numpy, report)
            _raise(op, cause(report) if to_numpy(_has_nan(x)) else unfit, A, columns)
    outputs = (result, report) if full_output else result
    return jax.tree.map(lambda x: x[..., 0], outputs) if b.ndim == 1 else outputs


def raise_unless(op: str, ok: Any, A: Any, cause: Callable[..., str], *report: Any) -> None:
    """Raise if `ok` is concrete and false anywhere: for a fault in `A`, or else `cause(*report)`."""
    if known := if_concrete((ok, A, report)):
        ok, A, report = known
        if not to_numpy(ok).all():
            _raise(op, cause(*map(to_numpy, report)), A)


@constant_folded
@batched_jit
def _is_finite(A: SparseArray) -> jax.Array:
    return jnp.isfinite(A._clean_values()).all()


def check_finite(op: str, A: SparseArray) -> None:
    if not to_numpy(_is_finite(A.check())).all():
        raise np.linalg.LinAlgError(f"{op}: A holds NaN or infinity.")


def _raise(op: str, cause: str, A: Any, b: Any = 0) -> NoReturn:
    """Blame `A` or `b` if one has failed or is not finite, and otherwise `cause`."""
    map_arrays(lambda x: check_finite(op, x) if isinstance(x, SparseArray) else None, A)
    if not np.isfinite(to_numpy(b)).all():
        cause = "b holds NaN or infinity"
    raise np.linalg.LinAlgError(f"{op}: {cause}.")


def nan_unless_finite(x: jax.Array) -> jax.Array:
    """`x`, with NaN throughout each column that is not finite."""
    return jnp.where(jnp.isfinite(x).all(0, keepdims=True), x, jnp.nan)


def map_columns(solve: Callable[..., Any], *columns: Any) -> Any:
    """`solve` of each column of these matrices, which gives a vector and a record of scalars."""
    if columns[0].shape[1] != 1:
        return jax.vmap(solve, in_axes=1, out_axes=(1, 0))(*columns)
    # A loop under `vmap` pays for a select on every vector.
    found = solve(*jax.tree.map(lambda x: x[:, 0], columns))
    return jax.tree.map(lambda x: x[..., None], found)
