"""Thick restarts of a Krylov basis, which find repeated eigenvalues as often as they occur.

One start vector meets each eigenspace in one direction. So once `k` pairs have converged, they are
kept and a new round starts from a random vector. A further copy of a kept eigenvalue would be
amplified by the basis's polynomial there, and the round ends when that is too large to have missed one.
"""

import abc
import dataclasses
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.loops import counted_loop, while_loop
from jsparse._kernels.vectors.basis import Orthogonalise
from jsparse._kernels.vectors.dense import Linear, dot, pseudorandom, safe_divide

# A copy is missed if the start vector's part along it is this many times below the typical one.
_UNLIKELY = 1e4
_PASSES = 4  # Of Gram-Schmidt.


def basis_size(k: int) -> int:
    return max(2 * k + 10, 24)


class Krylov(NamedTuple):
    basis: jax.Array  # By rows. The one after `size` is the next to multiply.
    projection: jax.Array  # Row j has the shares of row j's product.
    size: jax.Array
    coupling: jax.Array  # Of the last row to the next.
    needs_vector: jax.Array  # Whether the next row is yet to be drawn.
    draws: jax.Array
    kept: jax.Array  # The eigenvalues that the round began with.
    copies: jax.Array  # The part of each row along a further copy of each of those.
    ruled_out: jax.Array
    extra: Any = None  # A pytree of a method's own.


class _GramSchmidt(NamedTuple):
    w: jax.Array
    weighted: jax.Array | None  # `mass(w)`, unless that is `w`.
    shares: jax.Array  # How much of each row was taken out.
    passes: jax.Array
    left: jax.Array  # The length of `w`.
    cancels: jax.Array  # Whether the last pass took out more than it left.


class _Test(Protocol):
    @property
    def converged(self) -> jax.Array: ...


Ritz = TypeVar("Ritz", bound=_Test)


