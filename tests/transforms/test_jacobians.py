"""Sparse Jacobians and Hessians, on a pattern that is given or found."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.test_util
import numpy as np
import pytest
from jax.experimental import io_callback

import jsparse as js
from jsparse._kernels.runtime.derivative_errors import check_derivative
from jsparse._transforms import sparsity
from tests.helpers import (
    FORMATS,
    assert_same,
    in_turn,
    random_dense,
)
from tests.matrices import (
    line,
    tridiagonal,
)

N = 12
DENSE = random_dense((N, N), density=0.2)
A, PICKS = js.asarray(DENSE, format="csr", capacity=40), np.array([3, 3, 0, 7])


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda x, dx: (straight_through(*x), jnp.roll(dx[0], 1)))


def smooth(x):
    return x + jnp.pad(x[1:], (0, 1))


def window_maxima(x):
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (3,), (3,), [(1, 0)])


def blocks(x):
    return jnp.tanh(x).reshape(3, 2, 2) + 3 * jnp.eye(2)[None]


DEFINITE = np.float32(3 * np.eye(3) + 1)
FUNCTIONS = {
    "stencil": lambda x: (
        jnp.diff(jnp.pad(x.reshape(3, 4), 1), 2, 0)[:, 1:-1] * jnp.exp(x).reshape(3, 4)
    ),
    "roll": lambda x: jnp.roll(x, 1) * jnp.roll(x[::-1], -2),
    "gather": lambda x: x[PICKS] * x[(jnp.arange(4) * 5) % N],
    "scatter": lambda x: jnp.sin(x).at[PICKS].add(x[:4] ** 2).at[5:7].set(x[0]),
    "segment_sum": lambda x: jax.ops.segment_sum(x**2, np.arange(N) % 5, 4),
    "where": lambda x: jnp.where(x > 0, x, jnp.where(np.arange(N) < 4, jnp.roll(x, 1), 0)),
    "cond": lambda x: jax.lax.cond(x[0] > 0, jnp.sin, lambda x: x[::-1], x),
    "scan": lambda x: jax.lax.scan(lambda c, i: (smooth(c), c[i]), x, np.arange(3), reverse=True)[
        1
    ],
    "fori_loop": lambda x: jax.lax.fori_loop(0, 2, lambda i, x: smooth(x).at[i].set(0), x),
    "while": lambda x: jax.lax.while_loop(lambda x: x.sum() < 0.1, lambda x: abs(x[::-1]), x),
    "reductions": lambda x: jnp.hstack(
        [x.reshape(3, 4).max(1), x.reshape(3, 4).prod(0), x[:4].cumsum()]
    ),
    "checked": lambda x: check_derivative(x**2, ValueError, forward=True),
    "sort": lambda x: jnp.sort(x.reshape(4, 3), 1),
    "dense products": lambda x: jnp.hstack(
        [DENSE @ x, (x.reshape(3, 4) @ x[:8].reshape(4, 2)).ravel()]
    ),
    "convolve": lambda x: jnp.convolve(x**2, jnp.array([1.0, 0, 2]), "same"),
    "custom_jvp": jax.checkpoint(jax.jit(straight_through)),
    "sparse products": lambda x: A @ jnp.sin(x) + x @ A.tocoo(),
    "sparse columns": lambda x: A @ jnp.stack([x, x[::-1]], 1),
    "sparse values": lambda x: ((A * x[:, None] + js.diags(x)) @ A).sum(1),
    "window sums": lambda x: jax.lax.reduce_window(
        x.reshape(3, 4) ** 2, 0.0, jax.lax.add, (2, 2), (1, 2), [(1, 0), (0, 2)], (1, 2), (2, 1)
    ),
    "window maxima": window_maxima,
    "fft": lambda x: abs(jnp.fft.rfft(x.reshape(4, 3))),
    "fft of planes": lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x.reshape(2, 3, 2)) ** 2),
    "inv": lambda x: jnp.linalg.inv(blocks(x)),
    "solve": lambda x: jnp.linalg.solve(DEFINITE, x.reshape(3, 4)),
    "slogdet": lambda x: jnp.linalg.slogdet(blocks(x))[1],
    "eigh": lambda x: jnp.linalg.eigvalsh(blocks(x)),
    "svd": lambda x: jnp.linalg.svd(blocks(x), compute_uv=False),
    "solve from the right": lambda x: jax.lax.linalg.triangular_solve(
        DEFINITE, x.reshape(4, 3)
    ).sum(1),
    "tridiagonal_solve": lambda x: jax.lax.linalg.tridiagonal_solve(
        *(jnp.tile(jnp.float32(d), (2, 1)) for d in ([0, 1, 1], [4, 4, 4], [1, 1, 0])),
        x.reshape(2, 3, 2),
    ),
    "constant": lambda x: jnp.ones(2) + jax.lax.stop_gradient(x[0]),
}
POINTS = np.random.default_rng(0).standard_normal((60, N), np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_pattern_is_the_union_over_inputs(name):
    f = FUNCTIONS[name]
    dense = jax.jit(jax.vmap(jax.jacfwd(lambda x: f(x).ravel())))(POINTS)
    assert_same(js.jacobian_pattern(f, jnp.zeros(N)), np.asarray(dense != 0).any(0))
    assert_same(jax.jit(js.jacobian(f))(POINTS[0]), dense[0])


def on_tangent(rule):
    """The identity, with this rule for its derivative."""
    f = jax.custom_jvp(lambda x: x)
    f.defjvp(lambda x, dx: (x[0], rule(dx[0])))
    return f


def through_a_ref(x):
    ref = jax.new_ref(x)
    ref[0] = x[1]
    jax.ref.addupdate(ref, np.array([1, 1]), x[2:])
    return ref[...]


def maybe_written(x):
    ref = jax.new_ref(x)
    jax.lax.cond(x[0] > 0, lambda: jax.ref.set(ref, np.s_[:2], x[2:]), lambda: None)
    return jax.freeze(ref)


def shifted_in_a_loop(x):
    ref = jax.new_ref(x)

    def shift(count):
        ref[1:] = ref[:-1]
        return count + 1

    jax.lax.while_loop(lambda count: count < x[0], shift, 0.0)
    return ref[...]


def written_anywhere(x):
    ref = jax.new_ref(x)
    ref[jnp.argmax(x)] = x[0]
    return ref[...]


def through_the_host(dx):
    io_callback(pytest.fail, None, dx, ordered=True)
    return io_callback(pytest.fail, jax.ShapeDtypeStruct(dx.shape, dx.dtype), ordered=True)


EYE, FULL = np.eye(4), np.ones((4, 4))
INDIRECT = {
    "ref": (through_a_ref, [EYE[1], [0, 1, 1, 1], EYE[2], EYE[3]]),
    "ref in a cond": (maybe_written, EYE + np.eye(4, k=2)),
    "ref in a loop": (shifted_in_a_loop, np.tril(FULL)),
    "ref at any index": (written_anywhere, EYE + EYE[0]),
    "bitcast": (on_tangent(lambda dx: (dx.view("int32") ^ 1)[::-1].view("float32")), EYE[::-1]),
    "bytes": (
        on_tangent(lambda dx: jnp.roll(dx.view("uint8"), 1).view("float32")),
        EYE + np.roll(EYE, 1, 0),
    ),
    "lookup": (on_tangent(lambda dx: jnp.ones(9)[dx.astype(int)]), FULL),
    "host": (on_tangent(through_the_host), FULL),
}


@pytest.mark.parametrize("name", INDIRECT)
def test_dependence_through_memory_and_bits(name):
    f, expected = INDIRECT[name]
    assert_same(js.jacobian_pattern(f, jnp.zeros(4)), np.array(expected) != 0)


def test_a_closed_over_ref_is_read_and_written_once_a_call():
    scale, calls, x = jax.new_ref(jnp.zeros(4)), jax.new_ref(0), np.float32([1, 2, 3, 4])

    def f(x):
        calls[...] += 1
        return scale[...] * x**2

    assert js.jacobian_pattern(f, x).nnz == 4 and calls[...] == 0
    jacobian = js.jacobian(f)
    assert_same(jacobian(x), np.diag(0 * x))
    scale[...] = x
    assert_same(jacobian(x), np.diag(2 * x * x))
    assert_same(jax.jit(js.hessian(lambda x: f(x).sum()))(x), np.diag(2 * x))
    assert calls[...] == 3


def test_the_search_runs_no_callback():
    equinox, x = pytest.importorskip("equinox"), np.float32([1, 2, 3, 4])

    def f(x):
        return equinox.error_if(x, x[0] < 0, "negative") ** 3

    assert_same(js.jacobian(f)(x), np.diag(3 * x * x))
    assert_same(jax.jit(js.hessian(lambda x: f(x).sum()))(x), np.diag(6 * x))


@pytest.mark.slow
def test_the_pattern_of_a_sparse_maximum():
    band = EYE + np.eye(4, k=1)
    matrix = js.asarray(band, format="csr")
    assert_same(js.jacobian_pattern(lambda x: (matrix * x[None]).max(1), jnp.zeros(4)), band != 0)


@pytest.mark.slow
def test_hessian_with_further_arguments():
    def energy(x, stiffness, pairs, *, power):
        return (stiffness * (x[pairs[0]] - x[pairs[1]]) ** power).sum() + x @ (A @ x)

    hessian, x = js.hessian(energy), POINTS[0]
    for stiffness, shift in [(0.0, 1), (2.0, 1), (2.0, 5)]:
        pairs = np.stack([np.arange(N), np.roll(np.arange(N), shift)])
        found = hessian(x, stiffness, pairs, power=4)
        assert found.nnz < N * N * 0.6
        assert_same(found, jax.hessian(energy)(x, stiffness, pairs, power=4), tolerance=1e-4)


def test_what_cannot_be_followed_is_dense_and_refused_if_large():
    assert js.jacobian_pattern(lambda x: js.linalg.solve(js.eye(4), x), jnp.zeros(4)).nnz == 16
    traced = jax.jit(lambda x, ids: js.jacobian(lambda x: x[ids])(x))(POINTS[0], PICKS)
    assert_same(traced, np.eye(N, dtype=np.float32)[PICKS])
    with pytest.raises(MemoryError, match="not sparse"):
        js.jacobian_pattern(lambda x: x / x.sum(), jax.ShapeDtypeStruct((10**5,), np.float32))


@in_turn(1, dtype=["float32", "float64", "float32"], corner=[0.01, 0.01, 1])
def test_an_incomplete_pattern_is_detected(dtype, corner, x64):
    def f(u):
        weights = jnp.ones(10, dtype).at[0].set(corner)
        return 2 * u - weights * jnp.roll(u, 1) - weights[::-1] * jnp.roll(u, -1)

    jacobian, u = js.jacobian(f, js.asarray(tridiagonal(10))), np.ones(10, dtype)
    with pytest.raises(ValueError, match="pattern is incomplete"):
        jacobian(u)
    assert not jax.jit(jacobian)(u).ok
    whole = jax.jacobian(f)(u)
    assert_same(js.jacobian(f, js.asarray(whole))(u), whole)


def test_terms_that_cancel_are_no_missing_entry():
    def f(u):
        return jnp.concatenate([u[:5] ** 2, 3 * (0.1 * u[5:]) - 0.3 * u[5:]])

    assert_same(js.jacobian(f, js.eye(10))(np.ones(10)), np.diag([2.0] * 5 + [0] * 5))


def energy(x, stiffness=1.0):
    return (stiffness * jnp.diff(x) ** 4).sum() + jnp.sin(x).sum()


@pytest.mark.slow
@in_turn(format=FORMATS)
def test_jacobian_and_hessian(format):
    pattern, xs = js.asarray(line(7), format=format, capacity=22), random_dense((2, 7), density=1)
    hessian = js.hessian(energy, pattern)
    assert (hessian(xs[0]).format, hessian(xs[0]).capacity) == (format, 22)
    assert_same(
        jax.jit(jax.vmap(hessian, (0, None)))(xs, 2.0),
        jax.vmap(jax.hessian(energy), (0, None))(xs, 2.0),
    )
    assert_same(
        jax.grad(lambda x: (hessian(x) ** 2).sum())(xs[0]),
        jax.grad(lambda x: (jax.hessian(energy)(x) ** 2).sum())(xs[0]),
    )
    assert_same(
        jax.jit(lambda x: js.jacobian(lambda x: jnp.diff(x) ** 2, js.triu(pattern)[:6])(x))(xs[0]),
        jax.jacobian(lambda x: jnp.diff(x) ** 2)(xs[0]),
    )


@pytest.mark.parametrize(
    "f",
    [
        lambda a: jnp.linalg.cholesky(a @ a.mT),
        lambda a: jnp.linalg.qr(a)[0],
        lambda a: jax.scipy.linalg.lu_factor(a)[0],
        lambda a: jnp.linalg.eigvals(a).real,
        jnp.linalg.det,
        jnp.linalg.pinv,
        jax.vmap(jax.grad(lambda a: jnp.linalg.inv(a).sum())),
    ],
)
def test_dense_linear_algebra_stays_within_each_member(f):
    pattern = js.jacobian_pattern(f, jnp.zeros((5, 4, 4)))
    rows, columns = map(np.asarray, pattern.coords)
    assert pattern.nnz and (rows // (len(pattern) // 5) == columns // 16).all()


def test_general_windows_and_the_gradient_of_maxima():
    def products(x):
        return jax.lax.reduce_window(x, 1.0, jax.lax.mul, (3,), (2,), "SAME")

    assert_same(
        js.jacobian_pattern(products, POINTS[0]),
        np.tri(N, k=2, dtype=bool)[::2] & ~np.tri(N, k=-1, dtype=bool)[::2],
    )
    windows = (np.arange(N) + 1) // 3
    together = (windows[:, None] == windows[None]) & (windows[None] < 4)
    gradient = jax.grad(lambda x: (window_maxima(x) ** 2).sum())
    assert_same(js.jacobian_pattern(gradient, POINTS[0]), together)


STEPS = 50
SCANS = {
    "register": lambda x: jax.lax.scan(lambda c, v: ((v, c[0]), c[1] * v), (0.0, x[7]), x)[1],
    "backward": lambda x: jax.lax.scan(lambda c, v: (v, c * v * x[0]), 1.0, x, reverse=True)[1],
    "running sum": lambda x: jnp.hstack(jax.lax.scan(lambda c, v: (c + v, c), 0.0, x)),
    "cycle": lambda x: jnp.vstack(
        jax.lax.scan(lambda c, _: (jnp.roll(c, 1), c), x[:7], length=STEPS)
    ),
    "cycle of inputs": lambda x: jnp.vstack(
        jax.lax.scan(lambda c, v: (jnp.roll(c, 1).at[0].add(v), c), jnp.zeros(3), x)
    ),
    "spreading": lambda x: jax.lax.fori_loop(0, 40, lambda i, x: smooth(x) / (2 + i % 2), x),
    "by the counter": lambda x: jax.lax.fori_loop(1, STEPS, lambda i, y: y.at[i].set(x[i - 1]), x),
    "two inputs": lambda x: jax.lax.scan(
        lambda c, v: (v[0][:1], c * v[1]), x[:1], (jnp.stack([x, x**2], 1), x[::-1])
    )[1],
}


@pytest.mark.parametrize("name", SCANS)
def test_long_scans(name):
    f, x = SCANS[name], 1 + abs(random_dense((STEPS,), density=1))
    expected = jax.jacfwd(lambda x: f(x).ravel())(x) != 0
    assert_same(js.jacobian_pattern(f, x), np.asarray(expected))


@pytest.mark.parametrize("name", ["register", "backward", "two inputs"])
def test_a_long_scan_is_not_followed_step_by_step(name, monkeypatch):
    programs, run = [], sparsity._Search.run
    monkeypatch.setattr(sparsity._Search, "run", lambda *args: programs.append(args) or run(*args))
    pattern = js.jacobian_pattern(SCANS[name], jnp.zeros(10_000))
    assert 19_990 < pattern.nnz < 30_000 and len(programs) < 200


def test_results_have_concrete_patterns_under_jit():
    @jax.jit
    def steps(x):
        J, H = js.jacobian(lambda x: jnp.diff(x) ** 2)(x), js.hessian(lambda x: (x**4).sum())(x)
        normal = J.T @ J + H
        assert normal.capacity == 3 * N - 2
        return js.linalg.solve(normal, x, method="cholesky"), js.prepare(J) @ x

    x = 1 + POINTS[0] ** 2
    J = jax.jacobian(lambda x: jnp.diff(x) ** 2)(x)
    assert_same(steps(x), [np.linalg.solve(J.T @ J + np.diag(12 * x**2), x), J @ x])

    @jax.jit
    def incomplete(x):
        J = js.jacobian(lambda x: x * x[::-1], js.eye(N))(x)
        return J.T @ J, js.grad(lambda J: (J.T @ J).sum())(J), js.linalg.slogdet(J)[1]

    product, gradient, logarithm = incomplete(x)
    assert np.isnan([*product.values, *gradient.values, logarithm]).all()
    with pytest.raises(ValueError, match="pattern is incomplete"):
        product.check()
