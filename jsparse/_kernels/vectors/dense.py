"""Steps on dense vectors that the solvers share."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.floats import scrambled
from jsparse._kernels.runtime.jax_compat import is_sharded
from jsparse._kernels.vectors.lengths import Lengths, lengths

T = TypeVar("T")
Linear = Callable[[jax.Array], jax.Array]


def dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.matmul(x, y, precision="highest")


def length(x: jax.Array) -> jax.Array:
    """The 2-norm along the first axis, which neither overflows nor underflows."""
    # A kernel's result cannot follow the columns of a sharded operand.
    return lengths(x) if is_sharded(x) or x.dtype not in cpu.INEXACT else Lengths()(x)


def safe_divide(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x / y`, or 0 where `y` is, with a derivative that is finite too."""
    return jnp.where(y == 0, 0, x / jnp.where(y == 0, 1, y).astype(x.dtype))


def pseudorandom(*shape: int, dtype: np.dtype, seed: ArrayLike = 0) -> jax.Array:
    """Fixed numbers that are as good as uniform on [-1, 1), with no generator to compile."""
    keys = jnp.arange(1, np.prod(shape, dtype=int) + 1, dtype=jnp.uint32).reshape(shape)
    return scrambled(keys, jnp.asarray(seed).astype(jnp.uint32), dtype)


def nan_unless_finite(x: jax.Array) -> jax.Array:
    """`x`, with NaN throughout each column that is not finite."""
    return jnp.where(jnp.isfinite(x).all(0, keepdims=True), x, jnp.nan)


def map_columns(solve: Callable[..., T], *columns: jax.Array | None) -> T:
    """`solve` of each column of these matrices. Each of its results gains a last axis for them."""
    if jax.tree.leaves(columns)[0].shape[1] != 1:
        return jax.vmap(solve, in_axes=1, out_axes=-1)(*columns)
    # A loop under `vmap` pays for a select on every vector.
    found = solve(*jax.tree.map(lambda x: x[:, 0], columns))
    return jax.tree.map(lambda x: x[..., None], found)
