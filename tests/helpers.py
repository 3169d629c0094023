"""Inputs and assertions that the tests share."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jsparse as js

FORMATS = ["coo", "csr", "csc"]
each_format = pytest.mark.parametrize("format", FORMATS)
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])

# A shape, and how `asarray` is to store it.
LAYOUTS = {
    "coo": ((4, 4), {}),
    "csr": ((4, 4), {"format": "csr"}),
    "csc": ((4, 4), {"format": "csc"}),
    "coo3d": ((3, 4, 4), {}),
    "batched": ((3, 4, 4), {"format": "csr"}),
    "rows": ((4, 4), {"sparse_ndim": 1}),
    "blocks": ((3, 4, 4), {"format": "csc", "sparse_ndim": 2}),
    "bsr": ((4, 4), {}),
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


def with_nan_padding(x):
    """Writes the leaf directly, so that nothing cleans the padding."""
    mask = np.asarray(x.mask).reshape(x.mask.shape + (1,) * (x.values.ndim - x.mask.ndim))
    junk = np.array(np.nan if jnp.issubdtype(x.dtype, jnp.inexact) else 1, x.dtype)
    return replace(x, values=jnp.asarray(np.where(mask, x.values, junk)))


def replace(x, **leaves):
    return jax.tree.map_with_path(lambda path, leaf: leaves.get(path[0].name, leaf), x)


def make(layout, seed=0, density=0.5, dtype=np.float32, spare=True):
    """A sparse array in a layout, and the same array dense."""
    shape, options = LAYOUTS[layout]
    if layout == "bsr":
        dense = random_dense((4, 2, 1, 2), seed, density, dtype, 2).reshape(shape)
        return with_nan_padding(
            js.asarray(dense).tobsr((1, 2), capacity=9 if spare else None)
        ), dense
    dense = random_dense(shape, seed, density, dtype, options.get("sparse_ndim"))
    if not spare:
        return js.asarray(dense, **options), dense
    capacity = {"coo3d": 40, "rows": 5, "blocks": 13}.get(layout, 17)
    return with_nan_padding(js.asarray(dense, **options, capacity=capacity)), dense


_in_one_slot = jax.jit(lambda dense: js.asarray(dense, capacity=1))


def failed(x):
    """`x` as an op that overflowed would leave it."""
    overflowed = _in_one_slot(np.ones(2))
    return replace(
        x,
        status=jnp.full(x.batch_shape, overflowed.status),
        values=jnp.full_like(x.values, jnp.nan),
    )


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


def assert_same(actual, expected, *, dtypes=True, tolerance=None):
    """Compare shape, dtype, canonical form and values of arrays, or of lists of them."""
    if isinstance(actual, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, dtypes=dtypes, tolerance=tolerance)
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
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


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


def import_nnx():
    """Flax lags behind the newest JAX. On any older one, a failure to import it is a failure."""
    try:
        from flax import nnx
    except (ImportError, AttributeError) as error:
        if jax.__version_info__ < (0, 12):
            raise
        pytest.skip(f"Flax cannot be imported on this JAX: {error}", allow_module_level=True)
    return nnx
