"""Jacobians and Hessians with a known pattern, from one derivative per colour of columns."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray, expect_sparse, on_device
from jsparse._core.convert import to_format
from jsparse._core.staging import staged
from jsparse._core.values import with_values
from jsparse._kernels.colouring import colour_columns
from jsparse._kernels.segments import scatter, take
from jsparse._kernels.unstable import is_concrete, run_now, without_tangent

Function = Callable[..., Any]


@staged
def _seeds(colours: jax.Array, *, count: int, dtype: Any) -> jax.Array:
    return jax.nn.one_hot(colours, count, dtype=dtype, axis=0)


@staged
def _spread(
    pattern: SparseArray, colours: jax.Array, sums: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The values from each colour's sum of columns, and a status for what the pattern leaves out."""
    rows, columns = pattern._coords()
    places = (take(colours, columns, -1), rows)
    sizes = abs(jax.lax.stop_gradient(sums))
    noise = jnp.finfo(sums.dtype).eps ** 0.5 * sizes.max(0, keepdims=True, initial=0)
    return take(sums, places), statuses.unless(
        ~(scatter(sizes, places, 0) > noise), statuses.MISMATCH
    )


def _differentiated(op: str, f: Function, pattern: SparseArray) -> Function:
    if expect_sparse(op, pattern, "pattern").ndim != 2 or pattern.sparse_ndim != 2:
        raise ValueError(f"{op}: pattern must be a matrix, got {pattern!r}.")
    if not is_concrete(pattern._pattern()):
        raise TypeError(
            f"{op}: pattern must be concrete, to be coloured. Close over it, and do not pass it through jit."
        )
    with run_now():
        plain = pattern.check()._holding(on_device(np.zeros(pattern.capacity, np.float32)))
        colours = colour_columns(to_format(plain, "csr")._leaves, to_format(plain, "csc")._leaves)
    count, colours = int(colours.max(initial=0)) + 1, on_device(colours)

    def derivative(x: Any, *args: Any, **kwargs: Any) -> SparseArray:
        x = jnp.asarray(x)

        def along(seed: jax.Array) -> jax.Array:
            return jax.jvp(
                lambda x: jnp.ravel(f(x, *args, **kwargs)), (x,), (seed.reshape(x.shape),)
            )[1]

        sums = (
            jax.vmap(along)(_seeds(colours, count=count, dtype=x.dtype))
            if x.size == len(colours)
            else None
        )
        if sums is None or sums.shape[1] != len(pattern):
            outputs = "" if sums is None else f" and {sums.shape[1]} outputs"
            raise ValueError(
                f"{op}: pattern has shape {pattern.shape}, but there are {x.size} inputs{outputs}."
            )
        values, status = _spread(pattern._pattern(), colours, sums)
        result = with_values(pattern._replace(status=without_tangent(status)), values)
        return result.check() if is_concrete(result.status) else result

    return derivative


def jacobian(f: Function, pattern: SparseArray) -> Function:
    """A function of `f`'s arguments that gives its Jacobian by the first, in the slots of `pattern`.

    The columns are coloured once, and each call makes one batched JVP with a tangent per colour.

    Args:
      f: A function from an array to an array. Both count as flat.
      pattern: A concrete matrix that stores every derivative that can be non-zero. One that it
        misses is an error, or a failed array if traced, unless it shares both its row and its
        colour with a stored entry: then it is added to that entry.

    Examples:
      >>> js.jacobian(lambda x: x**2, js.eye(2))(jnp.array([1., 3.])).values
      Array([2., 6.], dtype=float32)
    """
    return _differentiated("jacobian", f, pattern)


def hessian(f: Function, pattern: SparseArray) -> Function:
    """As `jacobian`, for the second derivatives of a scalar `f`. `pattern` has both triangles.

    Examples:
      >>> js.hessian(lambda x: (x**3).sum(), js.eye(2))(jnp.array([1., 3.])).values
      Array([ 6., 18.], dtype=float32)
    """
    return _differentiated("hessian", jax.grad(f), pattern)
