"""A typed program. `.ci/packaging` has mypy check each `assert_type`, and `check` tests it here."""

from typing import TYPE_CHECKING, assert_type

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js

DENSE = jnp.array([[2.0, 1.0], [0.0, 4.0]])
VECTOR = jnp.ones(2)


def check(result: object, expected: type) -> None:
    assert isinstance(result, expected)


def test_formats() -> None:
    A = js.asarray(DENSE, format="csr")
    check(assert_type(A, js.CSR), js.CSR)
    check(assert_type(js.asarray(DENSE), js.SparseArray), js.COO)
    check(assert_type(A.tocsc(), js.CSC), js.CSC)
    check(assert_type(A.tobsr(2), js.BSR), js.BSR)
    check(assert_type(A.with_values(2 * A.values), js.CSR), js.CSR)
    check(assert_type(js.reshape(A, -1), js.SparseArray), js.COO)


def test_methods() -> None:
    A = js.asarray(DENSE, format="csr")
    check(assert_type(A.real.conj().copy().astype(float).trim(), js.CSR), js.CSR)
    check(assert_type(abs(+A), js.CSR), js.CSR)
    check(assert_type(A.T, js.SparseArray), js.CSC)
    check(assert_type(A.at[1, 0].set(3), js.SparseArray), js.CSR)
    check(assert_type(A.diagonal(), jax.Array), jax.Array)
    check(assert_type(A.row, jax.Array), jax.Array)
    check(assert_type(A.matvec(VECTOR), np.ndarray), np.ndarray)
    if TYPE_CHECKING:  # Strict mypy reports an `ignore` that is not needed.
        A.todence()  # type: ignore[attr-defined]
        A[0, 0] = 1  # type: ignore[index]


def test_elementwise() -> None:
    A, B = js.asarray(DENSE, format="csr"), js.asarray(DENSE, format="coo")
    check(assert_type(A + A, js.CSR), js.CSR)
    check(assert_type(B - B, js.COO), js.COO)
    check(assert_type(A + B, js.SparseArray), js.CSR)
    check(assert_type(js.add(A, A, beta=2), js.CSR), js.CSR)
    check(assert_type(A.maximum(A), js.CSR), js.CSR)
    check(assert_type(2.0 * A / 4, js.CSR), js.CSR)
    check(assert_type(js.sqrt(-A * -1), js.CSR), js.CSR)
    check(assert_type(js.divide(DENSE, A), jax.Array), jax.Array)


def test_products() -> None:
    A = js.asarray(DENSE, format="csr")
    check(assert_type(A @ VECTOR, jax.Array), jax.Array)
    check(assert_type(A @ np.ones(2), jax.Array), jax.Array)
    check(assert_type(A @ A, js.CSR), js.CSR)
    check(assert_type(js.matmul(VECTOR, A), jax.Array), jax.Array)
    check(assert_type(js.matmul(A, A, capacity=4), js.CSR), js.CSR)
    check(assert_type(js.sampled_matmul(DENSE, DENSE, A), js.CSR), js.CSR)


def test_other_modules() -> None:
    A = js.asarray(DENSE, format="csr")
    check(assert_type(js.nn.softmax(js.nn.relu(A)), js.CSR), js.CSR)
    check(assert_type(js.linalg.solve(A, VECTOR, method="lu"), jax.Array), jax.Array)
    check(assert_type(js.graph.shortest_path(A, 0), jax.Array), jax.Array)


def test_reductions() -> None:
    A = js.asarray(DENSE, format="csr")
    check(assert_type(A.sum(), jax.Array), jax.Array)
    check(assert_type(js.var(A, 0, ddof=1), jax.Array), jax.Array)
    check(assert_type(A.std(0, ddof=1), jax.Array), jax.Array)
    check(assert_type(js.max(A, 1, sparse=True, capacity=2), js.SparseArray), js.COO)
    check(assert_type(A.mean(0, sparse=True), js.SparseArray), js.COO)
