"""Van der Vorst's BiCGSTAB."""

import jax
import jax.numpy as jnp

from jsparse._kernels.vectors.dense import pseudorandom, safe_divide
from jsparse.linalg._krylov.run import Run, Search, inner, square


def bicgstab(run: Run) -> tuple[jax.Array, jax.Array]:
    """It ends early if it breaks down, and each later run has another shadow vector."""
    b, eps = run.b, jnp.finfo(run.b.dtype).eps
    shadow = jnp.where(run.number == 0, b, pseudorandom(len(b), dtype=b.dtype, seed=run.number))

    def step(_: jax.Array, old: Search) -> Search:
        y = run.M(old.p)
        v = run.A(y)
        alpha = safe_divide(old.rho, inner(shadow, v))
        s = old.r - alpha * v
        z = run.M(s)
        t = run.A(z)
        along = inner(t, s)
        ratio = jnp.sqrt(safe_divide(square(s), square(t)))
        # The best step is 0 if `t` is at right angles to `s`, which would stall the method.
        stalls = abs(along) * ratio < 1e-3 * square(s)
        omega = jnp.where(stalls, ratio.astype(b.dtype), safe_divide(along, square(t)))
        x, r = old.x + alpha * y + omega * z, s - omega * t
        rho = jnp.where(alpha == 0, 0, inner(shadow, r))
        beta = rho / old.rho * safe_divide(alpha, omega)
        return Search(x, r, r + beta * (old.p - omega * v), rho, square(r))

    def goes_on(count: jax.Array, now: Search) -> jax.Array:
        is_sound = abs(now.rho) > eps**2 * jnp.sqrt(now.square)
        return (count < run.budget) & (now.square > run.tolerance**2) & is_sound

    start = Search(jnp.zeros_like(b), b, b, inner(shadow, b), square(b))
    count, end = run.repeat(goes_on, step, start)
    return end.x, count
