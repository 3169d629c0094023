"""Eager calls that compile nothing behave as those that do."""

import concurrent.futures
import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse._core import eager
from jsparse._kernels.eager import placement
from jsparse._kernels.runtime import direct
from tests.helpers import (
    always_compiling,
    assert_equal,
    assert_identical,
    assert_same,
    compilations,
    linux_only,
    python,
)

_SIZES = itertools.count(101)
# One that runs on NumPy, and one that is interpreted.
each_route = pytest.mark.parametrize("op", [lambda A: A + A, lambda A: A * 2], ids=["+", "*"])


def unseen(rows=0):
    """A matrix of a size that no other test has."""
    n = rows + next(_SIZES)
    return sp.random_array((n, n), density=8 / n, format="csr", dtype=np.float32, rng=n)


def test_everyday_calls_compile_nothing_in_a_new_process(tmp_path):
    code = """
import os, numpy as np, scipy.sparse as sp, jsparse as js
from tests.helpers import compilations
a = sp.random_array((50, 50), density=0.1, format="csr", dtype=np.float32, rng=0)
with compilations() as compiled:
    A, B = js.asarray(a), js.asarray(a.toarray().astype(float).T)
    js.COO([[1, 0], [0, 1], [1, 0]], [1.0, 2.0, 3.0], (2, 2)), js.eye(3), js.diags(np.ones(4), 1)
    A.tocoo(), A.tocsc(), B.tocsr(), B.T, A + B, A * B, 2 * A, -A, A[[3, 1]], A[2:9], js.tril(A)
    js.concatenate([A, B]), js.split(A, 2), js.kron(A, B), js.block_diag([A, B]), A.todense()
    A @ np.ones(50), A @ B, A.sum(0), A.sum(), A.max(1), js.nn.relu(A), A.diagonal()
    js.unbatch(js.batch([A, B])), A.nnz, repr(A), A._repr_html_(), js.io.to_scipy(A)
    for name in ("a.npz", "a.mtx", "a.tns"):
        js.io.write(path := os.path.join(os.environ["FOLDER"], name), A)
        js.io.read(path)
print([program["fun_name"] for program in compiled])
"""
    assert python(code, FOLDER=str(tmp_path)) == "[]\n"


@each_route
def test_a_call_that_is_repeated_is_compiled_in_the_end(op):
    A = js.asarray(unseen())
    with compilations() as at_first:
        first, *_ = [op(A) for _ in range(100)]
    with compilations() as later:
        *_, last = [op(A) for _ in range(2000)]
    assert later and not at_first
    assert_identical(first, last)


@each_route
def test_results_on_several_threads_flush_subnormals(op):
    a = unseen(20_000)
    a.data[::3] = np.finfo(np.float32).tiny / 8
    A = js.asarray(a)
    with always_compiling():
        expected = op(A)
    assert_identical(op(A), expected)
    assert np.count_nonzero(expected.values) < a.nnz
    assert np.float32(a.data[0]) * 2 > 0, "the caller's thread still flushes them"


@pytest.mark.slow
@pytest.mark.parametrize("environment", [{}, {"PJRT_NPROC": "5"}])
def test_as_many_threads_as_xla_has(environment):
    code = "from jsparse._kernels.runtime import cpu, direct; print(cpu.load().threads, direct.threads())"
    ours, theirs = python(code, **environment).split()
    assert ours == theirs


@each_route
def test_results_lie_where_jit_puts_them(op):
    A, (_, second, third, *_) = js.asarray(unseen()), jax.devices("cpu")
    with jax.default_device(second):
        uncommitted = js.asarray(unseen())
    for operand, default in itertools.product(
        [A, uncommitted, jax.device_put(A, third)], [None, second]
    ):
        with jax.default_device(default):
            found = op(operand)
            with always_compiling():
                assert_identical(found, op(operand))


def test_operands_on_different_devices_are_refused():
    A = js.asarray(unseen())
    with pytest.raises(ValueError, match="incompatible devices"):
        js.add(*(jax.device_put(A, device) for device in jax.devices("cpu")[:2]))


