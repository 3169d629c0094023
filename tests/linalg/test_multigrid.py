"""`"amg"` for elasticity, and for values that change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from benchmarks.inputs import cantilever
from jsparse.linalg._arguments import as_matrix
from jsparse.linalg._precondition.preconditioner import _make
from tests.helpers import assert_close, in_turn
from tests.matrices import grid

pytest.importorskip("pyamg")


@jax.jit
def iterations(A, P):
    _, info = js.linalg.solve(
        A, jnp.ones(len(A)), method="cg", rtol=1e-8, preconditioner=P, maxiter=999, full_output=True
    )
    return jnp.where(info.converged, info.iterations, 999)


@in_turn(1, cubes=[(20, 4, 4), (20, 4, 4), (80, 8, 8)], format=["bsr", "csr", "bsr"])
def test_rigid_motions_bound_the_iterations(cubes, format, x64):
    a, modes = cantilever(*cubes)
    A = js.asarray(a).tobsr(3) if format == "bsr" else js.asarray(a, format=format)
    assert iterations(A, js.linalg.preconditioner(A, "amg", near_null_space=modes)) <= 25


@pytest.mark.slow
def test_blocks_help_by_themselves(x64):
    A = js.asarray(cantilever(20, 4, 4)[0]).tobsr(3)
    by_blocks, by_entries = (
        iterations(A, js.linalg.preconditioner(x, "amg")) for x in (A, A.tocsr())
    )
    assert 25 < by_blocks < 0.7 * by_entries


@pytest.mark.slow
def test_leaves_that_ignored_the_blocks_fit_a_template_from_csr(x64):
    A = js.asarray(cantilever(20, 4, 4)[0]).tobsr(3)
    released = _make("preconditioner", as_matrix("preconditioner", A, square=True), "amg")
    template = js.linalg.preconditioner(2 * A.tocsr(), "amg")
    assert jax.tree.map(np.shape, jax.tree.leaves(template)) == jax.tree.map(
        np.shape, jax.tree.leaves(released)
    )
    restored = jax.tree.unflatten(jax.tree.structure(template), jax.tree.leaves(released))
    assert (restored(jnp.ones(len(A))) == released(jnp.ones(len(A)))).all()


@pytest.mark.slow
def test_new_values_in_a_loop(x64):
    a, modes = cantilever(20, 4, 4)
    A = js.asarray(a).tobsr(3)
    stiffness = 1e6 * np.exp(np.sin(np.arange(320) / 20))
    changed = js.asarray(cantilever(20, 4, 4, stiffness)[0]).tobsr(3)
    P = js.linalg.preconditioner(A, "amg", near_null_space=modes)
    updated = jax.jit(lambda P, A: jax.lax.fori_loop(0, 2, lambda _, P: P.with_matrix(A), P))(
        P, changed
    )
    assert iterations(changed, updated) <= 25 < iterations(changed, P)


@in_turn(2, side=[5, 70, 30], kind=["amg", "amg", "ichol"])
def test_the_same_matrix_gives_the_same_preconditioner(side, kind, x64):
    A, r = js.asarray(grid(side, np.float64)), np.cos(np.arange(side**2))
    P = js.linalg.preconditioner(A, kind)
    scaled = jax.jit(jax.vmap(lambda s: P.with_matrix(s * A.tocoo())(r)))(jnp.array([1.0, 4.0]))
    assert_close(scaled, jnp.stack([P(r), P(r) / 4]), 1e-9)
    assert_close(P.with_matrix(js.batch([A, 4 * A]))(r), scaled, 1e-9)


def test_bad_new_values():
    A = js.asarray(grid(20))
    P = js.linalg.preconditioner(A, "amg")
    with pytest.raises(ValueError, match="for 400 rows"):
        P.with_matrix(js.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity"):
        P.with_matrix(A * np.nan)
    assert not jax.jit(P.with_matrix)(A * np.nan).ok


@pytest.mark.parametrize(
    ("kind", "modes", "message"),
    [
        ("ichol", np.ones(9), "is for 'amg'"),
        ("amg", np.ones((2, 9)), "must have 9 rows"),
        ("amg", np.zeros((9, 1)), "finite and not zero"),
        ("amg", 1j * np.ones(9), "real if A is"),
    ],
)
def test_a_bad_near_null_space(kind, modes, message):
    with pytest.raises(ValueError, match=message):
        js.linalg.preconditioner(js.eye(9), kind, near_null_space=modes)
