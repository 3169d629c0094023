"""Hestenes and Stiefel's conjugate gradients."""

import jax
import jax.numpy as jnp

from jsparse.linalg._krylov.run import Run, Search, inner, square


def cg(run: Run) -> tuple[jax.Array, jax.Array]:
    def step(_: jax.Array, old: Search) -> Search:
        q = run.A(old.p)
        alpha = old.rho / inner(old.p, q)
        x, r = old.x + alpha * old.p, old.r - alpha * q
        z = run.M(r)
        rho = inner(r, z)
        p = z + rho / old.rho * old.p
        return Search(x, r, p, rho, rho.real if z is r else square(r))

    def goes_on(count: jax.Array, now: Search) -> jax.Array:
        return (count < run.budget) & (now.square > run.tolerance**2)

    b, z = run.b, run.M(run.b)
    count, end = run.repeat(goes_on, step, Search(jnp.zeros_like(b), b, z, inner(b, z), square(b)))
    return end.x, count
