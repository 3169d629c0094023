"""What `js.prepare` costs, what a solver risks by laying a matrix out, and products on several devices."""

import statistics

import jax
import numpy as np
import scipy.sparse as sp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jsparse as js
from benchmarks import inputs
from benchmarks.libraries.jitting import Call, repeated
from benchmarks.timing import check, in_new_process, ratio, row


def size(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def costs(matrices):
    measured = {}
    for name, a in inputs.matrices(matrices, [1, 10]):
        A, x = js.asarray(a), np.ones(a.shape[1], np.float32)
        prepared, products = js.prepare(A), inputs.loop(a.shape)
        plain, quick = (repeated(js.matmul, matrix, x) for matrix in (A, prepared))
        check(quick(), plain())
        refill = Call(
            lambda P, v: [c.cells for c in P.with_values(v)._copies.pair], prepared, a.data
        )

        def prepare(A=A):
            return jax.block_until_ready(js.prepare(A))

        figures = {
            ("`prepare`", "time, over `A @ x`"): products * ratio(prepare, plain, turns=3),
            ("`prepare`", "time, over `P @ x`"): products * ratio(prepare, quick, turns=3),
            ("`prepare`", "further memory, over the matrix's"): size(prepared) / size(A) - 1,
            ("`with_values`", "time, over `P @ x`"): products * ratio(refill, quick, turns=3),
        }
        for key, value in figures.items():
            measured.setdefault(key, {})[name] = value
    for (case, measure), by_input in measured.items():
        worst = max(by_input, key=by_input.get)
        yield row(f"{case}, geometric mean", measure, statistics.geometric_mean(by_input.values()))
        yield row(f"{case}, at worst ({worst})", measure, by_input[worst])


@jax.enable_x64(True)
def quick_solve():
    def solver(maxiter):
        return Call(
            lambda A, b: js.linalg.solve(A, b, method="cg", maxiter=maxiter), js.asarray(a), b
        )

    a = (inputs.poisson(100, 3) + 50 * sp.eye_array(10**6)).tocsr()
    b = np.random.default_rng(0).standard_normal(10**6)
    laid_out, plain = solver(None), solver(10)
    check(laid_out(), plain())
    case = "CG that ends within 10 steps, 1M unknowns"
    return [
        row(
            case,
            "time, over that with `maxiter=10`, which lays nothing out",
            ratio(laid_out, plain),
        )
    ]


def _over_shard_map():
    jax.config.update("jax_num_cpu_devices", 2)
    mesh, o = jax.make_mesh((2,), ("columns",)), inputs.operands(1)
    specs = P(), P(None, "columns")
    places = tuple(NamedSharding(mesh, spec) for spec in specs)
    operands = jax.device_put((js.asarray(o.a), o.dense(o.n, 16)), places)
    by_hand = Call(
        jax.shard_map(js.matmul, mesh=mesh, in_specs=specs, out_specs=specs[1]), *operands
    )
    automatic = Call(js.matmul, *operands)
    check(automatic(), by_hand())
    return ratio(automatic, by_hand)


def several_devices():
    case = "`A @ X` with 16 columns split over 2 CPU devices, 1M entries"
    return [row(case, "time, over that in `shard_map`", in_new_process(_over_shard_map))]


PARTS = [costs, quick_solve, several_devices]
