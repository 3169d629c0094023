"""Timed calls for the libraries built on JAX: compiled once, with every operand an argument."""

import jax
import jax.numpy as jnp

from benchmarks.inputs import LOOP


def call(f, *args):
    compiled, args = jax.jit(f), jax.device_put(args)
    return lambda: jax.block_until_ready(compiled(*args))


def repeated(f, a, x):
    def loop(a, x):
        def step(_, carry):
            # Each product depends on the last, so that XLA cannot hoist it out of the loop.
            x = carry[0].at[0].add(0 * carry[1][0])
            return x, f(a, x)

        return jax.lax.fori_loop(0, LOOP, step, (x, jnp.zeros_like(jax.eval_shape(f, a, x))))[1]

    return call(loop, a, x)


def half_square(value_and_grad):
    def f(a, x):
        value, gradients = value_and_grad(lambda a, x: ((a @ x) ** 2).sum() / 2, (0, 1))(a, x)
        return value, *gradients

    return f
