"""Hestenes and Stiefel's conjugate gradients."""

import jax
import jax.numpy as jnp

from jsparse._kernels.vectors.descent import StepResidual, StepSearch
from jsparse.linalg._krylov.run import Run, Search, inner, square


def cg(run: Run) -> tuple[jax.Array, jax.Array]:
    def step(_: jax.Array, old: Search) -> Search:
        r, alpha, squared = StepResidual()(old.r, old.p, run.product(old.p), run.gain, old.rho)
        z = run.M(r)
        rho = squared if z is r else inner(r, z)
        x, p = StepSearch()(old.x, old.p, z, alpha, rho / old.rho)
        return Search(x, r, p, rho, squared.real)

    def goes_on(count: jax.Array, now: Search) -> jax.Array:
        return (count < run.budget) & (now.square > run.tolerance**2)

    b, z = run.b, run.M(run.b)
    count, end = run.repeat(goes_on, step, Search(jnp.zeros_like(b), b, z, inner(b, z), square(b)))
    return end.x, count
