"""A batched, differentiable interior-point solver: minimise `x P x / 2 + q x` for `A x = b` and `x >= 0`."""

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js

STEPS, CENTRING, LEAST_GAP = 30, 0.2, 1e-10


def kkt_matrix(P, A, barrier):
    return js.block([[P + js.diags(barrier, format="csr"), A.T], [A, None]])


def solve_qp(P, q, A, b, plan):
    """The minimiser, with derivatives in all four. It is NaN if the iteration has not converged."""

    def newton(data, x, y, z, gap):
        """The step towards the point of the central path where `x * z` is `gap`."""
        P, q, A, b = data
        residual = jnp.concatenate([gap / x - P @ x - q - A.T @ y, b - A @ x])
        dx, dy = jnp.split(js.linalg.solve(kkt_matrix(P, A, z / x), residual, plan=plan), [len(x)])
        return dx, dy, (gap - z * dx) / x - z

    def step(_, point):
        x, _, z = point
        gap = jnp.maximum(CENTRING * (x * z).mean(), LEAST_GAP)
        dx, _, dz = change = newton(jax.lax.stop_gradient((P, q, A, b)), *point, gap)
        length = 1 / jnp.maximum(1, jnp.maximum(-dx / x, -dz / z).max() / 0.99)
        return jax.tree.map(lambda old, new: old + length * new, point, change)

    start = jnp.ones_like(q), jnp.zeros_like(b), jnp.ones_like(q)
    x, y, z = jax.lax.fori_loop(0, STEPS, step, start)
    # At the solution one more step is zero, but its derivative is the solution's.
    dx, _, _ = newton((P, q, A, b), x, y, z, LEAST_GAP)
    return (x + dx) * jnp.where(abs(dx).max() < 1e-6 * x.max(), 1, jnp.nan)


def road_network(side):
    """One-way roads on a grid that carry a unit of traffic between opposite corners, and slow down with it."""
    road, same = js.diags([-1.0, 1.0], [0, 1], shape=(side - 1, side)), js.eye(side)
    A = js.vstack([js.kron(road, same), js.kron(same, road)]).T.tocsr()[1:]
    return js.eye(A.shape[1], format="csr"), A, jnp.zeros(len(A)).at[-1].set(1)


def main(side=8, cities=16):
    """For several cities' tolls, the traffic on each road, and how the first road's responds to each toll."""
    P, A, b = road_network(side)
    plan = js.linalg.analyze(kkt_matrix(P, A, jnp.ones(len(P))), kind="ldl")

    def first_road(tolls):
        traffic = solve_qp(P, tolls, A, b, plan)
        return traffic[0], traffic

    tolls = np.random.default_rng(0).uniform(0, 1, (cities, len(P)))
    responses, traffic = jax.jit(jax.vmap(jax.grad(first_road, has_aux=True)))(tolls)
    return tolls, traffic, responses


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    _, traffic, responses = main()
    print(f"{(traffic < 1e-6).mean():.0%} of the roads are unused")
    print(f"a unit of toll on the first road changes its traffic by {responses[:, 0].mean():.3f}")
