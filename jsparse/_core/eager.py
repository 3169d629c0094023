"""Eager results with no program compiled for their sizes: their exact capacity, and their assembly."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

import jax
import numpy as np

from jsparse._core.arguments import INT32_MAX, on_host
from jsparse._core.array import SparseArray, on_device
from jsparse._core.batching import batched_jit
from jsparse._kernels.eager.placement import default_device, place_for
from jsparse._kernels.runtime import direct
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import (
    Device,
    has_plain_settings,
    is_concrete,
    is_untransformed,
)
from jsparse._kernels.runtime.numpy_too import on_numpy

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Below this, spare slots cost less than compiling for another capacity ever would.
_FEW_SLOTS = 1 << 16
# An array of so few elements comes back from an accelerator far faster than a program compiles.
_WORTH_FETCHING = 1 << 12


def _rounded_up(needed: int) -> int:
    """A size with room to spare: half as much again for few slots, and up to an eighth for many."""
    if needed < _FEW_SLOTS:
        step, needed = 1 << needed.bit_length(), needed + needed // 2
    else:
        step = 1 << (needed.bit_length() - 4)
    return (needed // step + 1) * step


@dataclasses.dataclass
class CapacityHint:
    """The capacity to try first for calls that are alike, so that most need no counting pass."""

    capacity: int = 0

    def fit(self, needed: int) -> int:
        """A capacity for `needed` entries: the last one if it suits, or else one of few sizes."""
        if needed > INT32_MAX // 2:
            return needed
        capacity = self.capacity  # Read once, since another thread may change it.
        if not needed <= capacity <= max(2 * needed, _FEW_SLOTS):
            self.capacity = capacity = _rounded_up(needed)
        return capacity


@functools.lru_cache(maxsize=256)
def hint_for(call: Hashable) -> CapacityHint:
    return CapacityHint()


@batched_jit
def _cut_on_device(x: SparseArray, *, capacity: int) -> SparseArray:
    return x._replace(indices=x.indices[:capacity], values=x.values[:capacity])


def _first_slots(leaf: jax.Array, rank: int, capacity: int) -> np.ndarray:
    part = to_numpy(leaf)[(slice(None),) * rank + (slice(capacity),)]
    # A view would keep all of the leaf alive.
    return part if 2 * part.size > leaf.size else direct.aligned_copy(part)


def drop_padding(x: SparseArray, capacity: int) -> SparseArray:
    """A concrete array without its slots from `capacity` on, which are padding."""
    if capacity == x.capacity:
        return x
    if on_numpy.get():
        cut = [direct.first_rows(to_numpy(leaf), capacity) for leaf in (x.indices, x.values)]
        return x._replace(indices=cut[0], values=cut[1])
    device, *others = x.values.devices()
    if others or device.platform != "cpu":
        return _cut_on_device(x, capacity=capacity)
    parts = [_first_slots(leaf, len(x.batch_shape), capacity) for leaf in (x.indices, x.values)]
    if place := place_for([x.values]):
        indices, values = map(place.adopt, parts)
    else:
        indices, values = jax.device_put(parts, x.values.sharding if x.values.committed else None)
    return x._replace(indices=indices, values=values)


def _host_for(arguments: object) -> Device | None:
    """The CPU, if an eager call on these is better run there than on the default device."""
    if default_device().platform == "cpu" or not (is_untransformed() and has_plain_settings()):
        return None
    arrays = [x for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array)]
    if not is_concrete(arrays) or any(x.committed or x.size > _WORTH_FETCHING for x in arrays):
        return None
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out.
        return None


def _sent(leaf: object) -> object:
    return on_device(to_numpy(leaf)) if isinstance(leaf, jax.Array) else leaf


def assembled_on_host(f: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`f`, but for an accelerator it runs on the host if its data is there or small, and is sent once."""

    @functools.wraps(f)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        if (host := _host_for((args, options))) is None:
            return f(*args, **options)
        args, options = jax.tree.map(on_host, (args, options))
        with jax.default_device(host):
            result = f(*args, **options)
        return jax.tree.map(_sent, result)

    return call
