"""What the factorisations that follow a plan share."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.batching import Batchable, Batched
from jsparse._kernels.factor.sweep import Sweep
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.pytrees import exportable, static
from jsparse._kernels.runtime.segments import scatter, take
from jsparse.linalg._plan import Plan
from jsparse.linalg._system import SINGULAR, if_concrete, raise_unless, run_solver


class Fault(enum.IntEnum):
    NONE = 0
    FAILED_ARRAY = 1
    OFF_PATTERN = 2
    NOT_HERMITIAN = 3
    NOT_DEFINITE = 4
    SINGULAR = 5


_CAUSES = {
    Fault.OFF_PATTERN: "A is not on the plan's pattern. It must store just the entries that were "
    "analysed, zeros included, and so must each member of a batch",
    Fault.NOT_HERMITIAN: "A is not symmetric, or Hermitian, within rounding. Pass the whole matrix "
    "and not one triangle, or use method='lu'",
    Fault.NOT_DEFINITE: "A is not positive definite to the precision of its entries. Use "
    "method='lu', or float64 if A is only ill-conditioned",
    Fault.SINGULAR: SINGULAR,
}


def cause_of(faults: Any) -> str:
    return _CAUSES.get(Fault(int(to_numpy(faults).max())), "the solution overflows")


def first_fault(A: SparseArray, plan: Plan, checks: dict[Fault, jax.Array]) -> jax.Array:
    """The fault of the first check that is false."""
    checks = {Fault.FAILED_ARRAY: A._ok(), Fault.OFF_PATTERN: plan._fits(A), **checks}
    fault = jnp.int32(Fault.NONE)
    for kind, holds in reversed(checks.items()):
        fault = jnp.where(holds, fault, jnp.int32(kind))
    return fault


@exportable
@dataclasses.dataclass(frozen=True, eq=False)
class Factors(Batchable):
    """The part of a factorisation that is computed from the values."""

    panels: jax.Array
    fault: jax.Array
    # For LU: the backward error of the panels, infinite if they are of no use, and the determinant.
    error: Any = None
    sign: Any = None
    logabsdet: Any = None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.fault.shape

    @property
    def ok(self) -> jax.Array:
        return self.fault == Fault.NONE


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Planned:
    """A factorisation of `matrix`, through which its solutions are differentiated."""

    matrix: SparseArray  # As CSR.
    plan: Plan
    factors: Factors
    format: str = static()  # Of the matrix as it was given.

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the matrix, with its batch axes."""
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the matrix, or the default float for integers."""
        return jnp.result_type(self.matrix.dtype, 1.0)

    @property
    def ok(self) -> jax.Array:
        """False if the factorisation failed while it was traced. Its results are then NaN."""
        return self.factors.ok

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.matrix!r}, {self.plan!r})"

    def _check(self, op: str, tolerated: Fault = Fault.NONE) -> None:
        """Raise if it is known to have failed, other than by the `tolerated` fault."""
        if (known := if_concrete(self.factors.fault)) is not None:
            faults = to_numpy(known)
            faults = np.where(faults == tolerated, Fault.NONE, faults)
            raise_unless(op, faults == Fault.NONE, self.matrix, cause_of, faults)

    def _solve_with(self, solver: Callable[..., Any], b: Any, transpose: bool) -> jax.Array:
        transposed = bool(to_numpy(transpose))

        def solve(A: SparseArray, b: jax.Array) -> tuple[jax.Array, jax.Array]:
            x = solver(A, self.plan, self.factors, Batched(b, 2), transposed=transposed)
            return x, self.factors.fault

        return run_solver("solve", solve, self.matrix, b, cause_of)


def substitute(plan: Plan, panels: jax.Array, b: jax.Array, *, transposed: bool) -> jax.Array:
    """The solution for columns `b`, with no derivative."""
    if b.dtype != panels.dtype:
        return substitute(plan, panels.astype(b.dtype), b, transposed=transposed)
    rows, columns = plan.row_order, plan.column_order
    if transposed:
        rows, columns = columns, rows
    if len(panels) == 2:  # LU has a panel for each factor.
        first, second = (1, 0) if transposed else (0, 1)
        y = Sweep(first, False)(plan.tree, panels, take(b, rows))
        x = Sweep(second, True)(plan.tree, panels, y)
    else:
        y = Sweep(0, False)(plan.tree, panels, take(b.conj() if transposed else b, rows))
        x = Sweep(0, True)(plan.tree, panels, y.conj())
        x = x if transposed else x.conj()
    return scatter(jnp.zeros_like(x), columns, x, unique_indices=True)
