"""What the release f3c0375 stored still loads, and means the same."""

import contextlib
import functools
import gzip
import pickle
import sys

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jsparse as js
from jsparse._kernels.runtime import choice
from tests.fixtures.f3c0375 import write as old
from tests.fixtures.f3c0375.write import BANDED, DEFINITE, GENERAL, RIGHT, csr
from tests.fixtures.native_plans import write as native
from tests.helpers import assert_equal, assert_same, slow

each_way = pytest.mark.parametrize("way", ["pickle", "treedef", "template"])
# For objects whose template is costly to make.
each_way_with_slow_template = pytest.mark.parametrize(
    "way", ["pickle", "treedef", *slow("template")]
)


@functools.cache
def stored(file):
    return pickle.loads(gzip.decompress((old.FOLDER / f"{file}.pickle.gz").read_bytes()))


def load(way, name):
    if way == "npz":
        return js.io.read(old.FOLDER / f"{name}.npz")
    if name.startswith("sharded") and way != "template" and jax.__version_info__ < (0, 10, 2):
        pytest.skip("This JAX cannot read the mesh that JAX 0.10.2 pickled.")
    if way == "pickle":
        return pickle.loads(stored("pickles")[name])
    leaves = stored("leaves")[name]
    if way == "treedef":
        return pickle.loads(stored("treedefs")[name]).unflatten(jax.device_put([*leaves.values()]))
    # The layout of a plan depends on the kind of kernel that made it.
    has_plan = any(".tree." in path for path in leaves)
    with choice.override("portable") if has_plan or name == "lu" else contextlib.nullcontext():
        template = old.MAKERS[name](2)
        if has_plan and name.startswith("lu"):  # The manual's way to a template of the old sizes.
            template = js.linalg.factorize(template.matrix, plan=template.plan, static_pivots=True)
        return restored(leaves, template)


def restored(leaves, template):
    """Checkpointers go by name or by order, and some take shapes and dtypes from the template."""
    places, structure = jax.tree.flatten_with_path(template)
    wanted = [(jax.tree_util.keystr(path), x.shape, x.dtype) for path, x in places]
    assert wanted == [(path, x.shape, x.dtype) for path, x in leaves.items()]
    return structure.unflatten(jax.device_put([*leaves.values()]))


def assert_near(actual, expected):
    assert_same(actual, expected, dtypes=False, tolerance=2e-5)


def exact(dense):
    return dense.astype(np.result_type(dense, float))


@pytest.mark.parametrize("way", ["npz", "pickle", "treedef", "template"])
@pytest.mark.parametrize(
    ("name", "dense"), [("bsr", old.BLOCKS), ("bsr-batch", np.stack([old.BLOCKS, -2 * old.BLOCKS]))]
)
def test_blocks(name, dense, way):
    x = load(way, name)
    assert (type(x), x.capacity, x.values.shape[-2:]) == (js.BSR, 5, (2, 3))
    assert_equal(np.asarray(x.todense()), dense, strict=True)


@each_way
@pytest.mark.parametrize(("kind", "dense"), [("cholesky", DEFINITE), ("lu", GENERAL)])
def test_plans(kind, dense, way):
    plan = load(way, f"plan-{kind}")
    assert plan.kind == kind
    assert sorted(plan.permutation.tolist()) == list(range(9))
    x = js.linalg.solve(csr(5 * dense), RIGHT, method=kind, plan=plan)
    assert_near(x, np.linalg.solve(5 * exact(dense), RIGHT))


@pytest.mark.parametrize("kind", ["cholesky", *slow("lu")])
def test_checkpoints_of_plans_that_the_cpp_made(kind):
    A, b = js.asarray(native.GRID), np.ones(len(native.GRID), np.float32)
    with choice.override("native"):
        template = js.linalg.analyze(A, kind=kind)
    plan = restored(pickle.loads(native.FILE.read_bytes())[kind], template)
    x = js.linalg.solve(A, b, method=kind, plan=plan)
    assert_near(x, np.linalg.solve(exact(native.GRID), b))


@jax.jit
def use_factors(F):
    return F.solve(RIGHT), F.solve(RIGHT, transpose=True), F.slogdet()


FACTORIZED = {
    "lu": GENERAL,
    "lu-planned": GENERAL,
    "lu-unsound": old.TINY_PIVOT,
    "cholesky": DEFINITE,
    "lu-batch": old.BATCH,
    "cholesky-complex": old.HERMITIAN,
}


@each_way_with_slow_template
@pytest.mark.parametrize("name", [*list(FACTORIZED)[:4], *slow(*list(FACTORIZED)[4:])])
def test_factorizations(name, way):
    F, dense = load(way, name), FACTORIZED[name]
    assert (F.shape, F.dtype) == (dense.shape, dense.dtype)
    x, y, determinant = use_factors(F)
    assert_near(x, np.linalg.solve(exact(dense), RIGHT))
    assert_near(y, np.linalg.solve(exact(dense).mT, RIGHT))
    assert_near(determinant, np.linalg.slogdet(exact(dense)))


