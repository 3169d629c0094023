"""The Cholesky factorisation."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse._core.arguments import as_ints, as_size
from jsparse._core.array import SparseArray
from jsparse._core.batching import Batched, batched_jit
from jsparse._core.convert import to_format
from jsparse._core.values import nan_unless
from jsparse._kernels.factor.multifrontal import Factor, Takahashi
from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.factor.sweep import Sweep
from jsparse._kernels.products.dense_product import BY_ROW, DenseProduct
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.pytrees import exportable
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse.linalg._linear import pseudorandom
from jsparse.linalg._plan import Plan
from jsparse.linalg._planned import Factors, Fault, Planned, first_fault, substitute
from jsparse.linalg._system import nan_unless_finite

_PROBES = 4


def _is_definite(tree: Supernodes, panels: jax.Array, scales: jax.Array) -> jax.Array:
    """Whether each pivot is positive by more than rounding the entries could account for.

    On random vectors of the size of `scales`, the root of the diagonal, the square of an unknown of
    the forward substitution estimates how many times the entries' rounding its pivot takes in.
    """
    eps = jnp.finfo(scales.dtype).eps
    pivots = take(panels[0], tree.diagonal).real
    probes = pseudorandom(tree.n, _PROBES, dtype=scales.dtype) * scales[:, None]
    unknowns = Sweep(0, False)(tree, panels, probes.astype(panels.dtype))
    growth = jnp.square(abs(unknowns)).mean(1)
    return ((pivots > 2 * eps**0.5 * scales) & (growth * eps < 0.02)).all()


@batched_jit
def factor(A: SparseArray, plan: Plan, *, given: Any) -> Factors:
    """`given` is the dtype that the entries were rounded to."""
    A, plan = vary_together(A, plan)
    tree, entries = plan.tree, plan._entries(A)
    lower = entries[0]
    asymmetry = lower - entries[1].conj()
    panels = Factor()(tree, (lower - asymmetry / 2)[None])

    lower, asymmetry, fixed = jax.lax.stop_gradient((lower, asymmetry, panels))
    on_diagonal = jnp.where(tree.entry_rows == tree.entry_columns, tree.entry_rows, -1)
    scales = scatter(jnp.zeros(tree.n, lower.real.dtype), on_diagonal, jnp.sqrt(abs(lower)))
    bounds = take(scales, tree.entry_rows) * take(scales, tree.entry_columns)
    sizes = jnp.maximum(bounds, abs(lower))
    rounding = float(jnp.finfo(jnp.result_type(given, 1.0)).eps) ** 0.75
    checks = {
        Fault.NOT_HERMITIAN: (abs(asymmetry) <= rounding * sizes).all(),
        Fault.NOT_DEFINITE: _is_definite(tree, fixed, scales),
    }
    return Factors(panels, first_fault(A, plan, checks))


@batched_jit
def solve(
    A: SparseArray, plan: Plan, factors: Factors, b: jax.Array, *, transposed: bool
) -> jax.Array:
    A, plan, factors, b = vary_together(A, plan, jax.lax.stop_gradient(factors), b)

    def hermitian_part_times(A: SparseArray, x: jax.Array) -> jax.Array:
        adjoint = times_dense(A, x.conj(), transposed=not transposed).conj()
        return (times_dense(A, x, transposed=transposed) + adjoint) / 2

    def solver(transposed: bool, _: Any, b: jax.Array) -> jax.Array:
        return nan_unless_finite(substitute(plan, factors.panels, b, transposed=transposed))

    def compute(A: SparseArray, b: jax.Array) -> jax.Array:
        solvers = (functools.partial(solver, flag) for flag in (transposed, not transposed))
        return jax.lax.custom_linear_solve(functools.partial(hermitian_part_times, A), b, *solvers)

    return nan_unless(factors.ok, compute, A, b)


@batched_jit
def _slogdet(plan: Plan, factors: Factors, *, dtype: Any) -> tuple[jax.Array, jax.Array]:
    # The reverse derivative of the factor is Takahashi's recurrence, which gives the selected inverse.
    pivots = take(factors.panels[0], plan.tree.diagonal).real
    logabsdet = nan_unless(factors.ok, lambda x: 2 * jnp.log(x).sum(), pivots)
    return poison(jnp.ones((), dtype), factors.ok), logabsdet.astype(jnp.finfo(dtype).dtype)


@batched_jit
def _selected_inverse(plan: Plan, factors: Factors, *, capacity: int, dtype: Any) -> jax.Array:
    def compute(panels: jax.Array) -> jax.Array:
        tree = plan.tree
        seed = tree.on_diagonal(1 / take(panels[0], tree.diagonal)[None])
        lower = take(Takahashi()(tree, seed, panels)[0], tree.places)
        return plan._at_slots(jnp.stack([lower, lower.conj()]), capacity).astype(dtype)

    return nan_unless(factors.ok, compute, factors.panels)


@batched_jit
def _correlate(plan: Plan, factors: Factors, noise: jax.Array) -> jax.Array:
    """Columns of covariance `A^-1`, from columns of white noise."""
    plan, factors, noise = vary_together(plan, factors, noise)

    def compute(panels: jax.Array) -> jax.Array:
        def product(x: jax.Array) -> jax.Array:
            return DenseProduct(BY_ROW)(plan.tree.transposed_pattern(), panels[0], x, True)

        def solver(transposed: bool, _: Any, b: jax.Array) -> jax.Array:
            return Sweep(0, transposed)(plan.tree, jax.lax.stop_gradient(panels), b)

        solvers = functools.partial(solver, True), functools.partial(solver, False)
        x = jax.lax.custom_linear_solve(product, take(noise, plan.row_order), *solvers)
        return scatter(jnp.zeros_like(x), plan.row_order, x.conj(), "add")

    return nan_unless(factors.ok, compute, factors.panels)


@exportable
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Cholesky(Planned):
    """`A = L L^H`, up to the order of the unknowns. Every method has derivatives of any order."""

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
        """The sign of the determinant, which is 1, and its logarithm."""
        return _slogdet(self.plan, self.factors, dtype=self.dtype)

    def selected_inverse(self) -> SparseArray:
        """The entries of `A`'s inverse where `A` stores one, in `A`'s format and capacity."""
        capacity = self.matrix.capacity
        values = _selected_inverse(self.plan, self.factors, capacity=capacity, dtype=self.dtype)
        return to_format(self.matrix.with_values(values), self.format)

    def sample(self, key: jax.Array, shape: Sequence[int] | int = ()) -> jax.Array:
        """Draw from the normal distribution `N(0, A^-1)`, which is circular if `A` is complex.

        Args:
          key: A JAX random key.
          shape: How many independent draws, as leading axes.

        Returns:
          An array of shape `(*shape, *batch, n)`, in `dtype`. It is NaN if `ok` is false.

        Raises:
          ValueError: A size in `shape` is negative.
        """
        shape = tuple(as_size("sample", "shape", n) for n in as_ints("sample", "shape", shape))
        draw_shape = self.shape[:-1]
        noise = jax.random.normal(key, (math.prod(shape), *draw_shape), self.factors.panels.dtype)
        columns = _correlate(self.plan, self.factors, Batched(jnp.moveaxis(noise, 0, -1), 2))
        return jnp.moveaxis(columns, -1, 0).reshape(shape + draw_shape).astype(self.dtype)
