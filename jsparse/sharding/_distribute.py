"""Cutting a matrix into a block of rows for each device."""

import functools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jsparse._core.arguments import as_shape, index_dtype
from jsparse._core.array import SparseArray, wrap
from jsparse._core.axes import split_batches
from jsparse._core.bsr import as_sparse
from jsparse._core.convert import to_format
from jsparse._core.status import HEALTHY
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete, run_now
from jsparse._ops.linear_algebra.times_dense import is_matrix
from jsparse._ops.manipulation.concatenate import pad
from jsparse._ops.manipulation.reshape import reshape
from jsparse.sharding._layout import placed
from jsparse.sharding._matrix import ShardedCSR
from jsparse.sharding._plan import ExchangePlan, make_plan, needed_runs, share_of


def _as_csr(op: str, name: str, A: Any) -> SparseArray:
    A = as_sparse(op, A, name)
    if not is_matrix(A) or A.batch_shape:
        raise ValueError(f"{op}: {name} must be one matrix with no dense axes, got {A!r}.")
    return to_format(A, "csr")


def _block_sizes(op: str, mesh: Mesh, axis_name: str, rows: int) -> tuple[int, int]:
    """The number of blocks, and the rows in each."""
    if axis_name not in mesh.axis_names:
        raise ValueError(
            f"{op}: the mesh has no axis {axis_name!r}. Its axes are {mesh.axis_names}."
        )
    return mesh.shape[axis_name], share_of(rows, mesh.shape[axis_name])


def _own_blocks(mesh: Mesh, axis_name: str, process: int) -> list[int]:
    """The blocks that lie on a device of `process`."""
    along = np.moveaxis(mesh.devices, mesh.axis_names.index(axis_name), 0)
    return [
        i
        for i, devices in enumerate(along)
        if any(d.process_index == process for d in np.ravel(devices))
    ]


def _from_host(
    A: SparseArray,
    blocks: Sequence[int],
    shape: Any,
    capacity: int,
    mesh: Mesh,
    axis_name: str,
    dtype: Any,
    plan: ExchangePlan | None,
) -> ShardedCSR:
    """`A` has the rows of `blocks`, in order. Each device is sent its own block alone."""
    count, height = _block_sizes("shard_rows", mesh, axis_name, shape[0])
    indptr, indices, values = (to_numpy(leaf) for leaf in (*A._index_leaves, A.values))

    @functools.cache
    def block(i: int) -> list[Any]:
        """The leaves of block `i`."""
        rows = blocks.index(i) * height + np.arange(height + 1)
        bounds = indptr[np.minimum(rows, len(A))]
        stored = slice(bounds[0], bounds[-1])
        spare = (0, capacity - (bounds[-1] - bounds[0]))
        columns = np.pad(indices[stored].astype(dtype), spare, constant_values=shape[1])
        return [
            (bounds - bounds[0]).astype(dtype),
            columns,
            np.pad(values[stored], spare),
            np.int32(HEALTHY),
        ]

    def leaf(position: int, *sizes: int) -> jax.Array:
        def shard(index: Any) -> Any:
            return block(index[0].start or 0)[position][None]

        sharding = NamedSharding(mesh, P(axis_name))
        return jax.make_array_from_callback((count, *sizes), sharding, shard)

    with run_now():
        leaves = leaf(0, height + 1), leaf(1, capacity)
        batch = wrap("csr", leaves, leaf(2, capacity), leaf(3), (height, shape[1]))
        return ShardedCSR(batch, shape[0], mesh, axis_name, _plan=plan)


def _most_entries(A: SparseArray, height: int) -> int:
    """The most entries in one block."""
    indptr = to_numpy(A._index_leaves[0])
    bounds = np.append(indptr[:: max(height, 1)], indptr[-1])
    return int(np.diff(bounds).max())


def _needs(A: SparseArray, blocks: Sequence[int], height: int, count: int) -> list[np.ndarray]:
    """What each of `blocks`, whose rows `A` has in order, needs from the other devices."""
    indptr, indices = map(to_numpy, A._index_leaves)
    bounds = indptr[np.minimum(height * np.arange(len(blocks) + 1), len(A))]
    return [
        needed_runs(indices[start:stop], block, share_of(A.shape[1], count))
        for block, start, stop in zip(blocks, bounds[:-1], bounds[1:], strict=True)
    ]


def _all_gather(x: np.ndarray) -> np.ndarray:
    """Each process's `x`, along a new first axis."""
    from jax.experimental import multihost_utils

    return np.reshape(multihost_utils.process_allgather(x), (jax.process_count(), *x.shape))


