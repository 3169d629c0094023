"""Steps on the rows of a basis."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect


def _real(x: Type) -> np.dtype:
    return jnp.finfo(x.dtype).dtype


@dataclasses.dataclass(frozen=True)
class Orthogonalise(Kernel, name="orthogonalise"):
    """`(basis, first, end, w, z)` to `w - shares @ basis`, `shares`, and the square of the first's norm.

    The shares are `basis.conj() @ z` for the rows from `first` up to `end`, which a static shape cannot
    tell, and 0 for the others. A `z` of None is `w`.
    """

    shards = True

    def results(
        self, basis: Type, first: Type, end: Type, w: Type, z: Type | None
    ) -> tuple[Type, ...]:
        expect("basis", basis, [None, None], *cpu.INEXACT)
        for bound, vector in [(first, w), (end, w if z is None else z)]:
            expect("a bound", bound, [], jnp.int32)
            expect("a vector", vector, basis.shape[1:], basis.dtype)
        return w, Type(basis.shape[:1], basis.dtype), Type((), _real(w))

    def reference(
        self, basis: jax.Array, first: jax.Array, end: jax.Array, w: jax.Array, z: jax.Array | None
    ) -> tuple[jax.Array, ...]:
        rows = jnp.arange(len(basis), dtype=jnp.int32)
        shares = jnp.matmul(basis, (w if z is None else z).conj(), precision="highest").conj()
        shares = jnp.where((rows >= first) & (rows < end), shares, 0)
        w = w - jnp.matmul(shares, basis, precision="highest")
        return w, shares, jnp.vdot(w, w, precision="highest").real

    @Form("cpu")
    def on_cpu(
        self, basis: jax.Array, first: jax.Array, end: jax.Array, w: jax.Array, z: jax.Array | None
    ) -> Arrays:
        results = self.types(basis, first, end, w, z)
        return cpu.call(
            "orthogonalise", results, *jax.tree.leaves([w, basis, first, end, z]), in_place=1
        )


@dataclasses.dataclass(frozen=True)
class MixRows(Kernel, name="mix_rows"):
    """`(mixing, basis)` to the basis with `mixing @ basis` in its first rows."""

    shards = True

    def results(self, mixing: Type, basis: Type) -> Type:
        expect("basis", basis, [None, None], *cpu.INEXACT)
        expect("mixing", mixing, [None, basis.shape[0]], _real(basis), basis.dtype)
        if mixing.shape[0] > basis.shape[0]:
            raise ValueError(f"mixing has shape {mixing.shape}, so its result would not fit.")
        return basis

    def reference(self, mixing: jax.Array, basis: jax.Array) -> jax.Array:
        mixed = jnp.matmul(mixing.astype(basis.dtype), basis, precision="highest")
        return basis.at[: len(mixing)].set(mixed)

    @Form("cpu", batched=False)
    def on_cpu(self, mixing: jax.Array, basis: jax.Array) -> Arrays | None:
        if jnp.iscomplexobj(mixing):
            return None
        return cpu.call("mix_rows", [self.types(mixing, basis)], basis, mixing, in_place=1)
