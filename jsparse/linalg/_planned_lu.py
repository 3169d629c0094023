"""LU on the pivots of a plan, which is checked, and pivots afresh where those are unsound."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.factor.fronts import read
from jsparse._kernels.factor.multifrontal import Factor, Takahashi
from jsparse._kernels.factor.repivot import Repivot, Wanted
from jsparse._kernels.factor.singular import SINGULAR_CONDITION
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.segments import masked, take
from jsparse._kernels.runtime.tangents import with_tangent
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg._linear import pseudorandom
from jsparse.linalg._plan import Plan
from jsparse.linalg._planned import Factors, Fault, Planned, first_fault, substitute
from jsparse.linalg._system import nan_unless_finite, working_dtype

# A backward error of this many `eps` is rounding alone. Above it a solution is refined.
_ROUNDINGS = 16


def _sound_error(dtype: Any) -> float:
    """The largest backward error of a result. Factors with the root of it give that when refined."""
    return float(jnp.finfo(dtype).eps) ** (2 / 3)


def _repivot(wanted: Wanted, needed: Any, A: SparseArray, plan: Plan, b: Any = None) -> jax.Array:
    """What is `wanted`, from a factorisation with fresh pivots that runs only if `needed`."""
    b = jnp.zeros((plan.tree.n, 0), working_dtype(A.dtype)) if b is None else b
    orders = plan.row_order, plan.column_order
    return Repivot(wanted)(needed, A._kernel_pattern, A.values.astype(b.dtype), *orders, b)


def _backward_error(A: SparseArray, x: jax.Array, b: jax.Array, transposed: bool) -> jax.Array:
    """The worst residual relative to the terms of its row, with NaN as infinite."""
    residual = abs(b - times_dense(A, x, transposed=transposed))
    terms = times_dense(A, abs(x), transposed=transposed, values=abs(A.values)) + abs(b)
    # Terms near underflow have lost their precision already.
    floor = jnp.finfo(x.dtype).tiny / jnp.finfo(x.dtype).eps ** 2
    return jnp.where(jnp.isnan(residual), jnp.inf, residual / (terms + floor)).max(initial=0)


def _probe(A: SparseArray, plan: Plan, panels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The backward error of the factors and an estimate of the condition, as in `singular.probe`."""
    sizes = abs(A.values)
    weights = (3 + pseudorandom(plan.tree.n, 1, dtype=sizes.dtype)) / 4
    terms = times_dense(A, jnp.ones_like(weights), values=sizes)
    for _ in range(2):
        b = (terms * weights).astype(A.dtype)
        x = substitute(plan, panels, b, transposed=False)
        terms = times_dense(A, abs(x), values=sizes)
    return _backward_error(A, x, b, False), (terms / abs(b)).max(initial=0)


