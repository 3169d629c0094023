"""NumPy's form of each of JAX's primitives that rounds nothing: those that move, count and compare.

A rule takes an equation and returns the function of its operands. It raises `NeedsJax` for dtypes or
options with which NumPy's result could differ from XLA's, and so does the function for such values.
"""

import functools
import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jsparse._kernels.eager import indexing
from jsparse._kernels.runtime import cpu, direct, jax_compat
from jsparse._kernels.runtime.direct import NeedsJax
from jsparse._kernels.runtime.jaxprs import type_of

Function = Callable[..., object]
Rule = Callable[[JaxprEqn], Function]

RULES: dict[str, Rule] = {}


def _rule(name: str) -> Callable[[Rule], Rule]:
    return functools.partial(RULES.setdefault, name)


def _operand_dtype(eqn: JaxprEqn) -> np.dtype:
    return type_of(eqn.invars[0]).dtype


def _result_shape(eqn: JaxprEqn) -> tuple[int, ...]:
    return type_of(eqn.outvars[0]).shape


def _result_dtype(eqn: JaxprEqn) -> np.dtype:
    return type_of(eqn.outvars[0]).dtype


def _expect_integers(eqn: JaxprEqn) -> None:
    if any(type_of(x).dtype.kind not in "biu" for x in eqn.invars):
        raise NeedsJax


def flushing(f: Function) -> Function:
    """`f`, with subnormal numbers as zero."""

    def call(*operands: np.ndarray) -> object:
        with direct.flushing_subnormals():
            return f(*operands)

    return call


def _is_ambiguous(x: np.ndarray) -> bool:
    """Whether floats have a NaN, a -0.0 or a subnormal number, which each `max` treats in its own way."""
    bits = np.asarray(x).view(f"u{x.itemsize}")
    return not ((abs(x) >= np.finfo(x.dtype).tiny) | (bits == 0)).all()


def _of_plain_floats(f: Function) -> Function:
    def call(*operands: np.ndarray) -> object:
        if any(_is_ambiguous(x) for x in operands if x.dtype.kind == "f"):
            raise NeedsJax
        return f(*operands)

    return call


def _checked(f: Function, combine: object, eqn: JaxprEqn) -> Function:
    """`f`, which applies `combine`. That rounds nothing if it is on integers, or only picks a float."""
    if combine in (np.maximum, np.minimum) and _operand_dtype(eqn) in cpu.REAL:
        return _of_plain_floats(f)
    _expect_integers(eqn)
    return f


