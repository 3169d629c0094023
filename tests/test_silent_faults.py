"""Inputs that invite a wrong answer with no warning, or a needless refusal."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp
import sparse as pydata
from jax.experimental import sparse as jax_sparse

import jsparse as js
from tests.helpers import assert_same, each_format, eager_and_jit, failed, make, random_dense
from tests.test_robustness import python

BANNER = "%%MatrixMarket matrix coordinate"


@pytest.mark.parametrize(
    ("format", "dtype"), [("csr", "float32"), ("csc", "float32"), ("coo", "float64")]
)
def test_long_sums(format, dtype, kernels):
    n, eps = 10**6, np.finfo(dtype).eps
    with jax.enable_x64(dtype == "float64"):
        pairs = np.stack([np.arange(n), np.ones(n, int)], 1)
        x = js.asarray(js.COO(pairs, np.full(n, 100.1, dtype), (n, 3)), format=format)

        @jax.jit
        def moments(x):
            sums = [x.sum(0)[1], x.sum(), x.sum(0, sparse=True).values[0], (1j * x).sum(0)[1].imag]
            means = [x.mean(0)[1], js.linalg.norm(x, axis=0)[1] / 1000, *(s / n for s in sums)]
            return means, js.std(x, 0)[1], js.nn.softmax(x * (jnp.arange(n) == 0)[:, None] / 99, 0)

        means, deviation, weights = moments(x)
        np.testing.assert_allclose(means, 100.1, rtol=8 * eps)
        assert deviation < 200 * eps
        np.testing.assert_allclose(np.asarray(weights.values, float).sum(), 1, rtol=8 * eps)


@each_format
def test_sums_keep_infinities(format, kernels, x64):
    dense = np.array([[np.inf, 1, 0], [np.inf, -np.inf, 0], [1e308, -1e308, 3.0]])
    with np.errstate(invalid="ignore"):
        assert_same(
            [js.asarray(dense, format=format).sum(i) for i in (0, 1)],
            [dense.sum(i) for i in (0, 1)],
        )


@pytest.mark.parametrize("unit", [1e20, 1e-30, 5e37])
def test_norms_neither_overflow_nor_underflow(unit):
    x = js.asarray(np.float32([[3 * unit, 0, 4 * unit], [0, 0, 0], [3, 4, 0]]))
    norm = js.linalg.norm
    found = [norm(x[0]), norm(1j * x[0]), *norm(x, axis=1), norm(x[0], 3), norm(x[0, ::2], -2)]
    expected = [5 * unit, 5 * unit, 5 * unit, 0, 5, 91 ** (1 / 3) * unit, 2.4 * unit]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert_same(js.grad(norm)(x[0]), np.array([0.6, 0, 0.8]))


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


@eager_and_jit
def test_a_derivative_through_a_failed_array_fails(wrap, cpu_kernels):
    H, F = make("csr", 0)[0], failed(make("csr", 1)[0])

    def loss(H, F):
        return ((H + F) ** 2).sum()

    with pytest.raises(js.CapacityError):
        wrap(js.grad(loss))(H, F).check()
    for derivative in (
        js.grad(lambda H: loss(H, F)),
        js.grad(lambda H: loss(H[:2], F[:2])),
        lambda H: js.vjp(lambda H: loss(H, F), H)[1](1.0)[0],
        lambda H: js.jvp(lambda H: H * (F @ np.ones(4)), [H], [H])[1],
    ):
        assert not wrap(derivative)(H).ok
    # Neither an unused failure nor the NaN of arithmetic is one.
    assert wrap(js.grad(lambda H, F: H.sum()))(H, F).ok
    gradient = wrap(js.grad(lambda H: js.sqrt(-abs(H)).sum()))(H)
    assert gradient.ok and np.isnan(gradient.values[0])


def test_only_the_failed_members_gradient_fails():
    H, F = make("coo", 0)[0], make("coo", 1)[0]
    pair = jax.tree.map(lambda *leaves: jnp.stack(leaves), F, failed(F))
    gradients = jax.vmap(js.grad(lambda H, F: ((H + F) ** 2).sum()), (None, 0))(H, pair)
    assert gradients.ok.tolist() == [True, False]


WEIGHTS = random_dense((4, 4))


def squares(w):
    return sum(((x * np.arange(1.0, 5)) ** 2).sum() for x in w.values())


def trained(opt, capacity, wrap, line_search=False):
    w = {
        "sparse": js.asarray(WEIGHTS, capacity=capacity),
        "other": js.asarray(WEIGHTS, capacity=16),
    }

    def step(w, state):
        value, gradient = js.value_and_grad(squares)(w)
        extra = {"value": value, "grad": gradient, "value_fn": squares} if line_search else {}
        updates, state = opt.update(gradient, state, w, **extra)
        return js.optim.apply_updates(w, updates), state

    step = wrap(step)
    return step(*step(w, opt.init(w)))[0]


LABELS = {"sparse": "a", "other": "b"}
on_values = js.optim.on_values


@eager_and_jit
@pytest.mark.parametrize("tx", [optax.adafactor(0.1), optax.clip_by_block_rms(0.1)])
def test_a_mean_over_padding_is_refused(tx, wrap):
    opt = on_values(optax.partition({"a": tx, "b": optax.sgd(0.01)}, LABELS))
    assert all(x.ok for x in trained(opt, None, wrap).values())
    with pytest.raises(ValueError, match="averages over all slots"):
        trained(opt, 32, wrap)["sparse"].check()


@pytest.mark.parametrize(
    "opt",
    [
        on_values(optax.lbfgs()),
        on_values(optax.lamb(0.1)),
        on_values(optax.partition({"a": optax.adam(0.1), "b": optax.sgd(0.01)}, LABELS)),
        optax.partition({"a": on_values(optax.adam(0.1)), "b": js.optim.lazy_adam(0.1)}, LABELS),
    ],
    ids=["lbfgs", "lamb", "partition inside", "partition outside"],
)
def test_a_step_is_the_same_at_any_capacity(opt, request):
    search = "lbfgs" in request.node.name
    with jax.numpy_rank_promotion("allow"):
        small, large = (trained(opt, capacity, jax.jit, search) for capacity in (None, 32))
    assert_same(small["sparse"], large["sparse"], tolerance=1e-5)
    assert squares(small) < 0.95 * squares({"sparse": WEIGHTS, "other": WEIGHTS})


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


def test_auto_jit_under_debug_nans():
    A = js.eye(100)
    with jax.debug_nans(True):
        assert js.auto_jit(lambda A: A @ A)(A).nnz == 100
        with pytest.raises(FloatingPointError):
            js.auto_jit(lambda A: js.sqrt(-(A @ A)))(A)


@pytest.mark.parametrize(
    "context", ['jax.set_mesh(jax.make_mesh((2,), ("d",)))', 'jax.transfer_guard("disallow")']
)
def test_first_op_in_any_context(context):
    code = f"""
