"""Hager's estimate of a 1-norm from a few products, with Higham's safeguard."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.loops import counted_loop

_STEPS = 5

# The columns to try, and the estimates of the last step and of the one before.
_State = tuple[jax.Array, jax.Array, jax.Array]


def estimate_norm(times: Callable[[jax.Array, bool], jax.Array], like: jax.Array) -> jax.Array:
    """A lower bound, which is seldom below a third. `times` takes columns, and whether to transpose.

    `like` is a vector of the matrix's size and dtype.
    """
    n, real = len(like), like.real.dtype
    places = jnp.arange(n)
    # The second column catches matrices that cancel on smooth vectors.
    alternating = jnp.where(places % 2, -1, 1).astype(real) * jnp.linspace(1, 2, n, dtype=real)
    start = jnp.stack([jnp.ones(n, real), alternating], 1)
    start = (start / abs(start).sum(0, keepdims=True)).astype(like.dtype)

    def step(_: jax.Array, state: _State) -> _State:
        x, best, _ = state
        y = times(x, False)
        slopes = abs(times(jnp.where(y == 0, 1, jnp.sign(y)).conj(), True))
        steepest = places[:, None] == slopes.argmax(0, keepdims=True)
        return steepest.astype(x.dtype), jnp.maximum(best, abs(y).sum(0)), best

    def goes_on(steps: jax.Array, state: _State) -> jax.Array:
        _, best, before = state
        return (steps < _STEPS) & (best > before).any()

    if not n:
        return jnp.zeros((), real)
    zeros = jnp.zeros(2, real)
    _, (_, best, _) = counted_loop(goes_on, step, (start, zeros, zeros - 1), like)
    return jnp.maximum(*best)
