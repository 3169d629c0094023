"""The capacities that `auto_jit` guesses, and how a running program reports an overflow."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax

from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.loops import (
    batch_max,
)

FIRST_GUESS = 16


@dataclasses.dataclass(frozen=True)
class Guesses:
    capacities: frozenset[tuple[Hashable, int]]
    report: Callable[[Hashable, int], None]

    def capacity(self, key: Hashable) -> int:
        return dict(self.capacities).get(key, FIRST_GUESS)

    def watch(self, key: Hashable, capacity: int, needed: jax.Array) -> None:
        """Call `report` on the host if `needed` is above `capacity`, wherever the op runs."""

        def report(most: Any) -> None:
            self.report(key, int(to_numpy(most)))

        most = batch_max(needed)
        jax.lax.cond(most > capacity, lambda: jax.debug.callback(report, most), lambda: None)


# Part of jit's cache key, so that inner jitted functions are traced again when a guess grows.
current = jax.make_user_context(None)
