"""How few products a sparse derivative takes, and that its entries can be read from them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse._kernels.runtime import choice
from jsparse._transforms import compression
from tests.helpers import assert_equal, assert_same, eager_and_jit, random_dense
from tests.matrices import grid


def bordered(a, rows, columns):
    """The pattern of `a`, with full rows and columns after it."""
    a = sp.hstack([a, np.ones((a.shape[0], columns))])
    return sp.vstack([a, np.ones((rows, a.shape[1]))], "csr", bool)


def can_be_read(pattern, columns, rows):
    """By the definition: each entry is the only term of some sum."""

    def by_column(pattern, colours):
        groups = colours[:, None] == np.arange(colours.max(initial=0) + 1)
        return ((pattern.toarray().astype(int) @ groups) == 1) @ groups.T

    return (by_column(pattern, columns) | by_column(pattern.T, rows).T)[pattern.toarray()].all()


def random_pattern(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(1, 90, 2)
    chances = 0.04 * rng.pareto(1.5, (m, 1)) * rng.pareto(1.5, n)
    return sp.csr_array(rng.random((m, n)) < chances)


@pytest.mark.parametrize("seed", range(30))
def test_every_entry_can_be_read(seed):
    a = random_pattern(seed)
    square = a[: min(a.shape), : min(a.shape)]
    symmetric = sp.csr_array(square + square.T)
    found = []
    for kind in ("native", "portable"):
        with choice.override(kind):
            forward, both = compression.colour_forward(a), compression.colour_both_ways(a)
            stars = compression.colour_symmetric(symmetric).columns
        assert (
            can_be_read(a, *forward)
            and can_be_read(a, *both)
            and can_be_read(symmetric, stars, stars)
        )
        assert sum(both.counts) <= sum(forward.counts) == forward.counts[0]
        found.append(np.concatenate([*forward, *both, stars]))
    assert_equal(*found)


def test_counts(cpu_kernels):
    stencil, diagonal = sp.csr_array(grid(40), dtype=bool), sp.eye_array(5000)
    assert compression.colour_both_ways(stencil).counts == (7, 0)
    assert compression.colour_symmetric(stencil).counts == (5, 0)
    assert compression.colour_symmetric(bordered(stencil, 2, 2)).counts == (7, 0)
    assert compression.colour_symmetric(bordered(diagonal, 1, 1)).counts == (2, 0)
    assert compression.colour_both_ways(bordered(diagonal, 1, 1)).counts == (2, 1)
    assert compression.colour_both_ways(bordered(0 * diagonal, 1, 1)).counts == (1, 1)
    assert compression.colour_both_ways(bordered(diagonal, 3, 0)).counts == (1, 3)
    assert compression.colour_both_ways(sp.csr_array(np.ones((300, 400), bool))).counts == (0, 300)


def arrow(u):
    return jnp.exp(u[:-1] + u[-1]).sum()


def constrained(u):
    return jnp.append(jnp.sin(u[:-1]) * u[-1], (u**3).sum())


def softly(u):
    return jax.nn.softplus(u[:-1] + u[-1]).sum()


DERIVATIVES = {
    "arrow": (js.hessian(arrow), jax.hessian(arrow)),
    "custom rule": (js.hessian(softly), jax.hessian(softly)),
    "row and column": (js.jacobian(constrained), jax.jacobian(constrained)),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_dense_rows_take_memory_in_proportion(name):
    n, (ours, _) = 100_000, DERIVATIVES[name]
    u = np.linspace(-1, 1, n, dtype=np.float32)
    program = jax.jit(ours).lower(u).compile()
    assert program.memory_analysis().temp_size_in_bytes < 200 * n
    assert program(u).check().nnz == 3 * n - 2


@eager_and_jit
@pytest.mark.parametrize("name", DERIVATIVES)
def test_values_and_their_gradients(name, wrap):
    points, weights = random_dense((2, 9), density=1), random_dense((9, 9), density=1)
    ours, theirs = (
        jax.vmap(jax.value_and_grad(lambda u, f=f: (f(u) * weights).sum()))
        for f in DERIVATIVES[name]
    )
    assert_same(wrap(ours)(points), theirs(points))


def in_a_loop(u):
    return jax.lax.while_loop(lambda v: v[0] > 1, lambda v: v / 2, constrained(u))


@pytest.mark.parametrize(
    ("f", "dtype"),
    [
        (in_a_loop, "float32"),
        (lambda u: 1j * constrained(u), "float32"),
        (lambda u: constrained(u.conj()), "complex64"),
    ],
)
def test_functions_with_no_equal_reverse_mode_go_forward(f, dtype):
    u = random_dense((9,), density=1, dtype=np.dtype(dtype))
    expected = jax.vmap(lambda v: jax.jvp(f, (u,), (v,))[1], out_axes=1)(np.eye(9, dtype=dtype))
    assert_same(js.jacobian(f)(u), expected)


def test_a_hessian_that_is_not_symmetric():
    @jax.custom_jvp
    def skewed(u):
        return u

    skewed.defjvp(lambda u, du: (skewed(*u), du[0] * (1 + np.arange(9, dtype=np.float32))))

    def f(u):
        return arrow(skewed(u) + u * jax.lax.stop_gradient(u))

    u = random_dense((9,), density=1)
    assert_same(js.hessian(f)(u), jax.hessian(f)(u))


@pytest.mark.parametrize("missing", [(8, 3), (3, 8), (3, 3)])
def test_a_missing_entry_is_detected_in_either_direction(missing):
    pattern, u = bordered(sp.eye_array(8), 1, 1).toarray(), 1 + random_dense((9,), density=1) / 2
    pattern[missing] = False
    for derivative in (
        js.jacobian(constrained, js.asarray(pattern)),
        js.hessian(arrow, js.asarray(pattern & pattern.T)),
    ):
        with pytest.raises(ValueError, match="pattern is incomplete"):
            derivative(u)
