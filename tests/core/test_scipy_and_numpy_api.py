"""What users of SciPy and NumPy type either works, or gives the line to write."""

import functools
import pathlib
import re
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import jsparse as js
from jsparse import _pointers
from tests.helpers import (
    LAYOUTS,
    assert_same,
    eager_and_jit,
    failed,
    in_turn,
    make,
)

MATRICES = ["coo", "csr", "csc", "bsr"]
each_matrix = pytest.mark.parametrize("layout", MATRICES)
each_layout = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.mark.parametrize("where", ["sparse", "linalg", "csr", "coo"])
def test_every_name_of_scipy_works_or_points(where):
    ours, names, table = {
        "sparse": (js, sp.__all__, _pointers.SPARSE),
        "linalg": (js.linalg, spla.__all__, _pointers.LINALG),
        "csr": (js.eye(2, format="csr"), dir(sp.csr_array((2, 2))), _pointers.ARRAY),
        "coo": (js.eye(2), dir(sp.coo_array((2, 2))), _pointers.ARRAY),
    }[where]
    pointers = _pointers.by_name(table)
    for name in {*names, *pointers}:
        if name[0] != "_" and not hasattr(ours, name):
            with pytest.raises(AttributeError, match=f"'{name}'.*Write `.+` instead"):
                getattr(ours, name)
    assert {name for name in pointers if hasattr(ours, name)} <= {"indptr"}
    with pytest.raises(AttributeError, match=r"has no attribute 'misspelt'$"):
        _ = ours.misspelt


def test_pointers_call_what_exists():
    roots = {"js": js, "A": js.eye(2, format="csr")}
    for table in (_pointers.SPARSE, _pointers.LINALG, _pointers.ARRAY):
        for name, pointer in _pointers.by_name(table).items():
            compile(pointer.line.format(name=name), name, "exec")
            for root, path in re.findall(r"\b(js|A)\.([\w.]+)\(", _pointers.advice(pointer, name)):
                assert callable(functools.reduce(getattr, path.split("."), roots[root]))


def test_the_page_has_the_rows_of_the_table():
    writer = runpy.run_path(pathlib.Path(__file__).parents[2] / "docs" / "pointers.py")
    page = writer["PAGE"].read_text(encoding="utf-8")
    assert page == writer["updated"](page), "Run python docs/pointers.py."


@in_turn(1, layout=MATRICES)
def test_methods_mean_what_scipys_do(layout):
    (A, _), (B, _) = make(layout), make("csr", 1)
    S, T, v = js.io.to_scipy(A).tocsr(), js.io.to_scipy(B), np.float32([1, 2, 3, 4])
    for name, *args in [
        *[(name,) for name in ("toarray", "copy", "argmax", "count_nonzero")],
        *[(name, B) for name in ("multiply", "dot", "maximum", "minimum")],
        *[("dot", v), ("dot", 2), ("power", 2), ("trace", 1), ("argmin", 1), ("asformat", "csc")],
    ]:
        expected = getattr(S, name)(*(T if x is B else x for x in args))
        assert_same(getattr(A, name)(*args), expected)
    assert [A.asformat(format).format for format in (None, "coo")] == [layout, "coo"]


def test_var_and_std_are_methods():
    A, a = make("csr")
    assert_same([A.var(), A.std(0, ddof=1)], [a.var(), a.std(0, ddof=1)])


@pytest.mark.slow
def test_the_line_for_lobpcg_finds_what_scipy_finds():
    S = sp.diags_array(np.arange(-12, 8, dtype=np.float32))
    start = np.random.default_rng(0).random((20, 2))
    expected, _ = spla.lobpcg(S, start, maxiter=200)
    line = _pointers.by_name(_pointers.LINALG)["lobpcg"].line
    eigenvalues, _ = eval(line, {"js": js, "A": js.asarray(S), "k": 2})
    assert_same(eigenvalues, np.float32(expected[::-1]))


def test_dot_of_higher_rank_is_numpys():
    A, dense = make("coo3d")
    assert_same(A.dot(dense), np.dot(dense, dense))


def test_a_copy_can_be_donated():
    A = js.eye(2, format="csr")
    for leaf in jax.tree.leaves(A.copy()):
        leaf.delete()
    assert_same(A, np.eye(2))


@each_layout
def test_lists_of_entries_have_no_padding(layout):
    A, dense = make(layout)
    relu, positive = js.nn.relu(A), np.nonzero(dense > 0)
    assert_same(js.find(relu), [*positive, dense[positive]])
    assert_same(jax.jit(relu.nonzero)(), positive)
    stored = js.io.to_scipy(relu).tocoo()
    assert_same([relu.row, jax.jit(lambda: (2 * relu).col)()], [stored.row, stored.col])


@each_matrix
@eager_and_jit
def test_scipy_operands(layout, wrap):
    (A, a), (_, b) = make(layout), make("csr", 1)
    S = sp.csr_matrix(b)
    results = wrap(lambda A: [A + S, S - A, A * S, js.vstack([S.tolil(), A])])(A)
    assert all(map(js.issparse, results)) and not js.issparse(S)
    assert_same([*results, A @ S], [a + b, b - a, a * b, np.vstack([b, a]), a @ b])


def test_stacks_of_vectors_and_their_options():
    v, dense = js.asarray([1, 0]), np.int32([0, 3])
    assert_same(js.hstack([v, dense]), np.int32([1, 0, 0, 3]))
    rows = js.vstack([dense, v], format="csc", dtype=np.float32, capacity=5)
    assert (rows.format, rows.capacity) == ("csc", 5)
    assert_same(rows, np.float32([[0, 3], [1, 0]]))


