"""A prepared matrix behaves as its matrix does."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp

import jsparse as js
from tests.helpers import (
    KERNELS,
    assert_equal,
    assert_same,
    eager_and_jit,
    failed,
    in_turn,
    make,
    random_dense,
    replace,
)

FORMATS = ["coo", "csr", "csc", "bsr"]
SHAPE = (10, 12)


def prepared(layout="csr", **options):
    """With NaN in its spare slots. Returns the matrix, prepared, sparse and dense."""
    A, a = make(layout, shape=SHAPE, **options)
    return js.prepare(A), A, a


def dense(*shape):
    return random_dense(shape, 3, density=1)


@in_turn(layout=FORMATS, kernels=["native", "accelerator", "native", "portable"])
def test_products_on_either_side(layout, kernels):
    def products(P):
        m, n = SHAPE
        right = P @ dense(n), P @ dense(n, 3), js.matmul(P, dense(2, n, 3)), P.T @ dense(m, 3)
        return (
            *right,
            dense(m) @ P,
            js.matmul(dense(3, m), P),
            dense(2, 3, n) @ P.T,
            P.T.T @ dense(n),
        )

    P, _, a = prepared(layout)
    assert (P.shape, P.T.shape, P.dtype, bool(P.ok)) == (SHAPE, SHAPE[::-1], np.float32, True)
    m, n = SHAPE
    expected = [a @ dense(n), a @ dense(n, 3), a @ dense(2, n, 3), a.T @ dense(m, 3)]
    expected += [dense(m) @ a, dense(3, m) @ a, dense(2, 3, n) @ a.T, a @ dense(n)]
    assert_same(jax.jit(products)(P), expected)
    assert_same(P @ dense(n), expected[0])


@pytest.mark.parametrize(
    ("ours", "theirs"), [(bool, bool), ("int32", "int32"), ("int8", "float32"), (jnp.bfloat16,) * 2]
)
def test_dtypes(ours, theirs):
    P, A, _ = prepared(dtype=np.dtype(ours))
    x = random_dense(SHAPE[1:], dtype=np.dtype(theirs))
    assert_same(P @ x, A @ x)


@in_turn(layout=FORMATS, kernels=["native", "native", "accelerator", "native"])
def test_new_values_differentiate_and_batch(layout, kernels):
    def loss(M, values, x):
        M = M.with_values(values)
        return jnp.sin(M.T @ jnp.sin(M @ x)).sum()

    P, A, _ = prepared(layout)
    values, x = dense(2, *A.values.shape), dense(SHAPE[1], 2)
    f = jax.jit(jax.vmap(jax.value_and_grad(loss, (1, 2)), (None, 0, 1)))
    assert_same(f(P, values, x), f(A, values, x))


@in_turn(layout=FORMATS, transposed=[True, False])
def test_its_derivative_is_its_matrixs(layout, transposed):
    def f(M):
        return jnp.sin(M @ dense(M.shape[1])).sum()

    def derivatives(M, A):
        return js.grad(f)(M), js.jvp(f, [M], [A]), js.vjp(f, M)[1](2.0)

    P, A, _ = prepared(layout)
    P, A = (P.T, A.T) if transposed else (P, A)
    assert_same(derivatives(P, A), derivatives(A, A))


def test_traced_values_can_be_prepared():
    _, A, _ = prepared()
    x = dense(SHAPE[1])
    gradient = jax.grad(lambda v, make: jnp.sin(make(A.with_values(v)) @ x).sum())
    gradient = jax.jit(gradient, static_argnums=1)
    values = dense(A.capacity)
    assert_same(gradient(values, js.prepare), gradient(values, lambda A: A))


def test_a_jacobian_finds_its_pattern():
    P, _, a = prepared(spare=False)
    x = dense(SHAPE[1])
    J = js.jacobian(lambda x: P @ jnp.sin(x))(x)
    assert J.nnz == np.count_nonzero(a)
    assert_same(J, a * np.cos(x)[None])


def test_a_batch_on_one_pattern():
    _, A, a = prepared()
    batch, x = jax.vmap(lambda scale: A * scale)(jnp.float32([1, 2])), dense(SHAPE[1])
    expected = np.stack([a @ x, 2 * a @ x])
    P = js.prepare(batch)
    assert P.shape == (2, *SHAPE)
    assert_same([P @ x, jax.vmap(lambda P: P @ x)(P)], [expected] * 2)
    assert_same(P.with_values(3 * batch.values) @ x, 3 * expected)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3)])
def test_no_entries(shape):
    P = js.prepare(js.zeros(shape))
    assert_equal(P @ np.ones(shape[1]), np.zeros(shape[0]))


def test_a_shape_too_large_to_compress_stays_as_it_is():
    A = js.COO([[0, 1], [2**20, 0]], [2.0, 3.0], (2**21, 2))
    assert_same(js.prepare(A).T @ np.ones(2**21), np.float32([3, 2]))


def test_a_failed_matrix_gives_nan():
    P = js.prepare(failed(prepared()[1]))
    assert not P.ok
    assert np.isnan(P @ dense(SHAPE[1])).all()


def test_an_optimiser_cannot_leave_the_copies_behind():
    P, x = js.prepare(js.eye(12, format="csr")), dense(12)
    gradient = jax.grad(lambda P: (P @ x).sum(), allow_int=True)(P)
    updates = jax.tree.map(lambda p, g: 0 * p if g.dtype == jax.dtypes.float0 else g, P, gradient)
    moved = optax.apply_updates(P, updates)
    assert not moved.ok
    assert np.isnan(moved @ x).all()
    for use in (pickle.dumps, lambda P: js.linalg.solve(P, x)):
        with pytest.raises(ValueError, match="use with_values"):
            use(moved)


@pytest.mark.parametrize("layout", ["coo", "bsr"])
def test_it_pickles_as_its_matrix(layout):
    P, _, a = prepared(layout)
    stored = pickle.dumps(P.T)
    assert b"Slices" not in stored and b"Prepared" not in stored
    assert_same(pickle.loads(stored) @ dense(SHAPE[0]), a.T @ dense(SHAPE[0]))


@pytest.mark.parametrize("kernels", KERNELS[::2], indirect=True)
def test_export(kernels):
    P, _, a = prepared()
    x = dense(SHAPE[0])
    exported = jax.export.export(jax.jit(lambda P, x: P.T @ x), platforms=["cpu", "cuda", "tpu"])(
        P, x
    )
    assert_same(jax.export.deserialize(exported.serialize()).call(P, x), a.T @ x)


def test_matmul_does_the_rest_with_the_matrix():
    P, A, _ = prepared()
    assert_same(js.matmul(P, P.T), A @ A.T)
    x = dense(SHAPE[1])
    assert_same(js.matmul(P, x, semiring="max_times"), js.matmul(A, x, semiring="max_times"))


@eager_and_jit
@in_turn(layout=FORMATS, reduce=["mean", "sum", "mean", "max"])
def test_aggregate(layout, reduce, wrap):
    def f(M, x):
        return js.nn.aggregate(M.T, x, reduce=reduce)

    P, A, _ = prepared(layout)
    if layout == "bsr":
        A = A.tocsr()
    x = dense(SHAPE[0], 2, 3)
    assert_same(wrap(f)(P, x), f(A, x))


def test_refusals():
    P, A, _ = prepared()
    damaged = js.asarray(sp.eye_array(9, format="csr"))
    damaged = replace(damaged, indices=damaged.indices + 1)
    for error, message, call in [
        (TypeError, "A must be", lambda: js.prepare(np.eye(2))),
        (TypeError, "outside jit", lambda: jax.jit(js.prepare)(A)),
        (ValueError, "must be a matrix", lambda: js.prepare(make("coo3d")[0])),
        (ValueError, "one pattern", lambda: js.prepare(make("batched")[0])),
        (ValueError, "damaged", lambda: js.prepare(damaged)),
        (ValueError, "do not multiply", lambda: P @ dense(3)),
        (ValueError, "jax.vmap", lambda: P.with_values(dense(2, A.capacity))),
        (TypeError, "Use js.matmul", lambda: P @ A.T),
    ]:
        with pytest.raises(error, match=message):
            call()
