"""How a call is timed, and how its result is checked."""

import statistics
import time

import numpy as np
import scipy.sparse as sp


def median_seconds(call, budget=0.2):
    """The median of 3 to 200 calls, or the time of one if it is very slow. Warm `call` up first."""
    times = []
    while len(times) < 200 and (sum(times) < budget or (len(times) < 3 and sum(times) < 1)):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def fingerprint(result):
    """Shapes and randomly weighted sums, small enough to compare between processes."""
    if isinstance(result, list | tuple):
        return [number for part in result for number in fingerprint(part)]
    result = result if sp.issparse(result) else np.asarray(result)
    result = (
        result.reshape(result.shape[0] if result.ndim else 1, -1) if result.ndim != 2 else result
    )
    rng = np.random.default_rng(5)
    left, right = (rng.standard_normal(n) for n in result.shape)
    rows = result @ right.astype(np.float32)
    return [(float(left @ rows), float(np.linalg.norm(rows.astype(float))), result.shape)]


def agree(one, other):
    pairs = zip(one, other, strict=True)
    return all(
        a[2] == b[2] and abs(a[0] - b[0]) + abs(a[1] - b[1]) <= 1e-3 * b[1] for a, b in pairs
    )