def _arithmetic(f: Function, eqn: JaxprEqn) -> Function:
    if eqn.params.get("out_dtype") is not None:
        raise NeedsJax
    return _checked(f, f, eqn)


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Towards zero, and to a result with every bit set if `y` is 0."""
    quotient = np.floor_divide(x - np.fmod(x, y), y)
    return np.where(y == 0, ~np.zeros((), x.dtype), quotient)


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y == 0, x, np.fmod(x, y))


def _shift_in_zeros(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    unsigned = f"u{x.dtype.itemsize}"
    return np.right_shift(x.view(unsigned), y.view(unsigned)).view(x.dtype)


_ARITHMETIC: dict[str, Function] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "div": _divide,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rem": _remainder,
    "shift_left": np.left_shift,
    "shift_right_logical": _shift_in_zeros,
    "sign": np.sign,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
RULES |= {name: functools.partial(_arithmetic, f) for name, f in _ARITHMETIC.items()}


def _comparison(f: np.ufunc, eqn: JaxprEqn) -> Function:
    dtype = _operand_dtype(eqn)
    if dtype in cpu.INEXACT:
        return flushing(f)
    _expect_integers(eqn)
    return f


_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
RULES |= {name: functools.partial(_comparison, f) for name, f in _COMPARISONS.items()}


def _reduction(f: np.ufunc, eqn: JaxprEqn) -> Function:
    axes, dtype = tuple(eqn.params["axes"]), _result_dtype(eqn)
    if f.identity is None and type_of(eqn.invars[0]).size == 0:
        raise NeedsJax
    return _checked(lambda x: f.reduce(x, axes, dtype), f, eqn)


def _scan(f: np.ufunc, eqn: JaxprEqn) -> Function:
    _expect_integers(eqn)
    axis, dtype = eqn.params["axis"], _result_dtype(eqn)
    if eqn.params["reverse"]:
        return lambda x: np.flip(f.accumulate(np.flip(x, axis), axis, dtype), axis)
    return lambda x: f.accumulate(x, axis, dtype)


def _scatter(combine: np.ufunc | None, eqn: JaxprEqn) -> Function:
    numbers, mode = eqn.params["dimension_numbers"], eqn.params["mode"]
    f = functools.partial(indexing.scatter, numbers=numbers, mode=mode, combine=combine)
    if combine is np.add and _operand_dtype(eqn) in cpu.INEXACT:
        return flushing(f)
    return f if combine is None else _checked(f, combine, eqn)


_FOLDS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
RULES |= {f"reduce_{name}": functools.partial(_reduction, f) for name, f in _FOLDS.items()}
RULES |= {f"cum{name}": functools.partial(_scan, f) for name, f in _FOLDS.items()}
RULES |= {
    "reduce_and": functools.partial(_reduction, np.bitwise_and),
    "reduce_or": functools.partial(_reduction, np.bitwise_or),
    "scatter": functools.partial(_scatter, None),
    "scatter-add": functools.partial(_scatter, np.add),
    "scatter-max": functools.partial(_scatter, np.maximum),
    "scatter-min": functools.partial(_scatter, np.minimum),
    "is_finite": lambda eqn: np.isfinite,
    "real": lambda eqn: np.real,
    "imag": lambda eqn: np.imag,
    "conj": lambda eqn: np.conj,
}


@_rule("complex")
def _complex(eqn: JaxprEqn) -> Function:
    shape, dtype = _result_shape(eqn), _result_dtype(eqn)

    def join(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
        result = np.empty(shape, dtype)
        result.real = real
        result.imag = imaginary
        return result

    return join


@_rule("argmax")
def _argmax(eqn: JaxprEqn) -> Function:
    _expect_integers(eqn)
    (axis,), dtype = eqn.params["axes"], _result_dtype(eqn)
    return lambda x: np.argmax(x, axis).astype(dtype)


@_rule("sort")
def _sort(eqn: JaxprEqn) -> Function:
    axis, keys = eqn.params["dimension"], eqn.params["num_keys"]
    may_swap_ties = not eqn.params["is_stable"] and keys < len(eqn.invars)
    if may_swap_ties or any(type_of(x).dtype.kind not in "biu" for x in eqn.invars[:keys]):
        raise NeedsJax

    def sort(*arrays: np.ndarray) -> list[np.ndarray]:
        order = np.lexsort(arrays[:keys][::-1], axis)
        return [np.take_along_axis(x, order, axis) for x in arrays]

    return sort


@_rule("convert_element_type")
def _convert(eqn: JaxprEqn) -> Function:
    old, new = _operand_dtype(eqn), _result_dtype(eqn)
    if old == new:
        return lambda x: x
    if old in cpu.INEXACT and new == np.bool_:
        return flushing(lambda x: x != 0)
    if old.kind not in "biu" or not (new.kind in "biu" or new in cpu.INEXACT):
        raise NeedsJax
    return lambda x: x.astype(new)


@_rule("bitcast_convert_type")
def _bitcast(eqn: JaxprEqn) -> Function:
    shape, dtype = _result_shape(eqn), _result_dtype(eqn)
    return lambda x: np.ravel(x).view(dtype).reshape(shape)


@_rule("select_n")
def _select(eqn: JaxprEqn) -> Function:
    if _operand_dtype(eqn) != np.bool_ or len(eqn.invars) != 3:
        return lambda which, *cases: np.choose(which, cases, mode="clip")
    return lambda which, if_false, if_true: np.where(which, if_true, if_false)


@_rule("iota")
def _iota(eqn: JaxprEqn) -> Function:
    shape, dtype, axis = _result_shape(eqn), _result_dtype(eqn), eqn.params["dimension"]
    if dtype.kind not in "iu" or shape[axis] > jnp.iinfo(dtype).max:
        raise NeedsJax
    line = (shape[axis], *[1] * (len(shape) - axis - 1))
    return lambda: np.broadcast_to(np.arange(shape[axis], dtype=dtype).reshape(line), shape)


@_rule("broadcast_in_dim")
def _broadcast(eqn: JaxprEqn) -> Function:
    shape = _result_shape(eqn)
    sizes = dict(zip(eqn.params["broadcast_dimensions"], type_of(eqn.invars[0]).shape, strict=True))
    if sorted(sizes) != list(sizes):
        raise NeedsJax
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    if aligned == shape:
        return lambda x: x.reshape(shape)
    return lambda x: np.broadcast_to(x.reshape(aligned), shape)


@_rule("squeeze")
@_rule("reshape")
def _reshape(eqn: JaxprEqn) -> Function:
    shape = _result_shape(eqn)
    if eqn.primitive.name == "reshape" and (order := eqn.params["dimensions"]):
        return lambda x: x.transpose(order).reshape(shape)
    return lambda x: x.reshape(shape)


@_rule("transpose")
def _transpose(eqn: JaxprEqn) -> Function:
    return functools.partial(np.transpose, axes=eqn.params["permutation"])


@_rule("rev")
def _reverse(eqn: JaxprEqn) -> Function:
    return functools.partial(np.flip, axis=eqn.params["dimensions"])


@_rule("tile")
def _tile(eqn: JaxprEqn) -> Function:
    return functools.partial(np.tile, reps=eqn.params["reps"])


@_rule("concatenate")
def _concatenate(eqn: JaxprEqn) -> Function:
    axis = eqn.params["dimension"]
    return lambda *arrays: np.concatenate(arrays, axis)


@_rule("stack")
def _stack(eqn: JaxprEqn) -> Function:
    axis = eqn.params["axis"]
    return lambda *arrays: np.stack(arrays, axis)


@_rule("unstack")
def _unstack(eqn: JaxprEqn) -> Function:
    return functools.partial(np.unstack, axis=eqn.params["axis"])


@_rule("split")
def _split(eqn: JaxprEqn) -> Function:
    cuts = list(itertools.accumulate(eqn.params["sizes"][:-1]))
    return functools.partial(np.split, indices_or_sections=cuts, axis=eqn.params["axis"])


@_rule("slice")
def _slice(eqn: JaxprEqn) -> Function:
    starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
    where = tuple(map(slice, starts, limits, eqn.params["strides"] or [1] * len(starts)))
    return lambda x: x[where]


@_rule("dynamic_slice")
def _dynamic_slice(eqn: JaxprEqn) -> Function:
    widths = _result_shape(eqn)
    return lambda x, *starts: x[indexing.window(x.shape, widths, starts)]


@_rule("dynamic_update_slice")
def _dynamic_update_slice(eqn: JaxprEqn) -> Function:
    def update(x: np.ndarray, part: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        result = np.array(x)
        result[indexing.window(x.shape, part.shape, starts)] = part
        return result

    return update


@_rule("pad")
def _pad(eqn: JaxprEqn) -> Function:
    shape, widths = _result_shape(eqn), eqn.params["padding_config"]
    if any(min(low, high) < 0 for low, high, _ in widths):
        raise NeedsJax
    sides = zip(shape, widths, strict=True)
    where = tuple(slice(low, n - high, gap + 1) for n, (low, high, gap) in sides)

    def pad(x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        result = np.full(shape, fill, x.dtype)
        result[where] = x
        return result

    return pad


@_rule("gather")
def _gather(eqn: JaxprEqn) -> Function:
    given = eqn.params["fill_value"]
    return functools.partial(
        indexing.gather,
        shape=_result_shape(eqn),
        numbers=eqn.params["dimension_numbers"],
        mode=eqn.params["mode"],
        fill=np.array(0 if given is None else given, _result_dtype(eqn)),
    )


@_rule("platform_index")
def _platform_index(eqn: JaxprEqn) -> Function:
    platforms = eqn.params["platforms"]
    index = next(i for i, names in enumerate(platforms) if names is None or "cpu" in names)
    return lambda: np.int32(index)


@_rule("ffi_call")
def _kernel(eqn: JaxprEqn) -> Function:
    if eqn.params["target_name"] != cpu.TARGET:
        raise NeedsJax
    kernel, options = jax_compat.kernel_and_options(eqn)
    types, in_place = [type_of(x) for x in eqn.outvars], len(eqn.params["input_output_aliases"])
    return lambda *operands: direct.call(kernel, types, operands, options, in_place)
