"""Division by the diagonal."""

import jax
import jax.numpy as jnp

from jsparse._core.batching import batched_jit_of_trees
from jsparse._kernels.runtime.segments import rowwise
from jsparse.linalg._operator import Matrix


@batched_jit_of_trees
def set_up(A: Matrix) -> tuple[jax.Array, jax.Array]:
    pivots = A.diagonal()
    return 1 / jnp.where(pivots == 0, 1, pivots), jnp.isfinite(pivots).all()


def apply(inverses: jax.Array, r: jax.Array) -> jax.Array:
    return rowwise(inverses, r) * r
