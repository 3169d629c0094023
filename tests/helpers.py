"""Inputs and assertions that the tests share."""

import contextlib
import functools
import inspect
import itertools
import math
import os
import pathlib
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jsparse as js
from jsparse._core import status
from jsparse._kernels.eager import routes

FORMATS = ["coo", "csr", "csc"]
each_format = pytest.mark.parametrize("format", FORMATS)
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")

_MODULES = [js, *filter(inspect.ismodule, map(vars(js).get, js.__all__))]
# Every public function and class, by names such as "add" and "nn.relu".
PUBLIC = {
    f"{module.__name__}.{name}".removeprefix("jsparse."): getattr(module, name)
    for module in _MODULES
    for name in module.__all__
    if getattr(module, name) not in _MODULES
}

KERNELS = ["native", "portable", "accelerator"]
MESHES = [((4,), "Auto"), ((2, 2), "Explicit"), ((4,), "Explicit"), ((2, 2), "Auto")]


def slow(*values):
    """Parameters that `make test` leaves to `make test-full`."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def in_turn(quick=None, **choices):
    """Parametrise a test so that it meets every choice, but not every combination of them.

    The cases after the first `quick` are slow. `kernels` and `mesh` go to their fixtures.
    """
    turns = zip(*map(itertools.cycle, choices.values()), strict=True)
    cases = [
        pytest.param(*case, marks=[] if quick is None or i < quick else pytest.mark.slow)
        for i, case in enumerate(itertools.islice(turns, max(map(len, choices.values()))))
    ]
    fixtures = [name for name in choices if name in ("kernels", "mesh")]
    return pytest.mark.parametrize(list(choices), cases, indirect=fixtures)


class Layout(NamedTuple):
    """A way to store a matrix, or three of them."""

    format: str
    leading: tuple = ()  # Axes before those of the matrix.
    batch_ndim: int = 0
    sparse_ndim: int = 2


LAYOUTS = {
    "coo": Layout("coo"),
    "csr": Layout("csr"),
    "csc": Layout("csc"),
    "bsr": Layout("bsr"),
    "coo3d": Layout("coo", (3,), sparse_ndim=3),
    "batched": Layout("csr", (3,), batch_ndim=1),
    "rows": Layout("coo", sparse_ndim=1),
    "blocks": Layout("csc", (3,)),
    "grid": Layout("coo", (3,)),
}


def random_dense(shape, seed=0, density=0.5, dtype=np.float32, sparse_ndim=None):
    """Distinct values, well away from 0 and 1, where a random mask is true."""
    rng = np.random.default_rng(seed)
    size = int(np.prod(shape))
    values = (
        0.2 + 0.7 * (rng.permutation(size) + rng.uniform(0.3, 0.7)) / max(size, 1)
    ) * rng.choice([-1, 1], size)
    lead = shape[:sparse_ndim]
    mask = (rng.random(lead) < density).reshape(lead + (1,) * (len(shape) - len(lead)))
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values + 1j * rng.permutation(values)
    elif not jnp.issubdtype(dtype, jnp.floating):
        values = rng.integers(1, 6, size)
    return np.where(mask, values.reshape(shape), 0).astype(dtype)


def _junk(dtype):
    return np.array(np.nan if jnp.issubdtype(dtype, jnp.inexact) else 1, dtype)


def with_nan_padding(x):
    """Writes the leaf directly, so that nothing cleans the padding."""
    mask = np.asarray(x.mask).reshape(x.mask.shape + (1,) * (x.values.ndim - x.mask.ndim))
    return replace(x, values=jax.device_put(np.where(mask, x.values, _junk(x.dtype))))


def replace(x, **leaves):
    return jax.tree.map_with_path(lambda path, leaf: leaves.get(path[0].name, leaf), x)


def stacked(members):
    """Pytrees of one structure as one, with a leading axis. It takes no program."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def _leaves(dense, stored, format, capacity, fill):
    """The leaves of one array, which has a slot for each true cell of `stored`."""
    if format == "csc":
        dense, stored = dense.swapaxes(0, 1), stored.T
    cells = np.argwhere(stored)
    indices = np.tile(np.int32(stored.shape), (capacity, 1))
    indices[: len(cells)] = cells
    values = np.full((capacity, *dense.shape[stored.ndim :]), fill, dense.dtype)
    values[: len(cells)] = dense[stored]
    if format == "coo":
        return indices, values, np.int32(status.HEALTHY)
    indptr = np.cumulative_sum(stored.sum(1), dtype=np.int32, include_initial=True)
    return indptr, indices[:, 1], values, np.int32(status.HEALTHY)


