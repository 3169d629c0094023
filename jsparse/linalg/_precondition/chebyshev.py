"""Chebyshev's iteration, as a polynomial preconditioner and as a smoother."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit_of_trees
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.segments import rowwise
from jsparse.linalg._operator import Matrix
from jsparse.sharding import ShardedCSR

# The polynomial's degree, and the ratio of the largest eigenvalue to the least one that it inverts.
_DEGREE, _SPAN = 4, 30


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Smoother:
    """`scales * matrix` has its eigenvalues within 1."""

    matrix: (
        SparseArray | ShardedCSR | Matrix
    )  # The last only inside a solve, since it is no stored format.
    scales: jax.Array

    def for_loop(self, transposed: bool) -> "Smoother":
        return Smoother(Matrix.of(self.matrix).for_loop(transposed), self.scales)

    def smooth(self, r: jax.Array, degree: int, span: float) -> jax.Array:
        """Chebyshev's iteration from zero, for the eigenvalues from `1 / span` to 1."""
        A = Matrix.of(self.matrix)
        r = A.placed(r)
        centre, radius = (1 + 1 / span) / 2, (1 - 1 / span) / 2
        scales = rowwise(self.scales, r)
        rho = radius / centre
        x = step = scales * r / centre
        for _ in range(degree - 1):
            before, rho = rho, 1 / (2 * centre / radius - rho)
            step = rho * before * step + 2 * rho / radius * scales * (r - A.times(x))
            x = x + step
        return x


@batched_jit_of_trees
def set_up(A: Matrix) -> tuple[Smoother, jax.Array]:
    """Each row is divided by the sum of its magnitudes, with the sign of its diagonal."""
    sizes, pivots = A.row_sizes(), A.diagonal()
    signs = jnp.sign(jnp.where(pivots == 0, 1, pivots)).conj()
    scales = signs / jnp.where(sizes == 0, 1, sizes).astype(A.dtype)
    return Smoother(A.entries, scales), jnp.isfinite(scales).all()


def apply(smoother: Smoother, r: jax.Array) -> jax.Array:
    return smoother.smooth(r, _DEGREE, _SPAN)
