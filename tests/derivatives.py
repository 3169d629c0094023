"""Checking derivatives against finite differences."""

import jax
import numpy as np

from tests.helpers import assert_same


def numerical_gradient(f, x, step=1e-6):
    """Of a scalar function in NumPy, by the non-zero cells of `x`, in float64."""
    gradient = np.zeros(x.shape)
    for cell in zip(*np.nonzero(x), strict=True):
        change = np.zeros(x.shape)
        change[cell] = step
        gradient[cell] = (f(x + change) - f(x - change)) / (2 * step)
    return gradient


def check_two_derivatives(f, *args, eps=1e-6):
    """Compare both modes, and each applied to each, with finite differences.

    `jax.test_util.check_grads` does so with about fifteen programs, and this with one.
    """
    rng = np.random.default_rng(0)

    def like(tree):
        return jax.tree.map(lambda x: rng.standard_normal(x.shape).astype(x.dtype), tree)

    def dot(xs, ys):
        return sum(map(np.vdot, jax.tree.leaves(xs), jax.tree.leaves(ys)))

    def first(args, tangents):
        out, pull = jax.vjp(f, *args)
        return jax.jvp(f, args, tangents), pull(out), out

    @jax.jit
    def second(point, direction, weights):
        out, pull = jax.vjp(first, *point)
        return f(*point[0]), out, pull(weights), *jax.jvp(first, point, direction)

    def run(step, weights):
        moved = jax.tree.map(lambda x, d: np.asarray(x) + step * d, point, direction)
        return jax.tree.map(np.asarray, second(moved, direction, weights))

    point = (args, args)
    direction, out = like(point), jax.eval_shape(f, *args)
    weights = like(((out, out), args, out))
    plain, pulled_out, _, pushed_out, pushed = run(0, weights)
    numerical = jax.tree.map(
        lambda a, b: (a - b) / (2 * eps), run(eps, weights)[1], run(-eps, weights)[1]
    )
    assert_same([pushed_out[0][0], pushed_out[2]], [plain, plain], tolerance=1e-5)
    assert_same(pulled_out, pushed_out, tolerance=1e-5)
    assert_same(pushed, numerical, tolerance=1e-5)
    # One result at a time, so that a large derivative cannot hide the error in a small one.
    leaves, tree = jax.tree.flatten(weights)
    for i in range(len(leaves)):
        only = tree.unflatten([w * (i == j) for j, w in enumerate(leaves)])
        assert_same(dot(run(0, only)[2], direction), dot(numerical, only), tolerance=1e-5)
