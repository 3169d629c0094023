"""Elementwise arithmetic on floats, with the bits that XLA gives.

NumPy's `exp`, `maximum` or complex product are not XLA's. So XLA computes those, on pieces of one
length: a program for each function and dtype, which serves every size.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Primitive

from jsparse._kernels.eager.exact import Function, flushing
from jsparse._kernels.runtime import cpu, direct
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jaxprs import type_of

_PIECE = 16384
# IEEE 754 leaves these no choice.
_STANDARD: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
}
# An operand that the program holds, as its dtype and bytes; or None for one that it is given.
Constant = tuple[np.dtype, bytes] | None


def rule(eqn: JaxprEqn, constants: Sequence[np.ndarray | None]) -> Function:
    """The function for an elementwise equation, some of whose operands are known scalars."""
    result = type_of(eqn.outvars[0])
    is_real = all(type_of(x).dtype in cpu.REAL for x in eqn.invars)
    # XLA simplifies `x * 1` and the like, and so keeps a subnormal `x`.
    has_constants = any(x is not None for x in constants)
    if eqn.primitive.name in _STANDARD and is_real and not has_constants:
        return flushing(_STANDARD[eqn.primitive.name])
    held = tuple(None if x is None else (x.dtype, x.tobytes()) for x in constants)
    program = _program(eqn.primitive, tuple(eqn.params.items()), held)

    def in_pieces(*operands: np.ndarray) -> np.ndarray:
        given = [x for x, constant in zip(operands, held, strict=True) if constant is None]
        lines = [np.broadcast_to(x, result.shape).ravel() if x.ndim else x for x in given]
        out = direct.empty(result.shape, result.dtype)
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            for start in range(0, out.size, _PIECE):
                part = out.reshape(-1)[start : start + _PIECE]
                found = program(*(_piece(x, start) if x.ndim else x for x in lines))
                part[:] = to_numpy(found).reshape(-1)[: len(part)]
        return out

    return in_pieces


def _piece(line: np.ndarray, start: int) -> np.ndarray:
    part = line[start : start + _PIECE]
    if len(part) == _PIECE:
        return part
    return np.concatenate([part, np.ones(_PIECE - len(part), line.dtype)])


@functools.lru_cache(maxsize=1024)
def _program(
    primitive: Primitive, params: tuple[tuple[str, Hashable], ...], held: tuple[Constant, ...]
) -> Callable[..., jax.Array]:
    def elementwise(*given: jax.Array) -> jax.Array:
        remaining = iter(given)
        operands = [next(remaining) if x is None else np.frombuffer(x[1], x[0])[0] for x in held]
        return primitive.bind(*operands, **dict(params))

    return jax.jit(elementwise)
