"""The ordered Schur form, on the matrices that trouble the QR iteration."""

import jax
import numpy as np
import pytest

from jsparse._kernels.vectors.schur import WHICH, OrderedSchur, merit
from tests.helpers import in_turn

N = 24


def hard_matrices(dtype):
    rng, eye = np.random.default_rng(0), np.eye(N)
    noise = rng.normal(size=(20, N, N)) + (dtype is complex and 1j * rng.normal(size=(20, N, N)))
    pair, grades = np.array([[1, 2], [-2, 1]]), np.logspace(0, -20, N)
    plain = [0 * eye, eye, np.roll(eye, 1, 0), np.eye(N, k=-1), np.eye(N, k=1) - np.eye(N, k=-1)]
    plain += [np.kron(np.eye(N // 2) + k * np.eye(N // 2, k=1), pair) for k in (0, 1)]
    plain += [eye + np.eye(N, k=1), np.ones((N, N)), np.triu(noise[0]), eye + 1e-15 * noise[0]]
    plain += [grades * noise[1] * grades[:, None], 1e200 * noise[2], 1e-200 * noise[3]]
    turned = [Q @ H @ Q.conj().T for Q in np.linalg.qr(noise[:5]).Q for H in plain]
    return np.stack([*noise, *plain, *turned]).astype(dtype), len(noise)


@in_turn(12, which=[*WHICH, *WHICH[1:], WHICH[0]], dtype=[float, complex])
def test_it_is_a_schur_form_with_the_wanted_first(which, dtype, x64):
    matrices, separated = hard_matrices(dtype)
    results = map(np.asarray, jax.jit(jax.vmap(OrderedSchur(which, 5, 11)))(matrices))
    for number, (H, T, Q, values, ends) in enumerate(zip(matrices, *results, strict=True)):
        assert abs(Q.conj().T @ Q - np.eye(N)).max() < 1e-13
        assert abs(H @ Q - Q @ T).max() <= 1e-13 * abs(H).max()
        is_paired = T.diagonal(-1) != 0
        assert not np.tril(T, -2).any() and not (is_paired[1:] & is_paired[:-1]).any()
        for end, count in zip(ends, (5, 11), strict=True):
            assert end == count + is_paired[count - 1]
            if number < separated:
                exact = np.sort(merit(np.linalg.eigvals(H), which, dtype is float))
                found = np.sort(merit(values[:end], which, dtype is float))
                assert abs(found - exact[-end:]).max() < 1e-11


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_keeps_no_rows(bad):
    *_, values, ends = OrderedSchur("LM", 1, 2)(np.float32([[1, 2], [bad, 3]]))
    assert np.isnan(values).all() and not ends.any()
