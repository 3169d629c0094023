"""The graph from each query to the points near it."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.products.terms import chunk_size, fold_terms, saturating_sum
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.floats import difference, hashed, unit_scale
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import INDEX, Kernel, Type, expect
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.index import compress
from jsparse._kernels.structure.pattern import Pattern, pattern_type
from jsparse._kernels.structure.sorting import Argsort
from jsparse._kernels.structure.structural import NewPattern

# The most differences between a chunk of queries and all points. An accelerator stores only their norms.
CHUNK = 1 << 22
_PARALLEL_CHUNK = 1 << 25
# Cells divide only so many axes, since a query reads 3 to the power of that many.
_CELL_AXES = 3

# An edge's row, which is -1 for none, its column and its length.
Edges = tuple[jax.Array, jax.Array, jax.Array]


class Points(NamedTuple):
    """Points, of which those with a negative cloud are left out."""

    words: jax.Array  # For each point and axis, one or two floats whose sum is the coordinate.
    clouds: jax.Array


def distances(a: jax.Array, b: jax.Array, box: jax.Array) -> jax.Array:
    """Between the `words` of points, to the nearest image. A period of infinity is none."""
    gaps = jnp.moveaxis(difference(a, b), -1, 0)
    box = jnp.expand_dims(box, range(1, gaps.ndim))
    is_open = jnp.isinf(box)
    periods = jnp.where(is_open, 1, box)
    gaps -= periods * jnp.where(is_open, 0, jnp.round(gaps / periods))
    # Each norm is scaled, so that no square overflows or underflows.
    scales = unit_scale(abs(gaps).max(0, initial=0))
    squares = ((gaps * scales[None]) ** 2).sum(0)
    # Points that coincide get a gradient of 0.
    coincide = squares == 0
    return jnp.where(coincide, 0, jnp.sqrt(jnp.where(coincide, 1, squares)) / scales)


@dataclasses.dataclass(frozen=True)
class NearPoints(Kernel, name="near_points"):
    """`(points, queries, box, radius)` to a compressed pattern, whose payload is the distances.

    Each query gets the `k` nearest points of its cloud, or if `k` is None all those within `radius`.
    With no queries, the points stand for them, and none is its own neighbour. A distance of NaN counts
    as the nearest, so that it shows.
    """

    k: int | None
    capacity: int

    def results(
        self, points: Points, queries: Points | None, box: Type, radius: Type
    ) -> NewPattern:
        queries = queries or points
        expect("the box", box, [None], *cpu.REAL)
        expect("the radius", radius, [], box.dtype)
        expect("clouds", points.clouds, [None], *INDEX)
        for words, clouds in (points, queries):
            expect("points", words, [None, box.size, 2 if words.shape[-1] > 1 else 1], box.dtype)
            expect("clouds", clouds, words.shape[:1], points.clouds.dtype)
        shape, dtype = (queries.clouds.size, points.clouds.size), points.clouds.dtype
        pattern = pattern_type(shape, self.capacity, dtype, compressed=True)
        return NewPattern(pattern.leaves, Type((self.capacity,), box.dtype), Type((), dtype))

    def reference(
        self,
        points: Points,
        queries: Points | None,
        box: jax.Array,
        radius: jax.Array,
        *,
        parallel: bool = False,
    ) -> NewPattern:
        pairs = _Pairs(points, queries or points, queries is None, box)
        if self.k == 0 or 0 in pairs.shape:
            none, count = points.clouds[:0], jnp.zeros((), points.clouds.dtype)
            edges = (none, none, box[:0])
        elif self.k is None:
            edges, count = _within(pairs, radius, self.capacity, parallel)
        else:
            edges = _nearest(pairs, self.k, parallel)
            count = (edges[0] >= 0).sum(dtype=points.clouds.dtype)
        *coords, lengths = edges
        assemble = Assemble(
            pairs.shape, compressed=True, unsorted=2, repeats=False, capacity=self.capacity
        )
        return assemble(coords, (lengths,), count <= self.capacity)._replace(count=count)

    @Form("accelerator")
    def on_accelerator(
        self, points: Points, queries: Points | None, box: jax.Array, radius: jax.Array
    ) -> NewPattern:
        return self.reference(points, queries, box, radius, parallel=True)

    @Form("cpu")
    def on_cpu(
        self, points: Points, queries: Points | None, box: jax.Array, radius: jax.Array
    ) -> NewPattern:
        types = jax.tree.leaves(self.types(points, queries, box, radius))
        arrays = [*points, *(queries or points), box, radius]
        options = [np.iinfo(np.int64).max if self.k is None else self.k, queries is None]
        *leaves, lengths, count = cpu.call("near_points", types, *arrays, options=options)
        return NewPattern(tuple(leaves), lengths, count)


@dataclasses.dataclass(frozen=True)
class _Pairs:
    """The pairs of a query and a point, which are a row and a column."""

    points: Points
    queries: Points
    are_same: bool
    box: jax.Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.queries.clouds), len(self.points.clouds)

    def lengths(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return distances(take(self.queries.words, rows), take(self.points.words, columns), self.box)

    def may_join(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        clouds = take(self.queries.clouds, rows, -1)
        together = (clouds >= 0) & (clouds == take(self.points.clouds, columns, -1))
        return together & (rows != columns) if self.are_same else together


def _nearest(pairs: _Pairs, k: int, parallel: bool) -> Edges:
    """By comparing all pairs, a chunk of queries at a time."""
    (m, n), dtype = pairs.shape, pairs.points.clouds.dtype
    size = _PARALLEL_CHUNK // n if parallel else CHUNK // (n * max(len(pairs.box), 1))
    size = max(1, min(size, m))
    chunks = jnp.arange(-(-m // size) * size, dtype=dtype).reshape(-1, size, 1)
    every_column = jnp.arange(n, dtype=dtype)[None]

    def of_chunk(rows: jax.Array) -> jax.Array:
        nearness = -jnp.nan_to_num(pairs.lengths(rows, every_column), nan=-1)
        return jax.lax.top_k(jnp.where(pairs.may_join(rows, every_column), nearness, -jnp.inf), k)[
            1
        ]

    columns = jax.lax.map(of_chunk, chunks).ravel()[: m * k].astype(dtype)
    rows = jnp.repeat(jnp.arange(m, dtype=dtype), k)
    return jnp.where(pairs.may_join(rows, columns), rows, -1), columns, pairs.lengths(rows, columns)


def _cells(pairs: _Pairs, radius: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The cell of each query and then each point, and after how many cells each axis repeats.

    Two that are within `radius` lie in cells that touch. If one is not finite, there is a single cell.
    """
    both = (pairs.queries, pairs.points)
    present = jnp.concatenate([x.clouds >= 0 for x in both])[:, None]
    origin = pairs.points.words[jnp.argmax(pairs.points.clouds >= 0)][None]
    offsets = jnp.where(present, jnp.concatenate([difference(x.words, origin) for x in both]), 0)
    is_finite = jnp.isfinite(offsets).all()
    offsets, box = offsets[:, :_CELL_AXES], pairs.box[:_CELL_AXES]
    # The allowance for rounding also keeps the cells' numbers within 32 bits.
    allowance = max(8 * float(jnp.finfo(box.dtype).eps), 2.0**-29)
    width = radius + allowance * (radius + abs(offsets).max(0))
    counts = jnp.clip(jnp.where(jnp.isinf(box), np.inf, jnp.floor(box / width)), 1, 2.0**30)
    cells = jnp.floor(offsets / jnp.where(jnp.isinf(box), width, box / counts)[None])
    is_divided = is_finite & (width > 0)
    return cells.astype(np.int32), jnp.where(is_divided, counts, 1).astype(np.int32)


