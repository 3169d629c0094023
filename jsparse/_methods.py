"""Binds ops to `SparseArray` as its methods and operators."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import numpy as np

from jsparse import _numpy, _pointers, _scipy_methods
from jsparse._core import construct, convert, values
from jsparse._core.array import SparseArray, would_densify
from jsparse._core.foreign import from_scipy
from jsparse._core.formats import COO, Compressed
from jsparse._display.card import card
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._ops import reductions
from jsparse._ops.elementwise import unary
from jsparse._ops.elementwise.binary import binary, maximum, minimum, multiply
from jsparse._ops.indexing.at import At
from jsparse._ops.indexing.diagonals import diagonal, trace
from jsparse._ops.indexing.getitem import getitem
from jsparse._ops.linear_algebra.matmul import matmul
from jsparse._ops.manipulation.reshape import reshape
from jsparse._ops.manipulation.transpose import matrix_transpose, transpose
from jsparse._ops.searching.find import nonzero, stored_index

_OPERANDS = (SparseArray, jax.Array, np.ndarray, np.generic, int, float, complex, list, tuple)

_POINTERS = _pointers.by_name(_pointers.ARRAY)

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "matmul": "matmul",
}
_COMPARISONS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}


def _operator(op: str, reflected: bool = False) -> Callable[[SparseArray, Any], Any]:
    def method(self: SparseArray, other: Any) -> Any:
        other = from_scipy(other)
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        return matmul(a, b) if op == "matmul" else binary(op, a, b)

    return method


def _converter(format: str) -> Callable[[SparseArray], SparseArray]:
    def method(self: SparseArray) -> SparseArray:
        return convert.to_format(self, format)

    method.__doc__ = f"The same array as {format.upper()}, at the same capacity."
    return method


def _reshape(self: SparseArray, *shape: Any) -> SparseArray:
    """See `jsparse.reshape`."""
    return reshape(self, shape[0] if len(shape) == 1 else shape)


def _transpose(self: SparseArray, *order: Any) -> SparseArray:
    """See `jsparse.transpose`."""
    return transpose(self, order[0] if len(order) == 1 else order or None)


def _iter(self: SparseArray) -> Iterator[Any]:
    return (getitem(self, i) for i in range(len(self)))


def _bool(self: SparseArray) -> bool:
    if self.size != 1:
        raise ValueError(
            f"The truth value of shape {self.shape} is ambiguous. Use js.any or js.all."
        )
    return bool(to_numpy(without_tangent(values.todense(self.check()))))


def _invert(self: SparseArray) -> Any:
    raise would_densify("~x")


def _getattr(self: SparseArray, name: str) -> Any:
    if name not in _POINTERS:
        # Looking again raises the first error, which may have come from inside a property.
        return object.__getattribute__(self, name)
    raise AttributeError(
        f"{type(self).__name__!r} object has no attribute {name!r}. "
        f"{_pointers.advice(_POINTERS[name], name)}"
    )


def _setitem(self: SparseArray, index: Any, value: Any) -> NoReturn:
    raise TypeError(
        f"{type(self).__name__!r} object does not support item assignment. "
        f"{_pointers.advice(_pointers.ASSIGNMENT)}"
    )


def _row(self: SparseArray) -> jax.Array:
    """Each stored entry's row, with no padding. For a traced pattern, use `coords`."""
    return stored_index(self, "row", -2)


def _col(self: SparseArray) -> jax.Array:
    """Each stored entry's column, with no padding. For a traced pattern, use `coords`."""
    return stored_index(self, "col", -1)


_METHODS: dict[str, Any] = {
    **{f"__{name}__": _operator(op) for name, op in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": _operator(op, reflected=True) for name, op in _ARITHMETIC.items()},
    **{f"to{format}": _converter(format) for format in ("coo", "csr", "csc")},
    "__neg__": unary.negative,
    "__pos__": lambda self: self,
    "__abs__": unary.abs,
    "__invert__": _invert,
    "__bool__": _bool,
    "__hash__": None,
    "_repr_html_": card,
    "__iter__": _iter,
    "__getitem__": getitem,
    "__setitem__": _setitem,
    "__getattr__": _getattr,
    "__array_function__": _numpy.array_function,
    "__array_ufunc__": _numpy.array_ufunc,
    "T": property(transpose, doc="The array with its axes reversed."),
    "mT": property(matrix_transpose),
    "real": property(unary.real, doc="The real parts, in the same pattern."),
    "imag": property(unary.imag, doc="The imaginary parts, in the same pattern."),
    "at": property(At, doc=At.__doc__),
    "tobsr": convert.tobsr,
    "todense": values.todense,
    "astype": values.astype,
    "with_values": values.with_values,
    "with_capacity": convert.with_capacity,
    "trim": convert.trim,
    "sum": reductions.sum,
    "mean": reductions.mean,
    "var": reductions.var,
    "std": reductions.std,
    "max": reductions.max,
    "min": reductions.min,
    "reshape": _reshape,
    "transpose": _transpose,
    "conj": unary.conj,
    "diagonal": diagonal,
    "trace": trace,
    "argmax": reductions.argmax,
    "argmin": reductions.argmin,
    "count_nonzero": reductions.count_nonzero,
    "multiply": multiply,
    "maximum": maximum,
    "minimum": minimum,
    "nonzero": nonzero,
    "row": property(_row),
    "col": property(_col),
    "toarray": _scipy_methods.toarray,
    "asformat": _scipy_methods.asformat,
    "copy": _scipy_methods.copy,
    "dot": _scipy_methods.dot,
    "power": _scipy_methods.power,
    # What SciPy's `aslinearoperator` looks for.
    "matvec": _scipy_methods.matvec,
    "rmatvec": _scipy_methods.rmatvec,
    "rmatmat": _scipy_methods.rmatvec,
}

for _name, _method in _METHODS.items():
    setattr(SparseArray, _name, _method)
for _format, _init in [(COO, construct.init_coo), (Compressed, construct.init_compressed)]:
    setattr(_format, "__init__", _init)  # noqa: B010
