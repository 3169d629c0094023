"""Runs a program so that the padding of its arrays reaches no real element.

Padding may come to hold anything, such as noise, so it is masked wherever slots are combined. A step
on slots that has no rule here raises `CountsPaddingError`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var
from jax.typing import ArrayLike

from jsparse._kernels.runtime.jax_compat import bind, scan_sizes
from jsparse._kernels.runtime.jaxprs import CALLS, ELEMENTWISE, opened
from jsparse.optim._twins import (
    CountsPaddingError,
    Equation,
    Lengths,
    Twins,
    is_trusted,
    slot_axes,
)

# True at the real elements of an array. It is None if the array has no slots, or nothing shows them.
Mask = jax.Array | None


class Masked(NamedTuple):
    array: jax.Array
    mask: Mask = None


class Layout(NamedTuple):
    """Where one of the optimiser's arrays has padding, and whether all of it follows the entries."""

    mask: Callable[[], jax.Array]
    ends_in_padding: bool


def _arrays(values: Sequence[Masked]) -> list[jax.Array]:
    return [x.array for x in values]


def _shape(lengths: Lengths) -> tuple[int, ...]:
    return tuple(ours for ours, _ in lengths)


def _slot_lengths(lengths: Lengths) -> list[tuple[int, int]]:
    return [lengths[axis] for axis in slot_axes(lengths)]


def _refusal(equation: Equation) -> CountsPaddingError:
    return CountsPaddingError(f"on_values: padding would change the result of {equation.name}.")


def _neutral(reduction: str, dtype: np.dtype) -> ArrayLike:
    """The value that leaves the result of a reduction as it is."""
    if reduction in ("reduce_sum", "reduce_or"):
        return 0
    if reduction == "reduce_prod":
        return 1
    if reduction == "reduce_and":
        return np.invert(np.zeros((), dtype))
    is_max = reduction == "reduce_max"
    if jnp.issubdtype(dtype, jnp.inexact):
        return -np.inf if is_max else np.inf
    if dtype == np.bool_:
        return not is_max
    return jnp.iinfo(dtype).min if is_max else jnp.iinfo(dtype).max


def _filled(x: Masked, fill: ArrayLike) -> jax.Array:
    return x.array if x.mask is None else jnp.where(x.mask, x.array, jnp.full_like(x.array, fill))


def _dealt(numbers: jax.Array, mask: jax.Array) -> jax.Array:
    """The first of `numbers`, given in order to the places where `mask` is true."""
    places = jnp.cumsum(mask.ravel(), dtype=int) - 1
    return numbers.ravel()[places].reshape(numbers.shape)


def _is_elementwise(equation: Equation) -> bool:
    """Whether it keeps slots apart, at most broadcasting scalars to them."""

    def keeps_apart(part: Equation) -> bool:
        if is_trusted(part.eqn):
            return False
        if part.name == "broadcast_in_dim":
            return not slot_axes(part.operands[0])
        return part.name in ELEMENTWISE or part.name in CALLS or not part.has_slots()

    return all(map(keeps_apart, equation.walk()))


