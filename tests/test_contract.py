"""What every op promises, checked for each row of `cases.py`.

Each row meets each check once, and takes its formats in turn from one check to the next. With
`--soak=SEED`, each meets a random sample of all its layouts and the kinds of kernel instead.
"""

import functools
import itertools
import random
import re
import zlib

import chex
import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jsparse as js
from jsparse._kernels.runtime import choice
from tests.cases import CASES, WITHOUT_A_ROW
from tests.derivatives import check_two_derivatives, numerical_gradient
from tests.helpers import (
    KERNELS,
    LAYOUTS,
    PUBLIC,
    always_compiling,
    assert_identical,
    assert_same,
    awkward,
    failed,
    make,
    make_mesh,
    replace,
    stacked,
)

CHECKS = {}  # For each, in order, the names of the rows that it applies to.
PER_FUNCTION = set()


def check(needs=None, per_function=False):
    """Make a test a check of every row, or of those whose field `needs` is true.

    With `per_function`, the first such row of each function stands for its others, except in a soak.
    """

    def register(test):
        CHECKS[test] = [name for name, case in CASES.items() if not needs or getattr(case, needs)]
        if per_function:
            PER_FUNCTION.add(test)
        return test

    return register


@functools.cache
def names_for(test):
    if test not in PER_FUNCTION:
        return CHECKS[test]
    firsts = {}
    for name in CHECKS[test]:
        firsts.setdefault(name.partition("/")[0], name)
    return list(firsts.values())


def layout_for(name, test):
    """A row's layout in a check. It follows from the row's name, so new rows change no other."""
    layouts = CASES[name].layouts
    own_checks = [each for each in CHECKS if name in names_for(each)]
    turn = zlib.crc32(name.encode()) + own_checks.index(test)
    formats = sorted({LAYOUTS[layout].format for layout in layouts})
    lap, place = divmod(turn, len(formats))
    in_format = [layout for layout in layouts if LAYOUTS[layout].format == formats[place]]
    return in_format[lap % len(in_format)]


def pytest_generate_tests(metafunc):
    test, seed = metafunc.function, metafunc.config.option.soak
    if test not in CHECKS:
        return
    if seed is None:
        rows = [(name, layout_for(name, test), "native") for name in names_for(test)]
    else:
        rng = random.Random(f"{seed} {test.__name__}")
        rows = [
            (name, rng.choice(CASES[name].layouts), k) for name in CHECKS[test] for k in KERNELS
        ]
    metafunc.parametrize("row", rows, ids="-".join, indirect=True)


class Row:
    """A case in one layout."""

    def __init__(self, name, layout, kind):
        self.case, self.layout = CASES[name], layout
        self.number = zlib.crc32(f"{name} {layout} {kind}".encode())
        self.op = functools.partial(self.case.op, js)

    def first(self, seed=0, density=0.5, **options):
        return make(self.layout, seed, density, shape=self.case.shapes[0], **options)

    def second(self, seed=1, density=0.5, **options):
        return make(self.layout, seed, density, shape=self.case.shapes[1], **options)

    def gradients(self, dx, dy):
        """Of `loss`, at the stored entries."""
        return [
            numerical_gradient(lambda dx: loss(self.case.expected(dx, dy)), dx),
            numerical_gradient(lambda dy: loss(self.case.expected(dx, dy)), dy),
        ]

    def batch_gradients(self, members, dy):
        """For a batch of first operands that share the second."""
        pairs = [self.gradients(dx, dy) for dx in members]
        return [np.stack([gx for gx, _ in pairs]), sum(gy for _, gy in pairs)]


@pytest.fixture
def row(request):
    name, layout, kind = request.param
    with choice.override(kind), jax.numpy_dtype_promotion("strict"):
        yield Row(name, layout, kind)


def arrays(tree):
    return jax.tree.leaves(tree, is_leaf=js.issparse)


def densified(tree):
    return [x.todense() if js.issparse(x) else x for x in arrays(tree)]


def loss(tree):
    """A sum in which every cell of the results has its own weight."""
    return sum(
        (x * np.cos(np.arange(x.size, dtype=x.dtype)).reshape(x.shape)).sum()
        for x in densified(tree)
    )


def padding_of(x):
    """The values of the slots whose index is the size of its axis."""
    indices = np.asarray(x.indices)[..., 0] if x.format == "coo" else np.asarray(x.indices)
    return np.asarray(x.values)[indices == x._shape[x.format in ("csr", "bsr")]]


@check()
def test_eager_at_exact_capacity(row):
    (x, dx), (y, dy) = row.first(spare=False), row.second(spare=False)
    assert_same(row.op(x, y), row.case.expected(dx, dy))


