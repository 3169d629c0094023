"""The forms for GPU and TPU, run on whatever device there is, and lowered for those."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import jsparse as js
from jsparse._kernels import choice, levels
from jsparse._kernels.dense_product import BY_COLUMN, BY_ROW, DenseProduct
from jsparse._kernels.sorting import Argsort
from jsparse._kernels.triangular import Substitute
from tests.helpers import assert_same, each_format, make, random_dense


def exported(f, *args, platforms=("cuda", "tpu")):
    return jax.export.export(jax.jit(f), platforms=platforms)(*args).mlir_module()


@pytest.mark.parametrize(
    "largest", [(5,), (3, 2**29, 2), (2**31 - 1,) * 2, (0, 9, 0, 2**20, 2**20)]
)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_radix_passes_sort_stably(largest, dtype, x64):
    rng = np.random.default_rng(0)
    keys = [rng.choice([0, n // 3, n // 2, n], 500).astype(dtype) for n in largest]
    with choice.override("accelerator"):
        np.testing.assert_array_equal(Argsort(largest)(keys), np.lexsort(keys[::-1]))


@pytest.mark.parametrize(("depth", "width"), [(3, 20_000), (40, 10), (1, 50)])
def test_substitution_takes_a_step_for_each_level(depth, width, monkeypatch):
    n, steps = depth * width, []
    block = sp.random_array((width, width), density=3 / width, rng=0) / 4 + sp.eye_array(width) / 2
    a = (sp.kron(sp.eye_array(depth, k=1), block) + 2 * sp.eye_array(n)).tocsr()
    A, b = js.asarray(a), random_dense((n, 2), density=1)

    def counting_loop(goes_on, step, state):
        step = jax.jit(step)
        while goes_on(state):
            steps.append(1)
            state = step(state)
        return state

    monkeypatch.setattr(jax.lax, "while_loop", counting_loop)
    x = Substitute(False, False, True).on_accelerator(A._kernel_pattern, A.values, jnp.asarray(b))
    assert_same(x, scipy.sparse.linalg.spsolve_triangular(a.T.tocsr(), b))
    assert depth <= len(steps) <= depth + (levels.EXTRA_STEPS if a.nnz > 1024 * depth else 0)


@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize("columns", [(), (3,)])
def test_operands_for_cusparse(format, columns):
    """Without CUDA, JAX computes the same calls itself."""
    (x, dense), v = make(format), random_dense((4, *columns), 1, 1)
    for wanted, matrix in [(BY_ROW, dense), (BY_COLUMN, dense.T)]:
        product = jax.jit(DenseProduct(wanted).on_cusparse)
        assert_same(product(x._kernel_pattern, x.values, v, True), matrix @ v)
        assert np.isnan(product(x._kernel_pattern, x.values, v, False)).all()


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


def optimiser_step(opt, x):
    table = x.todense()
    updates, state = opt.update(js.nn.active_rows(table, x.indices[:3]), opt.init(table))
    return js.optim.apply_updates(table, updates), jax.tree.leaves(state)


def key_from(x):
    return jax.random.key(x.nnz)


# What has no row in the contract suite's table.
OTHERS = {
    "creators": lambda x: [js.eye(4) + x, js.zeros((4, 4)) + x, js.random(key_from(x), (99, 9), 5)],
    "locate": lambda x: js.locate(x, np.int32([[0, 1]])),
    "dropout": lambda x: js.nn.dropout(key_from(x), x, 0.5),
    "jacobian": lambda x: js.jacobian(jnp.sin, js.eye(4))(x.diagonal()),
    "factorize": lambda x: js.linalg.factorize(js.eye(4)).solve(x.diagonal()),
    "jvp": lambda x: js.jvp(js.tanh, [x], [x]),
    "vjp": lambda x: js.vjp(js.tanh, x)[1](x),
    "lazy_adam": functools.partial(optimiser_step, js.optim.lazy_adam(0.1)),
    "lazy_adagrad": functools.partial(optimiser_step, js.optim.lazy_adagrad(0.1)),
    "on_values": functools.partial(optimiser_step, js.optim.on_values(optax.sgd(0.1))),
}


@pytest.mark.parametrize("name", OTHERS)
def test_exports(name):
    text = exported(OTHERS[name], make("csr")[0], platforms=["cpu", "cuda", "tpu"])
    assert "custom_call" not in text.replace("custom_call @Sharding", "")
