"""The entries of a derivative on a known pattern, from one product for each colour."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray, checked_if_known, on_device
from jsparse._core.batching import batched_jit
from jsparse._core.values import with_values
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._ops.linear_algebra.times_dense import times_dense
from jsparse._transforms import compression

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Linear = Callable[[jax.Array], jax.Array]


class _Reading(NamedTuple):
    """A colouring, and for each slot whether it is read by its column's colour or else by its row's."""

    columns: jax.Array
    rows: jax.Array
    by_column: jax.Array
    probe: jax.Array  # A random tangent, whose product checks the result.
    counts: tuple[int, int]


@batched_jit
def _seeds(colours: jax.Array, *probe: jax.Array, count: int, dtype: np.dtype) -> jax.Array:
    """A vector for each colour, with ones where that is, and then the probe if there is one."""
    one_hot = jax.nn.one_hot(colours, count, dtype=dtype, axis=0)
    return jnp.concatenate([one_hot, *(x.astype(dtype)[None] for x in probe)])


@batched_jit
def _decompress(
    pattern: SparseArray, reading: _Reading, forward: jax.Array, reverse: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The values from each colour's sums, and a status for what the pattern leaves out."""
    rows, columns = pattern._coords()
    eps = jnp.finfo(forward.dtype).eps
    places = (take(reading.columns, columns, -1), rows)
    sums, along_probe = forward[:-1], forward[-1]
    values = take(sums, places)
    if reverse is not None:
        by_row = take(reverse.astype(values.dtype), (take(reading.rows, rows, -1), columns))
        values = jnp.where(reading.by_column, values, by_row)
    # A missing entry shows in a colour that its row lacks, or else spoils the product with the probe.
    sizes = abs(sums)
    is_stored = scatter(jnp.zeros(sums.shape, bool), places, True)
    stray = ~is_stored & (sizes > eps**0.5 * sizes.max(0, keepdims=True, initial=0))
    expected = times_dense(pattern, reading.probe.astype(values.dtype), values=values)
    # Terms that cancel leave noise, for which the other rows are the only measure.
    totals = sizes.sum(0)
    if reverse is not None:
        ones = jnp.ones(len(reading.probe), totals.dtype)
        totals = jnp.maximum(totals, times_dense(pattern, ones, values=abs(values)))
    noise = eps**0.5 * totals + 16 * eps * jnp.nanmean(totals)
    spoilt = abs(expected - along_probe) > noise
    is_complete = statuses.unless(~stray.any() & ~spoilt.any(), statuses.MISMATCH)
    return values, statuses.combine(pattern.status, is_complete)


def _transposed(push_forward: Linear, x: jax.Array, y: jax.ShapeDtypeStruct) -> Linear | None:
    """The product in reverse mode, or None if it has none or that would not give the same entries."""
    if not (jnp.issubdtype(x.dtype, jnp.floating) and jnp.issubdtype(y.dtype, jnp.floating)):
        return None

    def pull_back(cotangent: jax.Array) -> jax.Array:
        return jax.linear_transpose(push_forward, x)(cotangent)[0]

    try:
        jax.eval_shape(pull_back, y)
    except (ValueError, TypeError, NotImplementedError, AssertionError):  # As for a `while_loop`.
        return None
    return pull_back


class Recovery:
    """For a concrete matrix pattern. Each kind of colouring is made when it is first needed."""

    def __init__(self, op: str, pattern: SparseArray) -> None:
        self._op, self._pattern = op, checked_if_known(pattern)._pattern()
        nnz = int(to_numpy(pattern.nnz))
        self._coords = tuple(to_numpy(index)[:nnz] for index in pattern.coords)

    @functools.cached_property
    def _matrix(self) -> "csr_array":
        import scipy.sparse

        ones = np.ones(len(self._coords[0]), bool)
        return scipy.sparse.csr_array((ones, self._coords), self._pattern.shape)

    def _reading(self, colouring: compression.Colouring, *, symmetric: bool = False) -> _Reading:
        rows, columns = self._coords
        by_column = np.ones(self._pattern.capacity, bool)
        if symmetric or colouring.counts[1]:
            by_column[: len(rows)] = compression.is_alone(rows, colouring.columns[columns])
        probe = np.random.default_rng(0).uniform(0.25, 1.75, len(colouring.columns))
        of_rows = colouring.columns if symmetric else colouring.rows
        arrays = np.int32(colouring.columns), np.int32(of_rows), by_column, np.float32(probe)
        return _Reading._make([*on_device(arrays), colouring.counts])

    @functools.cached_property
    def _forward(self) -> _Reading:
        return self._reading(compression.colour_forward(self._matrix))

    @functools.cached_property
    def _both_ways(self) -> _Reading:
        return self._reading(compression.colour_both_ways(self._matrix))

    @functools.cached_property
    def _symmetric(self) -> _Reading | None:
        if not compression.is_symmetric(self._matrix):
            return None
        return self._reading(compression.colour_symmetric(self._matrix), symmetric=True)

    def _forward_sums(self, reading: _Reading, push_forward: Linear, x: jax.Array) -> jax.Array:
        seeds = _seeds(reading.columns, reading.probe, count=reading.counts[0], dtype=x.dtype)
        sums = jax.vmap(push_forward)(seeds)
        self._check_shape(sums.shape[1], len(x))
        return sums

    def _check_shape(self, outputs: int | None, inputs: int) -> None:
        shape = self._pattern.shape
        if inputs != shape[1] or outputs not in (None, shape[0]):
            sizes = f"{inputs} inputs" + ("" if outputs is None else f" and {outputs} outputs")
            raise ValueError(f"{self._op}: pattern has shape {shape}, but there are {sizes}.")

    def _assembled(
        self, reading: _Reading, forward: jax.Array, reverse: jax.Array | None
    ) -> SparseArray:
        values, status = _decompress(self._pattern, reading, forward, reverse)
        return with_values(self._pattern._replace(status=without_tangent(status)), values)

    def jacobian(
        self, f: Linear, x: jax.Array, *, is_symmetric: bool = False, has_effects: bool = False
    ) -> SparseArray:
        """Of a function between vectors. It has failed if the pattern misses an entry."""
        self._check_shape(None, len(x))

        def along(seed: jax.Array) -> jax.Array:
            return jax.jvp(f, (x,), (seed,))[1]

        symmetric = self._symmetric if is_symmetric else None
        reading = symmetric or (self._forward if has_effects else self._both_ways)
        # `vmap` refuses a write to an outer `Ref`, so `linearize` runs `f` before it.
        if not (reading.counts[1] or has_effects):
            sums = self._forward_sums(reading, along, x)
            return self._assembled(reading, sums, sums[:-1] if symmetric else None)
        y, push_forward = jax.linearize(f, x)
        self._check_shape(len(y), len(x))
        result = jax.ShapeDtypeStruct(y.shape, y.dtype)
        if not (reading.counts[1] and (pull_back := _transposed(push_forward, x, result))):
            return self._assembled(
                self._forward, self._forward_sums(self._forward, push_forward, x), None
            )
        reverse = jax.vmap(pull_back)(_seeds(reading.rows, count=reading.counts[1], dtype=y.dtype))
        return self._assembled(reading, self._forward_sums(reading, push_forward, x), reverse)
