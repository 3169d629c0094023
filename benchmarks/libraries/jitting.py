"""Timed calls for the libraries built on JAX: compiled once, with every operand an argument."""

import jax

from benchmarks import inputs
from benchmarks.libraries import programs


class Call:
    def __init__(self, f, *args):
        self.f, self.compiled, self.args = f, jax.jit(f), jax.device_put(args)

    def __call__(self):
        return jax.block_until_ready(self.compiled(*self.args))

    def bytes(self):
        """What XLA allots to the arguments and results, and to temporaries."""
        plan = self.compiled.lower(*self.args).compile().memory_analysis()
        return plan.argument_size_in_bytes + plan.output_size_in_bytes, plan.temp_size_in_bytes


def repeated(f, a, x):
    def loop(a, x):
        # Each product depends on the last, so that XLA cannot hoist it out of the loop.
        def step(_, x):
            return x.at[0].add(0 * f(a, x)[0])

        return f(a, jax.lax.fori_loop(1, inputs.loop(a.shape), step, x))

    return Call(loop, a, x)


def half_square(value_and_grad):
    def f(a, x):
        value, gradients = value_and_grad(lambda a, x: ((a @ x) ** 2).sum() / 2, (0, 1))(a, x)
        return value, *gradients

    return f


def sum_of_squares(values):
    return sum((part**2).sum() for part in jax.tree.leaves(values))


def network_step(a, x, weights):
    # The other libraries multiply dense arrays in full precision too.
    gradient = jax.default_matmul_precision("highest")(jax.grad(programs.network_loss))
    return Call(gradient, weights, a, x)
