"""The methods and operators of `SparseArray` that are ops, and so lie above it."""

# `self` is a `SparseArray`, which mypy cannot know of a class that only lends its methods.
# mypy: disable-error-code="misc"

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, cast, overload

import jax
import numpy as np
from jax.typing import ArrayLike

from jsparse import _numpy, _pointers, _scipy_methods
from jsparse._core import construct, convert, values
from jsparse._core.array import S, SparseArray, would_densify
from jsparse._core.foreign import from_scipy
from jsparse._core.formats import COO, CSC, CSR, Compressed, Same
from jsparse._display.card import card
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import without_tangent
from jsparse._ops import reductions
from jsparse._ops.elementwise import binary, unary
from jsparse._ops.indexing import diagonals
from jsparse._ops.indexing.at import At
from jsparse._ops.indexing.getitem import getitem
from jsparse._ops.linear_algebra.matmul import matmul
from jsparse._ops.manipulation.reshape import reshape
from jsparse._ops.manipulation.transpose import matrix_transpose, transpose
from jsparse._ops.searching import find

_OPERANDS = (SparseArray, jax.Array, np.ndarray, np.generic, int, float, complex, list, tuple)

_POINTERS = _pointers.by_name(_pointers.ARRAY)


def _operate(op: str, x: SparseArray, other: Any, *, reflected: bool = False) -> Any:
    other = from_scipy(other)
    if not isinstance(other, _OPERANDS):
        return NotImplemented
    a: Any = other if reflected else x
    b: Any = x if reflected else other
    return matmul(a, b) if op == "matmul" else binary.binary(op, a, b)


