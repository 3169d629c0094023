"""Gram-Schmidt against the part of a basis that is in use, which a static shape cannot tell."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect


@dataclasses.dataclass(frozen=True)
class Orthogonalise(Kernel, name="orthogonalise"):
    """`(basis, first, end, w, z)` to `w - shares @ basis` and `shares`.

    Those are `basis.conj() @ z` for the rows from `first` up to `end`, and 0 for the others.
    """

    shards = True

    def results(self, basis: Type, first: Type, end: Type, w: Type, z: Type) -> tuple[Type, Type]:
        expect("basis", basis, [None, None], *cpu.INEXACT)
        for bound, vector in [(first, w), (end, z)]:
            expect("a bound", bound, [], jnp.int32)
            expect("a vector", vector, basis.shape[1:], basis.dtype)
        return w, Type(basis.shape[:1], basis.dtype)

    def reference(
        self, basis: jax.Array, first: jax.Array, end: jax.Array, w: jax.Array, z: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        rows = jnp.arange(len(basis), dtype=jnp.int32)
        shares = jnp.matmul(basis, z.conj(), precision="highest").conj()
        shares = jnp.where((rows >= first) & (rows < end), shares, 0)
        return w - jnp.matmul(shares, basis, precision="highest"), shares

    @Form("cpu")
    def on_cpu(
        self, basis: jax.Array, first: jax.Array, end: jax.Array, w: jax.Array, z: jax.Array
    ) -> Arrays:
        operands = (basis, first, end, w, z)
        return cpu.call("orthogonalise", self.types(*operands), *operands)
