"""A few eigenpairs of any square matrix, and whether each can be trusted."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.vectors.arnoldi import Arnoldi
from jsparse._kernels.vectors.dense import dot, length
from jsparse._kernels.vectors.schur import eigenvectors
from jsparse.linalg._eigen import ritz, simple_derivatives
from jsparse.linalg._eigen.derivatives import Pairs
from jsparse.linalg._eigen.problem import Found, Outcome, Problem, Shot, product_of
from jsparse.linalg._operator import Operator, complexified, gain_of

_FIRST_ORDER = 0.01  # The largest relative error that a bound of first order can vouch for.
_SHARP = 1e-5  # The largest relative error of a sensitive eigenvalue, at any `tol`.


class _Estimates(NamedTuple):
    """For the operator that was iterated."""

    values: jax.Array
    V: jax.Array
    conditions: jax.Array
    converged: jax.Array
    spectrum: jax.Array  # Rough values for some further eigenvalues too.


@dataclasses.dataclass(frozen=True)
class UnsymmetricProblem(Problem):
    """Its eigenpairs are complex, with vectors of length 1."""

    hermitian: ClassVar[bool] = False

    def _estimates(self, steps: list[Operator], noise: ArrayLike = 0) -> _Estimates:
        """For the product of `steps`. If that is an inverse, `noise` is the error in what it inverts."""
        operator, n = product_of(steps), len(self.start)
        gain = gain_of(operator)
        unit = operator.divided_by(gain)
        if self._is_small():
            matrix = unit(jnp.eye(n, dtype=self.start.dtype))
            eps = jnp.asarray(self.eps, gain.dtype)
            spectrum, right, left = eigenvectors(matrix, jnp.int32(n), eps, self.which, n)
            values, V, conditions = spectrum[: self.k], right[:, : self.k], length(left)[: self.k]
            converged = jnp.bool_(True)
        else:
            method = Arnoldi(
                unit, lambda x: x, self.start, self.k, self.which, self.tol, noise * gain
            )
            values, V, conditions, converged, spectrum = method.run(self.budget)
        factor = gain.astype(values.dtype)
        return _Estimates(factor * values, V, conditions, converged, factor * spectrum)

    def _pairs(self, w: jax.Array, V: jax.Array) -> ritz.Pairs:
        A, M = complexified(self.A), complexified(self.M)
        weighted = M.times(V) * w[None]
        terms = ritz.sizes_of_terms(A, V, weighted, self.least_gain)
        return ritz.Pairs(w, V, A.precise_times(V) - weighted, terms)

    def _errors(self, pairs: ritz.Pairs, inverse: Operator, conditions: jax.Array) -> Pairs:
        """Bounds for the eigenvalues, and the part of `inverse` times the residuals that is outside `V`.

        The bounds are of first order, and in the unit of that product. A part along another of the
        eigenvectors does not move an eigenvalue, however large it is.
        """
        errors = complexified(inverse).times(pairs.residuals)
        basis, triangle = jnp.linalg.qr(pairs.V)
        shares = dot(basis.conj().T, errors)
        along_own = jnp.diagonal(jax.scipy.linalg.solve_triangular(triangle, shares))
        outside = errors - dot(basis, shares)
        return abs(along_own) + conditions * length(outside), outside

    def _verdict(
        self, pairs: ritz.Pairs, found: _Estimates, bounds: jax.Array, is_resolved: jax.Array
    ) -> Found:
        # Rounding can put eigenvalues where a strongly non-normal matrix has none. The bound of such a
        # one is only about its distance from the next, so a sensitive eigenvalue must be far sharper.
        is_insensitive = found.conditions <= self.eps ** (-1 / 3)
        is_sharp = bounds <= jnp.clip(10 * self.tol, min(self.eps**0.5, _SHARP), _SHARP) * abs(
            pairs.w
        )
        w, V, outcome = self._judged(pairs, found.converged, is_resolved.all())
        is_sensitive = found.converged & jnp.isfinite(w).all() & ~(is_insensitive | is_sharp).all()
        return Found(w, V, jnp.where(is_sensitive, np.int32(Outcome.SENSITIVE), outcome))

    def at_the_ends(self) -> Found:
        inverse = self._inverse_of_mass()
        found = self._estimates([self.A, inverse])
        pairs = self._pairs(found.values, found.V)
        bounds, _ = self._errors(pairs, inverse, found.conditions)
        return self._verdict(pairs, found, bounds, self._are_above_rounding(pairs.w))

    def _by_inverting(self, sigma: jax.Array, offset: jax.Array) -> Shot:
        inverse, offset = self._regular_inverse(sigma, offset)
        found = self._estimates([self.M, inverse], noise=32 * self.eps * self.scale)
        shift = (sigma - offset.astype(sigma.dtype)).astype(found.values.dtype)
        w, V = shift + 1 / found.values, found.V
        if not jnp.iscomplexobj(self.start):  # The upper one of a pair is still to come first.
            w, V = w.conj(), V.conj()
        relative, outside = self._errors(self._pairs(w, V), inverse, found.conditions)
        bounds = relative / abs(found.values)
        # That is one more step with the inverse, which clears out the parts along huge eigenvalues.
        V -= outside
        pairs = self._pairs(w, V / length(V)[None].astype(V.dtype))
        # An eigenvalue moves that much further with the rounding of the entries.
        reach = found.conditions / length(complexified(self.M).times(V))
        rounded = pairs._replace(terms=pairs.terms * reach[None])
        meets_tol = relative <= 100 * self.tol
        is_resolved = meets_tol | ritz.are_resolved(rounded, bounds, shift + 1 / found.spectrum)
        # A non-normal matrix can be singular to rounding at a shift far from any eigenvalue.
        valid_bounds = jnp.where(relative <= _FIRST_ORDER, bounds, jnp.inf)
        return self._verdict(pairs, found, valid_bounds, is_resolved), offset

    def with_derivatives(
        self,
        pencil: tuple[Operator, Operator],
        pairs: Pairs,
        shift: tuple[jax.Array, jax.Array] | None,
    ) -> Pairs:
        if shift is None:
            inverse, below = self._inverse_of_mass(), None
        else:
            sigma, offset = shift
            inverse, below = self.inverse_below(sigma, offset), sigma - offset.astype(sigma.dtype)
        aids = simple_derivatives.Aids(self.scale, self.tol, complexified(inverse), below)
        A, M = map(complexified, pencil)
        return simple_derivatives.eigenpairs(A, M, pairs, aids)
