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
from jsparse._ops.dense_products import times_dense

Function = Callable[..., Any]


@staged
def _seeds(colours: jax.Array, probe: jax.Array, *, count: int, dtype: Any) -> jax.Array:
    one_hot = jax.nn.one_hot(colours, count, dtype=dtype, axis=0)
    return jnp.concatenate([one_hot, probe.astype(dtype)[None]])


@staged
def _spread(
    pattern: SparseArray, colours: jax.Array, probe: jax.Array, tangents: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The values from each colour's sum of columns, and a status for what the pattern leaves out."""
    (rows, columns), eps = pattern._coords(), jnp.finfo(tangents.dtype).eps
    places = (take(colours, columns, -1), rows)
    sums, along_probe = tangents[:-1], tangents[-1]
    values = take(sums, places)
    # A missing entry shows in a colour that its row lacks, or else spoils the product with the probe.
    sizes = abs(sums)
    stray = scatter(sizes, places, 0) > eps**0.5 * sizes.max(0, keepdims=True, initial=0)
    expected = times_dense(pattern, probe.astype(values.dtype), values=values)
    # Terms that cancel leave noise, for which the other rows are the only measure.
    totals = sizes.sum(0)
    noise = eps**0.5 * totals + 16 * eps * jnp.nanmean(totals)
    spoilt = abs(expected - along_probe) > noise
    return values, statuses.unless(~stray.any() & ~spoilt.any(), statuses.MISMATCH)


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
    probe = on_device(np.random.default_rng(0).uniform(0.25, 1.75, len(colours)).astype(np.float32))

    def derivative(x: Any, *args: Any, **kwargs: Any) -> SparseArray:
        x = jnp.asarray(x)

        def along(seed: jax.Array) -> jax.Array:
            return jax.jvp(
                lambda x: jnp.ravel(f(x, *args, **kwargs)), (x,), (seed.reshape(x.shape),)
            )[1]

        sums = (
            jax.vmap(along)(_seeds(colours, probe, count=count, dtype=x.dtype))
            if x.size == len(colours)
            else None
        )
        if sums is None or sums.shape[1] != len(pattern):
            outputs = "" if sums is None else f" and {sums.shape[1]} outputs"
            raise ValueError(
                f"{op}: pattern has shape {pattern.shape}, but there are {x.size} inputs{outputs}."
            )
        values, status = _spread(pattern._pattern(), colours, probe, sums)
        result = with_values(pattern._replace(status=without_tangent(status)), values)
        return result.check() if is_concrete(result.status) else result

    return derivative


def jacobian(f: Function, pattern: SparseArray) -> Function:
    """A function of `f`'s arguments that gives its Jacobian by the first, in the slots of `pattern`.

    The columns are coloured once, and each call makes one batched JVP with a tangent per colour,
    and a random one that checks the result.

    Args:
      f: A function from an array to an array. Both count as flat.
      pattern: A concrete matrix that stores every derivative that can be non-zero. One that it
        misses is an error, or a failed array if traced, unless it is lost in its row's rounding.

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
