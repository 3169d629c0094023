"""Turning a solver's failure into an error that names its cause, where the arguments are concrete."""

from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit, constant_folded
from jsparse._core.trees import map_arrays
from jsparse._kernels.runtime.derivative_errors import check_derivative
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, without_tangent
from jsparse._kernels.vectors.dense import T

SINGULAR = "the matrix is singular to the precision of its entries"
_DERIVATIVE = (
    "the solve for a derivative did not converge, overflowed or was given NaN. For an iterative "
    "method, raise maxiter or rtol, or turn jax_enable_x64 on"
)


def if_concrete(tree: T) -> T | None:
    """`tree` without its derivatives if its values are known now, as under `grad`, or else None."""
    tree = jax.tree.map(without_tangent, tree)
    return tree if is_concrete(tree) else None


def check_gradients(op: str, tree: T) -> T:
    """`tree`, but a concrete gradient with NaN for one of its arrays is an error."""

    def checked(x: jax.Array | SparseArray) -> jax.Array | SparseArray:
        if isinstance(x, SparseArray):
            return x._replace(values=checked(x.values))
        is_inexact = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
        return check_derivative(x, f"{op}: {_DERIVATIVE}.", forward=False) if is_inexact else x

    return tree if is_concrete(tree) else map_arrays(checked, tree)


def check_tangent(op: str, x: jax.Array) -> jax.Array:
    """`x`, but a concrete tangent of it with NaN is an error."""
    return check_derivative(x, f"{op}: {_DERIVATIVE}.", forward=True)


@constant_folded
@batched_jit
def _is_finite(A: SparseArray) -> jax.Array:
    return jnp.isfinite(A._clean_values()).all()


def check_finite(op: str, A: SparseArray) -> None:
    if not to_numpy(_is_finite(A.check())).all():
        fail(op, "A holds NaN or infinity")


def check_operands(op: str, A: object, b: ArrayLike = 0) -> None:
    """Raise if `b` or a sparse array in the pytree `A` has failed, or is not finite."""
    map_arrays(lambda x: check_finite(op, x) if isinstance(x, SparseArray) else None, A)
    if not np.isfinite(to_numpy(b)).all():
        fail(op, "b holds NaN or infinity")


def fail(op: str, cause: str) -> NoReturn:
    raise np.linalg.LinAlgError(f"{op}: {cause}.")


def raise_unless(
    op: str, ok: ArrayLike, A: object, cause: Callable[..., str], *report: ArrayLike
) -> None:
    """Raise if `ok` is concrete and false anywhere: for a fault in `A`, or else `cause(*report)`."""
    if known := if_concrete((ok, A, report)):
        ok, A, report = known
        if not to_numpy(ok).all():
            check_operands(op, A)
            fail(op, cause(*map(to_numpy, report)))
