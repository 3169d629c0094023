"""The largest entries in each row of a product of compressed matrices."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.products.sparse_product import Pair, SparseProduct
from jsparse._kernels.products.terms import chunk_size, fold_terms
from jsparse._kernels.reductions.largest import keep_largest, value_keys
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import INDEX, expect
from jsparse._kernels.structure.assemble import Assemble
from jsparse._kernels.structure.pattern import Leaves, Pattern
from jsparse._kernels.structure.structural import NewPattern, Structural, Values


class Factors(NamedTuple):
    patterns: Pair
    values: Values  # Those that choose the entries, with no derivative.


@dataclasses.dataclass(frozen=True)
class LargestProducts(Structural[Factors], name="largest_products"):
    """As `SparseProduct`, but each row keeps its `k` largest values. Earlier ones win a tie."""

    k: int
    moves_on_numpy = False

    @property
    def _whole(self) -> SparseProduct:
        return SparseProduct(capacity=self.capacity)

    def sized(self, factors: Factors, capacity: int, index_dtype: np.dtype) -> tuple[Self, Factors]:
        _, patterns = self._whole.sized(factors.patterns, capacity, index_dtype)
        return dataclasses.replace(self, capacity=capacity), Factors(patterns, factors.values)

    def pattern_type(self, factors: Factors) -> Pattern:
        for pattern, values in zip(*factors, strict=True):
            expect("values", values, [pattern.capacity], factors.values[0].dtype)
        return self._whole.pattern_type(factors.patterns)

    def maps_type(self, factors: Factors, pattern: Pattern) -> Leaves:
        return pattern.leaves

    def move(self, factors: Factors, maps: Leaves, values: Values, ok: ArrayLike) -> jax.Array:
        return self._whole.move(factors.patterns, maps, values, ok)

    @Form("accelerator")
    def on_accelerator(
        self, factors: Factors, values: Values | None, ok: jax.Array
    ) -> NewPattern | None:
        return None if values else self.plan_reference(factors, parallel=True)

    def plan_reference(self, factors: Factors, *, parallel: bool = False) -> NewPattern:
        (a, b), (x, y) = factors
        dtype, m, n = a.dtype, a.shape[0], b.shape[1]
        longest_row = min(n, b.capacity)
        size = max(chunk_size(a, b, parallel=parallel), longest_row)
        add_up = Assemble(
            (m, n), compressed=False, unsorted=2, repeats=True, capacity=longest_row + size
        )

        def step(
            state: tuple[jax.Array, jax.Array, jax.Array],
            p: jax.Array,
            q: jax.Array,
            rows: jax.Array,
            columns: jax.Array,
        ) -> tuple[jax.Array, jax.Array, jax.Array]:
            # The last row so far may go on in the next chunk, so it is added to and ranked again.
            chosen, last_row, last_sums = state
            coords = jnp.concatenate([last_row, jnp.stack([rows, columns], 1)])
            terms = jnp.concatenate([last_sums, take(x, p) * take(y, q)])
            (merged,), sums, count = add_up(list(coords.T), (terms,), True)
            rows, columns = merged.T
            (chosen,) = keep_largest([chosen], rows, value_keys(sums), [columns])
            done = (rows < take(rows, count - 1)).sum(dtype=dtype)
            rest = done + jnp.arange(longest_row, dtype=dtype)
            return chosen, take(merged, rest, m), take(sums, rest)

        chosen = jnp.full((m, self.k), -1, dtype)
        start = chosen, jnp.full((longest_row, 2), m, dtype), jnp.zeros(longest_row, x.dtype)
        columns = fold_terms(a, b, size, step, start)[0].ravel()
        rows = jnp.where(columns < 0, -1, jnp.repeat(jnp.arange(m, dtype=dtype), self.k))
        compact = Assemble(
            (m, n), compressed=True, unsorted=0, repeats=False, capacity=self.capacity
        )
        leaves, _, count = compact.plan([rows, columns])
        return NewPattern(leaves, leaves, count)

    @Form("cpu")
    def on_cpu(self, factors: Factors, values: Values | None, ok: jax.Array) -> NewPattern | None:
        (a, b), (x, y) = factors.patterns, values or factors.values
        if x.dtype not in (*cpu.REAL, *INDEX) or x.dtype != factors.values[0].dtype:
            return None
        types = self.types(factors, (x, y), ok)
        arrays = (*a.leaves, x, *b.leaves, y)
        new = self.run("sparse_product", types, *arrays, options=[b.shape[1], self.k], ok=ok)
        return new if values else new._replace(payload=new.leaves)
