"""What the table of kernels promises: checked operands, and transforms that stay on its kernels."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse._kernels.factor.triangular import Substitute
from jsparse._kernels.products.dense_product import BY_ROW, DenseProduct
from jsparse._kernels.products.sparse_product import SparseProduct
from jsparse._kernels.structure.merge import Merge
from jsparse._kernels.structure.move import Gather
from jsparse._kernels.structure.pattern import Pattern
from tests.helpers import (
    FORMATS,
    assert_same,
    compilations,
    each_format,
    eager_and_jit,
    in_turn,
    make,
    random_dense,
    replace,
)

OPS = {
    "add": js.add,
    "multiply": js.multiply,
    "concatenate rows": lambda x, y: js.concatenate([x, y]),
    "concatenate columns": lambda x, y: js.concatenate([x, y], 1),
    "split": lambda x, y: js.split(x, 2, axis=1)[1],
    "transpose": lambda x, y: js.asarray(x.T, format=x.format),
    "tril": lambda x, y: js.tril(x),
    "take": lambda x, y: js.take(x, jnp.array([2, 0, 2]), 0, capacity=12),
}


def kernels_of(f, *args):
    """The C++ kernels that a program calls, which must do all of its work on patterns."""
    text = jax.jit(f).lower(*args).as_text()
    assert not re.search(r"stablehlo\.(sort|while|scatter|gather|reduce_window)", text)
    return re.findall(r'kernel = "(\w+)"', text)


@each_format
@pytest.mark.parametrize("name", OPS)
def test_transforms_add_only_moves(name, format):
    op, (x, _), (y, _) = OPS[name], make(format, 0), make(format, 1)
    forward = kernels_of(op, x, y)
    gradient = kernels_of(js.value_and_grad(lambda x: (op(x, y).values ** 2).sum()), x)
    assert forward and set(gradient) - set(forward) <= {"gather", "scatter", "scatter_add", "tidy"}

    def mapped(x, y, values):
        # `out_axes` raises unless the members share the pattern.
        return jax.vmap(
            lambda v: ((z := op(x.with_values(v), y)).indices, z.values), out_axes=(None, 0)
        )(values)

    assert set(kernels_of(mapped, x, y, jnp.ones((8, x.capacity)))) - set(forward) == {"gather"}
    assert set(kernels_of(jax.vmap(op, (0, None)), js.batch([x, y]), y)) == set(forward)


@each_format
def test_a_batch_of_vectors_is_one_matrix_product(format):
    x = make(format)[0]
    f = jax.jit(jax.vmap(js.matmul, (None, 1), 1))
    assert kernels_of(f, x, np.ones((4, 8))) == kernels_of(js.matmul, x, np.ones((4, 8)))
    assert "rank=1" not in str(f.trace(x, np.ones((4, 8))).jaxpr)


A = Pattern((np.int32([0, 1, 2]), np.int32([1, 0])), (2, 2))
ONES = np.ones(2, np.float32)


@pytest.mark.parametrize(
    ("kernel", "operands", "message"),
    [
        (DenseProduct(BY_ROW), (A, np.ones(3), ONES, True), r"values has shape \(3,\).*\(2\)"),
        (DenseProduct(BY_ROW), (A, ONES, np.ones(5), True), r"factor has shape \(5,\).*\(2\)"),
        (DenseProduct(BY_ROW), (A, ONES, np.int32([1, 1]), True), "int32, but must have float32"),
        (DenseProduct(BY_ROW), (Pattern(A.leaves, (9, 2)), ONES, ONES, True), r"indptr.*\(10\)"),
        (
            Merge("add", capacity=4),
            ((A, Pattern(A.leaves, (2, 3))), None, True),
            "shapes .* differ",
        ),
        (Merge("add", capacity=4), ((A, A), (ONES, np.ones(1)), True), r"values has shape \(1,\)"),
        (
            SparseProduct(capacity=4),
            ((Pattern(A.leaves, (2, 3)), A), None, True),
            "do not multiply",
        ),
        (Gather(), (ONES, (ONES,), True), "map has dtype float32"),
        (Substitute(True, True, False), (A, ONES, np.ones((3, 1))), r"b has shape \(3, 1\)"),
    ],
)
def test_shape_rules_refuse_operands_that_disagree(kernel, operands, message):
    with pytest.raises((ValueError, TypeError), match=f"{kernel.primitive.name}: .*{message}"):
        kernel(*operands)


USES = {
    **{name: lambda x, op=op: op(x, x) for name, op in OPS.items()},
    "check": lambda x: x.check(),
    "todense": lambda x: x.todense(),
    "nnz": lambda x: x.nnz,
    "T": lambda x: x.T.todense(),
    "tocsc": lambda x: x.tocsc().todense(),
    "sum": lambda x: x.sum(0),
    "scale": lambda x: 2 * x,
    "product": lambda x: x @ np.ones(x.shape[1]),
    "sparse product": lambda x: js.matmul(x, x, capacity=99),
    "solve": lambda x: js.linalg.solve_triangular(x, np.ones(len(x))),
    "gradient": js.grad(js.sum),
}


@eager_and_jit
@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("size", [2, 4000])
def test_checkpoint_restored_into_another_size(size, format, wrap, kernels):
    template = jax.tree.structure(js.zeros((size, size), format=format))
    x = jax.tree.unflatten(template, jax.tree.leaves(make(format)[0]))
    for use in USES.values():
        with pytest.raises(ValueError, match=rf"indptr has shape \(5,\).* needs \({size + 1},\)"):
            wrap(use)(x)
    with pytest.raises(ValueError, match="indptr has shape"):
        js.io.to_scipy(x)


@eager_and_jit
@each_format
def test_values_of_another_length(format, wrap):
    x = replace(make(format)[0], values=jnp.ones(3))
    for use in USES.values():
        with pytest.raises(ValueError, match=r"values has shape \(3,\).* needs \(17,\)"):
            wrap(use)(x)


@pytest.mark.parametrize(
    "use", [lambda x: js.map_values(lambda v: v * v, x), js.linalg.norm, js.trace]
)
def test_a_repeated_eager_call_compiles_nothing(use):
    x = make("csr")[0]
    use(x)
    with compilations() as compiled:
        use(x)
    assert not compiled


@each_format
def test_sampling_neighbours_compiles_nothing(format):
    dense, rng = random_dense((300, 300), density=0.1), np.random.default_rng(0)
    graph, batches = js.asarray(dense, format=format), rng.integers(0, 300, (20, 64))
    results = [graph[ids] for ids in batches[:3]]
    with compilations() as compiled:
        results += [graph[ids] for ids in batches[3:]]
    assert not compiled
    assert [x.capacity for x in results] == [np.count_nonzero(dense[ids]) for ids in batches]
    assert_same(results, [dense[ids] for ids in batches])


@in_turn(
    op=[
        lambda xp, x, d: xp.take(x, np.array([3, 3, 0, -1]), axis=0),
        lambda xp, x, d: xp.take(x, np.array([[1, 1], [2, 1]]), axis=1),
        lambda xp, x, d: xp.einsum("ij,jk,ik->k", x, d, d),
        lambda xp, x, d: xp.einsum("ii,ij->ji", x, d),
    ],
    format=FORMATS,
)
def test_gradients_of_take_and_einsum(op, format):
    (x, dense), other = make(format, spare=False), random_dense((4, 4), 1, 1)

    def loss(xp, x, d):
        out = op(xp, x, d)
        return jnp.sin(out.todense() if isinstance(out, js.SparseArray) else out).sum()

    dx, dd = jax.grad(functools.partial(loss, jnp), (0, 1))(dense, other)
    ours = js.grad(functools.partial(loss, js), (0, 1))(x, other)
    assert_same(ours, [np.where(dense != 0, dx, 0), dd])