@dataclasses.dataclass(frozen=True)
class ThickRestart(abc.ABC, Generic[Ritz]):
    """What the methods of Lanczos and Arnoldi share. The basis is orthonormal in `mass`."""

    operator: Linear
    mass: Linear
    start: jax.Array  # Of length 1 or 0.
    k: int
    which: str
    tol: ArrayLike
    blur: ArrayLike  # If the operator is an inverse, how far rounding moves the reciprocals of its eigenvalues.

    def _orthonormalise(
        self, basis: jax.Array, count: jax.Array, w: jax.Array
    ) -> tuple[jax.Array, ...]:
        """`w` as a unit vector, its shares of the rows, and what length was left, or 0 for noise."""

        def weigh(w: jax.Array) -> jax.Array | None:
            weighted = self.mass(w)
            return None if weighted is w else weighted

        def subtract(first: jax.Array, old: _GramSchmidt) -> _GramSchmidt:
            w, more, square = Orthogonalise()(basis, first, count, old.w, old.weighted)
            weighted = weigh(w)
            if weighted is not None:
                square = jnp.vdot(w, weighted, precision="highest").real
            left = jnp.sqrt(square)
            cancels = jnp.linalg.norm(more) > left
            return _GramSchmidt(w, weighted, old.shares + more, old.passes + 1, left, cancels)

        # The last two rows take nearly all, after which one pass over the rest is mostly enough.
        no_shares, zero = jnp.zeros(len(basis), w.dtype), jnp.int32(0)
        start = subtract(count - 2, _GramSchmidt(w, weigh(w), no_shares, zero, zero, zero))
        end = while_loop(
            lambda now: now.cancels & (now.passes < _PASSES),
            lambda now: subtract(jnp.int32(0), now),
            start._replace(cancels=jnp.bool_(True)),
            w,
        )
        rounding = jnp.finfo(w.dtype).eps * jnp.linalg.norm(end.shares)
        left = jnp.where(end.cancels | (end.left <= rounding), 0, end.left)
        return safe_divide(end.w, left), end.shares, left

    def _step(self, now: Krylov) -> Krylov:
        """Add a row: the product of the last one, or a random one."""
        n, drawing = len(self.start), now.needs_vector

        def draw(row: jax.Array) -> jax.Array:
            noise = pseudorandom(n, dtype=row.dtype, seed=now.draws + 2) / n**0.5
            return vary_like([noise + jnp.where(now.draws == 0, 4 * self.start, 0)], [row])[0]

        w = jax.lax.cond(drawing, draw, self.operator, now.basis[now.size])
        size = now.size + (~drawing).astype(jnp.int32)
        unit, shares, left = self._orthonormalise(now.basis, size, w)
        shares = shares if jnp.iscomplexobj(now.projection) else shares.real
        copies = self._next_part(now, now.copies, shares) / left.astype(now.copies.dtype)
        new = now._replace(
            basis=now.basis.at[size].set(unit),
            projection=now.projection.at[now.size].set(
                shares.at[size].set(left.astype(shares.dtype))[:-1]
            ),
            size=size,
            coupling=jnp.where(drawing, 0, left),
            needs_vector=left == 0,
            draws=now.draws + drawing.astype(jnp.int32),
            copies=now.copies.at[size].set(jnp.where(drawing, 1, copies)),
            ruled_out=now.ruled_out | (~drawing & ~(abs(copies) < _UNLIKELY * n**0.5)),
        )
        return self._with_row(now, new, shares)

    @staticmethod
    def _next_part(now: Krylov, parts: jax.Array, shares: jax.Array) -> jax.Array:
        """A left eigenvector's part along the next row times its coupling, from its `parts` along these."""
        return now.kept[: parts.shape[1]] * parts[now.size] - dot(shares.astype(parts.dtype), parts)

    def _with_row(self, now: Krylov, new: Krylov, shares: jax.Array) -> Krylov:
        """`new`, with its `extra` brought up to date after a step."""
        return new

    @staticmethod
    def _has_room(now: Krylov) -> jax.Array:
        return (now.size < len(now.projection)) & ~jnp.isnan(now.coupling)

    @property
    def _thick(self) -> int:
        """The rows that a restart keeps."""
        return self.k + (basis_size(self.k) - self.k) // 3

    @abc.abstractmethod
    def _expand(self, now: Krylov, ritz: Ritz) -> tuple[Krylov, Ritz]:
        """Add rows until the basis is full, or the round is over."""

    @abc.abstractmethod
    def _restart(self, now: Krylov, ritz: Ritz) -> Krylov:
        """Keep the best part of the basis as its first rows."""

    def _empty(self, of_projection: np.dtype, of_values: np.dtype, watched: int) -> Krylov:
        """A basis with no rows, given two dtypes and the number of values whose copies are watched for."""
        full = basis_size(self.k)
        return Krylov(
            basis=jnp.zeros((full + 1, len(self.start)), self.start.dtype),
            projection=jnp.zeros((full, full), of_projection),
            size=jnp.int32(0),
            coupling=jnp.zeros((), self.start.real.dtype),
            needs_vector=jnp.bool_(True),
            draws=jnp.int32(0),
            kept=jnp.full(watched, jnp.nan, of_values),
            copies=jnp.zeros((full + 1, watched), of_values),
            ruled_out=jnp.zeros(watched, bool),
        )

    def _iterate(
        self, start: Krylov, ritz: Ritz, restarts: jax.Array
    ) -> tuple[Krylov, Ritz, jax.Array]:
        """The last basis and test, and whether all was found within so many `restarts`."""

        def is_done(now: Krylov, ritz: Ritz) -> jax.Array:
            return ritz.converged & now.ruled_out.all()

        def cycle(_: jax.Array, state: tuple[Krylov, Ritz]) -> tuple[Krylov, Ritz]:
            now, ritz = self._expand(*state)
            return self._restart(now, ritz), ritz

        def goes_on(cycles: jax.Array, state: tuple[Krylov, Ritz]) -> jax.Array:
            return (cycles < restarts) & ~is_done(*state) & ~jnp.isnan(state[0].coupling)

        _, (end, ritz) = counted_loop(goes_on, cycle, (start, ritz), self.start)
        return end, ritz, is_done(end, ritz)
