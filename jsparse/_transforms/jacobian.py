"""Jacobians and Hessians from one derivative per colour of columns."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import batched_jit
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import to_format
from jsparse._core.values import with_values
from jsparse._kernels.colouring import colour_columns
from jsparse._kernels.jax_compat import is_concrete, run_now, without_tangent
from jsparse._kernels.segments import scatter, take
from jsparse._ops.creation.asarray import asarray
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse._transforms.sparsity import find_pattern

Function = Callable[..., Any]

# Patterns that a function keeps, for arguments of different shapes or indices.
_MOST_KEPT = 16


@batched_jit
def _seeds(colours: jax.Array, probe: jax.Array, *, count: int, dtype: Any) -> jax.Array:
    one_hot = jax.nn.one_hot(colours, count, dtype=dtype, axis=0)
    return jnp.concatenate([one_hot, probe.astype(dtype)[None]])


@batched_jit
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
    is_stored = scatter(jnp.zeros(sums.shape, bool), places, True)
    stray = ~is_stored & (sizes > eps**0.5 * sizes.max(0, keepdims=True, initial=0))
    expected = times_dense(pattern, probe.astype(values.dtype), values=values)
    # Terms that cancel leave noise, for which the other rows are the only measure.
    totals = sizes.sum(0)
    noise = eps**0.5 * totals + 16 * eps * jnp.nanmean(totals)
    spoilt = abs(expected - along_probe) > noise
    return values, statuses.unless(~stray.any() & ~spoilt.any(), statuses.MISMATCH)


def _differentiated(op: str, f: Function, pattern: SparseArray) -> Function:
    pattern = as_sparse(op, pattern, "pattern")
    if pattern.ndim != 2 or pattern.sparse_ndim != 2:
        raise ValueError(f"{op}: pattern must be a matrix, got {pattern!r}.")
    if not is_concrete(pattern._pattern()):
        raise TypeError(
            f"{op}: pattern must be concrete, to be coloured. Close over it, and do not pass it through jit."
        )
    with run_now():
        plain = pattern.check()._with_raw_values(on_device(np.zeros(pattern.capacity, np.float32)))
        colours = colour_columns(
            to_format(plain, "csr")._index_leaves, to_format(plain, "csc")._index_leaves
        )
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


def _is_float_array(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.generic | float | complex) and jnp.issubdtype(
        jnp.result_type(x), jnp.inexact
    )


def _identity_of(leaf: Any) -> Any:
    """What a pattern may depend on: a float's type, and anything else's value if that is known."""
    if _is_float_array(leaf) or not is_concrete(leaf):
        return jnp.shape(leaf), jnp.result_type(leaf)
    if isinstance(leaf, jax.Array | np.ndarray):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return leaf.shape, leaf.dtype, is_key or hashlib.sha256(np.asarray(leaf).tobytes()).digest()
    return leaf if isinstance(leaf, Hashable) else id(leaf)


def _pattern_at(f: Function, x: jax.Array, *args: Any, **kwargs: Any) -> SparseArray:
    leaves, tree = jax.tree.flatten((args, kwargs))
    floats = {i: leaf for i, leaf in enumerate(leaves) if _is_float_array(leaf)}

    def of_floats(x: jax.Array, *values: Any) -> Any:
        new = dict(zip(floats, values, strict=True))
        args, kwargs = jax.tree.unflatten(tree, [new.get(i, leaf) for i, leaf in enumerate(leaves)])
        return f(x, *args, **kwargs)

    found = find_pattern(of_floats, jax.ShapeDtypeStruct(x.shape, x.dtype), *floats.values())
    with run_now():
        return asarray(found)


def _with_found_pattern(op: str, f: Function) -> Function:
    known: dict[Any, Function] = {}

    def derivative(x: Any, *args: Any, **kwargs: Any) -> SparseArray:
        leaves, tree = jax.tree.flatten((x := jnp.asarray(x), args, kwargs))
        if (key := (tree, *map(_identity_of, leaves))) not in known:
            if len(known) == _MOST_KEPT:
                del known[next(iter(known))]
            known[key] = _differentiated(op, f, _pattern_at(f, x, *args, **kwargs))
        return known[key](x, *args, **kwargs)

    return derivative


def jacobian_pattern(f: Function, x: Any) -> SparseArray:
    """The derivatives of `f` that can be non-zero at any input of the shape of `x`.

    It reads the program and runs none of it on `x`. So both sides of a `where` count, and an index that
    is not concrete may be any. After a solve, an FFT or the like, everything depends on everything.

    Args:
      f: A function from an array to an array. Both count as flat.
      x: An array of floats, or a `jax.ShapeDtypeStruct`.

    Returns:
      A concrete boolean CSR matrix, with a row for each output and a column for each input.

    Raises:
      MemoryError: More than 2^27 derivatives could be non-zero.

    Examples:
      >>> js.jacobian_pattern(lambda x: x * jnp.roll(x, 1), jnp.zeros(3)).todense().astype(int)
      Array([[1, 0, 1],
             [1, 1, 0],
             [0, 1, 1]], dtype=int32)
    """
    return _pattern_at(f, x if hasattr(x, "dtype") else jnp.asarray(x))


def jacobian(f: Function, pattern: SparseArray | None = None) -> Function:
    """A function of `f`'s arguments that gives its Jacobian by the first, as a sparse matrix.

    The columns are coloured once, and each call makes one batched JVP with a tangent per colour,
    and a random one that checks the result.

    Args:
      f: A function from an array to an array. Both count as flat.
      pattern: A concrete matrix that stores every derivative that can be non-zero. By default it is found
        as by `jacobian_pattern`, once for all values of the arguments that are floats.

    Returns:
      A function whose results have the format and slots of `pattern`. It raises a `ValueError`, or if
      traced gives a failed array, when that misses a derivative which is not lost in its row's rounding.

    Examples:
      >>> js.jacobian(lambda x: x**2)(jnp.array([1., 3.])).values
      Array([2., 6.], dtype=float32)
    """
    op = "jacobian"
    return _with_found_pattern(op, f) if pattern is None else _differentiated(op, f, pattern)


def hessian(f: Function, pattern: SparseArray | None = None) -> Function:
    """As `jacobian`, for the second derivatives of a scalar `f`. `pattern` has both triangles.

    Examples:
      >>> js.hessian(lambda x: (x**3).sum())(jnp.array([1., 3.])).values
      Array([ 6., 18.], dtype=float32)
    """
    op, slope = "hessian", jax.grad(f)
    return (
        _with_found_pattern(op, slope) if pattern is None else _differentiated(op, slope, pattern)
    )
