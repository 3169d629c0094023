"""The Cholesky factorisation."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core.array import SparseArray
from jsparse._core.batching import batched_jit
from jsparse._core.values import nan_unless
from jsparse._kernels.factor.diagnostics import Fault, is_hermitian
from jsparse._kernels.factor.multifrontal import Factor
from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.factor.sweep import Sweep
from jsparse._kernels.products.dense_product import BY_ROW, DenseProduct
from jsparse._kernels.runtime.jax_compat import vary_together
from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.vectors.dense import pseudorandom
from jsparse.linalg._arguments import working_dtype
from jsparse.linalg._direct.plan import Plan
from jsparse.linalg._direct.solver import Factors, Planned, first_fault
from jsparse.linalg._operator import Operator
from jsparse.linalg._solve import Attempt, invert

_PROBES = 4
_PASSES = 4  # The most substitutions for one solution.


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
def _factor(A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
    A, plan = vary_together(A, plan)
    tree, entries = plan.tree, plan._pivots.entries(A.values).astype(working_dtype(A.dtype))
    lower = entries[0]
    asymmetry = lower - entries[1].conj()
    panels = Factor()(tree, (lower - asymmetry / 2)[None])

    lower, asymmetry, fixed = jax.lax.stop_gradient((lower, asymmetry, panels))
    on_diagonal = jnp.where(tree.entry_rows == tree.entry_columns, tree.entry_rows, -1)
    scales = scatter(jnp.zeros(tree.n, lower.real.dtype), on_diagonal, jnp.sqrt(abs(lower)))
    bounds = take(scales, tree.entry_rows) * take(scales, tree.entry_columns)
    checks = {
        Fault.NOT_HERMITIAN: is_hermitian(lower, asymmetry, bounds, given),
        Fault.NOT_DEFINITE: _is_definite(tree, fixed, scales),
    }
    return Factors(panels, first_fault(A, plan, checks))


@jax.tree_util.register_dataclass
class Cholesky(Planned):
    """`A = L L^H`, up to the order of the unknowns. The factor has derivatives of any order."""

    kind = "cholesky"

    @classmethod
    def factor(cls, A: SparseArray, plan: Plan, *, given: np.dtype) -> Factors:
        return _factor(A, plan, given=given)

    def for_derivatives(self, b: jax.Array) -> tuple[Operator, Self]:
        return self.A.hermitian_part(), self

    def apply(self, b: jax.Array, transposed: bool) -> Attempt:
        """Substitution, and iterative refinement if the check calls for it."""

        def refine(_: jax.Array, old: Attempt) -> Attempt:
            x = old.x + self._substitute(old.residual, transposed)
            return self.check(b, x, b - self.A.times(x, transposed), transposed)

        def goes_on(passes: jax.Array, now: Attempt) -> jax.Array:
            is_refused = ((now.error > 1) & jnp.isfinite(now.error)).any()
            return self.factors.ok & (passes < _PASSES) & (is_refused | (passes == 0))

        # It stays NaN if the factorisation has failed.
        x = poison(jnp.zeros_like(b), self.factors.ok)
        start = Attempt(x, b + x, jnp.full(b.shape[1], jnp.inf, b.real.dtype))
        return counted_loop(goes_on, refine, start, b)[1]

    def _substitute(self, b: jax.Array, transposed: bool) -> jax.Array:
        if transposed:
            return self._substitute(b.conj(), False).conj()
        tree, order = self.plan.tree, self.plan.row_order
        panels = self.factors.panels.astype(b.dtype)
        y = Sweep(0, False)(tree, panels, take(b, order))
        x = Sweep(0, True)(tree, panels, y.conj()).conj()
        return scatter(jnp.zeros_like(x), order, x, unique_indices=True)

    def slogdet(self) -> tuple[jax.Array, jax.Array]:
        # The factor's reverse derivative is Takahashi's recurrence, which gives the selected inverse.
        pivots, ok = take(self.factors.panels[0], self.plan.tree.diagonal), self.factors.ok
        logabsdet = nan_unless(ok, lambda x: 2 * jnp.log(x).sum(), pivots.real)
        return poison(jnp.ones((), pivots.dtype), ok), logabsdet

    def inverse_at_slots(self) -> jax.Array:
        """The inverse's entries on the pattern of `A`."""

        def compute(panels: jax.Array) -> jax.Array:
            (lower,) = self.plan._pivots.selected_inverse(panels)
            return self.plan._pivots.at_slots(
                jnp.stack([lower, lower.conj()]), self.A.entries.capacity
            )

        return nan_unless(self.factors.ok, compute, self.factors.panels)

    def correlate(self, noise: jax.Array) -> jax.Array:
        """Columns of covariance `A^-1`, from columns of white noise."""
        tree, order = self.plan.tree, self.plan.row_order

        def compute(panels: jax.Array) -> jax.Array:
            def product(x: jax.Array) -> jax.Array:
                return DenseProduct(BY_ROW)(tree.transposed_pattern(), panels[0], x, True)

            fixed, rhs = jax.lax.stop_gradient(panels), take(noise, order)
            x = invert(product, rhs, lambda b, flip: Sweep(0, not flip)(tree, fixed, b))
            return scatter(jnp.zeros_like(x), order, x.conj(), "add")

        return nan_unless(self.factors.ok, compute, self.factors.panels)