@pytest.mark.parametrize("name", ["lu", "lu-planned", *slow("lu-unsound", "lu-batch")])
def test_lu_checkpoints_fit_a_plain_template_by_name_and_order(name):
    with choice.override("native" if name == "lu" else "portable"):
        places, structure = jax.tree.flatten_with_path(old.MAKERS[name](2))
    leaves = stored("leaves")[name]
    assert [jax.tree_util.keystr(path) for path, _ in places] == list(leaves)
    x, _, determinant = use_factors(structure.unflatten(jax.device_put([*leaves.values()])))
    assert_near(x, np.linalg.solve(exact(FACTORIZED[name]), RIGHT))
    assert_near(determinant, np.linalg.slogdet(exact(FACTORIZED[name])))


@each_way_with_slow_template
def test_cholesky_keeps_the_pattern_and_format_of_its_matrix(way):
    inverse = load(way, "cholesky").selected_inverse()
    assert inverse.format == "csc"
    assert_near(inverse, np.where(DEFINITE, np.linalg.inv(exact(DEFINITE)), 0))


@each_way_with_slow_template
def test_a_failed_factorization_stays_failed(way):
    F = load(way, "cholesky-failed")
    assert not F.ok
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        F.solve(RIGHT)


def jacobi(dense):
    return np.diag(1 / np.diag(dense))


def chebyshev(dense):
    """Of degree 4, for the eigenvalues from 1/30 to 1 once each row's magnitudes sum to 1."""
    identity, centre, radius = np.eye(len(dense)), 31 / 60, 29 / 60

    def polynomial(x):
        square = x @ x
        return 8 * square @ square - 8 * square + identity

    scaled = dense / abs(dense).sum(1, keepdims=True)
    error = polynomial((centre * identity - scaled) / radius)
    error /= polynomial(centre / radius * identity)[0, 0]
    return (identity - error) @ np.linalg.inv(dense)


def incomplete(dense):
    """The inverse of the LU factors that drop all fill."""
    factors = dense.copy()
    for k in range(len(dense)):
        rest = slice(k + 1, None)
        factors[rest, k] /= factors[k, k]
        update = np.outer(factors[rest, k], factors[k, rest])
        factors[rest, rest] -= np.where(dense[rest, rest], update, 0)
    return np.linalg.inv((np.tril(factors, -1) + np.eye(len(dense))) @ np.triu(factors))


def block_jacobi(dense):
    device = np.arange(len(dense)) // 8
    return incomplete(np.where(device[:, None] == device, dense, 0))


@each_way
@pytest.mark.parametrize(
    ("name", "dense", "inverse"),
    [
        ("jacobi", DEFINITE, jacobi),
        ("block_jacobi", GENERAL, incomplete),
        ("chebyshev", DEFINITE, chebyshev),
        ("ichol", DEFINITE, incomplete),
        ("ilu", GENERAL, incomplete),
        ("amg-one-level", DEFINITE, np.linalg.inv),
    ],
)
def test_preconditioners(name, dense, inverse, way):
    if way == "template" and "amg" in name:
        pytest.importorskip("pyamg")
    P = load(way, name)
    assert P.ok
    assert_near(P(RIGHT), inverse(exact(dense)) @ RIGHT)


@each_way_with_slow_template
def test_multigrid(way):
    """A cycle shrinks errors of any wavelength, even the longest, which smoothing hardly changes."""
    if way == "template":
        pytest.importorskip("pyamg")
    n = len(old.CHAIN)
    waves = np.sin(np.outer(np.arange(1, n + 1), [1, 10, 100, n]) * np.pi / (n + 1))
    left = waves - np.asarray(load(way, "amg")(np.float32(old.CHAIN @ waves)))
    assert (np.linalg.norm(left, axis=0) < 0.5 * np.linalg.norm(waves, axis=0)).all()


@pytest.fixture
def four_devices():
    with jax.set_mesh(old.mesh()):
        yield


def placed(tree):
    """With each block of a sharded matrix on its own device."""

    def place(x):
        is_blocks = x.shape[:1] == (4,)
        spec = PartitionSpec("rows") if is_blocks else PartitionSpec()
        return jax.device_put(x, NamedSharding(old.mesh(), spec))

    return jax.tree.map(place, tree)


@pytest.mark.usefixtures("four_devices")
@each_way_with_slow_template
@pytest.mark.parametrize(
    ("name", "dense"),
    [
        ("halo", BANDED),
        pytest.param("transposed", BANDED.T, marks=pytest.mark.slow),
        pytest.param("gathering", BANDED + 3, marks=pytest.mark.slow),
    ],
)
def test_sharded_matrices(name, dense, way):
    S, x = placed(load(way, f"sharded-{name}")), np.arange(30, dtype=np.float32)
    assert_near(S @ x, dense @ x)
    assert (S.traffic < 32) == (name != "gathering")


