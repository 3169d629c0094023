"""The thick-restart Lanczos method, which finds repeated eigenvalues as often as they occur.

One start vector meets each eigenspace in one direction. So once `k` pairs have converged, they are
kept and a new round starts from a random vector. A further copy of a kept eigenvalue would be
amplified by the Lanczos polynomial there, and the round ends when that is too large to have missed one.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.jax_compat import vary_like
from jsparse._kernels.runtime.loops import counted_loop, while_loop
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.vectors.basis import MixRows, Orthogonalise
from jsparse._kernels.vectors.dense import Linear, dot, pseudorandom, safe_divide

# A copy is missed if the start vector's part along it is this many times below the typical one.
_UNLIKELY = 1e4
_STEPS_PER_TEST = 4
# LAPACK starts threads for a larger basis, which spin for long afterwards.
_UNTHREADED = 60
_PASSES = 4  # Of Gram-Schmidt.
# As `Which` and `Counter` in lanczos.cc.
WHICH = ("LM", "SM", "LA", "SA", "BE")
_COUNTERS = 5


def basis_size(k: int) -> int:
    return max(2 * k + 10, 24)


def merit(values: jax.Array, which: str) -> jax.Array:
    """Larger for the eigenvalues that are wanted more. For `"BE"` it only tells them apart."""
    return {"LM": abs(values), "SM": -abs(values), "SA": -values}.get(which, values)


def by_merit(ascending: jax.Array, count: jax.Array | int, which: str) -> jax.Array:
    """The order in which the first `count` eigenvalues are wanted."""
    places = jnp.arange(len(ascending), dtype=jnp.int32)
    from_ends = jnp.minimum(2 * places + 1, 2 * (count - 1 - places)).astype(ascending.dtype)
    ranks = from_ends if which == "BE" else -merit(ascending, which)
    return jnp.argsort(jnp.where(places < count, ranks, jnp.inf))


class _Krylov(NamedTuple):
    basis: jax.Array  # By rows. The one after `size` is the next to multiply.
    projection: jax.Array  # Its lower triangle.
    size: jax.Array
    coupling: jax.Array  # Of the last row to the next.
    needs_vector: jax.Array  # Whether the next row is yet to be drawn.
    draws: jax.Array
    kept: jax.Array  # The eigenvalues that the round began with.
    copies: jax.Array  # The part of each row along a further copy of each of those.
    ruled_out: jax.Array


class _GramSchmidt(NamedTuple):
    w: jax.Array
    weighted: jax.Array | None  # `mass(w)`, unless that is `w`.
    shares: jax.Array  # How much of each row was taken out.
    passes: jax.Array
    left: jax.Array  # The length of `w`.
    cancels: jax.Array  # Whether the last pass took out more than it left.


class _Ritz(NamedTuple):
    values: jax.Array  # The most wanted first.
    vectors: jax.Array
    converged: jax.Array
    changed: jax.Array  # Whether the wanted values differ from those that the round began with.
    harmless: jax.Array  # The eigenvalues whose copies would displace none.


_State = tuple[_Krylov, _Ritz]


@dataclasses.dataclass(frozen=True)
class Lanczos:
    """For an `operator` of size near 1 that is self-adjoint in the inner product of `mass`."""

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
        return safe_divide(end.w, left), end.shares.real, left

    def _step(self, now: _Krylov) -> _Krylov:
        """Add a row: the product of the last one, or a random one."""
        n, drawing = len(self.start), now.needs_vector

        def draw(row: jax.Array) -> jax.Array:
            noise = pseudorandom(n, dtype=row.dtype, seed=now.draws + 2) / n**0.5
            return vary_like([noise + jnp.where(now.draws == 0, 4 * self.start, 0)], [row])[0]

        w = jax.lax.cond(drawing, draw, self.operator, now.basis[now.size])
        size = now.size + (~drawing).astype(jnp.int32)
        unit, shares, left = self._orthonormalise(now.basis, size, w)
        copies = (now.kept * now.copies[now.size] - dot(shares, now.copies)) / left
        return now._replace(
            basis=now.basis.at[size].set(unit),
            projection=now.projection.at[now.size].set(shares[:-1]),
            size=size,
            coupling=jnp.where(drawing, 0, left),
            needs_vector=left == 0,
            draws=now.draws + drawing.astype(jnp.int32),
            copies=now.copies.at[size].set(jnp.where(drawing, 1, copies)),
            ruled_out=now.ruled_out | (~drawing & ~(abs(copies) < _UNLIKELY * n**0.5)),
        )

    def _least_wanted(self) -> np.ndarray:
        """For each wanted eigenvalue, the one that a further copy of it would displace."""
        if self.which != "BE":
            return np.full(self.k, self.k - 1)
        # The two ends take turns.
        return self.k - 1 - (self.k - 1 - np.arange(self.k)) % 2

    def _ritz(self, now: _Krylov) -> _Ritz:
        used = jnp.arange(len(now.projection), dtype=jnp.int32) < now.size
        projection = jnp.where(used[:, None], jnp.tril(now.projection), 0)
        # The rows that are not in use get eigenvalues above all others.
        spare = jnp.diag(jnp.where(used, 0, 2 * jnp.linalg.norm(projection) + 1))
        vectors, values = jax.lax.linalg.eigh(projection + spare, symmetrize_input=False)
        rounding = 4 * jnp.finfo(values.dtype).eps * jnp.where(used, abs(values), 0).max()
        order = by_merit(values, now.size, self.which)
        values, vectors = values[order], vectors[:, order]
        wanted = values[: self.k]
        residuals = abs(now.coupling * vectors[now.size - 1, : self.k])
        tolerances = jnp.maximum(self.tol * abs(wanted), rounding)
        ties = 2 * tolerances + 32 * rounding + self.blur * wanted**2
        merits = merit(wanted, self.which)
        return _Ritz(
            values,
            vectors,
            converged=(residuals <= tolerances).all() & (now.size >= self.k),
            changed=~(abs(merits - merit(now.kept, self.which)) <= ties).all(),
            harmless=abs(merits - merits[self._least_wanted()]) <= ties,
        )

    def _expand(self, now: _Krylov, ritz: _Ritz) -> _State:
        """Add rows until the basis is full, or the round is over."""
        full = len(now.projection)
        steps_per_test = _STEPS_PER_TEST if full <= _UNTHREADED else full

        def is_sound(now: _Krylov) -> jax.Array:
            return (now.size < full) & ~jnp.isnan(now.coupling)

        def advance(state: _State) -> _State:
            _, now = counted_loop(
                lambda steps, now: (steps < steps_per_test) & is_sound(now),
                lambda _, now: self._step(now),
                state[0],
                self.start,
            )
            return now, self._ritz(now)

        def goes_on(state: _State) -> jax.Array:
            now, ritz = state
            return is_sound(now) & ~(ritz.converged & (ritz.changed | now.ruled_out.all()))

        untested = ritz._replace(converged=jnp.bool_(False))
        return while_loop(goes_on, advance, (now, untested), self.start)

    def _restart(self, now: _Krylov, ritz: _Ritz) -> _Krylov:
        """Keep the best Ritz vectors as the first rows."""
        full = len(now.projection)
        new_round = ritz.converged & ritz.changed
        thick = self.k + (full - self.k) // 3
        size = jnp.where(new_round, self.k, thick).astype(jnp.int32)
        # The row that is to be multiplied next comes after them.
        mixing = jnp.pad(ritz.vectors[:, :thick].T, [(0, 1), (0, 1)]).at[thick, now.size].set(1)

        def rotated(rows: jax.Array) -> jax.Array:
            return MixRows()(mixing, rows)

        return now._replace(
            basis=rotated(now.basis),
            projection=jnp.diag(ritz.values),
            size=size,
            needs_vector=now.needs_vector | new_round,
            kept=jnp.where(new_round, ritz.values[: self.k], now.kept),
            copies=jnp.where(new_round, 0, rotated(now.copies)),
            ruled_out=jnp.where(new_round, ritz.harmless, now.ruled_out),
        )

    def run(self, restarts: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The eigenvectors as columns, whether they were found within so many `restarts`, and all Ritz values."""
        full, real = basis_size(self.k), self.start.real.dtype
        square = jnp.zeros((full, full), real)
        no, none = jnp.bool_(False), jnp.zeros(self.k, bool)
        start = _Krylov(
            basis=jnp.zeros((full + 1, len(self.start)), self.start.dtype),
            projection=square,
            size=jnp.int32(0),
            coupling=square[0, 0],
            needs_vector=~no,
            draws=jnp.int32(0),
            kept=jnp.full(self.k, jnp.nan, real),
            copies=jnp.zeros((full + 1, self.k), real),
            ruled_out=none,
        )

        def is_done(now: _Krylov, ritz: _Ritz) -> jax.Array:
            return ritz.converged & now.ruled_out.all()

        def cycle(_: jax.Array, state: _State) -> _State:
            now, ritz = self._expand(*state)
            return self._restart(now, ritz), ritz

        def goes_on(cycles: jax.Array, state: _State) -> jax.Array:
            return (cycles < restarts) & ~is_done(*state) & ~jnp.isnan(state[0].coupling)

        ritz = _Ritz(square[0], square, converged=no, changed=no, harmless=none)
        _, (end, ritz) = counted_loop(goes_on, cycle, (start, ritz), self.start)
        return end.basis[: self.k].T, is_done(end, ritz), ritz.values


