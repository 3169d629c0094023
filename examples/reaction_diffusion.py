"""A stiff reaction-diffusion equation in Diffrax, and the gradient of its mass by the rate of reaction.

It is Fisher's equation on a square grid. One argument, `linear_solver=`, makes the implicit method sparse.
"""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix

import jsparse as js

DIFFUSION, RATE, END = 0.01, 2.0, 1.0
RTOL, ATOL = 1e-4, 1e-7


def growth(u, rate):
    around = jnp.pad(u, 1, mode="edge")  # Nothing flows through the walls.
    flow = around[2:, 1:-1] + around[:-2, 1:-1] + around[1:-1, 2:] + around[1:-1, :-2] - 4 * u
    return DIFFUSION * len(u) ** 2 * flow + rate * u * (1 - u)


def colony(side):
    x, y = (np.indices((side, side)) + 0.5) / side
    return np.exp(-((x - 0.3) ** 2 + (y - 0.4) ** 2) / 0.01)


def integrate(field, start):
    # With the default norm, a few slow cells make Diffrax reject half of its steps.
    chord = diffrax.VeryChord(
        RTOL, ATOL, optimistix.rms_norm, kappa=0.1, linear_solver=js.linalg.as_solver()
    )
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: field(y)),
        diffrax.Kvaerno5(root_finder=chord),
        0,
        END,
        None,
        start,
        stepsize_controller=diffrax.PIDController(RTOL, ATOL),
    ).ys


@jax.jit
def mass(u, rate):
    return integrate(lambda u: growth(u, rate), u).mean()


@jax.jit
def mass_and_gradient(u, rate):
    """The derivative of `u` by `rate` obeys an equation of its own, which is integrated beside it."""

    def with_sensitivity(state):
        u, sensitivity = state
        return jax.jvp(growth, (u, rate), (sensitivity, jnp.ones_like(rate)))

    u, sensitivity = integrate(with_sensitivity, (u, jnp.zeros_like(u)))
    return u.mean(), sensitivity.mean()


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    value, gradient = mass_and_gradient(colony(317), RATE)
    print(f"100,489 unknowns: mass {value:.5f}, and by the rate {gradient:.5f}")
