"""The batch and derivative rules of each kernel, which are the same for all its forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.runtime import choice, table
from jsparse._kernels.runtime.poison import guard
from jsparse._kernels.runtime.table import Kernel
from tests.derivatives import check_two_derivatives
from tests.helpers import assert_same, stacked
from tests.kernels.cases import CASES, compiled
from tests.kernels.rows import TINY


def float_places(leaves):
    return [i for i, x in enumerate(leaves) if jnp.issubdtype(x.dtype, jnp.inexact)]


def replaced(leaves, new):
    return [new.get(i, x) for i, x in enumerate(leaves)]


def batches(case):
    """Ways to batch a row: each a pair of members' leaves, and the batch axis of each leaf."""
    first, other = (jax.tree.leaves(case.operands(TINY, seed)[1]) for seed in (0, 1))
    yield (first, other), [0] * len(first)
    if floats := float_places(first):
        last = floats[-1]
        for axes in [dict.fromkeys(floats, 0), {last: 0}, {last: first[last].ndim}]:
            halved = {i: (first[i] / 2).astype(first[i].dtype) for i in axes}
            yield (first, replaced(first, halved)), [axes.get(i) for i in range(len(first))]


@pytest.mark.parametrize("form", ["native", pytest.param("accelerator", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_a_batch_is_its_members(name, form):
    kernel, operands = CASES[name].operands(TINY)
    tree, one = jax.tree.structure(operands), compiled(kernel)
    ways = list(batches(CASES[name]))
    # The batch rules are the same for each form, which has only to survive `vmap` itself.
    ways = ways if form == "native" else ways[:1]

    def member(*leaves):
        return one(tree.unflatten(leaves))

    def joined(pair, axis):
        return pair[0] if axis is None else np.stack(pair, axis)

    @jax.jit
    def in_each_way(inputs):
        return [jax.vmap(member, axes)(*x) for x, (_, axes) in zip(inputs, ways, strict=True)]

    inputs = [list(map(joined, zip(*members, strict=True), axes)) for members, axes in ways]
    with choice.override(form):
        results = in_each_way(inputs)
    assert_same(results, [stacked([member(*x) for x in members]) for members, _ in ways])


def real_parts(x):
    return [x.real, x.imag] if np.iscomplexobj(x) else [x]


def as_real_function(kernel, operands):
    """The kernel between real arrays, and a point. Zeros stay, since they may be structure."""
    leaves, tree = jax.tree.flatten(jax.device_put(operands))
    places = float_places(leaves)
    point = [real_parts(np.asarray(leaves[i])) for i in places]

    def moved(parts, fixed):
        parts = [jnp.where(old != 0, new, 0) for new, old in zip(parts, fixed, strict=True)]
        return jax.lax.complex(*parts) if len(parts) == 2 else parts[0]

    def f(free):
        changed = dict(zip(places, map(moved, free, point), strict=True))
        results = jax.tree.leaves(kernel(*tree.unflatten(replaced(leaves, changed))))
        parts = [part for i in float_places(results) for part in real_parts(results[i])]
        # A cotangent too must be triangular, as panels are.
        if isinstance(operands[0], Supernodes):
            return [jnp.where(part != 0, part, 0) for part in parts]
        return parts

    return jax.jit(f), point


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.derivatives])
def test_two_derivatives(name, x64):
    kernel, operands = CASES[name].operands(TINY, dtype=CASES[name].derivatives)
    check_two_derivatives(*as_real_function(kernel, operands))


def test_every_derivative_rule_has_a_row():
    checked = {name.partition("/")[0] for name, case in CASES.items() if case.derivatives}
    assert checked == {name for name, kernel in table.TABLE.items() if kernel.jvp is not Kernel.jvp}


def test_a_shared_input_fails_if_any_member_does():
    gradient = jax.grad(lambda x, oks: jax.vmap(guard, (None, 0))(x, oks).sum())
    assert gradient(1.0, np.array([True, True])) == 2
    assert np.isnan(gradient(1.0, np.array([True, False])))
