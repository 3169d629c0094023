"""What the release c7707d8 stored still loads, and means the same."""

import pickle
import sys

import jax
import numpy as np
import pytest

import jsparse as js
from tests.fixtures.c7707d8.write import ARRAYS, FACTORIZATIONS, FOLDER, FORMATS, needs_x64, system
from tests.helpers import assert_allclose, assert_equal


def load(way, name, template):
    """`template` makes what a checkpoint is restored into: the same structure, with other data."""
    if way == "npz":
        return js.io.read(FOLDER / f"{name}.npz")
    stored = pickle.loads((FOLDER / f"{way}.pickle").read_bytes())[name]
    if way == "pickles":
        return pickle.loads(stored)
    paths, structure = jax.tree.flatten_with_path(template())
    # Some checkpointers go by name, and others by order.
    assert [jax.tree_util.keystr(path) for path, _ in paths] == list(stored)
    return structure.unflatten(map(jax.device_put, stored.values()))


@pytest.mark.parametrize("way", ["npz", "pickles", "leaves"])
@pytest.mark.parametrize("name", ARRAYS)
def test_arrays(name, way):
    case = ARRAYS[name]
    expected = case.expected()
    with jax.enable_x64(needs_x64(case.dtype)):
        x = load(way, name, lambda: case.build(np.zeros_like(expected)))
        assert type(x) is getattr(js, case.format.upper())
        assert (x.batch_shape, x.sparse_ndim) == (case.batch, len(case.sparse))
        assert x.capacity == case.capacity
        ok, nnz, dense = jax.jit(lambda x: (x.ok, x.nnz, x.todense()))(x)
    assert np.all(ok)
    entries = expected.reshape(*case.batch, np.prod(case.sparse), -1).astype(bool).any(-1)
    assert_equal(nnz, entries.sum(-1))
    assert_equal(np.asarray(dense), expected, strict=True)


@pytest.mark.parametrize("way", ["pickles", "leaves"])
@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        *((f"{format}-overflowed", js.CapacityError, r"\b12\b") for format in FORMATS),
        ("coo-bad-index", IndexError, "range"),
    ],
)
def test_failed_arrays_stay_failed_for_the_same_reason(name, error, message, way):
    x = load(way, name, lambda: js.zeros((3, 4), format=name[:3]))
    assert not x.ok
    with pytest.raises(error, match=message):
        x.check()
    assert np.isnan(jax.jit(js.matmul)(x, np.ones(4, np.float32))).all()


@pytest.mark.parametrize("way", ["pickles", "leaves"])
@pytest.mark.parametrize("given", FACTORIZATIONS)
def test_factorizations(given, way):
    A, b = system(given).astype(complex), np.arange(1, 6, dtype=np.float32)
    with jax.enable_x64(needs_x64(given)):
        lu = load(way, f"lu-{given}", lambda: js.linalg.factorize(js.eye(5)))
        x, y, (sign, logarithm) = jax.jit(
            lambda lu: (lu.solve(b), lu.solve(b, transpose=True), lu.slogdet())
        )(lu)
    assert lu.dtype == ("float32" if given in ("int32", "bfloat16") else given)
    rtol = 1e-13 if needs_x64(given) else 1e-5
    assert_allclose(x, np.linalg.solve(A, b), rtol)
    assert_allclose(y, np.linalg.solve(A.T, b), rtol)
    assert_allclose(complex(sign) * np.exp(float(logarithm)), np.linalg.det(A), rtol)


def test_public_functions():
    stored = pickle.loads((FOLDER / "functions.pickle").read_bytes())
    assert ("jsparse", "tanh") in stored
    for (module, name), function in stored.items():
        assert function is getattr(sys.modules[module], name)
