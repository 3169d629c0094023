"""A user's program, which `.ci/packaging` runs and type-checks against each kind of install.

It checks its results against NumPy, and prints the kernels in use and the warnings it met.
"""

import pathlib
import sys
import warnings
from typing import assert_type

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js


@jax.jit
def loss(A: js.CSR, x: jax.Array) -> jax.Array:
    left, right = js.array_split(A, 2, axis=1)
    B = js.nn.relu(js.concatenate([right, left], axis=1) + A)
    return assert_type(B.tocsr() @ x, jax.Array).sum()


def main() -> None:
    assert pathlib.Path(js.__file__).is_relative_to(sys.prefix), js.__file__
    # Whole numbers, so that every kind of kernel must give exactly NumPy's result.
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 9, (600, 400)) * (rng.random((600, 400)) < 0.2)
    xs = rng.integers(0, 4, (8, 400))
    swapped = np.roll(dense, 200, axis=1) + dense

    A = assert_type(js.asarray(dense, dtype=jnp.float32).tocsr(), js.CSR)
    losses = jax.vmap(loss, in_axes=(None, 0))(A, jnp.asarray(xs, jnp.float32))
    np.testing.assert_array_equal(losses, (swapped @ xs.T).sum(0))
    gradient = js.grad(loss)(A, jnp.asarray(xs[0], jnp.float32))
    np.testing.assert_array_equal(gradient.todense(), (dense != 0) * (xs[0] + np.roll(xs[0], 200)))

    gram = assert_type(A.T @ assert_type(-js.abs(A), js.CSR), js.SparseArray)
    np.testing.assert_array_equal(
        assert_type((2 * gram).todense(), jax.Array), -2 * dense.T @ dense
    )
    js.show_config()


if __name__ == "__main__":
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        main()
    print(f"warnings: {sum('jsparse' in str(warning.message) for warning in caught)}")
