"""How dependence passes through a `jax.Ref`, and through steps about which nothing is known."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from jax.extend.core.primitives import get_p, swap_p

from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import bind
from jsparse._kernels.runtime.jaxprs import type_of
from jsparse._transforms.dependence import (
    Tangent,
    copied,
    linked,
    numbered,
    pooled_all,
    spread,
    union,
)


@dataclasses.dataclass
class Cell:
    """Memory that a program can write, with the dependence of what it now holds."""

    shape: tuple[int, ...]
    content: Tangent | None = None

    def add(self, more: Tangent | None) -> None:
        self.content = union([x.rows for x in (self.content, more) if x is not None])


# What is known of a variable. An array is the same for every input, and None carries no tangent.
Value = Tangent | Cell | np.ndarray | None


def as_tangent(x: Value) -> Tangent | None:
    if isinstance(x, Cell):
        return x.content
    return x if isinstance(x, Tangent) else None


def is_reference(aval: object) -> bool:
    return isinstance(aval, jax.ref.AbstractRef)


def _pool(values: Sequence[Value]) -> Tangent | None:
    return pooled_all([x for x in map(as_tangent, values) if x is not None])


def unknown_step(eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
    """Each result, and each cell among the operands, comes to depend on all of the operands."""
    pool = _pool(operands)
    for cell in operands:
        if isinstance(cell, Cell):
            cell.content = spread(pool, cell.shape)
    results: list[Value] = []
    for x in eqn.outvars:
        shape = getattr(x.aval, "shape", ())  # A token has none.
        content = spread(pool, shape)
        results.append(Cell(shape, content) if is_reference(x.aval) else content)
    return results


def _places(eqn: JaxprEqn, cell: Cell, indices: Sequence[Value]) -> np.ndarray:
    """The numbers of the elements that an access reaches. They are negative out of bounds."""
    with jax.enable_x64(True):
        numbers = jax.new_ref(numbered(cell.shape))
        (places,) = bind(eqn.replace(primitive=get_p), [numbers, *indices])
    return to_numpy(places)


def _kept(eqn: JaxprEqn, cell: Cell, indices: Sequence[Value]) -> np.ndarray:
    """The number of each element that a write leaves, and -1 for the others."""
    with jax.enable_x64(True):
        numbers = jax.new_ref(numbered(cell.shape))
        bind(eqn, [numbers, np.full(type_of(eqn.invars[1]).shape, -1), *indices])
        return to_numpy(numbers[...])


def access(eqn: JaxprEqn, operands: Sequence[Value]) -> list[Value]:
    """The results of `get`, `swap` or `addupdate`. The last two change their cell."""
    is_read = eqn.primitive is get_p
    cell, *rest = operands
    written, *indices = [None, *rest] if is_read else rest
    assert isinstance(cell, Cell)
    if cell.content is None and not any(isinstance(x, Tangent) for x in rest):
        return [None] * len(eqn.outvars)
    if not all(isinstance(x, np.ndarray) for x in indices):
        pool = _pool(operands)
        if not is_read:
            cell.add(spread(_pool(rest), cell.shape))
        return [spread(pool, type_of(x).shape) for x in eqn.outvars]

    places = _places(eqn, cell, indices)
    old = cell.content and Tangent(copied(cell.content, places))
    if cell.content and eqn.primitive is swap_p:
        cell.content = Tangent(copied(cell.content, _kept(eqn, cell, indices)))
    if isinstance(written, Tangent):
        size = math.prod(cell.shape)
        cell.add(Tangent(linked(written, places, numbered(places.shape), size)))
    return [old for _ in eqn.outvars]
