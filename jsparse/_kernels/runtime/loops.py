"""Loops and counts that hold up under `shard_map`, `vmap` and reverse differentiation."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jsparse._kernels.runtime.jax_compat import vary_like

T = TypeVar("T")
Step = Callable[[jax.Array], jax.Array]

# A derivative of `repeat_reversibly` keeps this many states at each of so many depths, and
# computes the others again.
_STATES, _DEPTHS = 32, 3
REVERSIBLE_STEPS = _STATES**_DEPTHS


def while_loop(
    goes_on: Callable[[T], jax.Array], step: Callable[[T], T], state: T, like: jax.Array
) -> T:
    """`jax.lax.while_loop`, with a state that varies over the `shard_map` axes that `like` does."""

    def varying(tree: T) -> T:
        return jax.tree.map(lambda x: vary_like([x], [like])[0], tree)

    return jax.lax.while_loop(goes_on, lambda state: varying(step(state)), varying(state))


def counted_loop(
    goes_on: Callable[[jax.Array, T], jax.Array],
    step: Callable[[jax.Array, T], T],
    state: T,
    like: jax.Array,
) -> tuple[jax.Array, T]:
    """As `while_loop`, but its functions and its result have the count of steps before the state."""
    return while_loop(
        lambda carry: goes_on(*carry),
        lambda carry: (carry[0] + 1, step(*carry)),
        (jnp.int32(0), state),
        like,
    )


@jax.custom_batching.custom_vmap
def batch_max(counts: jax.Array) -> jax.Array:
    """The largest count in all members of a batch, so that a `cond` on it stays a branch."""
    return jnp.max(counts, initial=0)


batch_max.def_vmap(lambda size, batched, counts: (batch_max(counts), False))


def repeat_reversibly(f: Step, count: jax.Array, x: jax.Array, depth: int = _DEPTHS) -> jax.Array:
    """`f` applied `count` times, up to `_STATES ** depth`, in loops of static length."""
    if not depth:
        return f(x)
    stride = _STATES ** (depth - 1)

    @jax.checkpoint
    def step(x: jax.Array, done: jax.Array) -> tuple[jax.Array, None]:
        inner = functools.partial(repeat_reversibly, f, count - done, depth=depth - 1)
        return jax.lax.cond(done < count, inner, lambda x: x, x), None

    return jax.lax.scan(step, x, stride * jnp.arange(_STATES, dtype=jnp.int32))[0]
