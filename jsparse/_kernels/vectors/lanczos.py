"""The thick-restart Lanczos method, for a self-adjoint operator."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.loops import counted_loop, while_loop
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect
from jsparse._kernels.vectors.basis import MixRows
from jsparse._kernels.vectors.dense import Linear
from jsparse._kernels.vectors.restarts import Krylov, ThickRestart, basis_size

_STEPS_PER_TEST = 4
# LAPACK starts threads for a larger basis, which spin for long afterwards.
_UNTHREADED = 60
# As `Which` and `Counter` in lanczos.cc.
WHICH = ("LM", "SM", "LA", "SA", "BE")
_COUNTERS = 5


def merit(values: jax.Array, which: str) -> jax.Array:
    """Larger for the eigenvalues that are wanted more. For `"BE"` it only tells them apart."""
    return {"LM": abs(values), "SM": -abs(values), "SA": -values}.get(which, values)


def by_merit(ascending: jax.Array, count: jax.Array | int, which: str) -> jax.Array:
    """The order in which the first `count` eigenvalues are wanted."""
    places = jnp.arange(len(ascending), dtype=jnp.int32)
    from_ends = jnp.minimum(2 * places + 1, 2 * (count - 1 - places)).astype(ascending.dtype)
    ranks = from_ends if which == "BE" else -merit(ascending, which)
    return jnp.argsort(jnp.where(places < count, ranks, jnp.inf))


class _Ritz(NamedTuple):
    values: jax.Array  # The most wanted first.
    vectors: jax.Array
    converged: jax.Array
    changed: jax.Array  # Whether the wanted values differ from those that the round began with.
    harmless: jax.Array  # The eigenvalues whose copies would displace none.


_State = tuple[Krylov, _Ritz]


@dataclasses.dataclass(frozen=True)
class Lanczos(ThickRestart[_Ritz]):
    """For an `operator` of size near 1 that is self-adjoint in the inner product of `mass`."""

    def _least_wanted(self) -> np.ndarray:
        """For each wanted eigenvalue, the one that a further copy of it would displace."""
        if self.which != "BE":
            return np.full(self.k, self.k - 1)
        # The two ends take turns.
        return self.k - 1 - (self.k - 1 - np.arange(self.k)) % 2

    def _ritz(self, now: Krylov) -> _Ritz:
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

    def _expand(self, now: Krylov, ritz: _Ritz) -> _State:
        full = len(now.projection)
        steps_per_test = _STEPS_PER_TEST if full <= _UNTHREADED else full

        def advance(state: _State) -> _State:
            _, now = counted_loop(
                lambda steps, now: (steps < steps_per_test) & self._has_room(now),
                lambda _, now: self._step(now),
                state[0],
                self.start,
            )
            return now, self._ritz(now)

        def goes_on(state: _State) -> jax.Array:
            now, ritz = state
            return self._has_room(now) & ~(ritz.converged & (ritz.changed | now.ruled_out.all()))

        untested = ritz._replace(converged=jnp.bool_(False))
        return while_loop(goes_on, advance, (now, untested), self.start)

    def _restart(self, now: Krylov, ritz: _Ritz) -> Krylov:
        new_round = ritz.converged & ritz.changed
        thick = self._thick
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
        real = self.start.real.dtype
        start, no = self._empty(real, real, self.k), jnp.bool_(False)
        square = start.projection
        untested = _Ritz(square[0], square, converged=no, changed=no, harmless=start.ruled_out)
        end, ritz, is_found = self._iterate(start, untested, restarts)
        return end.basis[: self.k].T, is_found, ritz.values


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
