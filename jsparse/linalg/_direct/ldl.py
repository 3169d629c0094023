"""LDL^H, for a Hermitian matrix that may be indefinite."""

from typing import Self

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._kernels.factor.diagnostics import Fault
from jsparse._kernels.pivoting.hermitian import hermitian_part
from jsparse._kernels.runtime.poison import guard
from jsparse._kernels.runtime.tangents import with_derivative_of
from jsparse.linalg._direct.pivoted import Determinant, Pivoted, as_decomposition
from jsparse.linalg._operator import Operator


@jax.tree_util.register_dataclass
class LDL(Pivoted):
    """`A = L D L^H`, up to the order and scales of the unknowns. `D` has blocks of 1 x 1 and 2 x 2."""

    kind = "ldl"
    hermitian = True

    def for_derivatives(self, b: jax.Array) -> tuple[Operator, Self]:
        return self.A.hermitian_part(), self

    def _varying_values(self, A: SparseArray) -> jax.Array:
        # A change in an entry with no mirror image would leave the pattern, so it has no derivative.
        mean = hermitian_part(A._kernel_pattern, A.values, unpaired=jnp.nan)
        return with_derivative_of(A.values, guard(mean, self.factors.ok))

    def slogdet(self) -> Determinant:
        sign, logabsdet = super().slogdet()
        return jnp.sign(sign.real).astype(sign.dtype), logabsdet

    def inverse_at_slots(self) -> jax.Array:
        """The inverse's entries on the pattern of `A`."""
        return self.transposed_inverse().conj()

    def inertia(self) -> jax.Array:
        """The counts of positive, negative and zero eigenvalues, or -1 for each if they are not known."""
        header = as_decomposition(self.factors).header
        positive, negative = jnp.asarray(header.positive), jnp.asarray(header.negative)
        is_known = (self.factors.ok | (self.factors.fault == Fault.SINGULAR)) & (positive >= 0)
        counts = jnp.stack([positive, negative, self.plan.tree.n - positive - negative])
        return jnp.where(is_known, counts, -1)
