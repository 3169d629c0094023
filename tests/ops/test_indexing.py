"""`x[...]` and `x.at[...]` with each kind of key."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    assert_same,
    in_turn,
    make,
    random_dense,
)

ROWS, MASK = np.array([2, 0, -1]), np.array([True, False, True, True])


KEYS = np.s_[
    (1, 2),
    (1, -1, 0),
    (ROWS,),
    (slice(None), ROWS),
    (ROWS, ROWS),
    (ROWS, slice(1, None), ROWS),
    (0, None, ..., ROWS),
    (..., MASK),
    np.ix_(ROWS, ROWS[:2]),
    (slice(None), *np.ix_(ROWS, ROWS)),
    (slice(5, 1, -3), None, 1),
    (slice(2, 2),),
    (None, ROWS[:, None], 1),
]


@in_turn(1, layout=["coo3d", "batched", "blocks"])
def test_indexing(layout):
    x, dense = make(layout)
    for key in KEYS:
        assert_same(x[key], dense[key])
    assert_same(x[x > 0], dense[dense > 0])
    assert isinstance(x[0][np.ix_(ROWS, ROWS)], js.SparseArray)


def test_block_with_gaps_and_repeated_set():
    a, b = js.eye(2, format="csr"), js.eye(1, 3)
    result = js.block([[a, None], [None, b]])
    assert result.format == "csr"
    assert_same(result, js.block_diag([a, b]))
    assert_same(a.at[[0, 0, 1], [1, 1, 1]].set([5.0, 6.0, 7.0]), [[1, 6], [0, 7]])


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1, 1:3],
        np.s_[1],
        np.s_[::-2, :, 0],
        np.s_[..., -1],
        np.s_[:, [0, 2], 1:],
        np.s_[[0, 2], 1:3, [3, 1]],
        np.s_[1:, [[0], [1]], [2, 3]],
        np.s_[0, :, [1, 2]],
        np.s_[2:1],
    ],
)
def test_at_with_slices(key):
    x, dense = make("coo3d")
    values = random_dense(dense[key].shape, 1, 1)
    found = jax.jit(lambda x: [x.at[key].set(values), x.at[key].add(2)])(x)
    assert_same(found, [jnp.array(dense).at[key].set(values), jnp.array(dense).at[key].add(2)])


@pytest.mark.parametrize("layout", ["csr", "csc", "rows"])
def test_at_with_a_slice_of_rows(layout):
    x, dense = make(layout)
    assert_same(x.at[1:3, :].set(np.arange(4.0)), jnp.array(dense).at[1:3].set(np.arange(4.0)))