@pytest.mark.slow
@pytest.mark.usefixtures("four_devices")
@each_way
@pytest.mark.parametrize("inverse", [jacobi, block_jacobi, chebyshev])
def test_sharded_preconditioners(inverse, way):
    P, x = placed(load(way, f"sharded-{inverse.__name__}")), np.arange(30, dtype=np.float32)
    assert_near(P(x), inverse(exact(BANDED)) @ x)


@each_way_with_slow_template
@pytest.mark.parametrize("name", ["neighbors", "neighbors-submanifold"])
def test_neighbor_tables(name, way):
    table, weight = load(way, name), np.float32([1, 10, 100])
    grid = js.asarray(old.SIGNAL.reshape(1, -1, 1), sparse_ndim=2)
    whole = np.correlate(old.SIGNAL, weight, "same")
    if name == "neighbors":
        y = js.nn.conv(grid, weight.reshape(3, 1, 1), stride=2, padding=1, neighbors=table)
        expected = whole[::2]
    else:
        y = js.nn.submanifold_conv(grid, weight.reshape(3, 1, 1), neighbors=table)
        expected = np.where(old.SIGNAL, whole, 0)
    assert_near(y, expected.reshape(1, -1, 1))


def second_adam_update(first, second):
    mean = (0.9 * 0.1 * first + 0.1 * second) / (1 - 0.9**2)
    square = (0.999 * 0.001 * first**2 + 0.001 * second**2) / (1 - 0.999**2)
    return -old.RATE * mean / (np.sqrt(square) + 1e-8)


def second_adagrad_update(first, second):
    return -old.RATE * second / np.sqrt(0.1 + first**2 + second**2 + 1e-7)


@functools.cache
def jitted_update(name):
    return jax.jit(old.optimizer(name).update)


@each_way_with_slow_template
@pytest.mark.parametrize("name", ["on_values", "lazy_adam", "lazy_adagrad"])
def test_training_goes_on_from_a_stored_state(name, way):
    pytest.importorskip("optax")
    parameters, gradients = old.parameters_and_gradients(name, -3)
    updates, _ = jitted_update(name)(gradients, load(way, name), parameters)
    expected = second_adagrad_update if name == "lazy_adagrad" else second_adam_update
    for key, first in [("weights", old.GRADIENT), ("table", old.ROW_GRADIENT)]:
        assert_near(updates[key], expected(exact(first), -3 * exact(first)))


@each_way_with_slow_template
def test_info(way):
    converged, iterations, residual = info = load(way, "info")
    assert info._fields == ("converged", "iterations", "residual")
    product = exact(DEFINITE) @ RIGHT
    left = RIGHT - RIGHT @ RIGHT / (RIGHT @ product) * product
    assert (converged, iterations) == (False, 1)
    assert_near(residual, np.linalg.norm(left) / np.linalg.norm(RIGHT))


@each_way_with_slow_template
def test_principal_components(way):
    result, mean = load(way, "pca"), exact(old.SAMPLES).mean(0)
    U, s, V = np.linalg.svd(old.SAMPLES - mean)
    assert_near(result.mean, mean)
    assert_near(result.explained_variance, s[:2] ** 2 / 8)
    assert_near(np.asarray(result.scores) @ np.asarray(result.components), U[:, :2] * s[:2] @ V[:2])


# Equinox's tree structures do not survive a pickle.
@pytest.mark.parametrize("way", ["pickle", "template"])
def test_lineax_operator(way):
    pytest.importorskip("lineax")
    assert_near(load(way, "operator").mv(RIGHT), DEFINITE @ RIGHT)


def test_lineax_operator_keeps_its_tags():
    lineax = pytest.importorskip("lineax")
    assert lineax.is_positive_semidefinite(load("pickle", "operator"))


def test_capacity_error():
    error = load("pickle", "error")
    assert (type(error), error.needed) == (js.CapacityError, 3)
    assert str(error).startswith("asarray needs 3 slots")


def test_public_functions_and_classes():
    functions = load("pickle", "functions")
    assert ("jsparse.linalg", "solve") in functions
    for (module, name), function in functions.items():
        assert function is getattr(sys.modules[module], name)


@pytest.mark.parametrize("way", ["pickle", *slow("template")])
@pytest.mark.parametrize("name", old.PROGRAMS)
def test_exported_programs(name, way):
    program = jax.export.deserialize(bytearray(stored("programs")[name]))
    x = program.call(load(way, name))
    if name == "chebyshev":
        x, info = x
        assert info.converged
    assert_near(x, np.linalg.solve(exact(FACTORIZED.get(name, DEFINITE)), RIGHT))
