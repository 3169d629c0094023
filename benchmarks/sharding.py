"""Traffic, balance and memory of sharded products, read from programs compiled for simulated devices.

Run it as `python -m benchmarks.sharding MATRICES_FOLDER`. Nothing is timed.
"""

import argparse
import math
import pathlib
import re

import jax
import numpy as np
import scipy.sparse as sp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jsparse as js
from benchmarks.timing import (
    rounded,
)

COLLECTIVE = re.compile(
    r"= (.*?) (all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)
ARRAY = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def received_bytes(compiled, devices):
    """What a device receives in one pass over each collective of a program, if they use rings."""
    others = (devices - 1) / devices
    per_result = {
        "collective-permute": 1,
        "all-gather": others,
        "all-to-all": others,
        "all-reduce": 2 * others,
        "reduce-scatter": devices - 1,
    }
    return sum(
        per_result[kind] * int(bits or 8) / 8 * math.prod(map(int, re.findall(r"\d+", sizes)))
        for results, kind in COLLECTIVE.findall(compiled.as_text())
        for bits, sizes in ARRAY.findall(results)
    )


def compiled(f, *args):
    return jax.jit(f).lower(*args).compile()


def mesh_of(devices):
    return jax.make_mesh((devices,), ("rows",), (AxisType.Auto,), devices=jax.devices()[:devices])


def operand(mesh, *shape):
    spec = P("rows" if shape[0] % mesh.size == 0 else None)
    return jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh, spec))


def grid(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return js.asarray(sp.kronsum(line, line, format="csr").astype(np.float32))


def embedding_step(table, state, ids, optimiser):
    rows = js.nn.active_rows(table, ids)
    gradient = js.grad(lambda rows: (js.nn.embedding(rows, ids) ** 2).sum())(rows)
    updates, state = optimiser.update(gradient, state, table)
    return js.optim.apply_updates(table, updates), state


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report_products(name, A, devices):
    mesh = mesh_of(devices)
    S, x = js.sharding.shard_rows(A, mesh, "rows"), operand(mesh, len(A))
    forward = received_bytes(compiled(lambda S, x: S @ x, S, x), devices)
    backward = received_bytes(compiled(lambda S, x: S.T @ x, S, x), devices)
    received = max(forward, backward)
    gathering = 4 * len(A) * (devices - 1) / devices
    wide = compiled(lambda S, X: S @ X, S, operand(mesh, len(A), 64)).memory_analysis()
    counts = np.asarray(S.blocks.nnz)
    print_row(
        name,
        devices,
        f"{rounded(received / 1e3)} kB",
        f"{rounded(100 * received / gathering)}%",
        f"{rounded(counts.max() / counts.mean())}x",
        f"{rounded(wide.temp_size_in_bytes / 1e6)} MB",
    )


def report_embedding(rows, devices):
    mesh, optimiser = mesh_of(devices), js.optim.lazy_adam(0.1)
    table = operand(mesh, rows, 64)
    state = jax.tree.map(lambda x: table if x.ndim else x, jax.eval_shape(optimiser.init, table))
    step = compiled(
        lambda *args: embedding_step(*args, optimiser), table, state, np.zeros(1024, np.int32)
    )
    print_row(f"{rows:,}", devices, f"{rounded(received_bytes(step, devices) / 1e6)} MB")


def padded(A, devices):
    """`A` with empty rows and columns added, so that a vector can be a sharded argument."""
    return js.pad(A, [(0, -len(A) % devices)] * 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", type=pathlib.Path, help="has usroads and email-Enron")
    folder = parser.parse_args().matrices
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 64)
    print_row("Matrix", "Devices", "Received", "Of an all-gather", "Balance", "Scratch")
    A = grid(1024)
    for devices in (8, 64):
        report_products("5-point grid, 1024 x 1024", A, devices)
    for name in ("usroads", "email-Enron"):
        A = js.io.read(folder / f"{name}.mtx.gz", dtype=np.float32)
        report_products(name, padded(A, 8), 8)
        for devices in (8, 64):
            p = js.sharding.partition(A, devices)
            report_products(f"{name}, partitioned", padded(A[p][:, p], devices), devices)
        p = js.sharding.partition(A, 8)
        report_products(f"{name}, partitioned, not padded", A[p][:, p], 8)
    print_row("Rows in the table", "Devices", "Received in a step")
    for devices in (8, 64):
        for rows in (2**16, 2**24):
            report_embedding(rows, devices)


if __name__ == "__main__":
    main()
