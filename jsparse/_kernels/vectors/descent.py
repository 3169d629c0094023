"""The two halves of a step of conjugate gradients."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.table import Arrays, Kernel, Type, expect


def _check(vectors: list[Type], scalars: list[Type]) -> None:
    first, *others = vectors
    expect("a vector", first, [None], *cpu.INEXACT)
    for vector in others:
        expect("a vector", vector, first.shape, first.dtype)
    for scalar in scalars:
        expect("a scalar", scalar, [], first.dtype)


@dataclasses.dataclass(frozen=True)
class StepResidual(Kernel, name="step_residual"):
    """`(r, p, image, gain, rho)` to `r - alpha * q`, `alpha`, and the first's inner product with itself.

    Here `q = image / gain`, and `alpha` is `rho` over the inner product of `p` and `q`.
    """

    shards = True

    def results(self, r: Type, p: Type, image: Type, gain: Type, rho: Type) -> tuple[Type, ...]:
        _check([r, p, image], [gain, rho])
        return r, rho, rho

    def reference(
        self, r: jax.Array, p: jax.Array, image: jax.Array, gain: jax.Array, rho: jax.Array
    ) -> tuple[jax.Array, ...]:
        q = image / gain
        alpha = rho / jnp.vdot(p, q, precision="highest")
        r = r - alpha * q
        return r, alpha, jnp.vdot(r, r, precision="highest")

    @Form("cpu", batched=False)
    def on_cpu(self, *operands: jax.Array) -> Arrays:
        return cpu.call("step_residual", self.types(*operands), *operands, in_place=1)


@dataclasses.dataclass(frozen=True)
class StepSearch(Kernel, name="step_search"):
    """`(x, p, z, alpha, beta)` to `x + alpha * p` and `z + beta * p`."""

    shards = True

    def results(self, x: Type, p: Type, z: Type, alpha: Type, beta: Type) -> tuple[Type, Type]:
        _check([x, p, z], [alpha, beta])
        return x, p

    def reference(
        self, x: jax.Array, p: jax.Array, z: jax.Array, alpha: jax.Array, beta: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return x + alpha * p, z + beta * p

    @Form("cpu", batched=False)
    def on_cpu(self, *operands: jax.Array) -> Arrays:
        return cpu.call("step_search", self.types(*operands), *operands, in_place=2)
