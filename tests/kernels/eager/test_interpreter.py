"""The interpreter gives XLA's bits, or refuses."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jsparse._kernels.eager import exact
from jsparse._kernels.eager.interpreter import Interpreter
from jsparse._kernels.runtime.direct import NeedsJax
from tests.helpers import assert_identical, awkward, compilations


def interpreted(f, *args):
    return Interpreter(jax.make_jaxpr(f)(*args))(args)


def assert_as_compiled(f, *args):
    expected = [np.asarray(x) for x in jax.tree.leaves(jax.jit(f)(*args))]
    assert_identical(interpreted(f, *args), expected)


def all_pairs(dtype):
    return [np.array(x) for x in zip(*itertools.product(awkward(dtype), repeat=2), strict=True)]


COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]


def on_integers(x, y):
    binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.bitwise_and]
    binary += [lax.bitwise_or, lax.bitwise_xor, lax.shift_left, lax.shift_right_logical]
    unary = [jnp.abs, lax.neg, lax.sign, lax.bitwise_not, jnp.argmax, jnp.sort, jnp.argsort]
    unary += [jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.all, jnp.any]
    unary += [lax.cumsum, lax.cumprod, lax.cummax, lambda x: lax.cummin(x, reverse=True)]
    casts = [x.astype(dtype) for dtype in (bool, "int8", "uint32", "float32", "complex64")]
    others = [lax.clamp(x, y, x[::-1]), lax.select_n(jnp.int32(x % 3), x, y, -x), x.view("uint8")]
    return [f(x, y) for f in binary + COMPARISONS], [f(x) for f in unary], casts, others


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_integers(dtype, x64):
    assert_as_compiled(on_integers, *all_pairs(dtype))


def on_floats(x, y):
    binary = [jnp.add, jnp.subtract, jnp.multiply, jnp.divide, jnp.equal, jnp.not_equal]
    binary += [] if jnp.iscomplexobj(x) else COMPARISONS[2:]
    unary = [jnp.negative, jnp.abs, jnp.exp, jnp.isfinite, jnp.conj, jnp.real, jnp.imag]
    unary += [lambda x: lax.complex(x.real, x.real[::-1])]
    casts = [x.real.astype(dtype) for dtype in ("int32", "float32", "float64")]
    with_constants = [x * 1, x + 0, x / 3, x.astype(bool)]
    return (
        [f(x, y) for f in binary],
        [f(x) for f in unary],
        casts,
        with_constants,
        x * y[7],
        (x - y) * y,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_floats(dtype, x64):
    assert_as_compiled(on_floats, *all_pairs(jnp.dtype(dtype)))


def extremes(x):
    places = jnp.arange(len(x)) % 3
    return jnp.maximum(x, 0), jnp.minimum(x, x[::-1]), x.max(), x.at[places].min(x)


def test_extremes_of_floats_unless_they_are_ambiguous():
    plain = np.float32([3, 0, -np.inf, -2, 1e-37, 0, 7])
    assert_as_compiled(extremes, plain)
    for ambiguous in (np.nan, -0.0, 1e-40):
        with pytest.raises(NeedsJax):
            interpreted(extremes, np.append(plain, np.float32(ambiguous)))


def test_one_program_for_a_function_serves_every_size():
    assert_as_compiled(jnp.tanh, np.ones(3, np.float32))
    x = np.random.default_rng(0).standard_normal((3, 12_345), np.float32)
    with compilations() as compiled:
        found = interpreted(jnp.tanh, x)
    assert not compiled
    assert_identical(found, [np.asarray(jnp.tanh(x))])


def moves(x, i):
    return [
        *(x.T, x.reshape(6, 10), lax.reshape(x, (60,), (2, 0, 1)), x[::-1, 1::2], x[:1].squeeze(0)),
        *(jnp.tile(x, (2, 1, 1)), jnp.stack([x, x], 2), jnp.unstack(x, axis=1)),
        *(jnp.concatenate([x, x], 1), jnp.split(x, [1, 3], 2), jnp.broadcast_to(x[:, :1], x.shape)),
        lax.pad(x, x[0, 0, 1], [(1, 0, 0), (0, 2, 1), (1, 1, 2)]),
        lax.broadcasted_iota("int32", x.shape, 1),
        lax.dynamic_slice(x, i[:3], (2, 2, 2)),
        lax.dynamic_update_slice(x, x[1:, 1:, 1:], i[3:6]),
        lax.platform_dependent(x, cuda=lambda x: x, default=lambda x: x[::-1]),
    ]


def gathers(x, i):
    rows = jax.vmap(lambda row, i: row.at[i].get(mode="fill"))
    windows = jax.vmap(lambda i: lax.dynamic_slice_in_dim(x, i, 2, 1))
    picks = [
        x.at[key].get(mode=mode, fill_value=-1 if mode == "fill" else None)
        for key in [i, (slice(None), i), (i, slice(None), i[::-1]), (..., i.reshape(3, 3))]
        for mode in ("fill", "clip")
    ]
    return picks, rows(x, i.reshape(3, 3)), windows(i), x[i[:0]]


def scatters(x, i):
    rows = jax.vmap(lambda row, i: row.at[i].add(row[:3], mode="drop"))
    updates = [
        getattr(x.at[key], how)(x[key][::-1], mode=mode)
        for key in [i, (slice(None), i), (i, slice(None), i[::-1])]
        for how, mode in [("add", "drop"), ("add", "clip"), ("set", "drop")]
    ]
    return updates, rows(x, i.reshape(3, 3)), i.at[i].max(i[::-1]), i.at[i].min(i[::-1])


@pytest.mark.parametrize("f", [moves, gathers, scatters])
def test_moving_values(f):
    x = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
    x.reshape(-1)[::5] = awkward(np.float32)
    assert_as_compiled(f, x, np.int32([2, -1, 7, 0, 2, -9, 4, 3, 1]))


def test_every_rule_is_tested(x64):
    def names(jaxpr):
        for eqn in jaxpr.eqns:
            yield eqn.primitive.name
            for inner in jax.extend.core.jaxprs_in_params(eqn.params):
                yield from names(inner)

    x, i = np.ones((3, 4, 5), np.float32), np.ones(9, np.int32)
    programs = [jax.make_jaxpr(f)(x, i) for f in (moves, gathers, scatters)]
    programs += [jax.make_jaxpr(on_integers)(i, i), jax.make_jaxpr(on_floats)(i * 1j, i * 1j)]
    met = {name for program in programs for name in names(program.jaxpr)}
    # The kernels' tests have the first, and older releases of JAX lack the others.
    assert exact.RULES.keys() - met <= {"ffi_call", "stack", "unstack", "tile"}


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * x + x,
        lambda x: x.sum(),
        lambda x: x.astype("bfloat16"),
        lambda x: (x > 0).astype(x.dtype) * x,
        lambda x: x + jnp.zeros_like(x),
        lambda x: x / jnp.broadcast_to(x[:1], x.shape),
        lambda x: x.at[jnp.zeros(4, int)].add(x * x),
        lambda x: lax.fori_loop(0, 3, lambda _, x: -x, x),
        lambda x: lax.cond(x[0] > 0, jnp.negative, jnp.abs, x),
        lambda x: jax.debug.print("{}", x),
    ],
)
def test_what_xla_may_rearrange_is_refused(f):
    with pytest.raises(NeedsJax):
        interpreted(f, np.ones(4, np.float32))


def test_work_that_no_result_needs_is_left_out():
    assert_as_compiled(lambda x: (x.sum(), x[::2])[1], np.ones(4, np.float32))
