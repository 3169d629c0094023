"""Where `jit` would put a call's results, and how NumPy's arrays get there."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray
from jax.sharding import SingleDeviceSharding

from jsparse._kernels.runtime import direct, jax_compat
from jsparse._kernels.runtime.host import wait_for
from jsparse._kernels.runtime.jax_compat import ConcreteArray

_sharding_on = functools.cache(SingleDeviceSharding)


class Place(NamedTuple):
    device: jax.Device
    committed: bool

    def adopt(self, x: np.ndarray, aval: ShapedArray | None = None) -> jax.Array:
        """`x` as a JAX array, with no copy if it is aligned. Nothing may write to it again."""
        aval = aval or _strong_type(x.shape, x.dtype)
        return jax_compat.adopt(x, aval, _sharding_on(self.device), self.device, self.committed)

    def receive(
        self, results: Sequence[np.ndarray], types: Sequence[ShapedArray | None]
    ) -> list[jax.Array]:
        """`results` as JAX arrays that share memory neither with the arguments nor with each other."""
        arrays, taken = [], set()
        for x, aval in zip(results, types, strict=True):
            is_free = direct.is_aligned_result(x) and id(x) not in taken
            taken.add(id(x))
            arrays.append(self.adopt(x if is_free else direct.aligned_copy(x), aval))
        return arrays


_strong_type = functools.lru_cache(maxsize=4096)(ShapedArray)


def default_device() -> jax.Device:
    chosen = jax_compat.option("jax_default_device")
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def place_for(leaves: Sequence[object]) -> Place | None:
    """Where the results of a call on these go, or None if the host should not compute them."""
    if not jax_compat.has_plain_settings():
        return None
    arrays = [x for x in leaves if type(x) is ConcreteArray]
    if not arrays:
        device = default_device()
        return Place(device, False) if device.platform == "cpu" else None
    sharding, *others = {x.sharding for x in arrays}
    if others or not isinstance(sharding, SingleDeviceSharding):
        return None
    (device,) = sharding.device_set
    if device.platform != "cpu" or sharding != _sharding_on(device):
        return None
    if any(map(ConcreteArray.is_deleted, arrays)):
        return None
    committed = any(x.committed for x in arrays)
    return Place(device, committed) if committed or device == default_device() else None


def read(leaves: Sequence[object], types: Sequence[ShapedArray]) -> list[np.ndarray]:
    """The arguments as a program would get them, with no copy of those that have its dtypes."""
    wait_for(leaves)
    return [np.asarray(x, aval.dtype) for x, aval in zip(leaves, types, strict=True)]
