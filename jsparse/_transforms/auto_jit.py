"""`jit` that finds the capacities that shapes alone do not bound."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import jax

from jsparse._core import guesses
from jsparse._core.arguments import INT32_MAX
from jsparse._kernels.runtime.jax_compat import is_staging, option

P = ParamSpec("P")
T = TypeVar("T")


class _Overflows:
    """What one function's running program has reported."""

    def __init__(self) -> None:
        self.reports: list[tuple[int, Hashable]] = []

    def report(self, key: Hashable, needed: int) -> None:
        self.reports.append((needed, key))

    def next_guess(self) -> tuple[Hashable, int]:
        """The op whose capacity should grow, and the power of two that it needs."""
        # A later report may count the NaN of an earlier overflow, so trust only the smallest.
        needed, key = min(self.reports, key=lambda report: report[0])
        if needed == INT32_MAX:
            raise ValueError(f"auto_jit: a result needs {needed} slots or more. Use int64 indices.")
        return key, 1 << (needed - 1).bit_length()


def auto_jit(fun: Callable[P, T], **jit_options: Any) -> Callable[P, T]:
    """`jax.jit` that finds the capacity of each op that would otherwise need `capacity=`.

    It guesses, and if a result overflows it grows the guess to a power of two, compiles again
    and reruns. Guesses are kept between calls. So `fun` must be pure, and a call waits for its
    result. It works under `vmap` and `grad`, but not under `jit`, `scan` or `checkpoint`.

    Args:
      fun: The function to compile.
      **jit_options: Those of `jax.jit`, except for donation.

    Returns:
      A function like `fun`, whose results never hold a guess that overflowed. A guessed capacity
      may be well above the `nnz`.

    Raises:
      TypeError: An option asks for donation, or the function is called under `jit`, `scan` or
        `checkpoint`.
      ValueError: In a call, a result needs 2^31 - 1 slots or more, and its indices are int32.

    Examples:
      >>> square = js.auto_jit(lambda A: A @ A)
      >>> square(js.eye(100))
      COO(float32[100,100], nnz=100, capacity=128)
    """
    if any(name.startswith("donate_") for name in jit_options):
        raise TypeError(
            "auto_jit cannot donate its arguments, since it may run again. Use jax.jit with capacity=."
        )
    compiled = jax.jit(fun, **jit_options)
    capacities: dict[Hashable, int] = {}
    overflows = _Overflows()
    lock = threading.Lock()

    def run_until_it_fits(*args: Any, **kwargs: Any) -> T:
        while True:
            overflows.reports.clear()
            known = guesses.Guesses(frozenset(capacities.items()), overflows.report)
            # The NaN of an overflow is no fault, so JAX looks for NaN only once all fits.
            with guesses.current(known), jax.debug_nans(False):
                result = compiled(*args, **kwargs)
            jax.effects_barrier()
            if not overflows.reports:
                break
            key, capacity = overflows.next_guess()
            capacities[key] = capacity
        if option("jax_debug_nans"):
            with guesses.current(known):
                return compiled(*args, **kwargs)
        return result

    @functools.wraps(fun)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        if guesses.current.value is not None:  # The enclosing auto_jit guesses for this one too.
            return compiled(*args, **kwargs)
        if is_staging():
            raise TypeError(
                "auto_jit must see its result, so it cannot run under jit, scan or checkpoint. "
                "Put auto_jit outermost, or pass capacity= to the ops."
            )
        with lock:
            return run_until_it_fits(*args, **kwargs)

    return wrapped
