"""Stewart's Krylov-Schur method: thick restarts for any operator, in real arithmetic for a real one.

An eigenvalue that stands apart can converge before a more wanted one has shown itself. So a round watches
not only for copies of the kept eigenvalues, but for any at points along the edge of the wanted region.

A small residual says little of an eigenvalue unless its left eigenvector is short too. A round that looks
for further copies also measures that. The left eigenvector's parts along the rows obey the recurrence of
a copy's. They stay bounded while a copy's would grow, which fixes its part along the round's random start.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime.loops import while_loop
from jsparse._kernels.vectors.basis import MixRows
from jsparse._kernels.vectors.dense import dot, length
from jsparse._kernels.vectors.restarts import Krylov, ThickRestart, basis_size
from jsparse._kernels.vectors.schur import (
    Eigenvectors,
    OrderedSchur,
    Schur,
    eigenvectors,
    level_with,
    merit,
)


class _Left(NamedTuple):
    """What is known of the left eigenvector of each kept eigenvalue, whose product with the right one is 1."""

    parts: jax.Array  # Along each row, as if it had none along the random start.
    kept_length: jax.Array  # Along the rows that the round began with.
    peak: jax.Array  # The largest part of a copy so far.
    along_start: jax.Array  # Its size, as found at that peak.


class _Ritz(NamedTuple):
    schur: Schur
    converged: jax.Array
    changed: jax.Array


@dataclasses.dataclass(frozen=True)
class Arnoldi(ThickRestart[_Ritz]):
    """For an `operator` of size near 1. The basis is orthonormal, so `mass` is the identity."""

    @property
    def _complex(self) -> np.dtype:
        return np.result_type(self.start.dtype, np.complex64)

    def _merit(self, values: jax.Array) -> jax.Array:
        return merit(values, self.which, not jnp.iscomplexobj(self.start))

    def _with_row(self, now: Krylov, new: Krylov, shares: jax.Array) -> Krylov:
        old: _Left = now.extra
        part = self._next_part(now, old.parts, shares)
        copy = abs(self._next_part(now, now.copies[:, : self.k], shares))
        is_peak = ~now.needs_vector & ~now.ruled_out[: self.k] & (copy > old.peak * new.coupling)
        left = old._replace(
            parts=old.parts.at[new.size].set(
                jnp.where(now.needs_vector, 0, part / new.coupling.astype(part.dtype))
            ),
            peak=jnp.where(is_peak, copy / new.coupling, old.peak),
            along_start=jnp.where(is_peak, abs(part) / copy, old.along_start),
        )
        return new._replace(extra=left)

    def _ritz(self, now: Krylov) -> _Ritz:
        schur = Schur(*OrderedSchur(self.which, self.k, self._thick)(now.projection.T))
        wanted, kept = schur.ends[0], now.kept[: self.k]
        places = jnp.arange(len(schur.values), dtype=wanted.dtype)
        sizes = abs(schur.values)
        rounding = 4 * jnp.finfo(sizes.dtype).eps * sizes.max()
        is_open = ~(
            abs(schur.vectors[-1]) * now.coupling <= jnp.maximum(self.tol * sizes, rounding)
        )
        merits = jnp.where(places < wanted, self._merit(schur.values), -jnp.inf)
        merits = jax.lax.top_k(merits, self.k)[0]
        ties = 2 * self.tol * abs(kept) + 32 * rounding + self.blur * abs(kept) ** 2
        return _Ritz(
            schur,
            converged=~(is_open & (places < wanted)).any() & (wanted > 0),
            changed=~(abs(merits - self._merit(kept)) <= ties).all(),
        )

    def _eigenvectors(self, schur: Schur, size: jax.Array) -> Eigenvectors:
        tol = jnp.asarray(self.tol, self.start.real.dtype)
        return eigenvectors(schur.triangle, size, tol, self.which, self.k)

    def _begin_round(self, schur: Schur) -> tuple[jax.Array, jax.Array, _Left]:
        """The values to watch for, the kept ones first, their copies, and the left eigenvectors."""
        values, _, left = self._eigenvectors(schur, schur.ends[0])
        parts, zeros = jnp.pad(left, [(0, 1), (0, 0)]), jnp.zeros(self.k, values.real.dtype)
        edge = level_with(schur.values, values[-1], self.which, not jnp.iscomplexobj(self.start))
        watched = jnp.concatenate([values, edge])
        return (
            watched,
            jnp.zeros((len(parts), len(watched)), parts.dtype),
            _Left(parts, length(parts), zeros, zeros),
        )

    def _restart(self, now: Krylov, ritz: _Ritz) -> Krylov:
        schur, full = ritz.schur, len(now.projection)
        new_round = ritz.converged & ritz.changed
        size = jnp.where(new_round, schur.ends[0], schur.ends[1])
        is_kept = jnp.arange(full, dtype=size.dtype) < size
        # The row that is to be multiplied next comes after the Schur vectors.
        mixing = jnp.pad(schur.vectors.T[: self._thick + 2], [(0, 0), (0, 1)])
        mixing = mixing.at[size].set(jnp.eye(full + 1, dtype=mixing.dtype)[-1])
        couplings = jnp.where(new_round, 0, now.coupling).astype(mixing.dtype) * schur.vectors[-1]
        H = jnp.where(is_kept[:, None], schur.triangle, 0).at[size].set(couplings)

        def go_on() -> tuple[jax.Array, jax.Array, _Left]:
            copies, parts = (MixRows()(mixing, x) for x in (now.copies, now.extra.parts))
            return now.kept, copies, now.extra._replace(parts=parts)

        kept, copies, left = jax.lax.cond(new_round, lambda: self._begin_round(schur), go_on)
        return now._replace(
            basis=MixRows()(mixing, now.basis),
            projection=jnp.where(is_kept[:, None], H.T, 0),
            size=size,
            coupling=jnp.where(size > 0, now.coupling, jnp.nan),  # LAPACK may have failed.
            needs_vector=now.needs_vector | new_round,
            kept=kept,
            copies=copies,
            ruled_out=now.ruled_out & ~new_round,
            extra=left,
        )

    def _expand(self, now: Krylov, ritz: _Ritz) -> tuple[Krylov, _Ritz]:
        """A test is costly, so there is one only when the basis is full."""
        now = while_loop(self._has_room, self._step, now, self.start)
        return now, self._ritz(now)

    def run(self, restarts: jax.Array) -> tuple[jax.Array, ...]:
        """The eigenvalues, their vectors and condition numbers, whether they were found, and all Ritz values."""
        start = self._empty(self.start.dtype, self._complex, self.k + basis_size(self.k))
        zeros, no = jnp.zeros(self.k, self.start.real.dtype), jnp.bool_(False)
        start = start._replace(extra=_Left(start.copies[:, : self.k], zeros, zeros, zeros))
        square = start.projection
        schur = Schur(square, square, square[0].astype(self._complex), jnp.zeros(2, np.int32))
        end, ritz, is_found = self._iterate(start, _Ritz(schur, no, no), restarts)
        values, right, _ = self._eigenvectors(ritz.schur, ritz.schur.ends[0])
        rows = self.k + 1
        V = dot(end.basis[:rows].T.astype(right.dtype), right[:rows])
        conditions = jnp.hypot(
            end.extra.kept_length, len(self.start) ** 0.5 * end.extra.along_start
        )
        # The last round may have found a near twin of a kept eigenvalue, with which it is almost defective.
        among_others = self._eigenvectors(ritz.schur, ritz.schur.ends[1]).left
        conditions = jnp.maximum(conditions, length(among_others))
        return values, V, conditions, is_found, ritz.schur.values
