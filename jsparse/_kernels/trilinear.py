"""What the products share: each is a derivative of a sum of triple products.

Sparse @ dense, its transpose and the sampled product are the derivatives of
`sum(values[p] * left[row[p]] . right[column[p]])` by its three arrays. Each is linear in the two
that it is given, and transposing it asks for another of the three.
"""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.poison import poison
from jsparse._kernels.segments import accumulator
from jsparse._kernels.table import Kernel, Shape, Type, expect


@dataclasses.dataclass(frozen=True)
class Trilinear(Kernel):
    """`(structure, u, v, ok)` to the array numbered `wanted`. `u` and `v` are the other two, in order.

    The result and its gradients are NaN unless `ok`.
    """

    wanted: int

    @abc.abstractmethod
    def shapes(self, structure: Any, v: Type) -> Sequence[Shape]:
        """The shapes of all three arrays. It checks the structure."""

    @abc.abstractmethod
    def product(self, structure: Any, u: Any, v: Any, shape: Shape, *, parallel: bool) -> jax.Array:
        """The result in plain JAX, for arrays that are not empty and are wide enough to add up in.

        It is for an accelerator if `parallel`.
        """

    @abc.abstractmethod
    def call_cpu(self, structure: Any, u: jax.Array, v: jax.Array, ok: Any, result: Type) -> Any:
        """The result from C++ for arrays that are not empty, or None."""

    def promoting(self, structure: Any, u: Any, v: Any, ok: Any) -> jax.Array:
        """The kernel, for arrays of any dtypes."""
        dtype = jnp.result_type(u, v)
        # Counting the true products keeps booleans on the fast kernels.
        common = np.dtype("float32") if dtype == np.bool_ else dtype
        return self(structure, u.astype(common), v.astype(common), ok).astype(dtype)

    def results(self, structure: Any, u: Type, v: Type, ok: Type) -> Type:
        shapes = list(self.shapes(structure, v))
        result = shapes.pop(self.wanted)
        expect("values" if self.wanted else "the first factor", u, shapes[0])
        expect("the second factor", v, shapes[1], u.dtype)
        expect("ok", ok, [], bool)
        return Type(result, u.dtype)

    def reference(self, structure: Any, u: Any, v: Any, ok: Any, *, parallel: bool = False) -> Any:
        shape, wide = self.types(structure, u, v, ok).shape, accumulator(u.dtype)
        if 0 in (*shape, u.size, v.size):
            return poison(jnp.zeros(shape, u.dtype), ok)
        if wide != u.dtype:
            return self(structure, u.astype(wide), v.astype(wide), ok).astype(u.dtype)
        return poison(self.product(structure, u, v, shape, parallel=parallel), ok)

    def on_accelerator(self, structure: Any, u: jax.Array, v: jax.Array, ok: jax.Array) -> Any:
        return self.reference(structure, u, v, ok, parallel=True)

    def on_cpu(self, structure: Any, u: jax.Array, v: jax.Array, ok: jax.Array) -> Any:
        result = self.types(structure, u, v, ok)
        return (
            self.call_cpu(structure, u, v, ok, result)
            if result.size and u.size and v.size
            else None
        )

    def jvp(self, operands: Any, tangents: Any) -> tuple[Any, Any]:
        return self(*operands), self.tangent(*operands, *tangents[1:3])

    def tangent(self, structure: Any, u: Any, v: Any, ok: Any, du: Any, dv: Any) -> jax.Array:
        pairs = [pair for pair in [(du, v), (u, dv)] if all(x is not None for x in pair)]
        return functools.reduce(jnp.add, (self(structure, *pair, ok) for pair in pairs))

    def transpose(self, cotangent: jax.Array, structure: Any, u: Any, v: Any, ok: Any) -> Any:
        arrays = [u, v]
        arrays.insert(self.wanted, cotangent)
        wanted = next(i for i, x in enumerate(arrays) if isinstance(x, Type))
        del arrays[wanted]
        return dataclasses.replace(self, wanted=wanted)(structure, *arrays, ok)
