"""A program's temporaries follow the stored entries, not the terms or the shape."""

import jax
import numpy as np
import pytest

import jsparse as js
from tests.helpers import (
    random_dense,
)


def temporary_bytes(f, *args):
    return jax.jit(f).lower(*args).compile().memory_analysis().temp_size_in_bytes


def test_sparse_product_memory(kernels):
    a, b = (js.asarray(random_dense((256, 1024), seed, 0.3), format="csr") for seed in (0, 1))
    f = js.value_and_grad(lambda a, b: js.matmul(a, b.T, capacity=65536).sum(), (0, 1))
    assert temporary_bytes(f, a, b) < 20e6  # The 6 million terms would take 72 MB.


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_no_temporary_of_nnz_by_k(format, cpu_kernels):
    n, nnz, k = 2000, 400_000, 128
    x = jax.eval_shape(lambda: js.zeros((n, n), format=format, capacity=nnz))
    dense = jax.ShapeDtypeStruct((n, k), np.float32)
    for op in (
        lambda x, d: x @ d,
        lambda x, d: d.T @ x,
        lambda x, d: js.sampled_matmul(d, d.T, x).values,
        lambda x, d: js.einsum("ij,ik,jk->ik", x, d, d),
    ):
        assert (
            temporary_bytes(js.grad(lambda x, d, op=op: (op(x, d) ** 2).sum(), (0, 1)), x, dense)
            < nnz * k * 4 / 8
        )


def test_no_dense_sized_temporary(kernels):
    n, nnz = 2**19, 1000
    x = jax.eval_shape(lambda: js.zeros((n, n), format="csr", capacity=nnz))

    def program(x):
        left, right = js.split(x, 2, axis=1)
        return js.nn.relu(js.concatenate([right, left], 1) + x.T).sum()

    assert temporary_bytes(js.grad(program), x) < 100 * n