class Methods:
    """To type checkers this is a base of `SparseArray`. At run time its members are copied there."""

    todense = values.todense
    astype = values.astype
    with_values = values.with_values
    tobsr = convert.tobsr
    with_capacity = convert.with_capacity
    trim = convert.trim
    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    count_nonzero = reductions.count_nonzero
    multiply = binary.multiply
    maximum = binary.maximum
    minimum = binary.minimum
    diagonal = diagonals.diagonal
    trace = diagonals.trace
    nonzero = find.nonzero
    toarray = _scipy_methods.toarray
    asformat = _scipy_methods.asformat
    copy = _scipy_methods.copy
    dot = _scipy_methods.dot
    power = _scipy_methods.power
    # What SciPy's `aslinearoperator` looks for.
    matvec = _scipy_methods.matvec
    rmatvec = _scipy_methods.rmatvec
    rmatmat = _scipy_methods.rmatvec
    __getitem__ = getitem
    __array_function__ = _numpy.array_function
    __array_ufunc__ = _numpy.array_ufunc
    _repr_html_ = card

    @property
    def T(self: SparseArray) -> SparseArray:
        """The array with its axes reversed."""
        return transpose(self)

    @property
    def mT(self: SparseArray) -> SparseArray:
        """The array with its last two axes swapped."""
        return matrix_transpose(self)

    @property
    def real(self: S) -> S:
        """The real parts, in the same pattern."""
        return unary.real(self)

    @property
    def imag(self: S) -> S:
        """The imaginary parts, in the same pattern."""
        return unary.imag(self)

    @property
    def at(self: SparseArray) -> At:
        """For `x.at[index].set(values)` and `.add(values)`, which return a new array.

        Examples:
          >>> js.eye(2).at[0, 1].set(5).todense().tolist()
          [[1.0, 5.0], [0.0, 1.0]]
        """
        return At(self)

    @property
    def row(self: SparseArray) -> jax.Array:
        """Each stored entry's row, with no padding. For a traced pattern, use `coords`."""
        return find.stored_index(self, "row", -2)

    @property
    def col(self: SparseArray) -> jax.Array:
        """Each stored entry's column, with no padding. For a traced pattern, use `coords`."""
        return find.stored_index(self, "col", -1)

    def tocoo(self: SparseArray) -> COO:
        """The same array as COO, at the same capacity."""
        return cast(COO, convert.to_format(self, "coo"))

    def tocsr(self: SparseArray) -> CSR:
        """The same array as CSR, at the same capacity."""
        return cast(CSR, convert.to_format(self, "csr"))

    def tocsc(self: SparseArray) -> CSC:
        """The same array as CSC, at the same capacity."""
        return cast(CSC, convert.to_format(self, "csc"))

    def reshape(self: SparseArray, *shape: Any) -> SparseArray:
        """See `jsparse.reshape`."""
        return reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self: SparseArray, *order: Any) -> SparseArray:
        """See `jsparse.transpose`."""
        return transpose(self, order[0] if len(order) == 1 else order or None)

    def conj(self: S) -> S:
        """See `jsparse.conj`."""
        return unary.conj(self)

    def __iter__(self: SparseArray) -> Iterator[Any]:
        return (getitem(self, i) for i in range(len(self)))

    def __bool__(self: SparseArray) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of shape {self.shape} is ambiguous. Use js.any or js.all."
            )
        return bool(to_numpy(without_tangent(values.todense(self.check()))))

    def __neg__(self: S) -> S:
        return unary.negative(self)

    def __pos__(self: S) -> S:
        return self

    def __abs__(self: S) -> S:
        return unary.abs(self)

    # `Any` marks a result that is sparse or dense according to the arguments' values or shapes.
    @overload
    def __matmul__(self: Same, other: Same) -> Same: ...
    @overload
    def __matmul__(self: SparseArray, other: SparseArray) -> SparseArray: ...
    @overload
    def __matmul__(self: SparseArray, other: ArrayLike) -> jax.Array: ...
    def __matmul__(self: SparseArray, other: object) -> Any:
        return _operate("matmul", self, other)

    def __rmatmul__(self: SparseArray, other: ArrayLike) -> jax.Array:
        return _operate("matmul", self, other, reflected=True)

    @overload
    def __add__(self: Same, other: Same) -> Same: ...
    @overload
    def __add__(self: SparseArray, other: SparseArray) -> SparseArray: ...
    @overload
    def __add__(self: SparseArray, other: ArrayLike) -> Any: ...
    def __add__(self: SparseArray, other: object) -> Any:
        return _operate("add", self, other)

    def __radd__(self: SparseArray, other: ArrayLike) -> Any:
        return _operate("add", self, other, reflected=True)

    @overload
    def __sub__(self: Same, other: Same) -> Same: ...
    @overload
    def __sub__(self: SparseArray, other: SparseArray) -> SparseArray: ...
    @overload
    def __sub__(self: SparseArray, other: ArrayLike) -> Any: ...
    def __sub__(self: SparseArray, other: object) -> Any:
        return _operate("subtract", self, other)

    def __rsub__(self: SparseArray, other: ArrayLike) -> Any:
        return _operate("subtract", self, other, reflected=True)

    @overload
    def __mul__(self: Same, other: Same | complex) -> Same: ...
    @overload
    def __mul__(self: SparseArray, other: SparseArray | ArrayLike) -> SparseArray: ...
    def __mul__(self: SparseArray, other: object) -> Any:
        return _operate("multiply", self, other)

    @overload
    def __rmul__(self: Same, other: complex) -> Same: ...
    @overload
    def __rmul__(self: SparseArray, other: ArrayLike) -> SparseArray: ...
    def __rmul__(self: SparseArray, other: object) -> Any:
        return _operate("multiply", self, other, reflected=True)

    @overload
    def __truediv__(self: Same, other: complex) -> Same: ...
    @overload
    def __truediv__(self: SparseArray, other: ArrayLike) -> SparseArray: ...
    def __truediv__(self: SparseArray, other: object) -> Any:
        return _operate("divide", self, other)

    def __rtruediv__(self: SparseArray, other: ArrayLike) -> jax.Array:
        return _operate("divide", self, other, reflected=True)

    def __floordiv__(self: SparseArray, other: ArrayLike) -> SparseArray:
        return _operate("floor_divide", self, other)

    def __rfloordiv__(self: SparseArray, other: ArrayLike) -> jax.Array:
        return _operate("floor_divide", self, other, reflected=True)

    def __mod__(self: SparseArray, other: ArrayLike) -> SparseArray:
        return _operate("remainder", self, other)

    def __rmod__(self: SparseArray, other: ArrayLike) -> jax.Array:
        return _operate("remainder", self, other, reflected=True)

    def __pow__(self: SparseArray, other: ArrayLike) -> Any:
        return _operate("power", self, other)

    def __rpow__(self: SparseArray, other: ArrayLike) -> jax.Array:
        return _operate("power", self, other, reflected=True)

    def __and__(self: SparseArray, other: SparseArray | ArrayLike) -> SparseArray:
        return _operate("bitwise_and", self, other)

    def __rand__(self: SparseArray, other: ArrayLike) -> SparseArray:
        return _operate("bitwise_and", self, other, reflected=True)

    def __or__(self: SparseArray, other: SparseArray | ArrayLike) -> Any:
        return _operate("bitwise_or", self, other)

    def __ror__(self: SparseArray, other: ArrayLike) -> Any:
        return _operate("bitwise_or", self, other, reflected=True)

    def __xor__(self: SparseArray, other: SparseArray | ArrayLike) -> Any:
        return _operate("bitwise_xor", self, other)

    def __rxor__(self: SparseArray, other: ArrayLike) -> Any:
        return _operate("bitwise_xor", self, other, reflected=True)

    def __lt__(self: SparseArray, other: SparseArray | ArrayLike) -> Any:
        return _operate("less", self, other)

    def __le__(self: SparseArray, other: ArrayLike) -> Any:
        return _operate("less_equal", self, other)

    def __gt__(self: SparseArray, other: SparseArray | ArrayLike) -> Any:
        return _operate("greater", self, other)

    def __ge__(self: SparseArray, other: ArrayLike) -> Any:
        return _operate("greater_equal", self, other)

    def __eq__(self: SparseArray, other: object) -> Any:
        return _operate("equal", self, other)

    def __ne__(self: SparseArray, other: object) -> Any:
        return _operate("not_equal", self, other)

    # These only raise. Type checkers that saw them would accept the code that calls them.
    if not TYPE_CHECKING:

        def __invert__(self: SparseArray) -> NoReturn:
            raise would_densify("~x")

        def __getattr__(self: SparseArray, name: str) -> Any:
            if name not in _POINTERS:
                # Looking again raises the first error, which may have come from inside a property.
                return object.__getattribute__(self, name)
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}. "
                f"{_pointers.advice(_POINTERS[name], name)}"
            )

        def __setitem__(self: SparseArray, index: object, value: object) -> NoReturn:
            raise TypeError(
                f"{type(self).__name__!r} object does not support item assignment. "
                f"{_pointers.advice(_pointers.ASSIGNMENT)}"
            )


for _name, _member in vars(Methods).items():
    # Python has set `__hash__` to None, as it does beside any `__eq__`.
    if callable(_member) or isinstance(_member, property) or _name == "__hash__":
        setattr(SparseArray, _name, _member)
for _format, _init in [(COO, construct.init_coo), (Compressed, construct.init_compressed)]:
    setattr(_format, "__init__", _init)  # noqa: B010
