"""NumPy's dispatch protocols, by which `np.sum(A)` and `np.sqrt(A)` reach jsparse's functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jsparse._core.array import SparseArray, would_densify
from jsparse._ops import logic, reductions
from jsparse._ops.elementwise import unary
from jsparse._ops.elementwise.binary import binary
from jsparse._ops.indexing import diagonals
from jsparse._ops.linear_algebra.matmul import matmul, tensordot
from jsparse._ops.manipulation import broadcast, concatenate, reshape, split
from jsparse._ops.reductions.norm import norm
from jsparse._scipy_methods import dot


def _namesakes(module: Any, names: str) -> dict[Any, Callable[..., Any]]:
    return {getattr(np, name): getattr(module, name) for name in names.split()}


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **_namesakes(reductions, "sum mean prod max min argmax argmin any all count_nonzero var std"),
    **_namesakes(reshape, "reshape squeeze expand_dims"),
    **_namesakes(broadcast, "broadcast_to"),
    **_namesakes(logic, "allclose array_equal"),
    **_namesakes(concatenate, "concatenate stack hstack vstack"),
    **_namesakes(split, "split array_split"),
    **_namesakes(diagonals, "tril triu diagonal trace"),
    **_namesakes(unary, "round"),
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.dot: dot,
    np.tensordot: tensordot,
    np.linalg.norm: norm,
}
_UNARY = _namesakes(
    unary,
    "abs negative sign sqrt square sin tan arcsin arctan sinh tanh arcsinh arctanh log1p expm1 "
    "floor ceil trunc deg2rad rad2deg isnan isinf conj",
)
_BINARY = {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


def _refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise TypeError(
            f"np.{name}: a result from a sparse array cannot be written in place, by out= or an "
            "operator such as +=. Assign it instead: y = y + A."
        )


def array_function(
    self: SparseArray, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if function in _FUNCTIONS:
        options = dict(kwargs)
        _refuse_out(function.__name__, options.pop("out", None))
        return _FUNCTIONS[function](*args, **options)
    # NumPy's own code reads attributes, as `np.shape` does, or else `__array__` stops it.
    default = getattr(function, "_implementation", None)
    return NotImplemented if default is None else default(*args, **kwargs)


def array_ufunc(self: SparseArray, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
    name = ufunc.__name__
    _refuse_out(name, options.get("out"))
    if method != "__call__" or options:
        given = ", ".join(f"{option}=" for option in options) if method == "__call__" else method
        raise TypeError(
            f"np.{name}: {given} is not supported for a sparse array. Use jsparse's functions, "
            "such as js.sum and astype."
        )
    if ufunc in _UNARY:
        return _UNARY[ufunc](*operands)
    if ufunc in _BINARY:
        return binary(name, *operands)
    if ufunc is np.matmul:
        return matmul(*operands)
    raise would_densify(f"np.{name} has no sparse form, and converting to NumPy")
