"""PageRank, a CG solve and its gradient on matrices that two processes share, neither holding them whole.

With no arguments this starts both processes on this machine. On a cluster, run it on each host
with --coordinator, --processes and --process.
"""

import argparse
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

import jsparse as js

N = 10_001


def incoming_links(rows):
    """The entries of these rows, as (row, column) pairs."""
    return np.stack(
        [
            np.repeat(rows, 3),
            (np.outer(rows, [1, 7, 0]) + np.outer(rows**2, [0, 0, 1]) + 1).ravel() % N,
        ],
        1,
    )


def heat_equation(rows):
    """The pairs and values of these rows, for heat on a ring."""
    pairs = np.stack([np.repeat(rows, 3), np.add.outer(rows, [-1, 0, 1]).ravel() % N], 1)
    return pairs, np.tile([-1, 2.1, -1], len(rows))


def source():
    return np.cos(np.arange(N) / 50, dtype=np.float32)


@jax.jit
def pagerank(links):
    degree = links.T @ jnp.ones(N)

    def step(_, rank):
        rank = 0.85 * (links @ (rank / jnp.maximum(degree, 1)))
        return rank + (1 - rank.sum()) / N

    return jax.lax.fori_loop(0, 100, step, jnp.full(N, 1 / N))


@jax.jit
def steady_state(heat):
    """The temperatures, and how their sum of squares depends on the source and on each row."""

    def energy(heat, b):
        x = js.linalg.solve(heat, b, method="cg", preconditioner="block_jacobi")
        return (x**2).sum(), x

    (by_entry, by_source), x = js.grad(energy, (0, 1), has_aux=True)(heat, source())
    return {"x": x, "by_source": by_source, "by_row": by_entry.sum(1)}


def work(args):
    jax.distributed.initialize(
        args.coordinator,
        args.processes,
        args.process,
        initialization_timeout=60,
        heartbeat_timeout_seconds=10,
        shutdown_timeout_seconds=10,
        coordinator_bind_address=args.coordinator,
    )
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,))
    height = -(-N // jax.device_count()) * jax.local_device_count()
    rows = np.arange(N)[jax.process_index() * height :][:height]

    def share(pairs, values):
        local = js.COO(pairs - np.array([[rows[0], 0]]), values, (len(rows), N))
        return js.sharding.from_local_rows(local, (N, N), mesh, "rows")

    links, heat = share(incoming_links(rows), np.ones(3 * len(rows))), share(*heat_equation(rows))
    print(f"process {args.process} holds rows {rows[0]} to {rows[-1]}", flush=True)
    rank, state = multihost_utils.process_allgather(
        (pagerank(links), steady_state(heat)), tiled=True
    )
    if args.process == 0:
        x = state["x"]
        print(f"a product with the heat matrix brings a device {heat.traffic} bytes")
        print(f"highest rank {rank.max():.2e} at page {rank.argmax()}; hottest point {x.max():.4f}")
        if args.save:
            np.savez(args.save, rank=rank, traffic=heat.traffic, **state)


def start(options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, __file__, "--coordinator", address, *options]
    return [
        subprocess.Popen([*command, "--process", str(i)], stdout=subprocess.PIPE, text=True)
        for i in range(2)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", help="HOST:PORT of process 0")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--process", type=int)
    parser.add_argument("--save", help="an .npz file for the results")
    args = parser.parse_args()
    if args.coordinator:
        return work(args)
    workers = start(["--save", args.save] if args.save else [])
    for worker in workers:
        print(worker.communicate()[0], end="")
    return any(worker.returncode for worker in workers)


if __name__ == "__main__":
    sys.exit(main())