def test_host_data_for_an_accelerator_is_assembled_on_the_host(monkeypatch, tmp_path):
    """The second CPU stands for the accelerator."""
    a, accelerator = unseen(), jax.devices("cpu")[1]
    js.io.write(tmp_path / "a.mtx", js.asarray(a))
    default_device = placement.default_device

    def disguised():
        device = default_device()
        return types.SimpleNamespace(platform="gpu") if device == accelerator else device

    monkeypatch.setattr(placement, "default_device", disguised)
    monkeypatch.setattr(eager, "default_device", disguised)
    twice = np.tile(np.stack(a.tocoo().coords, 1), (2, 1)), np.tile(a.data, 2).astype(float)
    with jax.default_device(accelerator), compilations() as compiled:
        found = [js.asarray(a, format="csc"), js.asarray(a.toarray()), js.COO(*twice, a.shape)]
        found += [js.io.read(tmp_path / "a.mtx"), js.block_diag(found[:2])]
    assert not compiled
    for leaf in jax.tree.leaves(found):
        assert leaf.devices() == {accelerator} and not leaf.committed
    assert_same(found, [a, a, 2 * a, a, sp.block_diag([a, a])])


@pytest.mark.parametrize("entries", [10, 100_000])
def test_results_share_no_memory_with_the_callers_arrays(entries):
    values = direct.empty((entries,), np.dtype("float32"))
    values[:] = 1
    A = js.eye(entries).with_values(values)
    B = js.COO(np.arange(entries)[:, None], values, (entries,))
    values[:] = 2
    assert (np.asarray(A.values) == 1).all() and (np.asarray(B.values) == 1).all()


@each_route
@pytest.mark.parametrize("rows", [0, 5000])
def test_donating_an_operand_or_a_result_leaves_the_other(op, rows):
    a = unseen(rows)
    negate = jax.jit(jnp.negative, donate_argnums=0)
    A = js.asarray(a)
    kept, donated = op(A), op(A).values
    assert_equal(negate(donated), -2 * a.data)
    assert_equal(negate(A.values), -a.data)
    assert_equal(kept.values, 2 * a.data)
    assert donated.is_deleted() and A.values.is_deleted()
    with pytest.raises((RuntimeError, ValueError), match="deleted") as found:
        op(A)
    with always_compiling(), pytest.raises(found.type):
        op(A)


def test_numpy_operands_in_any_layout():
    a = unseen()
    x = np.random.default_rng(0).standard_normal((3, 2 * a.shape[0]), np.float32)
    unaligned = np.frombuffer(b"\0" + x[0, ::2].tobytes(), np.float32, offset=1)
    for dense in (x[0, ::2], x[:, ::2].T, x[0, ::-2], unaligned):
        assert_same(js.asarray(a) @ dense, a @ dense)


@pytest.mark.parametrize("op", [lambda A: A + A.T, lambda A: A[[1, 0]], js.nn.relu])
@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_wide_arrays_that_outlive_x64(op):
    with jax.enable_x64(True):
        A = js.asarray(unseen().astype(float))
    with always_compiling():
        expected = op(A)
    assert_identical(op(A), expected)


def test_debugging_options_still_apply():
    A = js.asarray(unseen()) * np.inf
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        A - A
    with jax.transfer_guard("disallow"), pytest.raises(RuntimeError, match="Disallowed"):
        A @ np.ones(len(A), np.float32)


def test_a_concrete_pattern_under_grad_compiles_for_its_values_alone():
    a = unseen()
    A, B = js.asarray(a), js.asarray(a.T.tocsr())
    with compilations() as compiled:
        jax.grad(lambda v: (A._replace(values=v) + B).values.sum())(A.values)
    names = {program["fun_name"] for program in compiled}
    assert "jit(values_alone)" in names and "jit(plan_alone)" not in names


def test_calls_from_several_threads():
    def work(a):
        A = js.asarray(a)
        return js.io.to_scipy(js.kron(A + A.T, js.eye(2)) * 2), 2 * sp.kron(
            a + a.T, sp.eye_array(2)
        )

    matrices = [unseen(1000) for _ in range(3)] * 8
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for found, expected in pool.map(work, matrices):
            assert abs(found - expected).max() == 0


@linux_only
@pytest.mark.slow
def test_after_a_fork():
    code = """
import os, signal, numpy as np, jsparse as js
A = js.diags([1.0, 2.0], [0, 1], shape=(10**5, 10**5), format="csr")
A + A
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(np.asarray((A + A.T).values).sum() != 6 * 10**5 - 4))
print(os.wait()[1])
"""
    assert python(code) == "0\n"