class _Request(NamedTuple):
    vector: jax.Array  # To multiply next.
    goes_on: jax.Array
    found: jax.Array


@dataclasses.dataclass(frozen=True)
class RunLanczos(Kernel, name="lanczos"):
    """`(operator, gain, start, tol, blur, restarts)` to `Lanczos.run` of `operator / gain`, with no mass.

    The operator is a pytree, and is traced only when the program is lowered, so it must have no effects
    and use no mesh. XLA takes over half a second to compile the steps that the C++ takes in one call.
    """

    k: int
    which: str
    shards = True

    def results(
        self, operator: Linear, gain: Type, start: Type, tol: Type, blur: Type, restarts: Type
    ) -> tuple[Type, ...]:
        expect("start", start, [None], *cpu.INEXACT)
        real = jnp.finfo(start.dtype).dtype
        for name, scalar in [("gain", gain), ("tol", tol), ("blur", blur)]:
            expect(name, scalar, [], real)
        expect("restarts", restarts, [], np.int32)
        if self.k < 1:
            raise ValueError(f"k must be 1 or more, got {self.k}.")
        vectors = Type((*start.shape, self.k), start.dtype)
        return vectors, Type((), bool), Type((basis_size(self.k),), real)

    def reference(
        self,
        operator: Linear,
        gain: jax.Array,
        start: jax.Array,
        tol: jax.Array,
        blur: jax.Array,
        restarts: jax.Array,
    ) -> tuple[jax.Array, ...]:
        def unit(x: jax.Array) -> jax.Array:
            return operator(x) / gain.astype(x.dtype)

        return Lanczos(unit, lambda x: x, start, self.k, self.which, tol, blur).run(restarts)

    def _state_types(self, start: jax.Array) -> list[Type]:
        """Those of `State` in lanczos.cc."""
        full, real = basis_size(self.k), jnp.finfo(start.dtype).dtype
        shapes = [(full, full), (full + 1, self.k), (self.k,), (full,), ()]
        return [
            Type((full + 1, len(start)), start.dtype),
            *(Type(shape, real) for shape in shapes),
            Type((self.k,), bool),
            Type((_COUNTERS,), np.int32),
        ]

    @Form("cpu", batched=False)
    def on_cpu(
        self, operator: Linear, gain: jax.Array, start: jax.Array, *limits: jax.Array
    ) -> tuple[jax.Array, ...] | None:
        if basis_size(self.k) > _UNTHREADED:  # LAPACK is then the quicker on the projection.
            return None
        types = self._state_types(start)
        results = [*types, Type(start.shape, start.dtype), Type((), bool), Type((), bool)]
        options = [WHICH.index(self.which)]

        def call(*operands: jax.Array, in_place: int) -> tuple[Arrays, _Request]:
            found = cpu.call(
                "lanczos", results, *operands, start, *limits, options=options, in_place=in_place
            )
            return found[: len(types)], _Request(*found[len(types) :])

        def step(carry: tuple[Arrays, _Request]) -> tuple[Arrays, _Request]:
            state, request = carry
            return call(*state, operator(request.vector), gain, in_place=len(types))

        state, request = jax.lax.while_loop(lambda carry: carry[1].goes_on, step, call(in_place=0))
        basis, _, _, _, values, *_ = state
        return basis[: self.k].T, request.found, values
