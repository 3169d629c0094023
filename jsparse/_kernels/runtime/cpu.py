"""Loads the C++ kernels and calls them."""

import concurrent.futures
import ctypes
import functools
import pathlib
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse import _kernels
from jsparse._kernels.runtime.choice import requested
from jsparse._kernels.runtime.host import to_numpy

REAL = tuple(map(np.dtype, ["float32", "float64"]))
INEXACT = (*REAL, *map(np.dtype, ["complex64", "complex128"]))
INTEGER = tuple(map(np.dtype, ["int32", "int64", "uint32", "uint64"]))
NUMBERS = (*REAL, *INTEGER)
# Those that can be moved as plain bytes, of which all ones are NaN in each that has one.
MOVABLE = (
    *INEXACT,
    *INTEGER,
    *map(np.dtype, ["bool", "int8", "uint8", "int16", "uint16", "float16", jnp.bfloat16]),
)
_PLAIN_JAX = ("portable", "accelerator")
# The callback that gives the C++ the memory for a result, from its name and its length in bytes.
_ALLOCATE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64)
# JAX takes over a NumPy array with no copy if it is aligned to this many bytes.
_ALIGNMENT = 64


class Library(NamedTuple):
    instruction_set: str
    threads: int


def call(
    kernel: str,
    results: Sequence[jax.ShapeDtypeStruct],
    *arrays: ArrayLike,
    options: Sequence[int] = (),
    ok: ArrayLike = True,
    in_place: int = 0,
) -> Sequence[jax.Array]:
    """Run the C++ registered as `kernel`. Float results are NaN unless `ok`.

    The first `in_place` results start as the first of `arrays`.
    """
    handler = jax.ffi.ffi_call(
        "jsparse",
        results,
        vmap_method="broadcast_all" if in_place else "expand_dims",
        input_output_aliases={1 + i: i for i in range(in_place)},
    )
    return handler(
        jnp.asarray(ok), *arrays, kernel=kernel, options=np.array([*options, 0], np.int64)
    )


def _describe() -> list[int]:
    pair = jax.ShapeDtypeStruct((2,), np.int32)
    with jax.transfer_guard("allow"):
        ok = jax.device_put(True, jax.local_devices(backend="cpu")[0])
        return to_numpy(jax.jit(lambda ok: call("describe", [pair], ok=ok)[0])(ok)).tolist()


def _path() -> pathlib.Path | None:
    # An editable install keeps the library in a second folder of that package.
    paths = [pathlib.Path(folder, "libkernels.so") for folder in _kernels.__path__]
    return next((path for path in paths if path.exists()), None)


@functools.cache
def shared_library() -> ctypes.CDLL:
    """For the functions that are not kernels. Ask `in_use` first."""
    return ctypes.CDLL(str(_path()))


def collect(function: str, task: str, *arguments: object) -> dict[str, np.ndarray]:
    """Call C++ whose results have sizes that no program could know. They come as bytes, by name.

    Raises a `MemoryError` that names the `task`.
    """
    found: dict[str, np.ndarray] = {}

    def allocate(name: bytes, size: int) -> int | None:
        try:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        except MemoryError:  # ctypes would print it and go on.
            return None
        skipped = -memory.ctypes.data % _ALIGNMENT
        found[name.decode()] = memory[skipped : skipped + size]
        return memory.ctypes.data + skipped

    run = getattr(shared_library(), function)
    run.restype = ctypes.c_bool
    if not run(*arguments, _ALLOCATE(allocate)):
        raise MemoryError(f"There is no memory to {task}.")
    return found


@functools.cache
def register() -> str | None:
    """Give XLA the handler, which starts no backend. Returns why not, if it cannot be done."""
    if (path := _path()) is None:
        return (
            "jsparse was installed without a C++20 compiler such as GCC 11 or Clang 16, "
            "or is imported from its source tree"
        )
    try:
        handler = jax.ffi.pycapsule(shared_library().jsparse_handler)
        jax.ffi.register_ffi_target("jsparse", handler, platform="cpu")
    except (OSError, RuntimeError) as error:
        return f"{path} failed to load: {error}"
    return None


@functools.cache
def load() -> Library | str:
    """The library's description, or why it cannot be used."""
    if failure := register():
        return failure
    try:
        # A handler that does not suit this jaxlib may register, and fail only when called.
        # A new thread has none of the caller's tracing, mesh or other settings.
        with concurrent.futures.ThreadPoolExecutor(1) as fresh:
            vector_bytes, threads = fresh.submit(_describe).result()
    except RuntimeError as error:
        return f"{_path()} failed to load: {error}"
    return Library({16: "baseline", 32: "AVX2", 64: "AVX-512"}[vector_bytes], threads)


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"jsparse is using its slower portable kernels: {reason}. Reinstall it with a compiler, "
        "or set JSPARSE_KERNELS=portable to accept them.",
        RuntimeWarning,
        stacklevel=1,
    )


def in_use() -> bool:
    """Whether programs for CPU call the C++ kernels."""
    choice = requested()
    if choice in _PLAIN_JAX:
        return False
    library = load()
    if isinstance(library, Library):
        return True
    if choice == "native":
        raise RuntimeError(f"JSPARSE_KERNELS=native, but {library}. Reinstall it with a compiler.")
    _warn_once(library)
    return False


def show_config() -> None:
    """Print which kernels, instruction set and thread count are in use.

    Examples:
      >>> js.show_config()
      jax: ...
      backend: ...
      CPU kernels: ...
    """
    print(f"jax: {jax.__version__}\nbackend: {jax.default_backend()}")
    library = f"JSPARSE_KERNELS={requested()}" if requested() in _PLAIN_JAX else load()
    if isinstance(library, Library):
        print(
            f"CPU kernels: native\ninstruction set: {library.instruction_set}\nthreads: {library.threads}"
        )
    else:
        print(f"CPU kernels: portable ({library})")
