"""Loads the C++ kernels and calls them."""

import concurrent.futures
import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jsparse._kernels.runtime import direct
from jsparse._kernels.runtime.choice import requested
from jsparse._kernels.runtime.direct import library_path, shared_library
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.numpy_too import on_numpy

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
TARGET = "jsparse"  # The handler's name in XLA.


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
    if on_numpy.get():
        found = direct.call(kernel, results, [ok, *arrays], [*options, 0], in_place)
        return cast(list[jax.Array], found)
    handler = jax.ffi.ffi_call(
        TARGET,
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


@functools.cache
def register() -> str | None:
    """Give XLA the handler, which starts no backend. Returns why not, if it cannot be done."""
    if (path := library_path()) is None:
        return (
            "jsparse was installed without a C++20 compiler such as GCC 11 or Clang 16, "
            "or is imported from its source tree"
        )
    try:
        handler = jax.ffi.pycapsule(shared_library().jsparse_handler)
        jax.ffi.register_ffi_target(TARGET, handler, platform="cpu")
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
        return f"{library_path()} failed to load: {error}"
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


def can_call_directly() -> bool:
    """Whether the C++ may run outside a program. Unlike `in_use`, this compiles nothing."""
    return requested() not in _PLAIN_JAX and register() is None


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
