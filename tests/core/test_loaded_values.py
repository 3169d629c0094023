"""Values that come from files, SciPy or the host arrive whole, or are refused."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
import sparse as pydata
from jax.experimental import sparse as jax_sparse

import jsparse as js
from tests.helpers import assert_same, eager_and_jit, random_dense

BANNER = "%%MatrixMarket matrix coordinate"


@pytest.mark.parametrize("format", ["coo", "gcxs"])
def test_files_of_pydata(format, tmp_path):
    dense, path = random_dense((3, 4)), tmp_path / "x.npz"
    pydata.save_npz(path, pydata.COO.from_numpy(dense).asformat(format))
    assert_same(js.io.read(path), dense)
    for fill in (1, np.nan):
        pydata.save_npz(path, pydata.COO.from_numpy(dense, fill_value=fill).asformat(format))
        with pytest.raises(ValueError, match=f"fill_value is {fill}"):
            js.io.read(path)


def sources(values, tmp_path):
    """Ways to load a 1 by 2 matrix whose first cell is given once for each value."""
    values = np.array(values)
    zeros, field = np.zeros(len(values), int), "integer" if values.dtype == int else "real"
    lines = "".join(f"1 1 {value}\n" for value in values)
    (tmp_path / "x.mtx").write_text(f"{BANNER} {field} general\n1 2 {len(values)}\n{lines}")
    coo = sp.coo_array((values, (zeros, zeros)), shape=(1, 2))
    csr = sp.csr_array((values, zeros, [0, len(values)]), shape=(1, 2))
    sp.save_npz(tmp_path / "coo.npz", coo)
    sp.save_npz(tmp_path / "csr.npz", csr)
    readers = [functools.partial(js.io.read, path) for path in tmp_path.iterdir()]
    return readers + [functools.partial(js.asarray, matrix) for matrix in (coo, csr)]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0.5, 0.5], "int32", 1),
        ([1, -1], "bool", False),
        ([3 * 10**9, 1 - 3 * 10**9], None, 1),
        ([1e300, -1e300, 2.0], None, 2),
        ([1 + 2**-30, -1.0], "float32", 2**-30),
        ([200, -100], "int8", 100),
    ],
)
def test_repeats_are_summed_and_then_cast(values, dtype, expected, tmp_path):
    for load in sources(values, tmp_path):
        assert load(dtype=dtype).values.tolist() == [expected]


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([2 * 10**9] * 2, None, "4000000000 does not fit int32.*x64"),
        ([2 * 10**9] * 2, "int32", "4000000000 does not fit int32.*wider"),
        ([9 * 10**18] * 3, None, "27000000000000000000 does not fit"),
        ([1e300], None, r"1e\+300 does not fit float32.*x64"),
        ([3e38] * 2, None, r"6e\+38 does not fit float32"),
        ([6e4] * 2, "float16", "120000.0 does not fit float16.*wider"),
    ],
)
def test_values_that_do_not_fit(values, dtype, message, tmp_path):
    for load in sources(values, tmp_path):
        with pytest.raises(ValueError, match=message):
            load(dtype=dtype)


def test_constructors_and_operands_lose_no_value():
    for attempt in (
        lambda: js.COO([[0], [0]], [2 * 10**9] * 2, (1,)),
        lambda: js.CSR([[0, 2], [0, 1]], [[0, 0], [0, 0]], [[3e38, 3e38], [1, 1]], (1, 1)),
        lambda: js.asarray([1e300]),
        lambda: js.eye(1) @ np.array([1e300]),
    ):
        with pytest.raises(ValueError, match="x64"):
            attempt()
    x = js.COO([[0], [0], [1]], [1e300, 2.0, 3.0], (2,), mask=[False, True, True])
    assert x.values.tolist() == [2, 3]
    repeated = jax_sparse.BCOO((jnp.array([0.5, 0.5]), jnp.zeros((2, 1), int)), shape=(1,))
    assert js.asarray(repeated, dtype=int).values.tolist() == [1]


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("integer", "3.0", 3),
        ("integer", "-2.5e3", -2500),
        ("integer", "9007199254740993.0", 2**53 + 1),
        ("float", "2.5", 2.5),
        ("real", "-Infinity", -np.inf),
        ("integer", "3.5", "line 4.*whole number"),
        ("integer", "1e19", "line 4.*whole number"),
        ("integer", "1e999999999", "line 4.*whole number"),
        ("real", "1e999", "line 4, '2 2 1e999', has a value that does not fit float64"),
    ],
)
def test_numbers_in_matrix_market(field, value, expected, tmp_path, x64):
    (path := tmp_path / "x.mtx").write_text(
        f"{BANNER} {field} general\n2 2 2\n1 1 7\n2 2 {value}\n"
    )
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            js.io.read(path)
    else:
        assert js.io.read(path).values.tolist() == [7, expected]


def test_unpickled_host_arrays_are_written_alike(tmp_path):
    x = js.eye(3, format="csr")
    leaves, tree = jax.tree.flatten(jax.device_get(x))
    for y in (pickle.loads(pickle.dumps(x)), tree.unflatten(pickle.loads(pickle.dumps(leaves)))):
        js.io.write(tmp_path / "y.npz", y)
        assert_same(x, sp.load_npz(tmp_path / "y.npz"))


@eager_and_jit
@pytest.mark.parametrize("kind", ["COO", "CSR", "CSC"])
def test_from_jax_matrices(kind, wrap):
    dense = random_dense((3, 5))
    x = wrap(js.asarray)(getattr(jax_sparse, kind).fromdense(dense, nse=14))
    assert x.format == kind.lower()
    assert_same(x, dense)
