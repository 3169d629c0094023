"""The step of an Optax transformation on arrays with padding, as if they had none."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr

from jsparse.optim._masking import Layout, Masked, Masking
from jsparse.optim._twins import IGNORES_PADDING, CountsPaddingError, Lengths, paired

if TYPE_CHECKING:
    from optax import GradientTransformationExtraArgs, OptState, Params, Updates

# The gradients, the state, the parameters, and the `grad` of a line search. The last two may be None.
Arguments = tuple["Updates", "OptState", "Params", "Updates"]
Results = tuple["Updates", "OptState"]


class Slots(NamedTuple):
    """Where an array of values has padding. `mask` is None if it came with no pattern."""

    axis: int
    mask: jax.Array | None


class Plan(NamedTuple):
    """The leaves whose padding must be masked, and those for which no mask would do."""

    masked: frozenset[int] = frozenset()
    refused: frozenset[int] = frozenset()


def resized(x: object, shape: Sequence[int]) -> ShapedArray:
    """The type of `x`, with another shape."""
    return jax.typeof(x).update(shape=tuple(shape))


def state_shapes(
    tx: "GradientTransformationExtraArgs", values: "Params"
) -> dict[jax.tree_util.KeyPath, tuple[int, ...]]:
    """The shape of each array of the state that `tx` would keep for `values`."""
    state = jax.eval_shape(tx.init, values)
    return {path: x.shape for path, x in jax.tree.leaves_with_path(state)}


def _cut(x: jax.Array, model: jax.Array) -> jax.Array:
    return jax.lax.slice(x, [0] * jnp.ndim(x), jnp.shape(model))


def _grown(x: jax.Array, model: jax.Array | ShapedArray) -> jax.Array:
    """`x`, whose single slot is followed by as many as `model` adds."""
    if not isinstance(model, ShapedArray):
        return x
    lengths = list(zip(x.shape, model.shape, strict=True))
    if any(old not in (1, new) for old, new in lengths):
        raise CountsPaddingError("on_values: the state joins a single slot to other arrays.")
    return jnp.pad(x, [(0, new - old) for old, new in lengths])


def _ignoring_padding(f: Callable[..., jax.Array], model: "Params") -> Callable[..., jax.Array]:
    """The loss of a line search, marked as trusted. It drops the slots that `model` lacks."""

    @functools.wraps(f)  # Optax reads the signature.
    def marked(values: "Params", *args: object, **kwargs: object) -> jax.Array:
        def loss(values: "Params") -> jax.Array:
            return f(jax.tree.map(_cut, values, model), *args, **kwargs)

        loss.__name__ = IGNORES_PADDING
        return jax.jit(loss)(values)

    return marked


def _mask_of(x: jax.Array, slots: Slots | None) -> jax.Array:
    if slots is None or slots.mask is None:
        return jnp.ones(jnp.shape(x), bool)
    return jax.lax.broadcast_in_dim(slots.mask, x.shape, range(slots.mask.ndim))


@dataclasses.dataclass(frozen=True)
class Step:
    """A call of `tx.update` on values. Its methods take the `Slots` of leaves, by their numbers."""

    tx: "GradientTransformationExtraArgs"
    gradients: "Updates"
    state: "OptState"
    params: "Params | None"
    extra: Mapping[str, object]

    def run(self, padded: Mapping[int, Slots]) -> Results:
        """The updates and the new state, to which the padding contributes nothing."""
        if not padded:
            return self.tx.update(self.gradients, self.state, self.params, **self.extra)
        return self._run_masked(padded)[0]

    def plan(self, padded: Mapping[int, Slots]) -> Plan:
        """What to do about each of these leaves. Finding out runs nothing."""

        def attempt(leaves: Collection[int]) -> Plan | None:
            needs_masks = False

            def trace() -> None:
                nonlocal needs_masks
                _, needs_masks = self._run_masked({i: padded[i] for i in leaves})

            try:
                jax.eval_shape(trace)
            except CountsPaddingError:
                return None
            return Plan(frozenset(leaves if needs_masks else ()), frozenset(padded) - set(leaves))

        if not padded:
            return Plan()
        if plan := attempt(padded):
            return plan
        maskable = [i for i in padded if attempt([i])]
        plan = attempt(maskable) if maskable else None
        return plan or Plan(refused=frozenset(padded))

    def _run_masked(self, padded: Mapping[int, Slots]) -> tuple[Results, bool]:
        """The results, and whether they took more than elementwise steps on slots."""
        leaves = jax.tree.leaves(self.gradients)
        if single := {i: x for i, x in padded.items() if leaves[i].shape[x.axis] == 1}:
            return self._run_with_spare_slots(padded, single)
        program, result_types = self._traced
        try:
            longer = self._longer_arguments(padded)
            twin = jax.make_jaxpr(self._update)(*longer)
        except (TypeError, ValueError) as error:
            raise CountsPaddingError("on_values: the transformation suits one capacity.") from error
        twins = paired(program, twin)
        is_blind = any(slots.mask is None for slots in padded.values())
        masking = Masking(self._layouts(longer[0], padded), is_blind)
        inputs = [Masked(jnp.asarray(x)) for x in jax.tree.leaves(self._arguments())]
        outputs = [jnp.asarray(x.array) for x in masking.run(twins, inputs)]
        return jax.tree.unflatten(jax.tree.structure(result_types), outputs), masking.used_a_rule

    @functools.cached_property
    def _traced(self) -> tuple[ClosedJaxpr, Results]:
        return jax.make_jaxpr(self._update, return_shape=True)(*self._arguments())

    @functools.cached_property
    def _state_shapes(self) -> dict[jax.tree_util.KeyPath, tuple[int, ...]]:
        return state_shapes(self.tx, self.gradients)

    def _arguments(self) -> Arguments:
        return self.gradients, self.state, self.params, self.extra.get("grad")

    def _longer_arguments(self, padded: Mapping[int, Slots]) -> Arguments:
        gradients, _, params, grad = self._arguments()
        gradients, params, grad = (self._lengthened(x, padded) for x in (gradients, params, grad))
        return gradients, self._state_for(gradients), params, grad

    def _run_with_spare_slots(
        self, padded: Mapping[int, Slots], single: Mapping[int, Slots]
    ) -> tuple[Results, bool]:
        """JAX traces other steps for an axis of length 1, so the `single` leaves get more slots."""
        longer = self._longer_arguments(single)
        gradients, state, params, grad = jax.tree.map(_grown, self._arguments(), longer)
        leaves, spare = jax.tree.leaves(gradients), dict(padded)
        for i, (axis, mask) in single.items():
            is_first = jnp.arange(leaves[i].shape[axis]) == 0
            is_first = jnp.expand_dims(is_first, range(axis))
            spare[i] = Slots(axis, is_first if mask is None else is_first & mask)
        step = Step(self.tx, gradients, state, params, self._extra(grad))
        results, needs_masks = step._run_masked(spare)
        return jax.tree.map(_cut, results, self._traced[1]), needs_masks

    def _extra(self, grad: "Updates") -> dict[str, object]:
        extra = dict(self.extra)
        if "grad" in extra:
            extra["grad"] = grad
        if callable(loss := extra.get("value_fn")):
            extra["value_fn"] = _ignoring_padding(loss, self.gradients)
        return extra

    def _update(
        self, gradients: "Updates", state: "OptState", params: "Params", grad: "Updates"
    ) -> Results:
        return self.tx.update(gradients, state, params, **self._extra(grad))

    def _lengthened(self, values: "Params", padded: Mapping[int, Slots]) -> "Params":
        """`values`, with types that have more slots for its padded leaves. It may be None."""
        if values is None:
            return None
        paths = [path for path, _ in jax.tree.leaves_with_path(self.gradients)]
        numbers = {paths[i]: i for i in padded}

        def lengthen(path: jax.tree_util.KeyPath, x: jax.Array) -> jax.Array | ShapedArray:
            if path not in numbers:
                return x
            shape = list(x.shape)
            # No two leaves grow alike, and none grows by a sum or a multiple of others' growths.
            shape[padded[numbers[path]].axis] += len(paths) + numbers[path]
            return resized(x, shape)

        return jax.tree.map_with_path(lengthen, values)

    def _state_for(self, longer: "Params") -> "OptState":
        before, after = self._state_shapes, state_shapes(self.tx, longer)

        def lengthen(path: jax.tree_util.KeyPath, x: jax.Array) -> jax.Array | ShapedArray:
            grows = path in after and before.get(path) == jnp.shape(x) != after[path]
            return resized(x, after[path]) if grows else x

        return jax.tree.map_with_path(lengthen, self.state)

    def _layouts(self, longer: "Params", padded: Mapping[int, Slots]) -> dict[Lengths, Layout]:
        """The mask of each padded leaf, and of all leaves as `optax.flatten` joins them."""
        ours, theirs = jax.tree.leaves(self.gradients), jax.tree.leaves(longer)

        def mask(i: int) -> jax.Array:
            return _mask_of(ours[i], padded.get(i))

        def joined() -> jax.Array:
            return jnp.concatenate([mask(i).ravel() for i in range(len(ours))])

        size, longer_size = (sum(getattr(x, "size", 1) for x in xs) for xs in (ours, theirs))
        layouts: dict[Lengths, Layout] = {((size, longer_size),): Layout(joined, False)}
        for i in padded:
            lengths = tuple(zip(ours[i].shape, theirs[i].shape, strict=True))
            layouts[lengths] = Layout(functools.partial(mask, i), padded[i].axis == 0)
        return layouts
