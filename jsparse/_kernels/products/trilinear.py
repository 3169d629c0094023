"""What the products share: each is a derivative of a sum of triple products.

Sparse @ dense, its transpose and the sampled product are the derivatives of
`sum(values[p] * left[row[p]] . right[column[p]])` by its three arrays. Each is linear in the two
that it is given, and transposing it asks for another of the three.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.poison import poison
from jsparse._kernels.runtime.segments import accumulator
from jsparse._kernels.runtime.table import Arrays, Kernel, Shape, Shaped, Tangent, Type, expect

Structure = TypeVar("Structure")


def counting_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype to multiply in. Counting the true products keeps booleans on the fast kernels."""
    return np.dtype("float32") if dtype == np.bool_ else dtype


@dataclasses.dataclass(frozen=True)
class Trilinear(Kernel, Generic[Structure]):
    """`(structure, u, v, ok)` to the array numbered `wanted`. `u` and `v` are the other two, in order.

    The result and its gradients are NaN unless `ok`.
    """

    wanted: int

    @abc.abstractmethod
    def shapes(self, structure: Any, v: Type) -> Sequence[Shape]:
        """The shapes of all three arrays. It checks the structure, whose arrays come as a `Type`."""

    @abc.abstractmethod
    def product(
        self, structure: Structure, u: jax.Array, v: jax.Array, shape: Shape, *, parallel: bool
    ) -> jax.Array:
        """The result in plain JAX, for arrays that are not empty and are wide enough to add up in.

        It is for an accelerator if `parallel`.
        """

    @abc.abstractmethod
    def call_cpu(
        self, structure: Structure, u: jax.Array, v: jax.Array, ok: jax.Array, result: Type
    ) -> Arrays | jax.Array | None:
        """The result from C++ for arrays that are not empty, or None."""

    def promoting(
        self, structure: Structure, u: jax.Array, v: jax.Array, ok: ArrayLike
    ) -> jax.Array:
        """The kernel, for arrays of any dtypes."""
        dtype = jnp.result_type(u, v)
        common = counting_dtype(dtype)
        return self(structure, u.astype(common), v.astype(common), ok).astype(dtype)

    def results(self, structure: object, u: Type, v: Type, ok: Type) -> Type:
        shapes = list(self.shapes(structure, v))
        shape = shapes.pop(self.wanted)
        u_shape, v_shape = shapes
        expect("the first factor" if self.wanted == 0 else "values", u, u_shape)
        expect("the second factor", v, v_shape, u.dtype)
        expect("ok", ok, [], bool)
        return Type(shape, u.dtype)

    def reference(
        self,
        structure: Structure,
        u: jax.Array,
        v: jax.Array,
        ok: jax.Array,
        *,
        parallel: bool = False,
    ) -> jax.Array:
        shape = self.types(structure, u, v, ok).shape
        if 0 in (*shape, u.size, v.size):
            return poison(jnp.zeros(shape, u.dtype), ok)
        wide = accumulator(u.dtype)
        if wide != u.dtype:
            return self(structure, u.astype(wide), v.astype(wide), ok).astype(u.dtype)
        return poison(self.product(structure, u, v, shape, parallel=parallel), ok)

    @Form("accelerator")
    def on_accelerator(
        self, structure: Structure, u: jax.Array, v: jax.Array, ok: jax.Array
    ) -> jax.Array:
        return self.reference(structure, u, v, ok, parallel=True)

    @Form("cpu")
    def on_cpu(
        self, structure: Structure, u: jax.Array, v: jax.Array, ok: jax.Array
    ) -> Arrays | jax.Array | None:
        result = self.types(structure, u, v, ok)
        if not (result.size and u.size and v.size):
            return None
        return self.call_cpu(structure, u, v, ok, result)

    def jvp(
        self,
        operands: tuple[Structure, jax.Array, jax.Array, jax.Array],
        tangents: tuple[object, Tangent, Tangent, None],
    ) -> tuple[jax.Array, jax.Array]:
        structure, u, v, ok = operands
        _, du, dv, _ = tangents
        return self(*operands), self.tangent(structure, u, v, ok, du, dv)

    def tangent(
        self,
        structure: Structure,
        u: jax.Array,
        v: jax.Array,
        ok: jax.Array,
        du: Tangent,
        dv: Tangent,
    ) -> jax.Array:
        """The product rule. One of `du` and `dv` may be None, for zero."""
        if dv is None:
            return self(structure, du, v, ok)
        if du is None:
            return self(structure, u, dv, ok)
        return self(structure, du, v, ok) + self(structure, u, dv, ok)

    def transpose(
        self, cotangent: jax.Array, structure: Structure, u: Shaped, v: Shaped, ok: jax.Array
    ) -> jax.Array:
        # The cotangent stands in for the result, and the linear operand becomes the one wanted.
        arrays = [u, v]
        arrays.insert(self.wanted, cotangent)
        linear = next(i for i, x in enumerate(arrays) if isinstance(x, Type))
        del arrays[linear]
        return dataclasses.replace(self, wanted=linear)(structure, *arrays, ok)
