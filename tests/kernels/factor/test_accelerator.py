"""Substitution for GPU and TPU, run on whatever device there is."""

import jax
import jax.numpy as jnp
import scipy.sparse as sp
import scipy.sparse.linalg

import jsparse as js
from jsparse._kernels.factor import levels
from jsparse._kernels.factor.triangular import Substitute
from tests.helpers import assert_same, in_turn, random_dense


@in_turn(1, depth=[3, 40, 1], width=[20_000, 10, 50])
def test_substitution_takes_a_step_for_each_level(depth, width, monkeypatch):
    n, steps = depth * width, []
    block = sp.random_array((width, width), density=3 / width, rng=0) / 4 + sp.eye_array(width) / 2
    a = (sp.kron(sp.eye_array(depth, k=1), block) + 2 * sp.eye_array(n)).tocsr()
    A, b = js.asarray(a), random_dense((n, 2), density=1)

    def counting_loop(goes_on, step, state):
        step = jax.jit(step)
        while goes_on(state):
            steps.append(1)
            state = step(state)
        return state

    monkeypatch.setattr(jax.lax, "while_loop", counting_loop)
    x = Substitute(False, False, True).on_accelerator(A._kernel_pattern, A.values, jnp.asarray(b))
    assert_same(x, scipy.sparse.linalg.spsolve_triangular(a.T.tocsr(), b))
    assert depth <= len(steps) <= depth + (levels.EXTRA_STEPS if a.nnz > 1024 * depth else 0)
