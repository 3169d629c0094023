"""One primitive for the products, each of which is a derivative of a sum of triple products.

Sparse @ dense, its transpose and the sampled product are the derivatives of
`sum(values[p] * left[row[p]] . right[column[p]])` by its three arrays. Each is linear in the two
that it is given, and transposing it asks for another of the three.
"""

import abc
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels import cpu, unstable
from jsparse._kernels.poison import poison
from jsparse._kernels.segments import accumulator
from jsparse._kernels.unstable import ad, batching

Shape = tuple[int, ...]


class Form(abc.ABC):
    """A sum of triple products over a pattern. `u` and `v` are the arrays not wanted, in order."""

    native_dtypes: tuple[np.dtype, ...] = cpu.INEXACT

    @abc.abstractmethod
    def portable(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array
    ) -> jax.Array: ...

    @abc.abstractmethod
    def native(
        self, wanted: int, shape: Shape, pattern: Any, u: jax.Array, v: jax.Array, ok: jax.Array
    ) -> jax.Array: ...

    def folded(self, wanted: int, shape: Shape, v: jax.Array, axis: int) -> "Folded | None":
        """One product that serves a batch of `v` along `axis`, if there is one."""
        return None

    def __call__(
        self, wanted: int, shape: Shape, pattern: Sequence[jax.Array], u: Any, v: Any, ok: Any
    ) -> jax.Array:
        """The array numbered `wanted`, of `shape`. It and its gradients are NaN unless `ok`."""
        dtype = jnp.result_type(u, v)
        # Counting the true products keeps booleans on the fast kernels.
        wide = np.dtype("float32") if dtype == np.bool_ else accumulator(dtype)
        arrays = [jnp.asarray(ok), *pattern, u.astype(wide), v.astype(wide)]
        arrays = unstable.vary_like(arrays, arrays)
        return _form_p.bind(*arrays, form=self, wanted=wanted, shape=tuple(shape)).astype(dtype)


class Folded(NamedTuple):
    form: Form
    shape: Shape
    v: jax.Array
    axis: int  # Where the batch axis goes in a member's shape, when the result is unfolded.


# `ok` is a scalar, so its rank is the number of batch axes. Every operand has them, at size 1 if shared.
def _batch_shape(operands: Sequence[Any]) -> Shape:
    return jnp.broadcast_shapes(*(x.shape[: operands[0].ndim] for x in operands))


def _abstract(*operands: Any, shape: Shape, **_: Any) -> Any:
    batch = _batch_shape(operands)
    spec = [
        next(filter(None, (x.sharding.spec[i] for x in operands)), None) for i in range(len(batch))
    ]
    return unstable.result_type(operands, batch + shape, operands[-1].dtype, spec)


def _implementation(
    *arrays: Any, native_allowed: bool, form: Form, wanted: int, shape: Shape
) -> Any:
    if batch := _batch_shape(arrays):
        axes = [0 if len(x) == batch[0] else None for x in arrays]
        member = functools.partial(
            _implementation, native_allowed=native_allowed, form=form, wanted=wanted, shape=shape
        )
        return jax.vmap(member, axes)(*(x if len(x) == batch[0] else x[0] for x in arrays))
    ok, *pattern, u, v = arrays
    if 0 in shape or u.size == 0 or v.size == 0:
        return poison(jnp.zeros(shape, u.dtype), ok)
    if native_allowed and u.dtype in form.native_dtypes and cpu.in_use():
        return form.native(wanted, shape, pattern, u, v, ok)
    return poison(form.portable(wanted, shape, pattern, u, v), ok)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    *fixed, u, v = primals
    pairs = [(tangents[-2], v), (u, tangents[-1])]
    terms = [
        _form_p.bind(*fixed, *pair, **params) for pair in pairs if ad.Zero not in map(type, pair)
    ]
    out = _form_p.bind(*primals, **params)
    return out, functools.reduce(jnp.add, terms) if terms else unstable.zero_tangent(out)


def _transpose(cotangent: Any, *arrays: Any, form: Form, wanted: int, shape: Shape) -> list[Any]:
    *fixed, u, v = arrays
    if type(cotangent) is ad.Zero:
        return [None] * len(arrays)
    given = dict(zip((i for i in range(3) if i != wanted), (u, v), strict=True))
    target = next(i for i, x in given.items() if ad.is_undefined_primal(x))
    aval, rank = given.pop(target).aval, jnp.ndim(fixed[0])
    given[wanted] = cotangent
    out = _form_p.bind(
        *fixed,
        *(given[i] for i in sorted(given)),
        form=form,
        wanted=target,
        shape=aval.shape[rank:],
    )
    out = out.sum([i for i in range(rank) if aval.shape[i] != out.shape[i]], keepdims=True)
    if jax.typeof(out).sharding.spec != aval.sharding.spec:
        out = jax.sharding.reshard(out, aval.sharding)
    return [None] * len(fixed) + ([out, None] if ad.is_undefined_primal(u) else [None, out])


def _batch(
    arrays: Sequence[Any], axes: Sequence[Any], *, form: Form, wanted: int, shape: Shape
) -> Any:
    *shared, v = arrays
    if (
        all(axis is None for axis in axes[:-1])
        and jax.typeof(v).sharding.spec[axes[-1]] is None
        and (wide := form.folded(wanted, shape, v, axes[-1]))
    ):
        out = _form_p.bind(*shared, wide.v, form=wide.form, wanted=wanted, shape=wide.shape)
        batch, unfolded = (
            out.shape[:-2],
            (*shape[: wide.axis], v.shape[axes[-1]], *shape[wide.axis :]),
        )
        return out.reshape(batch + unfolded), len(batch) + wide.axis
    arrays = [
        jnp.expand_dims(x, 0) if a is None else jnp.moveaxis(x, a, 0)
        for x, a in zip(arrays, axes, strict=True)
    ]
    return _form_p.bind(*arrays, form=form, wanted=wanted, shape=shape), 0


_form_p = unstable.define("product", _abstract, _implementation)
ad.primitive_jvps[_form_p] = _jvp
ad.primitive_transposes[_form_p] = _transpose
batching.primitive_batchers[_form_p] = _batch