import jax, numpy as np, jsparse as js
jax.config.update("jax_num_cpu_devices", 2)
with {context}:
    print(jax.jit(lambda x: js.eye(3) @ x)(jax.device_put(np.ones(3, np.float32))).tolist())
js.show_config()
"""
    output = python(code, JSPARSE_KERNELS="native")
    assert "[1.0, 1.0, 1.0]" in output and "kernels: native" in output


def products(A, X):
    return [
        A @ X,
        X.T @ A,
        js.sampled_matmul(X, X.T, A).values,
        js.nn.aggregate(A, X, reduce="max"),
        js.nn.embedding_bag(X, np.int32([[0, 1]])),
        js.einsum("ij,jk->ki", A, X),
        js.einsum("ij,ik,jk->k", A, X, X),
        js.grad(lambda A: (A @ X).sum())(A).values,
        js.linalg.solve_triangular(A + 5 * js.eye(4), X),
        js.linalg.solve(A + 5 * js.eye(4), X, method="gmres"),
    ]


@pytest.mark.slow
def test_export_with_a_symbolic_width_runs_in_a_new_process(tmp_path):
    A, X = make("csr")[0], random_dense((4, 5), 1, 1)
    any_width = jax.ShapeDtypeStruct(jax.export.symbolic_shape("4, k"), X.dtype)
    (tmp_path / "program").write_bytes(
        jax.export.export(jax.jit(products))(A, any_width).serialize()
    )
    (tmp_path / "arguments").write_bytes(pickle.dumps((A, X)))
    code = """
import os, pathlib, pickle, jax, jsparse
folder = pathlib.Path(os.environ["FOLDER"])
program = jax.export.deserialize(bytearray((folder / "program").read_bytes()))
results = program.call(*pickle.loads((folder / "arguments").read_bytes()))
(folder / "results").write_bytes(pickle.dumps(results))
"""
    python(code, FOLDER=str(tmp_path))
    assert_same(pickle.loads((tmp_path / "results").read_bytes()), jax.jit(products)(A, X))