def test_kronsum_of_unequal_sizes():
    a, b = np.int8([[1, 2], [0, 3]]), np.int8([[0, 4, 0], [0, 0, 5], [6, 0, 7]])
    result = js.kronsum(a, js.asarray(b, format="csc"))
    assert result.format == "csc"
    assert_same(result, sp.kronsum(a, b).astype(np.int8))


@in_turn(1, layout=MATRICES)
def test_numpy_dispatches(layout):
    A, a = make(layout)
    for f in [
        np.sum,
        np.tanh,
        np.transpose,
        np.linalg.norm,
        lambda x: np.mean(x, axis=0, out=None),
        lambda x: np.concatenate([x, x], 1),
        lambda x: np.float32(2) * x,
        lambda x: a - x,
        lambda x: a[0] @ x,
        lambda x: a[::-1] < x,
    ]:
        assert_same(f(A), f(a))
    assert (np.shape(A), np.result_type(A), np.iscomplexobj(A)) == (a.shape, a.dtype, False)
    assert np.array_equal(a, A)


@each_matrix
def test_scipys_solvers_take_a_matrix(layout):
    A, a = make(layout, dtype=np.complex64)
    operator, b = spla.aslinearoperator(A), np.complex64([1, 2j, 3, 4])
    assert_same(
        [operator.H @ b, operator.H @ a, operator @ a], [a.T.conj() @ b, a.T.conj() @ a, a @ a]
    )
    x, info = spla.gmres(A + js.asarray(5 * np.eye(4, dtype=a.dtype)), b, rtol=1e-6)
    assert info == 0
    assert_same(a @ x + 5 * x, b)


@in_turn(2, layout=LAYOUTS, wrap=[jax.jit, lambda f: f])
def test_equality_goes_by_the_numbers(layout, wrap):
    A, a = make(layout)
    one_more = a.copy()
    one_more.flat[np.argmin(a != 0)] = 1e-9
    same, more = (js.asarray(x, capacity=a.size) for x in (a, one_more))
    equal = wrap(js.array_equal)
    assert equal(A, same) and equal(A, a) and js.allclose(A, more)
    assert not (equal(A, more) or equal(more, A) or equal(A, one_more))


def test_allclose_is_numpys():
    for a, b, options in [
        ([[1, 0]], [[0, 0]], {"rtol": 2}),
        ([[0, 0]], [[1, 0]], {"rtol": 2}),
        ([[np.inf, 0]], [[np.inf, 0]], {}),
        ([[np.nan, 0]], [[np.nan, 0]], {}),
        ([[np.nan, 0]], [[np.nan, 0]], {"equal_nan": True}),
        ([[1, 0], [1, 0]], [[1, 0]], {}),
        ([[1, 0], [0, 0]], [[1, 0]], {}),
    ]:
        a, b = np.float32(a), np.float32(b)
        A, B = js.asarray(a, capacity=2), js.asarray(b, capacity=2)
        for pair in [(A, B), (A, b), (a, B)]:
            assert js.allclose(*pair, **options) == np.allclose(a, b, **options)
    nan = js.asarray([np.nan, 0])
    assert js.array_equal(nan, nan, equal_nan=True) and not js.array_equal(nan, nan)
    assert not js.array_equal(js.zeros((1, 2)), js.zeros((2, 2)))


def test_a_failed_array_equals_nothing():
    A = failed(js.eye(2))
    assert not jax.jit(lambda A: js.array_equal(A, A, equal_nan=True))(A)
    for f in (js.find, lambda A: js.allclose(A, A), lambda A: A.row, lambda A: A.matvec([1, 1])):
        with pytest.raises(js.CapacityError):
            f(A)


@pytest.mark.parametrize(
    ("habit", "error", "message"),
    [
        (lambda A: A.__setitem__((0, 0), 1), TypeError, r"A\.at\[i, j\]\.set\(v\)"),
        (np.asarray, TypeError, r"js\.io\.to_scipy.*todense"),
        (np.sort, TypeError, r"js\.io\.to_scipy"),
        (np.exp, TypeError, r"np\.exp.*js\.map_values"),
        (np.add.reduce, TypeError, r"np\.add: reduce.*js\.sum"),
        (lambda A: np.sum(A, out=np.zeros(())), TypeError, "in place"),
        (lambda A: np.zeros((2, 2)).__iadd__(A), TypeError, "in place"),
        (jax.jit(js.find), TypeError, "find.*traced.*coords"),
        (jax.jit(lambda A: A.row), AttributeError, r"A\.coords\[-2\]"),
        (lambda A: jax.eval_shape(lambda: A).col, AttributeError, "concrete"),
        (lambda A: A.asformat("lil"), ValueError, "to_scipy"),
        (lambda A: js.hstack([A, js.eye(3)]), ValueError, r"hstack.*\(2, 2\), \(3, 3\)"),
        (lambda A: js.vstack([jnp.eye(2)]), TypeError, r"jax\.numpy\.vstack"),
        (lambda A: js.kronsum(A, js.eye(2, 3)), ValueError, r"b has shape \(2, 3\)"),
        (lambda A: js.allclose(A, A, atol=np.ones(2)), ValueError, "scalars"),
    ],
)
def test_errors_give_the_fix(habit, error, message):
    with pytest.raises(error, match=message):
        habit(js.eye(2))