def make(layout, seed=0, density=0.5, dtype=np.float32, spare=True, shape=(4, 4)):
    """A sparse array in a layout, and the same array dense. NumPy builds both.

    With `spare`, the capacity suits any density, and the padding holds NaN.
    """
    format, leading, batch_ndim, sparse_ndim = LAYOUTS[layout]
    whole = (*leading, *shape)
    stored_shape = (shape[0], shape[1] // 2, 1, 2) if format == "bsr" else whole
    dense = random_dense(stored_shape, seed, density, dtype, batch_ndim + sparse_ndim)
    members = dense if batch_ndim else dense[None]
    stored = members.any(tuple(range(1 + sparse_ndim, members.ndim)))
    capacity = math.prod(stored.shape[1:]) + 1 if spare else max(map(np.count_nonzero, stored))
    fill = _junk(dtype) if spare else 0
    each = [_leaves(*pair, format, capacity, fill) for pair in zip(members, stored, strict=True)]
    leaves = jax.device_put(stacked(each) if batch_ndim else each[0])
    return getattr(js, format.upper())._unflatten(members.shape[1:], leaves), dense.reshape(whole)


def failed(x):
    """`x` as an op that needed two slots and had one would leave it."""
    overflow = np.full(x.batch_shape, status.OVERFLOW - 2, np.int32)
    values = np.full(x.values.shape, np.nan).astype(x.dtype)
    return replace(x, status=jax.device_put(overflow), values=jax.device_put(values))


def host_dense(x):
    """Densify without the code under test, and assert the canonical form on the way."""
    if not isinstance(x, js.SparseArray):
        return np.asarray(x)
    x = jax.tree.map(np.asarray, x.check())
    if x.format == "bsr":
        return host_dense(x._as_blocks()).swapaxes(-2, -3).reshape(x.shape)
    assert x.status.dtype == np.int32
    assert x.indices.dtype in (np.int32, np.int64)
    dense = np.zeros(x.shape, x.dtype)
    sizes = x.shape[len(x.batch_shape) :][: x.sparse_ndim]
    for member in np.ndindex(x.batch_shape):
        indices, values = x.indices[member], x.values[member]
        if x.format == "coo":
            nnz, padding = int((indices[:, 0] < sizes[0]).sum()), sizes
            keys = indices[:nnz]
        else:
            indptr, (major, padding) = x.indptr[member], sizes[:: 1 if x.format == "csr" else -1]
            assert indptr.shape == (major + 1,) and indptr[0] == 0 and indptr.dtype == indices.dtype
            nnz = indptr[-1]
            keys = np.stack([np.repeat(np.arange(major), np.diff(indptr)), indices[:nnz]], 1)
        rows = list(map(tuple, keys.tolist()))
        assert rows == sorted(set(rows)), "entries are out of order or repeated"
        assert (keys >= 0).all()
        assert all((index == padding).all() for index in indices[nnz:]), (
            "padding is not the axis size"
        )
        dense[member][tuple((keys[:, ::-1] if x.format == "csc" else keys).T)] = values[:nnz]
    return dense


# NaN is how jsparse says that something failed, so in none of these does it equal NaN unasked.
assert_allclose = functools.partial(np.testing.assert_allclose, equal_nan=False)


def assert_equal(actual, expected, *, equal_nan=False, strict=False):
    np.testing.assert_array_equal(actual, expected, strict=strict)
    assert equal_nan or not np.any(np.asarray(actual) != np.asarray(actual)), "both hold NaN"


def assert_same(actual, expected, *, dtypes=True, tolerance=None, equal_nan=False):
    """Compare shape, dtype, canonical form and values of arrays, or of lists of them."""
    if isinstance(actual, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, dtypes=dtypes, tolerance=tolerance, equal_nan=equal_nan)
        return
    if scipy.sparse.issparse(expected):
        expected = expected.toarray()
    dtypes = dtypes and hasattr(expected, "dtype")
    actual, expected = host_dense(actual), host_dense(expected)
    assert actual.shape == expected.shape
    assert not dtypes or actual.dtype == jax.dtypes.canonicalize_dtype(expected.dtype)
    if jnp.issubdtype(actual.dtype, jnp.inexact):
        tolerance = tolerance or 64 * float(jnp.finfo(actual.dtype).eps) ** (
            1 if actual.itemsize > 2 else 1.4
        )
        actual, expected = (
            x.astype(np.result_type(np.float64, 1j if np.iscomplexobj(x) else 1))
            for x in (actual, expected)
        )
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=equal_nan)
    else:
        assert_equal(actual, expected)