def _candidates(pairs: _Pairs, radius: jax.Array) -> tuple[Pattern, Pattern]:
    """Cells are hashed into buckets. These give the buckets near each query, and each bucket's points."""
    (m, n), dtype = pairs.shape, pairs.points.clouds.dtype
    cells, counts = _cells(pairs, radius)
    size = 2 * n

    def buckets_of(clouds: jax.Array, cells: jax.Array) -> jax.Array:
        keys = jnp.broadcast_to(clouds[:, None], cells.shape[:2]).astype(np.uint32)
        for axis, count in enumerate(counts):
            keys = hashed(keys, (cells[..., axis] % count).astype(np.uint32))
        return jnp.where(clouds[:, None] < 0, size, (hashed(keys, 0) % size).astype(dtype))

    homes = buckets_of(pairs.points.clouds, cells[m:, None])[:, 0]
    order = Argsort((size,))([homes])
    steps = np.array(list(itertools.product([-1, 0, 1], repeat=len(counts))), np.int32)
    near = buckets_of(pairs.queries.clouds, cells[:m, None] + steps[None])
    is_earlier = np.tri(len(steps), k=-1, dtype=bool)[None]
    is_repeat = ((near[:, :, None] == near[:, None]) & is_earlier).any(2)
    indptr = jnp.arange(0, near.size + 1, len(steps), dtype=dtype)
    return (
        Pattern((indptr, jnp.where(is_repeat, size, near).ravel()), (m, size)),
        Pattern((compress(take(homes, order), size), order), (size, n)),
    )


def _within(
    pairs: _Pairs, radius: jax.Array, capacity: int, parallel: bool
) -> tuple[Edges, jax.Array]:
    """The edges that fit, and how many there are in all, by comparing the points of touching cells."""
    dtype = pairs.points.clouds.dtype
    buckets, members = _candidates(pairs, radius)

    def append(
        state: tuple[Edges, jax.Array],
        _p: jax.Array,
        _q: jax.Array,
        rows: jax.Array,
        columns: jax.Array,
    ) -> tuple[Edges, jax.Array]:
        edges, count = state
        lengths = pairs.lengths(rows, columns)
        keep = pairs.may_join(rows, columns) & ~(lengths > radius)
        slots = jnp.where(keep, count + jnp.cumsum(keep, dtype=dtype) - 1, -1)
        edges = jax.tree.map(
            lambda old, new: scatter(old, slots, new), edges, (rows, columns, lengths)
        )
        return edges, saturating_sum(count, keep.sum(dtype=dtype))

    none = jnp.full(capacity, -1, dtype)
    start = (none, none, jnp.zeros(capacity, radius.dtype)), jnp.zeros((), dtype)
    size = chunk_size(buckets, members, parallel=parallel)
    return fold_terms(buckets, members, size, append, start)
