"""Jacobians and Hessians from one derivative per colour of columns."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import batched_jit
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import to_format
from jsparse._core.values import with_values
from jsparse._kernels.graph.colouring import colour_columns
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now, without_tangent
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._ops.creation.asarray import asarray
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse._transforms.sparsity import find_pattern

Function = Callable[..., Any]
P = ParamSpec("P")

# Patterns that a function keeps, for arguments of different shapes or indices.
_MOST_KEPT = 16


class SparseDerivative(Protocol[P]):
    """A function of `x`, and of the arguments that `f` takes after it."""

    def __call__(self, x: Any, *args: P.args, **kwargs: P.kwargs) -> SparseArray: ...


@batched_jit
def _seeds(colours: jax.Array, probe: jax.Array, *, count: int, dtype: Any) -> jax.Array:
    """A tangent for each colour, with ones at its columns, and then the probe."""
    one_hot = jax.nn.one_hot(colours, count, dtype=dtype, axis=0)
    return jnp.concatenate([one_hot, probe.astype(dtype)[None]])


@batched_jit
def _decompress(
    pattern: SparseArray, colours: jax.Array, probe: jax.Array, tangents: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The values from each colour's sum of columns, and a status for what the pattern leaves out."""
    rows, columns = pattern._coords()
    eps = jnp.finfo(tangents.dtype).eps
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


def _colours_of(pattern: SparseArray) -> np.ndarray:
    """A colour for each column, such that no row stores two of one colour."""
    with run_now():
        plain = pattern.check()._with_raw_values(on_device(np.zeros(pattern.capacity, np.float32)))
        by_rows, by_columns = to_format(plain, "csr"), to_format(plain, "csc")
        return colour_columns(by_rows._index_leaves, by_columns._index_leaves)


def _with_given_pattern(
    op: str, f: Function, pattern: SparseArray, closes_over_ref: bool = False
) -> Function:
    pattern = as_sparse(op, pattern, "pattern")
    if pattern.ndim != 2 or pattern.sparse_ndim != 2:
        raise ValueError(f"{op}: pattern must be a matrix, got {pattern!r}.")
    if not pattern._has_concrete_pattern:
        raise TypeError(
            f"{op}: pattern must be concrete, to be coloured. Close over it, and do not pass it through jit."
        )
    found = _colours_of(pattern)
    count = int(found.max(initial=0)) + 1
    colours = on_device(found)
    probe = on_device(np.random.default_rng(0).uniform(0.25, 1.75, len(colours)).astype(np.float32))

    def wrong_shape(sizes: str) -> ValueError:
        return ValueError(f"{op}: pattern has shape {pattern.shape}, but there are {sizes}.")

    def derivative(x: Any, *args: Any, **kwargs: Any) -> SparseArray:
        x = jnp.asarray(x)

        def flat(x: jax.Array) -> jax.Array:
            return jnp.ravel(f(x, *args, **kwargs))

        def along(seed: jax.Array) -> jax.Array:
            return jax.jvp(flat, (x,), (seed,))[1]

        if x.size != len(colours):
            raise wrong_shape(f"{x.size} inputs")
        # `vmap` refuses a write to an outer `Ref`, so `linearize` runs `f` before it.
        push_forward = jax.linearize(flat, x)[1] if closes_over_ref else along
        seeds = _seeds(colours, probe, count=count, dtype=x.dtype)
        sums = jax.vmap(lambda seed: push_forward(seed.reshape(x.shape)))(seeds)
        if sums.shape[1] != len(pattern):
            raise wrong_shape(f"{x.size} inputs and {sums.shape[1]} outputs")
        values, status = _decompress(pattern._pattern(), colours, probe, sums)
        result = with_values(pattern._replace(status=without_tangent(status)), values)
        return result.check() if is_concrete(result.status) else result

    return derivative


def _is_float_array(x: Any) -> bool:
    is_numeric = isinstance(x, jax.Array | np.ndarray | np.generic | float | complex)
    return is_numeric and jnp.issubdtype(jnp.result_type(x), jnp.inexact)


def _cache_key(leaf: Any) -> Any:
    """What a pattern may depend on: a float's type, and anything else's value if that is known."""
    if _is_float_array(leaf) or not is_concrete(leaf):
        return jnp.shape(leaf), jnp.result_type(leaf)
    if isinstance(leaf, jax.Array | np.ndarray):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf.shape, leaf.dtype, "key"
        return leaf.shape, leaf.dtype, hashlib.sha256(to_numpy(leaf).tobytes()).digest()
    return leaf if isinstance(leaf, Hashable) else id(leaf)


