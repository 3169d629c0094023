"""JAX drops a `custom_jvp` rule from a loop that it transposes. Second derivatives must not notice."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import assert_close, in_turn
from tests.matrices import grid, hermitian, normal

pytestmark = pytest.mark.usefixtures("x64")

# The ops whose values and derivatives come by different routes.
OPS = {
    "max": lambda A: A.max(1),
    "shortest_path": lambda A: js.graph.shortest_path(abs(A), 0),
    "min_plus": lambda A: js.matmul(A, np.arange(4.0), semiring="min_plus"),
    "expm_multiply": lambda A: js.linalg.expm_multiply(A, np.arange(4.0), -0.1),
    "eigsh": lambda A: js.linalg.eigsh(hermitian(A, A.values), 1)[0],
    "slogdet by LU": lambda A: js.linalg.slogdet(A, method="lu")[1],
    "slogdet by LDL": lambda A: js.linalg.slogdet(hermitian(A, A.values), method="ldl")[1],
    "svds": lambda A: js.linalg.svds(A, 1)[1],
}


def in_a_loop(f):
    """The values are the loop's carry, so that `f` cannot be taken out of it."""
    return lambda values: jax.lax.scan(lambda v, _: (2 * v, f(v)), values, length=2)[1].sum()


@in_turn(3, name=OPS)
def test_second_derivative(name):
    A = js.asarray(grid(2))
    values, change, step = np.asarray(A.values), normal(A.capacity), 1e-6
    values = values * np.linspace(1, 1.2, A.capacity)  # No ties.
    loss = in_a_loop(lambda v: jnp.sin(OPS[name](A.with_values(v))).sum())
    both = jax.jit(lambda v: jax.jvp(jax.grad(loss), (v,), (change,)))
    above, below = (both(values + h * change)[0] for h in (step, -step))
    assert_close(both(values)[1], (above - below) / (2 * step), 1e-6)
