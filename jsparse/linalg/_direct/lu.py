"""LU on the pivots of a plan, which is checked, and pivots afresh where those are unsound."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.factor.diagnostics import ROUNDING_ALONE, Factored, sound_error
from jsparse._kernels.factor.multifrontal import Factor
from jsparse._kernels.factor.repivot import Repivot, Wanted
from jsparse._kernels.factor.sweep import Sweep
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import masked, scatter, take
from jsparse._kernels.runtime.tangents import with_tangent
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg._arguments import widened, working_dtype
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.solver import Factors, Fault, Planned, first_fault
from jsparse.linalg._direct.superlu import OnHost
from jsparse.linalg._operator import Operator
from jsparse.linalg._solve import Options, Solver

Determinant = tuple[jax.Array, jax.Array]


def _repivot(
    wanted: Wanted, needed: jax.Array, A: SparseArray, plan: Plan, b: jax.Array | None = None
) -> jax.Array:
    """What is `wanted`, from a factorisation with fresh pivots that runs only if `needed`."""
    b = jnp.zeros((plan.tree.n, 0), A.dtype) if b is None else b
    values = jax.lax.stop_gradient(A.values).astype(b.dtype)
    return Repivot(wanted)(needed, A._kernel_pattern, values, plan.row_order, plan.column_order, b)


def _substitute(plan: Plan, panels: jax.Array, b: jax.Array, transposed: bool) -> jax.Array:
    rows, columns, first, second = plan.row_order, plan.column_order, 0, 1
    if transposed:
        rows, columns, first, second = columns, rows, second, first
    y = Sweep(first, False)(plan.tree, panels, take(b, rows))
    x = Sweep(second, True)(plan.tree, panels, y)
    return scatter(jnp.zeros_like(x), columns, x, unique_indices=True)


def _solve_afresh(
    needed: jax.Array, A: SparseArray, plan: Plan, b: jax.Array, transposed: bool
) -> jax.Array:
    wanted = Wanted.TRANSPOSED_SOLUTION if transposed else Wanted.SOLUTION
    return _repivot(wanted, needed, A, plan, b)


def _to_judge(A: SparseArray, solve: Callable[[jax.Array, bool], jax.Array]) -> Factored[jax.Array]:
    return Factored(
        len(A),
        A._clean_values(),
        A._coords,
        times=lambda values, x: times_dense(A, x, values=values),
        solve=lambda b, transposed: solve(b[:, None], transposed)[:, 0],
    )


@batched_jit
def _factor(A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
    A, plan = vary_together(jax.lax.stop_gradient(A), plan)
    A = A._replace(values=A.values.astype(working_dtype(A.dtype)))
    panels = Factor()(plan.tree, plan._entries(A))
    pivots = take(panels[1], plan.tree.diagonal)
    sign = jnp.sign(plan.sign.astype(A.dtype) * jnp.sign(pivots).prod())
    logabsdet = jnp.log(abs(pivots)).sum()
    checks = {Fault.FAILED_ARRAY: A._ok() & jnp.isfinite(A._clean_values()).all()}
    if not plan.tree.n:
        return Factors(panels, first_fault(A, plan, checks), logabsdet, sign, logabsdet)

    by_plan = _to_judge(A, partial(_substitute, plan, panels))
    found = by_plan.probe()
    condition, is_singular = by_plan.judge(found.condition, lambda: found, given)
    # Factors that have lost every digit could make a singular matrix look regular.
    eps = jnp.finfo(A.dtype).eps
    has_digits = condition * jnp.where(found.error > ROUNDING_ALONE * eps, found.error, eps) < 0.1
    is_sound = has_digits & (found.error**2 <= sound_error(A.dtype))

    needed = ~is_sound & (first_fault(A, plan, checks) == Fault.NONE)
    summary = _repivot(Wanted.SUMMARY, needed, A, plan)
    afresh = _to_judge(A, partial(_solve_afresh, needed, A, plan))
    _, is_singular_afresh = afresh.judge(summary[2].real, afresh.probe, given)
    checks[Fault.SINGULAR] = ~jnp.where(is_sound, is_singular, is_singular_afresh)
    return Factors(
        panels,
        first_fault(A, plan, checks),
        error=jnp.where(is_sound, found.error, jnp.inf),
        sign=jnp.where(is_sound, sign, summary[0]),
        logabsdet=jnp.where(is_sound, logabsdet, summary[1].real),
    )


@jax.tree_util.register_dataclass
class LU(Planned):
    """`A = L U`, up to the orders of the rows and columns."""

    kind = "lu"
    hermitian = False
    factor = staticmethod(_factor)

    @classmethod
    def set_up(cls, op: str, A: Operator, options: Options) -> Solver:
        if options.plan is None:  # The pattern may be traced.
            return OnHost(cls.as_whole(op, A, options), options.rtol, options.given)
        return super().set_up(op, A, options)

    def substitute(self, b: jax.Array, transposed: bool) -> jax.Array:
        x = _substitute(self.plan, self.factors.panels.astype(b.dtype), b, transposed)
        needed = self.factors.ok & jnp.isinf(jnp.asarray(self.factors.error))
        return jnp.where(needed, _solve_afresh(needed, self.A.entries, self.plan, b, transposed), x)

    def slogdet(self) -> Determinant:
        factors = jax.lax.stop_gradient(self.factors)
        A = widened(self.A.entries, factors.panels.dtype)
        # Pivots that refinement makes up for in a solve would spoil a determinant.
        is_rough = factors.error_to_refine > sound_error(A.dtype)
        sign, logabsdet, _ = _repivot(Wanted.SUMMARY, is_rough, A, self.plan)
        sign = jnp.where(is_rough, sign, jnp.asarray(factors.sign))
        logabsdet = jnp.where(is_rough, logabsdet.real, jnp.asarray(factors.logabsdet))

        def compute(A: SparseArray) -> Determinant:
            return with_tangent(_determinant_tangents, (sign, logabsdet), A, self.plan, factors)

        return nan_unless(factors.ok | (factors.fault == Fault.SINGULAR), compute, A)


_Inputs = tuple[SparseArray, Plan, Factors]


def _determinant_tangents(
    determinant: Determinant, inputs: _Inputs, tangents: _Inputs
) -> Determinant:
    """The logarithm's derivative in each slot is the transposed inverse's entry there."""
    A, plan, factors = inputs
    is_sound = jnp.asarray(factors.error) <= sound_error(A.dtype)
    planned = plan._at_slots(plan._selected_inverse(factors.panels)[::-1], A.capacity)
    afresh = _repivot(Wanted.GRADIENT, factors.ok & ~is_sound, A, plan)
    inverse = poison(jnp.where(is_sound, planned, afresh), factors.ok)
    inverse = with_tangent(_refuse_derivative, inverse, A.values)
    change = (inverse * masked(A._mask(), tangents[0].values)).sum()
    sign, _ = determinant
    turn = sign * (change - change.real.astype(sign.dtype))
    return turn if jnp.iscomplexobj(sign) else jnp.zeros_like(sign), change.real


def _refuse_derivative(*_: object) -> NoReturn:
    raise NotImplementedError(
        "slogdet has only a first derivative with method='lu'. Use method='cholesky'."
    )
