"""What COO, a gradient and `vmap` cost, each over the plain op in CSR."""

import concurrent.futures
import operator
import re
import statistics
import sys

import jax

from benchmarks import inputs, report
from benchmarks.libraries import by_member, with_jsparse, with_scipy
from benchmarks.timing import (
    ratio,
    rounded,
    same,
)


def coo(op, o):
    """Like the other parts, returns the two calls to compare and a check of their results."""

    def verify(*results):
        matrices, dense = o.of(op)
        expected = with_scipy.FUNCTIONS[op](*matrices, *dense)
        same(
            with_jsparse.to_host(results), [expected.T if op == "transpose" else expected, expected]
        )

    return with_jsparse.forward(op, o, "coo"), with_jsparse.forward(op, o, "csr"), verify


def gradient(op, o):
    def verify(both, value):
        expected = with_scipy.gradient(op, o)()
        same(with_jsparse.to_host([both, value]), [expected, expected[0]])

    return with_jsparse.gradient(op, o), with_jsparse.loss(op, o), verify


def vmap(op, o):
    def verify(batch, last):
        expected = by_member(with_scipy.vmap(op, o)())
        same(by_member(with_jsparse.to_host(batch)), expected)
        same(by_member([with_jsparse.to_host(last)]), expected[-1:])

    return with_jsparse.revalued(op, o), with_jsparse.revalued(op, o, batched=False), verify


# Each part's heading.
PARTS = {
    coo: "Time in COO, over CSR",
    gradient: "Time with the gradient, over without",
    vmap: "Time for a `vmap` of 8, over one",
}


def measure(parts, ops, o):
    cases = {(op, part): part(op, o) for op in ops for part in parts}
    # Compiling is most of the work, so the first calls share the cores. They end before any timing.
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda case: case[2](*map(operator.call, case[:2])), cases.values()))
    return {key: ratio(*case[:2], pause=0, budget=0.01, turns=5) for key, case in cases.items()}


def cells(ratios):
    """The geometric mean and the worst of ratios that are keyed by input."""
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.get)
    return [f"{rounded(mean)}x", f"{rounded(ratios[worst])}x ({worst})"]


def table(parts, ops, by_input):
    rows = [[op] for op in ops]
    for part in parts:
        for op, cells_so_far in zip(ops, rows, strict=True):
            cells_so_far += cells({name: measured[op, part] for name, measured in by_input.items()})
    header = ["Op", *(cell for part in parts for cell in (PARTS[part], "At worst"))]
    return report.table(header, rows)


def run(parts, folder, millions, only_ops="", only_inputs=""):
    """Returns the table, or nothing if the filters leave nothing."""
    ops, by_input = [op for op in with_jsparse.FUNCTIONS if re.search(only_ops, op)], {}
    if not ops:
        return ""
    # Generated matrices stand in for the files, or run when asked for.
    if not only_inputs:
        millions = [] if folder else [min(millions)]
    for name, matrix in inputs.matrices(folder, millions, only_inputs, fewest=1):
        by_input[name] = ratios = measure(parts, ops, inputs.Operands(matrix))
        for part in parts:
            figures = "; ".join(f"{op} {ratios[op, part]:.2f}" for op in ops)
            print(f"{name}, {part.__name__}: {figures}", file=sys.stderr, flush=True)
        jax.clear_caches()
    if not by_input:
        return ""
    heading = f"Measured on {report.machine()}. Geometric means over {', '.join(by_input)}."
    return f"{heading}\n\n{table(parts, ops, by_input)}"
