"""Where `jit` would put a call's results, and how NumPy's arrays get there."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray
from jax.sharding import make_single_device_sharding

from jsparse._kernels.runtime import cpu, direct, jax_compat
from jsparse._kernels.runtime.host import wait_for
from jsparse._kernels.runtime.jax_compat import ConcreteArray, Device

_DTYPES = frozenset(cpu.MOVABLE)
_sharding_on = functools.cache(make_single_device_sharding)


class Place(NamedTuple):
    device: Device
    committed: bool

    def adopt(self, x: np.ndarray, aval: ShapedArray | None = None) -> jax.Array:
        """`x` as a JAX array, with no copy if it is aligned. Nothing may write to it again."""
        aval = aval or _strong_type(x.shape, x.dtype)
        return jax_compat.adopt(x, aval, _sharding_on(self.device), self.device, self.committed)

    def receive(
        self, results: Sequence[np.ndarray], types: Sequence[ShapedArray] = ()
    ) -> list[jax.Array]:
        """`results` as JAX arrays that share memory neither with the arguments nor with each other.

        With no `types`, none is weak.
        """
        arrays, taken = [], set()
        for x, aval in itertools.zip_longest(results, types):
            is_free = direct.is_aligned_result(x) and id(x) not in taken
            taken.add(id(x))
            arrays.append(self.adopt(x if is_free else direct.aligned_copy(x), aval))
        return arrays


_strong_type = functools.lru_cache(maxsize=4096)(ShapedArray)


def default_device() -> Device:
    chosen = jax_compat.option("jax_default_device")
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def place_for(leaves: Sequence[object]) -> Place | None:
    """Where the results of a call on these go, or None if the host should not compute them."""
    if not jax_compat.has_plain_settings():
        return None
    arrays = [x for x in leaves if type(x) is ConcreteArray]
    if not arrays:
        default = default_device()
        return Place(default, False) if default.platform == "cpu" else None
    sharding, *others = {x.sharding for x in arrays}
    device: Device = next(iter(sharding.device_set))
    if others or device.platform != "cpu" or sharding != _sharding_on(device):
        return None
    if any(map(ConcreteArray.is_deleted, arrays)):
        return None
    committed = any(x.committed for x in arrays)
    return Place(device, committed) if committed or device == default_device() else None


def are_plain(leaves: Sequence[object]) -> bool:
    """Whether all are concrete arrays or Python's numbers."""
    return _are_plain(frozenset(map(type, leaves)))


@functools.lru_cache(maxsize=256)
def _are_plain(classes: frozenset[type]) -> bool:
    others = classes - {ConcreteArray, np.ndarray, bool, int, float, complex}
    return all(issubclass(each, np.generic) for each in others)


def read(leaves: Sequence[object]) -> list[np.ndarray]:
    """Plain leaves as a program would get them, with no copy of those that have its dtypes."""
    wait_for(leaves)
    arrays = [np.asarray(x) if type(x) is ConcreteArray else _canonical(x) for x in leaves]
    for dtype in {x.dtype for x in arrays}:
        # An array may be from a time when jax_enable_x64 was on.
        if dtype not in _DTYPES or dtype != jax.dtypes.canonicalize_dtype(dtype):
            raise direct.NeedsJax
    return arrays


def _canonical(x: object) -> np.ndarray:
    if isinstance(x, np.ndarray) and x.dtype == jax.dtypes.canonicalize_dtype(x.dtype):
        return x
    return np.asarray(x, jax.typeof(x).dtype)