def _singular_condition(A: SparseArray, given: Any) -> jax.Array:
    """The condition from which `A` counts as singular. Entries with short mantissas were not rounded."""
    limits = jnp.finfo(jnp.result_type(given, 1.0))
    parts = masked(A._mask(), jnp.stack([A.values.real, A.values.imag], 1))
    short = jax.lax.reduce_precision(parts, jnp.finfo(parts.dtype).nexp, limits.nmant // 2)
    is_exact = (short == parts).all() | (not jnp.issubdtype(given, jnp.inexact))
    most = float(SINGULAR_CONDITION)
    return jnp.where(is_exact, most, min(0.25 / float(limits.eps), most))


@batched_jit
def factor(A: SparseArray, plan: Plan, *, given: Any) -> Factors:
    """`given` is the dtype that the entries were rounded to."""
    A, plan = vary_together(jax.lax.stop_gradient(A), plan)
    A = A._replace(values=A.values.astype(working_dtype(A.dtype)))
    panels = Factor()(plan.tree, plan._entries(A))
    pivots = take(panels[1], plan.tree.diagonal)
    sign = jnp.sign(plan.sign.astype(A.dtype) * jnp.sign(pivots).prod())
    error, condition = _probe(A, plan, panels)
    is_sound = (error**2 <= _sound_error(A.dtype)) & (condition * jnp.finfo(A.dtype).eps < 0.1)
    is_sound |= plan.tree.n == 0
    usable = first_fault(A, plan, {}) == Fault.NONE
    logabsdet = jnp.log(abs(pivots)).sum()
    planned = jnp.stack([sign, logabsdet.astype(A.dtype), condition.astype(A.dtype)])
    afresh = _repivot(Wanted.SUMMARY, usable & ~is_sound, A, plan)
    sign, logabsdet, condition = jnp.where(is_sound, planned, afresh)
    checks = {
        Fault.FAILED_ARRAY: A._ok() & jnp.isfinite(A._clean_values()).all(),
        Fault.SINGULAR: condition.real < _singular_condition(A, given),
    }
    error = jnp.where(is_sound, error, jnp.inf)
    return Factors(panels, first_fault(A, plan, checks), error, sign, logabsdet.real)


def _solve_checked(
    A: SparseArray, plan: Plan, factors: Factors, transposed: bool, _: Any, b: jax.Array
) -> jax.Array:
    """A refined solution, from fresh pivots if the plan's are unsound. It is NaN if inaccurate."""
    by_panels = functools.partial(substitute, plan, factors.panels, transposed=transposed)
    is_sound = jnp.isfinite(factors.error)
    eps = jnp.finfo(factors.panels.dtype).eps

    def refine(state: Any) -> Any:
        error, x = state
        residual = b - times_dense(A, x, transposed=transposed)
        return error * factors.error, x + by_panels(residual)

    def goes_on(state: Any) -> jax.Array:
        error, _ = state
        return is_sound & (error > _ROUNDINGS * eps)

    _, x = jax.lax.while_loop(goes_on, refine, (factors.error, by_panels(b)))
    wanted = Wanted.TRANSPOSED_SOLUTION if transposed else Wanted.SOLUTION
    x = jnp.where(is_sound, x, _repivot(wanted, factors.ok & ~is_sound, A, plan, b))
    # Each row's residual against that row's size times the solution's, as without a plan.
    ones = jnp.ones_like(abs(x[:, :1]))
    sizes = times_dense(A, ones, transposed=transposed, values=abs(A.values))
    largest = abs(x).max(0, keepdims=True, initial=0)
    residual = abs(b - times_dense(A, x, transposed=transposed))
    holds = residual <= _sound_error(factors.panels.dtype) * (sizes * largest + abs(b))
    # A derivative may underflow. `run_solver` refuses a solution that does.
    underflows = largest < jnp.finfo(x.dtype).tiny
    return nan_unless_finite(jnp.where(holds | underflows, x, jnp.nan))


@batched_jit
def solve(
    A: SparseArray, plan: Plan, factors: Factors, b: jax.Array, *, transposed: bool
) -> jax.Array:
    A, plan, factors, b = vary_together(A, plan, jax.lax.stop_gradient(factors), b)
    solver = functools.partial(_solve_checked, jax.lax.stop_gradient(A), plan, factors)

    def compute(A: SparseArray, b: jax.Array) -> jax.Array:
        product = functools.partial(times_dense, A, transposed=transposed)
        solvers = (functools.partial(solver, flag) for flag in (transposed, not transposed))
        return jax.lax.custom_linear_solve(product, b, *solvers)

    return nan_unless(factors.ok, compute, A, b)


def _transposed_inverse(A: SparseArray, plan: Plan, factors: Factors) -> jax.Array:
    """The derivative of the determinant's logarithm with respect to each slot."""
    tree, panels = plan.tree, factors.panels
    is_sound = factors.error <= _sound_error(panels.dtype)
    seeds = tree.on_diagonal(1 / read(panels, tree.diagonal)[::-1])
    entries = read(Takahashi()(tree, seeds, panels), tree.places)
    afresh = _repivot(Wanted.GRADIENT, factors.ok & ~is_sound, jax.lax.stop_gradient(A), plan)
    planned = plan._at_slots(entries[::-1], A.capacity)
    inverse = poison(jnp.where(is_sound, planned, afresh), factors.ok)
    return with_tangent(_refuse_derivative, inverse, A.values)


def _refuse_derivative(*_: object) -> jax.Array:
    raise NotImplementedError(
        "slogdet has only a first derivative with method='lu'. Use method='cholesky'."
    )


def _determinant(A: SparseArray, plan: Plan, factors: Factors) -> tuple[jax.Array, jax.Array]:
    # Pivots that refinement makes up for in a solve would spoil a determinant.
    is_rough = jnp.isfinite(factors.error) & (factors.error > _sound_error(A.dtype))
    sign, logabsdet, _ = _repivot(
        Wanted.SUMMARY, factors.ok & is_rough, jax.lax.stop_gradient(A), plan
    )
    sign = jnp.where(is_rough, sign, factors.sign)
    logabsdet = jnp.where(is_rough, logabsdet.real, factors.logabsdet)
    return with_tangent(_determinant_tangents, (sign, logabsdet), A, plan, factors)


def _determinant_tangents(
    determinant: tuple[jax.Array, jax.Array], inputs: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    sign, _ = determinant
    A, dA = inputs[0], tangents[0]
    change = (_transposed_inverse(*inputs) * masked(A._mask(), dA.values)).sum()
    if jnp.iscomplexobj(sign):
        turn = sign * (change - change.real.astype(sign.dtype))
    else:
        turn = jnp.zeros_like(sign)
    return turn, change.real


@batched_jit
def _slogdet(A: SparseArray, plan: Plan, factors: Factors) -> tuple[jax.Array, jax.Array]:
    dtype = jnp.result_type(A.dtype, 1.0)
    A = A._replace(values=A.values.astype(factors.panels.dtype))
    A, plan, factors = vary_together(A, plan, jax.lax.stop_gradient(factors))
    ok = factors.ok | (factors.fault == Fault.SINGULAR)
    sign, logabsdet = nan_unless(ok, lambda A: _determinant(A, plan, factors), A)
    return sign.astype(dtype), logabsdet.astype(jnp.finfo(dtype).dtype)


@exportable
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PlannedLU(Planned):
    """`A = L U`, up to the orders of the rows and columns."""

    def solve(self, b: Any, *, transpose: bool = False) -> jax.Array:
        """Solve `A x = b` with these factors. It is differentiable in `b` and in the values of `A`.

        Args:
          b: A vector, or a matrix with a right-hand side in each column.
          transpose: Solve `A.T x = b` instead.

        Returns:
          `x`, of the shape of `b` with the batch axes of both, in their common float dtype.

        Raises:
          ValueError: `b` has the wrong number of rows.
          numpy.linalg.LinAlgError: The arguments are concrete, and the factorisation has failed, `b`
            is not finite or `x` does not fit its dtype. If they are traced, `x` is NaN.
        """
        return self._solve_with(solve, b, transpose)

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        """The sign of the determinant and the logarithm of its size, with a first derivative."""
        return _slogdet(self.matrix, self.plan, self.factors)