def with_awkward_values(x):
    values = np.array(x.values)
    values.reshape(-1)[::2] = np.resize(awkward(x.dtype), (values.size + 1) // 2)
    return replace(x, values=jax.device_put(values))


def outcome(op, *operands):
    try:
        return op(*operands)
    except (ValueError, IndexError) as error:
        return error


@check()
def test_eager_routes_give_the_same_bits(row):
    x, y = row.first()[0], row.second()[0]
    for operands in [(x, y), (with_awkward_values(x), with_awkward_values(y)), (failed(x), y)]:
        found = outcome(row.op, *operands)
        with always_compiling():
            expected = outcome(row.op, *operands)
        if isinstance(expected, Exception):
            assert repr(found) == repr(expected)
        else:
            assert_identical(found, expected)


@check()
def test_one_trace_serves_any_nnz_with_nan_padding(row):
    chex.clear_trace_counter()
    compiled = jax.jit(chex.assert_max_traces(lambda x, y: row.op(x, y), n=1))
    for of_x, of_y in [(0.5, 0.5), (0.75, 0.2), (0, 0.5), (0, 0)]:
        (x, dx), (y, dy) = row.first(density=of_x), row.second(density=of_y)
        result = compiled(x, y)
        assert_same(result, row.case.expected(dx, dy))
    for out in filter(js.issparse, arrays(result)):
        padding = padding_of(out)
        assert not padding.any() or np.isnan(padding).all()  # NaN if the leaf passed through.


@check()
def test_vmap_over_patterns_and_values(row):
    """The kernels' own tests batch each operand alone too."""
    members, (y, dy) = [row.first(seed) for seed in (2, 3)], row.second()
    result = jax.jit(jax.vmap(row.op, (0, None)))(stacked([x for x, _ in members]), y)
    for i, (_, dx) in enumerate(members):
        member = jax.tree.map(lambda leaf, i=i: np.asarray(leaf)[i], result)
        assert_same(member, row.case.expected(dx, dy))


@check("smooth")
def test_gradient_and_failure(row):
    (x, dx), (y, dy) = row.first(), row.second()

    def both(x, y):
        result = row.op(x, y)
        return loss(result), densified(result)[0]

    compiled = jax.jit(js.grad(both, (0, 1), has_aux=True))
    gradients, _ = compiled(x, y)
    assert_same(gradients, row.gradients(dx, dy))
    assert not any(padding_of(gradient).any() for gradient in gradients)
    gradients, result = compiled(failed(x), y)
    assert np.isnan(gradients[0].values).all()
    assert row.case.raw or np.isnan(result).all()


@pytest.mark.slow
@check(per_function=True)
def test_capacity_zero(row):
    (x, dx), (y, dy) = (f(density=0, spare=False) for f in (row.first, row.second))
    assert x.capacity == y.capacity == 0
    assert_same(jax.jit(row.op)(x, y), row.case.expected(dx, dy))


@pytest.mark.slow
@check(per_function=True)
def test_failure_is_passed_on(row):
    x, y = failed(row.first()[0]), failed(row.second()[0])
    for out in arrays(jax.jit(row.op)(x, y)):
        if not js.issparse(out):
            assert out.dtype != np.float32 or np.isnan(out).all()
        elif row.case.raw:
            assert np.isnan(out.values).any()
        else:
            assert not np.asarray(out.ok).any()
            assert out.dtype != np.float32 or np.isnan(out.values).all()
            with pytest.raises(js.CapacityError):
                out.check()


@pytest.mark.slow
@check(per_function=True)
def test_a_traced_status_leaves_a_pattern_concrete(row):
    operands = row.first()[0], row.second()[0]

    def patterns_known(statuses, values):
        given = [replace(x, values=v) for x, v in zip(operands, values, strict=True)]
        if statuses:
            given = [replace(x, status=s) for x, s in zip(given, statuses, strict=True)]
        results = list(filter(js.issparse, arrays(row.op(*given))))
        known.append([(x.capacity, isinstance(x.indices, jax.core.Tracer)) for x in results])
        assert (
            not statuses or row.case.raw or all(isinstance(x.ok, jax.core.Tracer) for x in results)
        )

    known = []
    for statuses in (None, [x.status for x in operands]):
        jax.eval_shape(patterns_known, statuses, [x.values for x in operands])
    assert known[0] == known[1]


@pytest.mark.slow
@check("exports")
def test_exports_for_gpu_and_tpu(row):
    export = jax.export.export(jax.jit(row.op), platforms=["cuda", "tpu"])
    text = export(row.first()[0], row.second()[0]).mlir_module()
    # The only calls are JAX's own, for shardings and for dense linear algebra.
    assert not re.findall(r"custom_call @(?!Sharding|cusolver_|Eigh|Qr|ProductOfElem)\w+", text)


@pytest.mark.slow
@check("smooth", per_function=True)
def test_second_derivatives_on_a_closed_over_pattern(row, x64):
    x, y = (f(dtype=np.float64, spare=False)[0] for f in (row.first, row.second))
    f = jax.jit(lambda u, v: densified(row.op(x.with_values(u), y.with_values(v))))
    with jax.numpy_dtype_promotion("standard"):
        check_two_derivatives(f, x.values, y.values)


@pytest.mark.slow
@check("smooth", per_function=True)
def test_gradient_of_a_batch_on_a_mesh(row):
    """A quarter of the rows get each way to split it on each kind of mesh."""
    (xs, dxs), (y, dy) = stacked([row.first(seed) for seed in (2, 3)]), row.second()

    @jax.shard_map(in_specs=(P("rows"), P()), out_specs=P())
    def by_shard_map(xs, y):
        return jax.lax.psum(loss(row.op(jax.tree.map(lambda leaf: leaf[0], xs), y)), "rows")

    def by_vmap(xs, y):
        return jax.vmap(lambda x: loss(row.op(x, y)))(xs).sum()

    ways = list(itertools.product([by_shard_map, by_vmap], [AxisType.Auto, AxisType.Explicit]))
    total, axis_type = ways[row.number % len(ways)]
    with jax.set_mesh(make_mesh((2,), axis_type)):
        xs = jax.device_put(xs, P("rows"))
        gradients = jax.jit(js.grad(total, (0, 1)))(xs, jax.device_get(y))
    assert_same(gradients, row.batch_gradients(dxs, dy))


def test_every_public_name_has_a_row():
    with_a_row = {name.partition("/")[0] for name in CASES}
    excused = {name for names in WITHOUT_A_ROW.values() for name in names.split()}
    assert PUBLIC.keys() ^ with_a_row == excused


def test_every_row_meets_each_of_its_formats():
    for name, case in CASES.items():
        met = [layout_for(name, test) for test in CHECKS if name in names_for(test)]
        assert {LAYOUTS[x].format for x in met} == {LAYOUTS[x].format for x in case.layouts}, name
