"""Newton's method on the Bratu problem, with 100,489 unknowns, inside one `while_loop`."""

import jax
import jax.numpy as jnp

import jsparse as js

SIDE, STRENGTH = 317, 6.0


def residual(u):
    padded = jnp.pad(u, 1)
    neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return 4 * u - neighbours - STRENGTH * jnp.exp(u) / (SIDE + 1) ** 2


def stencil():
    line, identity = (
        js.diags([1.0, 1.0, 1.0], [-1, 0, 1], shape=(SIDE, SIDE), format="csr"),
        js.eye(SIDE, format="csr"),
    )
    return js.kron(line, identity) + js.kron(identity, line)


def main():
    """The solution and the number of steps."""
    jacobian = js.jacobian(residual, stencil())

    def step(state):
        u, count = state
        change = js.linalg.solve(jacobian(u), residual(u).ravel(), method="cg", rtol=1e-4)
        return u - change.reshape(u.shape), count + 1

    # A failed solve gives NaN, which also ends the loop.
    newton = jax.jit(
        lambda u: jax.lax.while_loop(
            lambda state: abs(residual(state[0])).max() > 1e-12, step, (u, 0)
        )
    )
    return newton(jnp.zeros((SIDE, SIDE)))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    u, steps = main()
    print(f"{steps} steps, peak {u.max():.4f}, residual {abs(residual(u)).max():.1e}")
