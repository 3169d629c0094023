"""Finds the conductivity of a plate from its temperatures under 32 loads, by finite elements."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import jsparse as js

CELLS, REGIONS, LOADS = 24, 4, 32
NODES = (CELLS + 1) ** 2
# The stiffness of a square bilinear element, with its corners in order round it.
ELEMENT = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6

grid = np.arange(NODES).reshape(CELLS + 1, CELLS + 1)
corners = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], -1).reshape(-1, 4)
pairs = np.stack([np.repeat(corners, 4, 1), np.tile(corners, 4)], -1).reshape(-1, 2)
free = np.isin(np.arange(NODES), grid[1:-1, 1:-1])
loads = np.eye(NODES)[np.random.default_rng(0).choice(np.flatnonzero(free), LOADS, replace=False)]


@jax.jit
def temperatures(log_conductivity):
    per_cell = jnp.kron(
        jnp.exp(log_conductivity).reshape(REGIONS, REGIONS), jnp.ones((CELLS // REGIONS,) * 2)
    )
    # The indices are concrete, so they are sorted once, when this is traced.
    K = js.COO(pairs, jnp.outer(per_cell, ELEMENT).ravel(), (NODES, NODES))
    K = K * free[:, None] * free + js.diags(~free)
    return jax.vmap(lambda load: js.linalg.solve(K, load, rtol=1e-10))(loads)


def misfit(log_conductivity, observed):
    return ((temperatures(log_conductivity) - observed) ** 2).sum()


def main():
    """The gradient's error against finite differences, and the recovered parameters' error."""
    truth = np.random.default_rng(1).normal(0, 0.5, REGIONS**2)
    observed, start, f = (
        temperatures(truth),
        np.zeros_like(truth),
        jax.jit(jax.value_and_grad(misfit)),
    )
    differences = [
        (misfit(h, observed) - misfit(-h, observed)) / 2e-6 for h in 1e-6 * np.eye(len(truth))
    ]
    gradient_error = (
        np.abs(f(start, observed)[1] - np.array(differences)).max() / np.abs(differences).max()
    )
    fit = scipy.optimize.minimize(f, start, (observed,), "L-BFGS-B", jac=True, tol=1e-12)
    return gradient_error, np.abs(fit.x - truth).max()


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print("gradient error {:.1e}, parameter error {:.1e}".format(*main()))
