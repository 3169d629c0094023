"""What iterative methods multiply by: a sparse or sharded matrix, or a pytree that can be called."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.axes import as_matrix_batch
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import compressed
from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.pytrees import static
from jsparse._ops.elementwise.binary import divide, multiply
from jsparse._ops.indexing.diagonals import diagonal
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg._system import working_dtype
from jsparse.sharding import ShardedCSR

Linear = Callable[[jax.Array], jax.Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class LinearFunction:
    """A user's function of a vector. What it closed over is its leaves, and so has derivatives."""

    constants: list[Any]
    jaxpr: Any = static()
    shape: tuple[int, int] = static()
    dtype: np.dtype = static()

    def __call__(self, x: jax.Array) -> jax.Array:
        if x.ndim == 2:
            return jax.vmap(self, 1, 1)(x)
        return jax.core.eval_jaxpr(self.jaxpr, self.constants, x)[0]


def trace_function(op: str, f: Callable[..., Any], n: int, dtype: Any) -> LinearFunction:
    """`f` for vectors of size `n`, of `dtype` or of a wider one if `f` promotes them."""
    dtype = working_dtype(dtype)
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
    return LinearFunction(list(closed.consts), closed.jaxpr, (n, n), dtype)


def as_matrix(op: str, A: Any, name: str = "A", *, square: bool = False) -> Any:
    """A compressed or sharded matrix, or a batch of compressed ones."""
    if not isinstance(A, ShardedCSR):
        A = as_sparse(op, A, name)
        if A.ndim < 2:
            raise np.linalg.LinAlgError(f"{op}: {name} must be a matrix, got shape {A.shape}.")
        A = compressed(as_matrix_batch(A))
    if square and A.shape[-1] != A.shape[-2]:
        raise np.linalg.LinAlgError(f"{op}: {name} must be square, got shape {A.shape}.")
    return A


def placed_for(A: Any, x: jax.Array) -> jax.Array:
    """Vectors `x`, on the devices where a solver for `A` needs them."""
    return A._for_solver(x) if isinstance(A, ShardedCSR) else x


def times(A: Any, x: jax.Array) -> jax.Array:
    """Under `batched_jit`, the product with a vector or with columns. None is the identity."""
    if A is None:
        return x
    if isinstance(A, SparseArray):
        return times_dense(A, x)
    product = A(x) if callable(A) else placed_for(A, A @ x)
    return product.astype(x.dtype)


def adjoint_times(A: Any, x: jax.Array) -> jax.Array:
    """As `times`, for the conjugate transpose of a matrix."""
    if isinstance(A, SparseArray):
        return times_dense(A, x.conj(), transposed=True).conj()
    return placed_for(A, A.T @ x.conj()).conj()


def diagonal_of(A: Any) -> jax.Array:
    return placed_for(A, diagonal(A))


def row_sizes(A: Any) -> jax.Array:
    """The sum of the magnitudes in each row of a matrix."""
    sizes = A.with_values(abs(A.values))
    return times(sizes, jnp.ones(A.shape[1], sizes.dtype))


def column_norms(A: Any) -> jax.Array:
    """The 2-norm of each column of a matrix, with no square that could overflow or underflow."""
    sizes = A.with_values(abs(A.values))
    ones = jnp.ones(A.shape[0], sizes.dtype)
    sums = adjoint_times(sizes, ones)
    shares = multiply(sizes, safe_divide(jnp.ones_like(sums), sums)[None])
    return sums * jnp.sqrt(adjoint_times(shares.with_values(shares.values**2), ones))


def _power_of_two_above(x: jax.Array) -> jax.Array:
    return jnp.ldexp(jnp.ones_like(x), jnp.frexp(x)[1])


def precise_times(A: Any, X: jax.Array) -> jax.Array:
    """As `times` for columns, with half as many digits again if `A` is a matrix and the terms cancel.

    The leading halves of both factors lie on one grid, so their products add up exactly.
    """
    if callable(A):
        return times(A, X)
    grid = 2.0 ** (jnp.finfo(X.dtype).nmant // 2)

    def halves(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        leading = jnp.round(x * grid) / grid
        return leading, x - leading

    row_units = _power_of_two_above(row_sizes(A) / 2).astype(X.dtype)[:, None]
    column_units = _power_of_two_above(abs(X).max(0, keepdims=True)).astype(X.dtype)
    A, X = divide(A, row_units), X / column_units
    A_high, A_low = map(A.with_values, halves(A.values))
    X_high, X_low = halves(X)
    rest = times(A_high, X_low) + times(A_low, X)
    return (times(A_high, X_high) + rest) * row_units * column_units


def while_loop(
    goes_on: Callable[..., Any], step: Callable[..., Any], state: Any, like: jax.Array
) -> Any:
    """`jax.lax.while_loop`, with a state that varies over the `shard_map` axes that `like` does."""

    def varying(tree: Any) -> Any:
        return jax.tree.map(lambda x: vary_like([x], [like])[0], tree)

    return jax.lax.while_loop(goes_on, lambda state: varying(step(state)), varying(state))


def dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.matmul(x, y, precision="highest")


def length(x: jax.Array) -> jax.Array:
    """The 2-norm along the first axis, which neither overflows nor underflows."""
    scale = abs(jax.lax.stop_gradient(x)).max(0, keepdims=True, initial=0)
    scaled = x / jnp.where(scale > 0, scale, 1).astype(x.dtype)
    return scale[0] * jnp.linalg.norm(scaled, axis=0)


def safe_divide(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x / y`, or 0 where `y` is, with a derivative that is finite too."""
    return jnp.where(y == 0, 0, x / jnp.where(y == 0, 1, y).astype(x.dtype))


def pseudorandom(*shape: int, dtype: Any, seed: Any = 0) -> jax.Array:
    """Fixed numbers that are as good as uniform on [-1, 1), with no generator to compile."""
    bits = jnp.arange(1, np.prod(shape, dtype=int) + 1, dtype=jnp.uint32).reshape(shape)
    for _ in range(3):
        bits = (bits ^ bits >> 15) * jnp.uint32(0x9E3779B1) + jnp.asarray(seed).astype(jnp.uint32)
    return (bits >> 8).astype(dtype) / 2**23 - 1


def gain_of(A: Any, n: int, dtype: Any) -> jax.Array:
    """How much `A` lengthens a typical vector, or 1 if it is zero. It has no derivative."""
    x = pseudorandom(n, dtype=dtype)
    gain = length(times(jax.lax.stop_gradient(A), x)) / length(x)
    return jnp.where(gain == 0, 1, gain)


def typical_gain(A: Any, n: int, dtype: Any) -> jax.Array:
    """As `gain_of`, for a typical row: a geometric mean, which a few huge rows hardly move."""
    x = pseudorandom(n, dtype=dtype)
    gains = safe_divide(abs(times(jax.lax.stop_gradient(A), x)), abs(x))
    logarithms = jnp.log(jnp.where(gains == 0, 1, gains))
    return jnp.exp(logarithms.sum() / jnp.maximum((gains != 0).sum(dtype=gains.dtype), 1))


def is_hermitian(A: Any, n: int, dtype: Any) -> jax.Array:
    """Whether a pair of typical vectors finds no asymmetry beyond rounding. NaN is asymmetric."""
    pair = pseudorandom(n, 2, dtype=dtype, seed=1)
    images = times(jax.lax.stop_gradient(A), pair)
    products = dot(pair.T, safe_divide(images, length(images).max()))
    return abs(products[0, 1] - products[1, 0].conj()) <= jnp.finfo(dtype).eps ** 0.5
