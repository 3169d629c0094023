"""What a Krylov method is given: one run from zero, on a problem that is scaled to have sizes near 1."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.loops import counted_loop
from jsparse._kernels.vectors.dense import Linear, T


@dataclasses.dataclass(frozen=True)
class Run:
    """Brings `b - A(x)` down from length 1 to `tolerance`, in at most `budget` iterations.

    A method is a function from one of these to a solution and the iterations that it took.
    """

    product: Linear
    gain: jax.Array  # Of `product`.
    M: Linear
    b: jax.Array
    tolerance: jax.Array
    budget: jax.Array
    number: jax.Array  # Of the runs before this one.
    restart: int  # The steps in a cycle, for a method that has cycles.

    def A(self, x: jax.Array) -> jax.Array:
        return self.product(x) / self.gain

    def repeat(
        self,
        goes_on: Callable[[jax.Array, T], jax.Array],
        step: Callable[[jax.Array, T], T],
        state: T,
    ) -> tuple[jax.Array, T]:
        """`(count, state)` once `goes_on` is false. It and `step` are functions of those two."""
        return counted_loop(goes_on, step, state, self.b)


def inner(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.vdot(x, y, precision="highest")


def square(x: jax.Array) -> jax.Array:
    return inner(x, x).real


class Search(NamedTuple):
    """The state of CG or BiCGSTAB."""

    x: jax.Array
    r: jax.Array  # The residual.
    p: jax.Array  # The direction of search.
    rho: jax.Array
    square: jax.Array  # Of the residual's norm.
