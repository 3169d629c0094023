"""The routes that a call on concrete arrays can take on a CPU. All give the same bits.

1. *On NumPy:* a function that is written for NumPy too just runs, and its kernels call the C++.
2. *Interpreted:* the function is traced, once for each signature, and `interpreter.py` runs that.
3. *Compiled:* by `jax.jit`.

Each is quicker to start than the next, and slower to repeat. A signature moves on when a route refuses
it, or has cost it about what compiling does.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax.core import ShapedArray
from jax.tree_util import PyTreeDef

from jsparse._kernels.eager.interpreter import Interpreter
from jsparse._kernels.eager.placement import Place, are_plain, place_for, read
from jsparse._kernels.runtime import cpu, direct, jax_compat
from jsparse._kernels.runtime.direct import NeedsJax
from jsparse._kernels.runtime.numpy_too import on_numpy

Static = TypeVar("Static", bound=Hashable)
Results = TypeVar("Results")

# Rough costs, in nanoseconds.
_COMPILING = 50_000_000
_CALL = 50_000
_STEP = 2_000
_ELEMENT = 4


class _Traced(NamedTuple):
    interpreter: Interpreter
    types: Sequence[ShapedArray]
    tree: PyTreeDef


@dataclasses.dataclass
class _History:
    """What is known of the calls with one signature, on one route."""

    traced: _Traced | None = None
    spent: float = 0

    @property
    def moves_on(self) -> bool:
        return self.spent > _COMPILING

    def charge(self, steps: int, elements: int) -> None:
        self.spent += _CALL + _STEP * steps + _ELEMENT * elements

    def give_up(self) -> None:
        self.spent = math.inf
        self.traced = None


@functools.lru_cache(maxsize=4096)
def _history_of(*signature: Hashable) -> _History:
    return _History()


def try_on_numpy(
    f: Callable[..., Results], args: Sequence[object], name: Hashable
) -> Results | None:
    """`f(*args)` on NumPy's views of the arguments, or None for the next route. `name` stands for `f`."""
    leaves, tree = jax.tree.flatten(args)
    if not are_plain(leaves):
        return None
    history = _history_of(name, tree, jax_compat.types_of(leaves))
    if history.moves_on or not (place := place_for(leaves)) or not cpu.can_call_directly():
        return None
    before = on_numpy.set(True)
    try:
        found, result_tree = jax.tree.flatten(f(*jax.tree.unflatten(tree, read(leaves))))
        results = [np.asarray(x) for x in found]
        # XLA would fuse NumPy's loops, but could not speed up those of a kernel.
        by_numpy = [x.size for x in results if not direct.is_aligned_result(x)]
        history.charge(len(leaves), sum(by_numpy))
        return jax.tree.unflatten(result_tree, place.receive(results))
    except (NeedsJax, MemoryError):
        history.give_up()
        return None
    finally:
        on_numpy.reset(before)


class LazyJit(Generic[Static, Results]):
    """`jax.jit(f, static_argnums=0)` for an `f(static, args)`, which interprets until compiling pays."""

    def __init__(self, f: Callable[[Static, object], Results]) -> None:
        self.compiled = jax.jit(f, static_argnums=0)

    def __call__(self, static: Static, args: object) -> Results:
        """Under a transformation, call `compiled` instead."""
        leaves, tree = jax.tree.flatten(args)
        if are_plain(leaves):
            types = jax_compat.types_of(leaves)
            history = _history_of(self, static, tree, types, jax_compat.settings())
            if not history.moves_on and (place := place_for(leaves)):
                try:
                    return _interpret(history, self._trace(history, static, args), leaves, place)
                except (NeedsJax, MemoryError):
                    history.give_up()
        return self.compiled(static, args)

    def _trace(self, history: _History, static: Static, args: object) -> _Traced:
        traced = history.traced  # Read once, since another thread may drop it.
        if traced is None:
            if not cpu.can_call_directly():
                raise NeedsJax
            # `compiled` keeps the trace, so none is wasted.
            found = self.compiled.trace(static, args)
            traced = _Traced(Interpreter(found.jaxpr), found.jaxpr.out_avals, found.out_tree)
            history.traced = traced
        return traced


def _interpret(history: _History, traced: _Traced, leaves: Sequence[object], place: Place) -> Any:
    interpreter, types, tree = traced
    history.charge(len(interpreter.steps), interpreter.elements)
    if history.moves_on:
        raise NeedsJax
    return tree.unflatten(place.receive(interpreter(read(leaves)), types))
