"""A `jit` that compiles only what is called often enough to repay it.

A call on concrete arrays takes the first of these routes that can serve it. All give the same bits.

1. *On NumPy:* a function that is written for NumPy too just runs, and its kernels call the C++.
2. *Interpreted:* the function is traced, once for each signature, and `interpreter.py` runs that.
3. *Compiled:* once the other routes have cost a signature about what compiling does.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

import jax
import numpy as np
from jax.core import ShapedArray
from jax.tree_util import PyTreeDef

from jsparse._kernels.eager.interpreter import Interpreter
from jsparse._kernels.eager.placement import Place, place_for, read
from jsparse._kernels.runtime import cpu, direct, jax_compat
from jsparse._kernels.runtime.direct import NeedsJax

Static = TypeVar("Static", bound=Hashable)
Results = TypeVar("Results")

# Rough costs in nanoseconds. An element that NumPy reads or writes costs 1.
COMPILING = 50_000_000
_CALL = 50_000
_STEP = 2_000

_DTYPES = frozenset(cpu.MOVABLE)
_LEAVES = (jax_compat.ConcreteArray, np.ndarray, np.generic, bool, int, float, complex)


@dataclasses.dataclass
class _Traced:
    interpreter: Interpreter
    types: Sequence[ShapedArray]
    tree: PyTreeDef


@dataclasses.dataclass
class _History:
    """What is known of the calls with one signature."""

    spent: int = 0
    compiles: bool = False
    needs_tracing: bool = False
    traced: _Traced | None = None

    def charge(self, cost: int) -> None:
        self.spent += _CALL + cost
        if self.spent > COMPILING:
            raise NeedsJax


@functools.lru_cache(maxsize=4096)
def _history_of(*signature: Hashable) -> _History:
    return _History()


@functools.lru_cache(maxsize=256)
def _are_plain(classes: frozenset[type]) -> bool:
    return all(issubclass(each, _LEAVES) for each in classes)


class Routed(Generic[Static, Results]):
    """`jax.jit(f, static_argnums=0)`, for an `f(static, args)`.

    `runs_on_numpy(static)` says whether `f` is written for NumPy too. It may still raise `NeedsJax`.
    """

    def __init__(
        self,
        f: Callable[[Static, object], Results],
        runs_on_numpy: Callable[[Static], bool] = lambda static: False,
    ) -> None:
        self._f, self._runs_on_numpy = f, runs_on_numpy
        self.compiled = jax.jit(f, static_argnums=0)

    def __call__(self, static: Static, args: object) -> Results:
        """Under a transformation, use `compiled`."""
        leaves, tree = jax.tree.flatten(args)
        if not _are_plain(frozenset(map(type, leaves))):
            return self.compiled(static, args)
        types = jax_compat.types_of(leaves)
        history = _history_of(self, static, tree, types, jax_compat.settings())
        if not history.compiles and (place := place_for(leaves)):
            try:
                return self._on_host(history, static, args, leaves, tree, types, place)
            except (NeedsJax, MemoryError):
                history.compiles, history.traced = True, None
        return self.compiled(static, args)

    def _on_host(
        self,
        history: _History,
        static: Static,
        args: object,
        leaves: Sequence[object],
        tree: PyTreeDef,
        types: Sequence[ShapedArray],
        place: Place,
    ) -> Results:
        if not cpu.can_call_directly() or not {x.dtype for x in types} <= _DTYPES:
            raise NeedsJax
        if not history.needs_tracing and self._runs_on_numpy(static):
            history.charge(sum([math.prod(x.shape) for x in types]))
            try:
                return self._on_numpy(static, tree.unflatten(read(leaves, types)), place)
            except NeedsJax:
                history.needs_tracing = True
        traced = history.traced = history.traced or self._trace(static, args)
        history.charge(traced.interpreter.elements + _STEP * len(traced.interpreter.steps))
        results = traced.interpreter(read(leaves, types))
        return traced.tree.unflatten(place.receive(results, traced.types))

    def _on_numpy(self, static: Static, args: object, place: Place) -> Results:
        before = direct.on_numpy.set(True)
        try:
            results, tree = jax.tree.flatten(self._f(static, args))
        finally:
            direct.on_numpy.reset(before)
        arrays = [np.asarray(x) for x in results]
        return tree.unflatten(place.receive(arrays, [None] * len(arrays)))

    def _trace(self, static: Static, args: object) -> _Traced:
        traced = self.compiled.trace(static, args)
        return _Traced(Interpreter(traced.jaxpr), traced.jaxpr.out_avals, traced.out_tree)