def assert_close(actual, expected, tolerance=1e-10):
    """Relative to the largest entry of each array."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(initial=0))


_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **details: _compiled.append(details) if "backend_compile" in event else None
)


@contextlib.contextmanager
def compilations():
    """Yields a list, which at the end has an item for each program compiled meanwhile."""
    start, found = len(_compiled), []
    yield found
    found += _compiled[start:]


def always_compiling():
    """A context in which eager calls take the compiled route."""
    return mock.patch.object(routes, "place_for", lambda leaves: None)


def awkward(dtype):
    """The values of a dtype at which two implementations are most likely to differ."""
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        limits = [] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        return np.concatenate(
            [np.array([0, 1, -1, 7, -7, 31, 32, 65]).astype(dtype), np.array(limits, dtype)]
        )
    limits = jnp.finfo(dtype)
    tiny, large = float(limits.tiny), float(limits.max)
    values = [
        0,
        -0.0,
        tiny / 4,
        -tiny / 4,
        tiny,
        -1.5 * tiny,
        large,
        -np.inf,
        np.nan,
        1,
        1 / 3,
        -2.7,
    ]
    values = np.array(values).astype(dtype)
    if dtype.kind == "c":
        values.imag = np.roll(values.real, 5)
    return values


def assert_identical(actual, expected):
    """Two pytrees have the same structure, types, devices and bits, but for those of a NaN."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (type(ours), jax.typeof(ours)) == (type(theirs), jax.typeof(theirs))
        if isinstance(ours, jax.Array):
            assert (ours.sharding, ours.committed) == (theirs.sharding, theirs.committed)
        for part in (np.real, np.imag):
            x, y = (np.ravel(part(np.asarray(z))) for z in (ours, theirs))
            assert_equal(x != x, y != y)
            assert x[x == x].tobytes() == y[y == y].tobytes(), (x, y)


def import_nnx():
    """Flax lags behind the newest JAX. On any older one, a failure to import it is a failure."""
    try:
        from flax import nnx
    except (ImportError, AttributeError) as error:
        if jax.__version_info__ < (0, 12):
            raise
        pytest.skip(f"Flax cannot be imported on this JAX: {error}", allow_module_level=True)
    return nnx


def python(code, **environment):
    env = {**os.environ, "JAX_PLATFORMS": "cpu", **environment}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
        cwd=pathlib.Path(__file__).parents[1],
    )
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


def make_mesh(shape, mode=jax.sharding.AxisType.Auto):
    devices = jax.devices("cpu")[: np.prod(shape)]
    return jax.make_mesh(
        shape, ("other", "rows")[-len(shape) :], (mode,) * len(shape), devices=devices
    )


def sharded(dense, mesh):
    with jax.set_mesh(None):
        A = js.asarray(dense)
    return js.sharding.shard_rows(A, mesh, "rows")