def _pattern_at(f: Function, x: jax.Array, *args: Any, **kwargs: Any) -> tuple[SparseArray, bool]:
    """`find_pattern` for any values of the float arguments, and these values of the others."""
    leaves, tree = jax.tree.flatten((args, kwargs))
    floats = {i: leaf for i, leaf in enumerate(leaves) if _is_float_array(leaf)}

    def of_floats(x: jax.Array, *values: Any) -> Any:
        new = dict(zip(floats, values, strict=True))
        args, kwargs = jax.tree.unflatten(tree, [new.get(i, leaf) for i, leaf in enumerate(leaves)])
        return f(x, *args, **kwargs)

    input_type = jax.ShapeDtypeStruct(x.shape, x.dtype)
    found, closes_over_ref = find_pattern(of_floats, input_type, *floats.values())
    with run_now():
        return asarray(found), closes_over_ref


def _with_found_pattern(op: str, f: Function) -> Function:
    known: dict[Any, Function] = {}

    def derivative(x: Any, *args: Any, **kwargs: Any) -> SparseArray:
        x = jnp.asarray(x)
        leaves, tree = jax.tree.flatten((x, args, kwargs))
        key = (tree, *map(_cache_key, leaves))
        if key not in known:
            if len(known) == _MOST_KEPT:
                del known[next(iter(known))]
            pattern, closes_over_ref = _pattern_at(f, x, *args, **kwargs)
            known[key] = _with_given_pattern(op, f, pattern, closes_over_ref)
        return known[key](x, *args, **kwargs)

    return derivative


def _sparse_derivative(op: str, f: Function, pattern: SparseArray | None) -> Function:
    if pattern is None:
        return _with_found_pattern(op, f)
    return _with_given_pattern(op, f, pattern)


def jacobian_pattern(f: Function, x: Any) -> SparseArray:
    """The derivatives of `f` that can be non-zero at any input of the shape of `x`.

    It reads the program and runs none of it on `x`. So both sides of a `where` count, and an index that
    is not concrete may be any. After a solve, an FFT, or a primitive or effect that it does not know,
    everything depends on everything. It runs no callback, and leaves a `Ref` that `f` closes over alone.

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
    pattern, _ = _pattern_at(f, x if hasattr(x, "dtype") else jnp.asarray(x))
    return pattern


def jacobian(
    f: Callable[Concatenate[Any, P], Any], pattern: SparseArray | None = None
) -> SparseDerivative[P]:
    """A function of `f`'s arguments that gives its Jacobian by the first, as a sparse matrix.

    The columns are coloured once, and each call makes one batched JVP with a tangent per colour,
    and a random one that checks the result. `f` may read a `Ref` that it closes over, and may write it
    if the pattern is left to be found.

    Args:
      f: A function from an array to an array. Both count as flat.
      pattern: A concrete matrix that stores every derivative that can be non-zero. By default it is found
        as by `jacobian_pattern`, once for all values of the arguments that are floats.

    Returns:
      A function whose results have shape `(outputs, inputs)`, and the format, capacity and slots of
      `pattern`. With none, they are CSR.

    Raises:
      TypeError: `pattern` is traced.
      ValueError: `pattern` is not a matrix. In a call, it has the wrong shape, or misses a derivative
        that is not lost in its row's rounding. If the call is traced, a miss gives a failed array.
      MemoryError: In a call with no `pattern`, more than 2^27 derivatives could be non-zero.

    Examples:
      >>> js.jacobian(lambda x: x**2)(jnp.array([1., 3.])).values
      Array([2., 6.], dtype=float32)
    """
    return _sparse_derivative("jacobian", f, pattern)


def hessian(
    f: Callable[Concatenate[Any, P], Any], pattern: SparseArray | None = None
) -> SparseDerivative[P]:
    """A function of `f`'s arguments that gives its Hessian by the first, as a sparse matrix.

    It is `jacobian` of the gradient, so each call makes one Hessian-vector product per colour, and
    one that checks the result.

    Args:
      f: A function from an array, which counts as flat, to a real scalar.
      pattern: A concrete matrix that stores every second derivative that can be non-zero, in both
        triangles. By default it is found, once for all values of the arguments that are floats.

    Returns:
      A function whose results have shape `(inputs, inputs)`, and the format, capacity and slots of
      `pattern`. With none, they are CSR.

    Raises:
      TypeError: `pattern` is traced.
      ValueError: `pattern` is not a matrix. In a call, it has the wrong shape, or misses a derivative
        that is not lost in its row's rounding. If the call is traced, a miss gives a failed array.
      MemoryError: In a call with no `pattern`, more than 2^27 derivatives could be non-zero.

    Examples:
      >>> js.hessian(lambda x: (x**3).sum())(jnp.array([1., 3.])).values
      Array([ 6., 18.], dtype=float32)
    """
    return _sparse_derivative("hessian", jax.grad(f), pattern)
