"""The products' forms for GPU and TPU, run on whatever device there is, and lowered for those."""

import pickle
import re

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse._kernels.products import cusparse
from jsparse._kernels.products.dense_product import DenseProduct
from jsparse._kernels.runtime import choice
from tests.helpers import (
    assert_equal,
    assert_same,
    each_format,
    make,
    python,
    random_dense,
    with_nan_padding,
)


def exported(f, *args, platforms=("cuda", "tpu")):
    return jax.export.export(jax.jit(f), platforms=platforms)(*args).mlir_module()


def test_cusparse_is_opt_in(monkeypatch):
    calls, x = [], make("csr")[0]
    monkeypatch.setattr(DenseProduct, "on_cusparse", lambda *_: calls.append(1))

    def calls_for(kind, platform):
        calls.clear()
        with choice.override(kind):
            jax.jit(js.matmul).trace(x, np.ones(4)).lower(lowering_platforms=(platform,))
        return bool(calls)

    assert calls_for("cusparse", "cuda")
    assert not calls_for("auto", "cuda") and not calls_for("cusparse", "tpu")


@pytest.mark.parametrize(("shape", "capacity"), [((3, 3), 16), ((2, 5), 7), ((3, 1), 3)])
def test_cusparse_is_given_a_canonical_matrix(shape, capacity):
    dense = np.eye(*shape, dtype=np.float32)
    A = with_nan_padding(js.asarray(dense, format="csr", capacity=capacity))
    values, columns, indptr = jax.jit(cusparse.operands)(A._kernel_pattern, A.values)
    given = sp.csr_array((values, columns, indptr), (len(indptr) - 1, shape[1]))
    given.check_format()
    assert given.has_canonical_format and given.nnz == capacity <= np.prod(given.shape)
    assert_equal(given.toarray(), np.pad(dense, [(0, given.shape[0] - shape[0]), (0, 0)]))


PRODUCTS = {
    "matmul": lambda x, d, **options: js.matmul(x, d, **options),
    "tensordot": lambda x, d, **options: js.tensordot(x, d, 1, **options),
    "einsum": lambda x, d, **options: js.einsum("ij,jk,kl->il", x, d, d, **options),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_precision(name):
    x, dense = make("rows")[0], random_dense((4, 4), 1, 1)

    def precisions(**options):
        f = js.value_and_grad(lambda x, d: PRODUCTS[name](x, d, **options).sum(), (0, 1))
        lines = [
            line for line in exported(f, x, dense).splitlines() if "stablehlo.dot_general" in line
        ]
        return {"".join(re.findall(r"precision = \[(\w+)", line)) for line in lines}

    assert precisions() == {"HIGHEST"}
    assert precisions(precision="high") == {"HIGH"}
    assert precisions(precision=jax.lax.Precision.DEFAULT) <= {"DEFAULT", ""}
    with jax.default_matmul_precision("tensorfloat32"):
        assert precisions() == {"HIGH"}
    with pytest.raises(ValueError, match="recision"):
        PRODUCTS[name](x, dense, precision="best")


@each_format
def test_only_a_cpu_gets_loops_over_chunks(format):
    x, dense = make(format)[0], jax.ShapeDtypeStruct((4, 2**17), "float32")

    def f(x, d):
        return [
            x @ d,
            js.sampled_matmul(d, d.T, x),
            js.nn.aggregate(x, d, reduce="max"),
            js.einsum("ij,ir,jr->ir", x, d, d),
            x + x.T,
        ]

    def loops(program):
        # JAX 0.12 exports its own cumsum as a loop, which starts by asking for the length.
        return program.count("stablehlo.while") - program.count("stablehlo.get_dimension_size")

    assert loops(exported(f, x, dense, platforms=["cpu"])) > 0
    assert loops(exported(f, x, dense)) == 0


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
