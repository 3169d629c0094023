"""Random subsets of ranges."""

import dataclasses

import jax
import jax.numpy as jnp

from jsparse._kernels.products.terms import chunk_size, fold_terms
from jsparse._kernels.reductions.largest import keep_largest, value_keys
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.floats import hashed
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import INDEX, Arrays, Kernel, Type, expect
from jsparse._kernels.structure.pattern import Pattern


@dataclasses.dataclass(frozen=True)
class Subsets(Kernel, name="subsets"):
    """`(sizes, a row of random bits for each)` to as many distinct numbers below each size, rising.

    A size with too few numbers gives them all, then -1. It is Floyd's algorithm.
    """

    def results(self, sizes: Type, bits: Type) -> Type:
        expect("sizes", sizes, [None], *INDEX)
        expect("the bits", bits, [sizes.size, None], "uint32")
        return Type(bits.shape, sizes.dtype)

    def reference(self, sizes: jax.Array, bits: jax.Array) -> jax.Array:
        count = bits.shape[1]
        steps = jnp.arange(count, dtype=sizes.dtype)

        def draw(chosen: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            k, bits = step
            last = jnp.maximum(sizes - count + k, 0)
            pick = (bits % (last + 1).astype(bits.dtype)).astype(last.dtype)
            is_taken = (chosen == pick[:, None]).any(1)
            return chosen.at[:, k].set(jnp.where(is_taken, last, pick)), None

        chosen = jnp.full(bits.shape, -1, sizes.dtype)
        if count:
            chosen, _ = jax.lax.scan(draw, chosen, (steps, bits.T))
        every = jnp.where(steps[None] < sizes[:, None], steps[None], -1)
        return jnp.where(sizes[:, None] <= count, every, jnp.sort(chosen, 1))

    @Form("cpu")
    def on_cpu(self, sizes: jax.Array, bits: jax.Array) -> Arrays:
        return cpu.call("subsets", [self.types(sizes, bits)], sizes, bits)


@dataclasses.dataclass(frozen=True)
class WeightedSubsets(Kernel, name="weighted_subsets"):
    """`(indptr, weights, rows, two random words for each)` to `count` slots of each of those rows.

    They are drawn without replacement, in proportion to the weights, and come rising, then -1 if too
    few are positive. The second result is false if a row has a weight that is negative or not finite.
    The method is Efraimidis and Spirakis's: the largest weights win, each over an exponential variate.
    """

    count: int

    def results(self, indptr: Type, weights: Type, rows: Type, seeds: Type) -> tuple[Type, Type]:
        expect("indptr", indptr, [max(indptr.size, 1)], *INDEX)
        expect("the weights", weights, [None], *cpu.REAL)
        expect("the rows", rows, [None], indptr.dtype)
        expect("the seeds", seeds, [rows.size, 2], "uint32")
        return Type((rows.size, self.count), indptr.dtype), Type((), bool)

    def reference(
        self,
        indptr: jax.Array,
        weights: jax.Array,
        rows: jax.Array,
        seeds: jax.Array,
        *,
        parallel: bool = False,
    ) -> tuple[jax.Array, jax.Array]:
        m, n, dtype = len(rows), len(indptr) - 1, indptr.dtype
        # The slots of the rows are the terms of a product with a matrix that selects them.
        selector = Pattern((jnp.arange(m + 1, dtype=dtype), rows), (m, n))
        runs = Pattern((indptr, jnp.zeros(len(weights), dtype)), (n, 1))

        def step(
            state: tuple[list[jax.Array], jax.Array],
            _: jax.Array,
            slots: jax.Array,
            owners: jax.Array,
            _columns: jax.Array,
        ) -> tuple[list[jax.Array], jax.Array]:
            (chosen, best), ok = state
            drawn = jnp.where(owners < m, take(weights, slots), 0)
            keys = _race(drawn, slots, take(seeds, owners))
            # The first row may have begun in the chunk before, so its leaders take part again.
            first = owners[0]
            owners = jnp.concatenate([jnp.full(self.count, first), owners])
            slots = jnp.concatenate([take(chosen, first, -1), jnp.where(drawn > 0, slots, -1)])
            keys = jnp.concatenate([take(best, first), jnp.where(drawn > 0, keys, 0)])
            leaders = keep_largest([chosen, best], owners, keys, [slots, keys])
            return leaders, ok & ((drawn >= 0) & (drawn < jnp.inf)).all()

        shape = (m, self.count)
        start = [jnp.full(shape, -1, dtype), jnp.zeros(shape, value_keys(weights[:0]).dtype)]
        size = chunk_size(selector, runs, parallel=parallel)
        (chosen, _), ok = fold_terms(selector, runs, size, step, (start, jnp.asarray(True)))
        return chosen, ok

    @Form("accelerator")
    def on_accelerator(self, *operands: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.reference(*operands, parallel=True)

    @Form("cpu")
    def on_cpu(self, *operands: jax.Array) -> Arrays:
        return cpu.call("weighted_subsets", self.types(*operands), *operands)


def _race(weights: jax.Array, slots: jax.Array, seeds: jax.Array) -> jax.Array:
    """Keys in the order of the weights over exponential variates. Logarithms cannot overflow."""
    bits = hashed(hashed(slots.astype("uint32"), seeds[:, 0]), seeds[:, 1])
    uniform = (bits.astype(weights.dtype) + 0.5) * 2.0**-32
    return value_keys(jnp.log(weights) - jnp.log(-jnp.log1p(-uniform)))