@dataclasses.dataclass
class Masking:
    """An interpreter.

    Attributes:
      layouts: By their lengths. State, noise and constants get their masks from here.
      is_blind: Whether an array has no pattern, so that its mask is true at its padding too.
      used_a_rule: Whether any step on slots so far was more than elementwise.
    """

    layouts: dict[Lengths, Layout]
    is_blind: bool
    used_a_rule: bool = False
    _has_noise: bool = False

    def run(self, twins: Twins, arguments: Sequence[Masked]) -> list[Masked]:
        jaxpr, constants = opened(twins.program)
        values = dict(zip(jaxpr.constvars, map(Masked, constants), strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(x: Var | Literal) -> Masked:
            return Masked(x.val) if isinstance(x, Literal) else values[x]

        for equation in twins.equations:
            with equation.eqn.ctx.manager:  # The mesh and settings that it was traced under.
                results = self._apply(equation, [read(x) for x in equation.eqn.invars])
            values.update(zip(equation.eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _layout(self, lengths: Lengths) -> Mask:
        """The mask of one of the optimiser's arrays, or of a stack of them."""
        for start in range(len(lengths)):
            if lengths[start:] in self.layouts:
                return jnp.broadcast_to(self.layouts[lengths[start:]].mask(), _shape(lengths))
        return None

    def _with_masks(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        """`operands`, of which those with slots and no mask get that of their layout."""
        pairs = zip(operands, equation.operands, strict=True)
        return [Masked(x.array, self._layout(n)) if x.mask is None else x for x, n in pairs]

    def _with_required_masks(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        operands = self._with_masks(equation, operands)
        pairs = zip(operands, equation.operands, strict=True)
        is_unknown = any(x.mask is None and slot_axes(lengths) for x, lengths in pairs)
        if is_unknown or (self.is_blind and self._has_noise):
            raise _refusal(equation)
        return operands

    def _apply(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        has_slots = any(part.has_slots() for part in equation.walk())
        if is_trusted(equation.eqn) or not has_slots or not equation.results:
            return list(map(Masked, bind(equation.eqn, _arrays(operands))))
        if _is_elementwise(equation):
            return self._elementwise(equation, operands)
        if equation.name in CALLS:
            return self.run(equation.inner[0], operands)
        if equation.name not in _RULES:
            raise _refusal(equation)
        self.used_a_rule = True
        return _RULES[equation.name](self, equation, operands)

    def _elementwise(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        pairs = zip(operands, equation.operands, strict=True)
        masks = {lengths: x.mask for x, lengths in pairs if x.mask is not None}
        results = bind(equation.eqn, _arrays(operands))
        return [Masked(x, masks.get(n)) for x, n in zip(results, equation.results, strict=True)]

    def _bitcast(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        if equation.operands != equation.results:
            raise _refusal(equation)
        return self._elementwise(equation, operands)

    def _along_other_axes(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        """For a primitive that mixes the elements along some axes."""
        params = equation.eqn.params
        axes = jax.tree.leaves([params.get(x) for x in ("axis", "axes", "dimension", "dimensions")])
        if set(axes) & set(slot_axes(equation.operands[0])):
            raise _refusal(equation)
        return self._elementwise(equation, operands)

    def _indexed(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        """For reading or writing a part that has all the slots, such as one array of a stack."""
        updates = {"dynamic_update_slice": [1], "scatter": [2], "scatter-add": [2]}
        data = [0, *updates.get(equation.name, [])]
        slots = _slot_lengths(equation.results[0])
        for i, lengths in enumerate(equation.operands):
            if _slot_lengths(lengths) != (slots if i in data else []):
                raise _refusal(equation)
        return self._elementwise(equation, operands)

    def _moved(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        """For a primitive that copies elements, and so can copy their masks."""
        results = bind(equation.eqn, _arrays(operands))
        masks = []
        for x, lengths in zip(self._with_masks(equation, operands), equation.operands, strict=True):
            if x.mask is None and slot_axes(lengths):
                return list(map(Masked, results))
            masks.append(jnp.ones_like(x.array, bool) if x.mask is None else x.mask)
        triples = zip(results, bind(equation.eqn, masks), equation.results, strict=True)
        return [Masked(x, mask if slot_axes(lengths) else None) for x, mask, lengths in triples]

    def _reshaped(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        """Slots may be flattened and restored, but not dealt into rows of another length."""

        def slots_and_strides(lengths: Lengths) -> list[object]:
            return [(lengths[i], math.prod(_shape(lengths[i + 1 :]))) for i in slot_axes(lengths)]

        (before,), (after,) = equation.operands, equation.results
        is_flat = sum(length != (1, 1) for length in after) == 1
        keeps_slots = slots_and_strides(before) == slots_and_strides(after)
        if not (is_flat or keeps_slots or after in self.layouts):
            raise _refusal(equation)
        return self._moved(equation, operands)

    def _split(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        """Flattened arrays may be parted, but the slots of one may not."""
        axis = equation.eqn.params["axis"]
        sizes = {tuple(map(math.prod, zip(*lengths, strict=True))) for lengths in self.layouts}
        if any(x[axis] not in sizes for x in equation.results if axis in slot_axes(x)):
            raise _refusal(equation)
        return self._moved(equation, operands)

    def _reduced(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        axes = equation.eqn.params["axes"]
        if set(axes) & set(slot_axes(equation.operands[0])):
            (x,) = self._with_required_masks(equation, operands)
        else:
            (x,) = self._with_masks(equation, operands)
        (result,) = bind(equation.eqn, [_filled(x, _neutral(equation.name, x.array.dtype))])
        if x.mask is None or not slot_axes(equation.results[0]):
            return [Masked(result)]
        return [Masked(result, x.mask.any(axes))]

    def _contracted(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        operands = self._with_required_masks(equation, operands)
        (result,) = bind(equation.eqn, [_filled(x, 0) for x in operands])
        if not slot_axes(equation.results[0]):
            return [Masked(result)]
        ones = [_filled(Masked(jnp.ones_like(x.array), x.mask), 0) for x in operands]
        (terms,) = bind(equation.eqn, ones)
        return [Masked(result, terms != 0)]

    def _iota(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        if equation.eqn.params["dimension"] in slot_axes(equation.results[0]):
            raise _refusal(equation)
        return self._elementwise(equation, operands)

    def _random_bits(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        """The nth real element gets the nth number drawn, as it would with no padding."""
        (lengths,) = equation.results
        (bits,) = bind(equation.eqn, _arrays(operands))
        self._has_noise = True
        is_in_order = lengths in self.layouts and self.layouts[lengths].ends_in_padding
        # On a mesh, the numbers would take on the sharding of the mask, which later steps refuse.
        if is_in_order or not jax.sharding.get_abstract_mesh().empty:
            return [Masked(bits)]
        mask = self._layout(lengths)
        if mask is None:
            raise _refusal(equation)
        return [Masked(_dealt(bits, mask))]

    def _on_arrays(self, twins: Twins, fixed: Sequence[Masked]) -> Callable[..., list[jax.Array]]:
        """An inner program as a function of its operands after `fixed`."""
        return lambda *arrays: _arrays(self.run(twins, [*fixed, *map(Masked, arrays)]))

    def _cond(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        index, *rest = operands
        branches = [self._on_arrays(branch, rest) for branch in equation.inner]
        return list(map(Masked, jax.lax.switch(index.array, branches)))

    def _while(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        first = equation.eqn.params["cond_nconsts"]
        end = first + equation.eqn.params["body_nconsts"]
        body_program, condition_program = equation.inner
        condition = self._on_arrays(condition_program, operands[:first])
        body = self._on_arrays(body_program, operands[first:end])
        start = _arrays(operands[end:])
        carry = jax.lax.while_loop(lambda x: condition(*x)[0], lambda x: body(*x), start)
        return list(map(Masked, carry))

    def _scan(self, equation: Equation, operands: Sequence[Masked]) -> list[Masked]:
        shared, carried = scan_sizes(equation.eqn)
        body = self._on_arrays(equation.inner[0], operands[:shared])

        def step(carry: list[jax.Array], inputs: list[jax.Array]) -> tuple[list, list]:
            results = body(*carry, *inputs)
            return results[:carried], results[carried:]

        start, inputs = operands[shared : shared + carried], operands[shared + carried :]
        options = {name: equation.eqn.params[name] for name in ("length", "reverse")}
        carry, outputs = jax.lax.scan(step, _arrays(start), _arrays(inputs), **options)
        return list(map(Masked, carry + outputs))


_REDUCTIONS = "reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or"
_ALONG_AXES = "argmax argmin cummax cummin cumprod cumsum rev sort"
_INDEXING = "slice dynamic_slice dynamic_update_slice gather scatter scatter-add"
_MOVES = "broadcast_in_dim squeeze transpose concatenate stack"
_RULES: dict[str, Callable[[Masking, Equation, Sequence[Masked]], list[Masked]]] = {
    **dict.fromkeys(_REDUCTIONS.split(), Masking._reduced),
    **dict.fromkeys(_ALONG_AXES.split(), Masking._along_other_axes),
    **dict.fromkeys(_INDEXING.split(), Masking._indexed),
    **dict.fromkeys(_MOVES.split(), Masking._moved),
    **dict.fromkeys(["device_put", "optimization_barrier"], Masking._elementwise),
    "bitcast_convert_type": Masking._bitcast,
    "reshape": Masking._reshaped,
    "split": Masking._split,
    "dot_general": Masking._contracted,
    "iota": Masking._iota,
    "random_bits": Masking._random_bits,
    "cond": Masking._cond,
    "while": Masking._while,
    "scan": Masking._scan,
}
