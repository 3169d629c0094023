"""What ops may ask of a `ShardedCSR`, which is defined in a layer above them."""

import abc
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
from jax.typing import ArrayLike

from jsparse._core.array import SparseArray
from jsparse._core.batching import Unbatched


class Sharded(Unbatched, abc.ABC):
    """A matrix whose rows are spread over devices. An op that supports one hands it the work.

    A function of a block is compiled once, so it must not be made anew for each call.
    """

    @abc.abstractmethod
    def _map_values(self, f: Callable[..., ArrayLike], *others: object) -> Self:
        """`map_values`."""

    @abc.abstractmethod
    def _map_rows(self, op: str, f: Callable[[Any], Any], axis: Any) -> Self:
        """`f` of each CSR block, which keeps its pattern and needs whole lines along `axis`."""

    @abc.abstractmethod
    def _reduce_neighbours(self, op: str, f: Callable[..., jax.Array], x: Any) -> jax.Array:
        """The rows `f(block, features)`, where the block's columns index the rows of `features`."""

    @abc.abstractmethod
    def _sampled(self, a: Any, b: Any) -> Self:
        """`a @ b` at the stored entries."""

    @abc.abstractmethod
    def _binary(self, op: str, a: Any, b: Any, capacity: int | None) -> Self:
        """The elementwise `op` of `a` and `b`, one of which is this matrix."""

    @abc.abstractmethod
    def sum(self, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> jax.Array: ...

    @abc.abstractmethod
    def diagonal(self, offset: int = 0) -> jax.Array: ...


# For an op that keeps the pattern, and takes a `ShardedCSR` too.
MaybeSharded = TypeVar("MaybeSharded", bound=SparseArray | Sharded)