def _share_needs(own: Sequence[int], needs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
    """The needs of all blocks, from those of each process's `own`. No entry leaves its process."""
    labelled = [np.insert(runs, 0, block, axis=1) for block, runs in zip(own, needs, strict=True)]
    ours = np.concatenate([np.zeros((0, 3), np.int64), *labelled])
    spare = _all_gather(np.array(len(ours))).max() + 1 - len(ours)
    everyone = _all_gather(np.pad(ours, [(0, spare), (0, 0)], constant_values=-1))
    # Several processes have the same block if the mesh has another axis.
    runs = np.unique(everyone.reshape(-1, 3), axis=0).astype(np.int64)
    return [runs[runs[:, 0] == block, 1:] for block in range(count)]


def shard_rows(A: SparseArray, mesh: Mesh, axis_name: str) -> ShardedCSR:
    """Spread the rows of a matrix over the devices along one axis of a mesh.

    Each block has `ceil(rows / devices)` rows and the capacity of the fullest, or `A.capacity`
    if the pattern is traced. With several processes, each passes the same matrix.

    For a concrete pattern, this plans which rows of a dense operand each device needs. Products then
    exchange only those. With a traced pattern, or where that saves little, they gather all rows.

    Args:
      A: One matrix, with no dense axes. `partition` gives an order of its rows that needs less traffic.
      mesh: The devices.
      axis_name: The mesh axis along which the rows are spread.

    Returns:
      A `ShardedCSR` with the shape and dtype of `A`.

    Raises:
      ValueError: `A` is not one matrix, or the mesh has no such axis.
      TypeError: `A` is not a sparse array.

    Examples:
      >>> js.sharding.shard_rows(js.eye(5), jax.make_mesh((1,), ("rows",)), "rows")
      ShardedCSR(shape=(5, 5), axis='rows', mesh={'rows': 1}, traffic=0 B/column, balance=1.00)
    """
    A = _as_csr("shard_rows", "A", A)
    m, n = A.shape
    count, height = _block_sizes("shard_rows", mesh, axis_name, m)
    if is_concrete(A):
        every = range(count)
        plan = make_plan(_needs(A.check(), every, height, count), n)
        capacity = _most_entries(A, height)
        return _from_host(A, every, A.shape, capacity, mesh, axis_name, A.indices.dtype, plan)

    padded = pad(A, [(0, count * height - m), (0, 0)])
    blocks = split_batches(reshape(padded, (count, height, n)), 1)
    place = jax.jit(lambda x: jax.tree.map(lambda leaf: placed(leaf, mesh, axis_name), x))
    return ShardedCSR(place(to_format(blocks, "csr")), m, mesh, axis_name)


class _Report(NamedTuple):
    """What a process tells the others about its rows."""

    rows: int
    columns: int
    capacity: int
    ok: bool
    digest: int  # Of the whole shape and the dtype.


def _gather_reports(
    op: str, rows: SparseArray, shape: tuple[int, ...], mesh: Mesh, axis_name: str
) -> list[_Report]:
    """Each process's report. All check all, so that they raise together and none is left waiting."""
    _, height = _block_sizes(op, mesh, axis_name, shape[0])
    digest = zlib.crc32(f"{shape} {rows.dtype}".encode()) >> 1
    ours = _Report(
        len(rows), rows.shape[1], _most_entries(rows, height), bool(to_numpy(rows.ok)), digest
    )
    reports = [_Report(*facts) for facts in _all_gather(np.array(ours)).tolist()]
    for process, report in enumerate(reports):
        blocks = _own_blocks(mesh, axis_name, process)
        due_rows = sum(min(height, max(0, shape[0] - i * height)) for i in blocks)
        due, given = (due_rows, shape[1]), (report.rows, report.columns)
        if report.digest != digest:
            raise ValueError(
                f"{op}: process {process} gave another shape or dtype than {shape} and {rows.dtype}."
            )
        if given != due:
            raise ValueError(
                f"{op}: for shape {shape}, with {height} rows on each device, process {process} must give "
                f"rows of shape {due}, but gave {given}."
            )
        if not report.ok:
            raise ValueError(
                f"{op}: the rows of process {process} are a failed array. Call check() on them."
            )
    return reports


def from_local_rows(
    rows: SparseArray, shape: Sequence[int], mesh: Mesh, axis_name: str
) -> ShardedCSR:
    """A matrix that no process holds whole. Every process calls this with its own rows.

    Args:
      rows: The rows of this process's devices, in order, with all the columns. Device `i` along
        the axis has those from `i * h` up to `(i + 1) * h`, where `h = ceil(shape[0] / devices)`.
      shape: The whole matrix's shape.
      mesh: The devices of all the processes.
      axis_name: The mesh axis along which the rows are spread.

    Returns:
      What `shard_rows` gives for the whole matrix. The processes share only which rows they need.

    Raises:
      ValueError: On every process, if one of them gave the wrong rows, another shape or dtype, or a
        failed array. On its own process, if `rows` is traced or not one matrix, or the mesh has no such
        axis.

    Examples:
      >>> js.sharding.from_local_rows(js.eye(5), (5, 5), jax.make_mesh((1,), ("rows",)), "rows")
      ShardedCSR(shape=(5, 5), axis='rows', mesh={'rows': 1}, traffic=0 B/column, balance=1.00)
    """
    op = "from_local_rows"
    rows, shape = _as_csr(op, "rows", rows), as_shape(op, shape)
    if len(shape) != 2 or not is_concrete(rows):
        raise ValueError(
            f"{op} needs a shape of 2 sizes and concrete rows, got {shape} and {rows!r}."
        )
    count, height = _block_sizes(op, mesh, axis_name, shape[0])
    capacity = max(report.capacity for report in _gather_reports(op, rows, shape, mesh, axis_name))
    own = _own_blocks(mesh, axis_name, jax.process_index())
    needs = _share_needs(own, _needs(rows, own, height, count), count)
    plan = make_plan(needs, shape[1])
    dtype = index_dtype([height, shape[1], capacity])
    return _from_host(rows, own, shape, capacity, mesh, axis_name, dtype, plan)
