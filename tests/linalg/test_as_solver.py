"""`as_solver`, in Lineax, Optimistix and Diffrax."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.helpers import FORMATS, KERNELS, assert_close, assert_same, in_turn, random_dense

lineax = pytest.importorskip("lineax")
N = 8
CHAIN = np.float32(4 * np.eye(N) - np.eye(N, k=1) - np.eye(N, k=-1))
B = random_dense((N,), density=1)


def solve(operator, b, solver):
    return lineax.linear_solve(operator, b, solver).value


@in_turn(
    2,
    method=["lu", "cholesky", "ldl"] * 2,
    planned=[False, True],
    format=FORMATS,
    kernels=KERNELS[:1] * 4 + KERNELS[1:2],
)
def test_a_matrix_and_its_gradients(method, planned, format, kernels):
    dense = CHAIN + (np.eye(N, k=3, dtype=np.float32) if method == "lu" else 0)
    A = js.asarray(dense, format=format, capacity=40)
    solver = (
        js.linalg.as_solver(plan=js.linalg.analyze(A, kind=method))
        if planned
        else js.linalg.as_solver(method)
    )
    ours = js.value_and_grad(lambda A, b: solve(js.linalg.as_operator(A), b, solver) @ B**2, (0, 1))
    value, (by_matrix, by_b) = jax.value_and_grad(lambda *xs: jnp.linalg.solve(*xs) @ B**2, (0, 1))(
        dense, B
    )
    assert_same(ours(A, B), (value, (by_matrix * (dense != 0), by_b)))


def test_the_default_solver_names_it():
    with pytest.raises(TypeError, match=r"js\.linalg\.as_solver"):
        lineax.linear_solve(js.linalg.as_operator(js.asarray(CHAIN)), B)


def coupled(y, scale):
    """Between pytrees of different structures, with a full row and a full column."""
    field, level = y["field"], y["level"]
    return [
        (4 * field + jnp.roll(field, 1) ** 2 + scale * level).reshape(2, -1),
        9 * level + jnp.sin(field).sum(),
    ]


POINT = {"field": jnp.asarray(B), "level": jnp.float32(0.5)}


def test_a_jacobian_between_pytrees():
    def total(solver, scale):
        operator = lineax.JacobianLinearOperator(coupled, POINT, scale)
        x = solve(operator, coupled(POINT, 1.0), solver)
        return x["field"] @ B + x["level"]

    ours, theirs = (
        jax.jit(jax.vmap(jax.value_and_grad(functools.partial(total, solver))))(jnp.arange(2.0))
        for solver in (js.linalg.as_solver(), lineax.LU())
    )
    assert_same(ours, theirs)


def test_a_complex_state_is_transposed_and_conjugated():
    dense = np.complex64(CHAIN + 1j * np.eye(N, k=2))
    operator, solver, b = js.linalg.as_operator(js.asarray(dense)), js.linalg.as_solver(), B + 1j
    state = solver.init(operator, {})
    for change, expected in [
        (solver.transpose, dense.T),
        (solver.conj, dense.T.conj()),
        (solver.transpose, dense.conj()),
    ]:
        state, _ = change(state, {})
        assert_same(solver.compute(state, b, {})[0], np.linalg.solve(expected, b))


def test_the_identity_and_what_is_nearly_it():
    for dense in (np.eye(N), np.eye(N) + np.eye(N, k=1), np.eye(N)[::-1]):
        operator = js.linalg.as_operator(js.asarray(dense, capacity=2 * N))
        assert_same(solve(operator, B, js.linalg.as_solver()), np.linalg.solve(dense, B))


@pytest.mark.parametrize(
    ("scale", "solver"),
    [
        (0.0, js.linalg.as_solver),
        (-1.0, lambda: js.linalg.as_solver("cholesky")),
        (1.0, lambda: js.linalg.as_solver(plan=js.linalg.analyze(js.eye(N), kind="lu"))),
    ],
    ids=["singular", "indefinite", "off the plan"],
)
def test_failure_is_reported(scale, solver):
    operator = lineax.FunctionLinearOperator(lambda x: scale * (4 * x + x[::-1]), B)
    assert lineax.linear_solve(operator, B, solver(), throw=False).result == lineax.RESULTS.singular


def test_refusals():
    plan, square = js.linalg.analyze(js.eye(N)), js.linalg.as_operator(js.eye(N))
    with pytest.raises(ValueError, match="'lu', 'cholesky', 'ldl'"):
        js.linalg.as_solver("cg")
    with pytest.raises(TypeError, match="must be concrete"):
        jax.jit(lambda plan: js.linalg.as_solver(plan=plan))(plan)
    with pytest.raises(ValueError, match="the plan is for 'cholesky'"):
        solve(square, B, js.linalg.as_solver("lu", plan=plan))
    with pytest.raises(ValueError, match=r"lineax\.Normal"):
        solve(js.linalg.as_operator(js.eye(N, 3)), B, js.linalg.as_solver())
    b, order = jnp.ones(20_000), jnp.arange(20_000)[::-1]
    with pytest.raises(MemoryError, match="Pass plan="):
        solve(lineax.FunctionLinearOperator(lambda x: x[order], b), b, js.linalg.as_solver())


def test_a_solver_pickles_and_shares_its_programs():
    assert js.linalg.as_solver() == js.linalg.as_solver("lu")
    A = js.asarray(CHAIN)
    saved = pickle.dumps(js.linalg.as_solver(plan=js.linalg.analyze(A)))
    assert b"_lineax" not in saved
    assert_same(solve(js.linalg.as_operator(A), B, pickle.loads(saved)), np.linalg.solve(CHAIN, B))


NEXT = np.roll(np.arange(N), 1)


def balance(u, load):
    return 3 * u + u**3 - u[NEXT] - load


@in_turn(1, finder=["Newton", "Chord", "Newton"], planned=[True, False, False])
def test_optimistix_finds_a_root_and_its_gradient(finder, planned, x64):
    optx = pytest.importorskip("optimistix")
    start = jnp.zeros(N)
    pattern = js.jacobian_pattern(lambda u: balance(u, 0), start)
    sparse = js.linalg.as_solver(plan=js.linalg.analyze(pattern, kind="lu") if planned else None)

    def total(solver, load):
        method = getattr(optx, finder)(1e-12, 1e-12, linear_solver=solver)
        return (
            optx.root_find(balance, method, start, load, adjoint=optx.ImplicitAdjoint(solver)).value
            @ B
        )

    load = np.float64(B)
    assert_close(*(jax.value_and_grad(total, 1)(solver, load) for solver in (sparse, lineax.LU())))


@pytest.mark.slow
def test_optimistix_fits_least_squares(x64):
    optx = pytest.importorskip("optimistix")

    def residuals(u, _):
        return jnp.append(jnp.diff(u) ** 3, jnp.sinh(u) - B)

    fits = [
        optx.least_squares(
            residuals, optx.LevenbergMarquardt(1e-10, 1e-10, linear_solver=solver), jnp.zeros(N)
        ).value
        for solver in (lineax.Normal(js.linalg.as_solver("cholesky")), lineax.QR())
    ]
    assert_close(*fits, 1e-8)


def decay(solver, rate, n=N):
    diffrax = pytest.importorskip("diffrax")

    def field(t, u, rate):
        return 50 * jnp.diff(jnp.pad(u, 1), 2) - rate * u**2

    method = diffrax.Kvaerno5(root_finder=diffrax.VeryChord(1e-8, 1e-8, linear_solver=solver))
    controller = diffrax.PIDController(1e-6, 1e-8)
    start = jnp.linspace(0, 1, n)
    found = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        method,
        0,
        0.1,
        None,
        start,
        rate,
        stepsize_controller=controller,
        max_steps=256,
    )
    return found.ys.sum()


@pytest.mark.slow
def test_diffrax_and_its_gradient(x64):
    solvers = js.linalg.as_solver(), lineax.LU()
    assert_close(*(jax.value_and_grad(decay, 1)(solver, 2.0) for solver in solvers), 1e-8)


@pytest.mark.slow
def test_diffrax_analyses_once_and_holds_no_dense_matrix(x64, monkeypatch):
    optx = pytest.importorskip("optimistix")
    from jsparse.linalg._lineax import solver as module

    plans, make_plan = [], module.make_plan
    monkeypatch.setattr(module, "make_plan", lambda *args: plans.append(args) or make_plan(*args))
    solver, n = js.linalg.as_solver(), 3000
    # Diffrax has no argument for the solver of its stages' derivatives.
    monkeypatch.setattr(
        optx, "root_find", functools.partial(optx.root_find, adjoint=optx.ImplicitAdjoint(solver))
    )
    program = jax.jit(jax.grad(lambda rate: decay(solver, rate, n))).lower(2.0).compile()
    assert len(plans) == 1 and program.memory_analysis().temp_size_in_bytes < 8 * n * n
    slope = (decay(solver, 2.001, n) - decay(solver, 1.999, n)) / 0.002
    assert_close(program(2.0), slope, 1e-5)
