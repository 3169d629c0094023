"""What LU and LDL^H share: their kernels pivot, check and refine by themselves."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.factor.diagnostics import Fault
from jsparse._kernels.factor.pivots import Pivots
from jsparse._kernels.pivoting.factors import Decomposition, room_for
from jsparse._kernels.pivoting.kernels import Backsolve, Decompose, SelectInverse, Solved, System
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.pytrees import static
from jsparse._kernels.runtime.segments import masked
from jsparse._kernels.runtime.tangents import with_tangent
from jsparse.linalg._arguments import widened, working_dtype
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.solver import Direct, Factors, Planned
from jsparse.linalg._operator import Whole
from jsparse.linalg._solve import Attempt

Determinant = tuple[jax.Array, jax.Array]


def _system(A: SparseArray, pivots: Pivots | None, needed: jax.Array) -> System:
    values = A.values.astype(working_dtype(A.dtype))
    return System(A._kernel_pattern, values, pivots, needed)


@batched_jit
def decompose(
    A: SparseArray, plan: Plan | None, *, hermitian: bool, given: np.dtype, room: int | None
) -> Factors:
    """The factors of a CSR matrix, in so many words, or on static pivots for a `room` of None."""
    A, plan = vary_together(jax.lax.stop_gradient(A), plan)
    checks = {Fault.FAILED_ARRAY: A._ok()}
    if plan is not None:
        checks[Fault.OFF_PATTERN] = plan._fits(A)
    fault = Fault.first(checks)
    system = _system(A, plan and plan._pivots, fault == Fault.NONE)
    found = Decompose(hermitian, given, room)(system)
    return Factors(*found._replace(fault=jnp.where(system.needed, found.fault, fault)))


def as_decomposition(factors: Factors) -> Decomposition:
    return Decomposition(*jax.tree.leaves(factors))


def _as_attempt(solver: Direct, solved: Solved) -> Attempt:
    """What `solver.check` would give, from the error that the kernel has measured already."""
    error = solved.error[0] / solver.tolerance(solved.x.dtype)
    return Attempt(solved.x, solved.residual, jnp.where(error >= 0, error, jnp.inf))


@dataclasses.dataclass(frozen=True, eq=False)
class Pivoted(Planned):
    """A factorisation that starts from the pivots of a plan. Derivatives of any order come from the inverse."""

    hermitian: ClassVar[bool]

    @classmethod
    def factor(cls, A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
        tree, dtype = plan.tree, working_dtype(A.dtype)
        room = room_for(tree.n, tree.size, tree.rows.shape[-1], dtype, hermitian=cls.hermitian)
        return decompose(A, plan, hermitian=cls.hermitian, given=given, room=room)

    def apply(self, b: jax.Array, transposed: bool) -> Attempt:
        system = _system(widened(self.A.entries, b.dtype), self.plan._pivots, self.factors.ok)
        kernel = Backsolve(self.hermitian, None, transposed)
        return _as_attempt(self, kernel(system, as_decomposition(self.factors), b))

    def _varying_values(self, A: SparseArray) -> jax.Array:
        """The values of `A`, with the derivatives that the inverse is to follow."""
        return A.values

    def transposed_inverse(self) -> jax.Array:
        """For each entry `(i, j)` of `A`, entry `(j, i)` of its inverse."""
        A = widened(self.A.entries, self.A.dtype)
        factors = as_decomposition(jax.lax.stop_gradient(self.factors))
        system = System(
            A._kernel_pattern, self._varying_values(A), self.plan._pivots, self.factors.ok
        )
        return poison(SelectInverse(self.hermitian, None)(system, factors, []), self.factors.ok)

    def slogdet(self) -> Determinant:
        factors = self.factors
        determinant = jnp.asarray(factors.sign), jnp.asarray(factors.logabsdet)

        def compute(A: SparseArray) -> Determinant:
            solver = dataclasses.replace(self, A=Whole(A))
            return with_tangent(_determinant_tangents, determinant, solver)

        A = widened(self.A.entries, determinant[0].dtype)
        return nan_unless(factors.ok | (factors.fault == Fault.SINGULAR), compute, A)


def _determinant_tangents(
    determinant: Determinant, inputs: tuple[Pivoted], tangents: tuple[Pivoted]
) -> Determinant:
    """The logarithm's derivative in each slot is the transposed inverse's entry there."""
    (solver,), (moved,) = inputs, tangents
    direction = masked(solver.A.entries._mask(), moved.A.entries.values)
    change = (solver.transposed_inverse() * direction).sum()
    sign, _ = determinant
    if solver.hermitian or not jnp.iscomplexobj(sign):
        return jnp.zeros_like(sign), change.real
    return sign * (change - change.real.astype(sign.dtype)), change.real


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Unplanned(Direct):
    """A factorisation that is analysed inside the program, so the pattern may be traced."""

    factors: Factors | None  # With none, each solve makes its own.
    given: np.dtype = static()
    hermitian: bool = static()

    @classmethod
    def of(
        cls,
        A: SparseArray,
        rtol: jax.typing.ArrayLike,
        given: np.dtype,
        room: int,
        *,
        hermitian: bool,
    ) -> "Unplanned":
        """For a CSR matrix. The factors are kept if they fit in `room` words."""
        factors = decompose(A, None, hermitian=hermitian, given=given, room=room) if room else None
        return cls(Whole(A), rtol, factors, given, hermitian)

    def apply(self, b: jax.Array, transposed: bool) -> Attempt:
        A, factors = self.A.entries, self.factors
        if factors is None:
            kernel = Backsolve(self.hermitian, self.given, transposed)
            return _as_attempt(self, kernel(_system(A, None, A._ok()), None, b))
        kernel = Backsolve(self.hermitian, None, transposed)
        return _as_attempt(self, kernel(_system(A, None, factors.ok), as_decomposition(factors), b))
