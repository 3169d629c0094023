"""The failure rule. These codes are stored in users' files, so they never change."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import is_concrete
from jsparse._kernels.runtime.numpy_too import array_module, choose

# Neither arithmetic nor a trip through float32 preserves this value.
HEALTHY = 2**24 + 1
BAD_INDEX = 0x5EED_1D35
MISMATCH = 0x5EED_1D37
FROM_FAILED = 0x5EED_1D39
COUNTS_PADDING = 0x5EED_1D3B
OTHER_NEIGHBORS = 0x5EED_1D3D
BAD_FRACTION = 0x5EED_1D3F
OTHER_PATTERN = 0x5EED_1D41
BAD_WEIGHT = 0x5EED_1D43
BAD_DISTANCE = 0x5EED_1D45
DAMAGED = 0  # As is any value with no other meaning.
# An overflow is `OVERFLOW - needed`. The range excludes `HEALTHY` times any power of two.
OVERFLOW = -(2**30)
MOST_NEEDED = 2**30 - 256

_ERRORS: dict[int, tuple[type[Exception], str]] = {
    BAD_INDEX: (
        IndexError,
        "comes from a traced op that was given an index out of range or an invalid indptr. "
        "Run it outside jit to see which.",
    ),
    MISMATCH: (
        ValueError,
        "is a derivative that does not fit its pattern. If it is from js.jacobian, the pattern is "
        "incomplete: it needs every non-zero. Make tangents with primal.with_values(...).",
    ),
    FROM_FAILED: (
        ValueError,
        "is the derivative of a result that was computed from a failed array. "
        "Run the function outside jit, or check() the arrays that it uses, to see which.",
    ),
    OTHER_NEIGHBORS: (
        ValueError,
        "comes from a convolution whose neighbors were made for another pattern. "
        "Make them from the layer's own input.",
    ),
    OTHER_PATTERN: (
        ValueError,
        "comes from map_values, whose arrays store different entries. To read y at the entries "
        "of x, use js.sample(y, x).",
    ),
    BAD_WEIGHT: (
        ValueError,
        "comes from sample_neighbors, which met a weight that is negative, infinite or NaN.",
    ),
    BAD_DISTANCE: (
        ValueError,
        "is a graph of points whose radius is NaN, or whose box is not positive.",
    ),
    BAD_FRACTION: (ValueError, "comes from prune_and_regrow, whose fraction must be from 0 to 1."),
    COUNTS_PADDING: (
        ValueError,
        "comes from an Optax transformation that averages over all slots, or otherwise uses their "
        "number or order, so its padding would change the step. Use trim() to drop the padding, "
        "or a transformation with no mean over an array.",
    ),
    DAMAGED: (
        ValueError,
        "is damaged: arithmetic was applied to all of its leaves, indices included. "
        "Compute on .values and use with_values, or wrap the optimiser in js.optim.on_values.",
    ),
}


class CapacityError(ValueError):
    """A result has more entries than its capacity.

    Attributes:
      needed: The capacity to try.

    Examples:
      >>> js.asarray([1, 2, 3], capacity=2)
      Traceback (most recent call last):
      jsparse.CapacityError: asarray needs 3 slots, but capacity=2. Pass capacity=3 or more.
    """

    def __init__(self, message: str, needed: int) -> None:
        super().__init__(message, needed)
        self.needed = needed

    def __str__(self) -> str:
        return self.args[0]


def too_small(op: str, needed: int, capacity: int) -> CapacityError:
    message = f"{op} needs {needed} slots, but capacity={capacity}. Pass capacity={needed} or more."
    return CapacityError(message, needed)


def unless(ok: Any, failure: int) -> jax.Array:
    """A status that is healthy if all of `ok` is true."""
    return choose(array_module().asarray(ok).all(), np.int32(HEALTHY), np.int32(failure))


def of_count(count: jax.Array, capacity: int) -> jax.Array:
    """The status of a result that needs `count` slots. Kernels count -1 for damaged input."""
    needed = choose(count < MOST_NEEDED, count.astype(np.int32), np.int32(MOST_NEEDED))
    if_it_fits = choose(count >= 0, np.int32(HEALTHY), np.int32(DAMAGED))
    return choose(count > capacity, OVERFLOW - needed, if_it_fits)


def combine(*statuses: Any) -> Any:
    """The first failure, since the later ones may only be its effects."""
    return functools.reduce(lambda a, b: choose(a == HEALTHY, b, a), statuses)


def of_arrays(*arrays: Any) -> jax.Array:
    return combine(*(x.status for x in arrays))


def combine_all(status: jax.Array) -> jax.Array:
    """The first failure in an array of statuses."""
    flat = jnp.append(status.ravel(), np.int32(HEALTHY))
    return flat[jnp.argmax(flat != HEALTHY)]


def raise_if_known(status: jax.Array, failure: int, message: str) -> None:
    """Raise a `ValueError` if `status` is concrete, and has this failure."""
    if is_concrete(status) and (to_numpy(status) == failure).any():
        raise ValueError(message)


def error_of(status: Any) -> Exception | None:
    """The error that a concrete status, or a batch of them, stands for."""
    codes = to_numpy(status)
    if codes.dtype != np.int32:
        codes = np.full(codes.shape, DAMAGED)
    failed = np.argwhere(codes != HEALTHY)
    if not len(failed):
        return None
    code = int(codes[tuple(failed[0])])
    subject = (
        f"member {', '.join(map(str, failed[0]))} of this batch" if codes.ndim else "this array"
    )
    if 0 < OVERFLOW - code <= MOST_NEEDED:
        # Members share a capacity, so report one that suits them all.
        needed = OVERFLOW - int(codes[codes >= OVERFLOW - MOST_NEEDED].min())
        return CapacityError(
            f"{subject} comes from a traced op that overflowed: it needs at least {needed} slots. "
            f"Pass capacity={needed} or more to that op.",
            needed,
        )
    error, explanation = _ERRORS.get(code, _ERRORS[DAMAGED])
    return error(f"{subject} {explanation}")
