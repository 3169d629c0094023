"""Calls the C++ kernels on NumPy arrays, with no program around them."""

import contextlib
import ctypes
import functools
import math
import os
import pathlib
import struct
from collections.abc import Iterator, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from numpy.typing import ArrayLike

from jsparse import _kernels

# The bits of `Dtype` in binder.h. Any other dtype has bit 0.
_DTYPES_BY_BIT = "bool,int16 uint16,int32 uint32,int64 uint64,float16,bfloat16,float32,float64,complex64,complex128"
_DTYPE_BITS = {
    jnp.dtype(name): 1 << bit
    for bit, names in enumerate(_DTYPES_BY_BIT.split(","), start=1)
    for name in names.split()
}
# JAX takes over a NumPy array with no copy if it is aligned to this many bytes.
_ALIGNMENT = 64
# Fewer bytes are quicker to copy than to align.
_WORTH_ALIGNING = 16384


class NeedsJax(Exception):
    """What was asked cannot be done on NumPy arrays, or not with the bits that XLA would give."""


def library_path() -> pathlib.Path | None:
    # An editable install keeps the library in a second folder of that package.
    paths = [pathlib.Path(folder, "libkernels.so") for folder in _kernels.__path__]
    return next((path for path in paths if path.exists()), None)


@functools.cache
def shared_library() -> ctypes.CDLL:
    """Its functions release the GIL. Ask `cpu.in_use` first."""
    return ctypes.CDLL(str(library_path()))


class _Memory(np.ndarray):
    """The bytes under one array from `empty`."""


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that JAX can take over with no copy, unless it is small."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    return _aligned_in(_Memory(size + _ALIGNMENT, np.uint8), shape, dtype)


def _aligned_in(memory: _Memory, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _ALIGNMENT)


def is_aligned_result(x: np.ndarray) -> bool:
    """Whether `x` is a large array from `empty`, and no mere view of one."""
    return type(x.base) is _Memory


def first_rows(x: np.ndarray, count: int) -> np.ndarray:
    """`x[:count]`. It is an aligned result if `x` is one, unless it would keep much memory idle."""
    part = x[:count]
    if not is_aligned_result(x) or 2 * count < len(x):
        return part
    return _aligned_in(cast(_Memory, x.base), part.shape, x.dtype)


def aligned_copy(x: np.ndarray) -> np.ndarray:
    if x.nbytes < _WORTH_ALIGNING:
        return x.copy()
    copy = empty(x.shape, x.dtype)
    copy[...] = x
    return copy


@functools.cache
def threads() -> int:
    """As many as XLA gives one device."""
    for name in ("PJRT_NPROC", "NPROC"):
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextlib.contextmanager
def flushing_subnormals() -> Iterator[None]:
    """Makes this thread treat subnormal numbers as zero, as XLA's threads do."""
    library = shared_library()
    before = library.jsparse_flush_subnormals()
    try:
        yield
    finally:
        library.jsparse_set_float_mode(before)


def _in_memory(x: ArrayLike) -> np.ndarray:
    array = np.asarray(x, order="C")
    return array if array.flags.aligned else array.copy()


def call(
    kernel: str,
    types: Sequence[jax.ShapeDtypeStruct | ShapedArray],
    operands: Sequence[ArrayLike],
    options: Sequence[int],
    in_place: int,
) -> list[np.ndarray]:
    """`cpu.call`, now. The first operand is `ok`, and the last option is padding."""
    arrays = [_in_memory(x) for x in operands]
    results = [aligned_copy(x) for x in arrays[1 : 1 + in_place]]
    results += [empty(x.shape, x.dtype) for x in types[in_place:]]
    arrays[1 : 1 + in_place] = results[:in_place]

    # What `jsparse_call` in handler.cc reads.
    words = [len(arrays), len(results), len(options), *options]
    for x in (*arrays, *results):
        words += [x.ctypes.data, _DTYPE_BITS.get(x.dtype, 1), x.itemsize, x.ndim, *x.shape]
    packed = struct.pack(f"{len(words)}q", *words)
    if shared_library().jsparse_call(kernel.encode(), packed, threads()):
        raise NeedsJax  # A program fails in the same way, and says why.
    return results


# The callback that gives the C++ the memory for a result, from its name and its length in bytes.
_ALLOCATE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64)


def collect(function: str, task: str, *arguments: object) -> dict[str, np.ndarray]:
    """Call C++ whose results have sizes that no program could know. They come as bytes, by name.

    Raises a `MemoryError` that names the `task`.
    """
    found: dict[str, np.ndarray] = {}

    def allocate(name: bytes, size: int) -> int | None:
        try:
            memory = found[name.decode()] = empty((size,), np.dtype(np.uint8))
        except MemoryError:  # ctypes would print it and go on.
            return None
        return memory.ctypes.data

    run = getattr(shared_library(), function)
    run.restype = ctypes.c_bool
    if not run(*arguments, _ALLOCATE(allocate)):
        raise MemoryError(f"There is no memory to {task}.")
    return found
