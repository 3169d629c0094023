"""How a call is timed, and how its result is checked."""

import concurrent.futures
import gc
import math
import multiprocessing
import statistics
import sys
import time

import numpy as np
import scipy.sparse as sp


def in_new_process(f, *args):
    """`f(*args)`, which leaves no threads spinning and no memory held."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(f, *args).result()


def median_seconds(call, budget=0.1):
    """The median of 3 to 200 calls, or the time of one if it is very slow. Warm `call` up first."""
    times = []
    while len(times) < 200 and (sum(times) < budget or (len(times) < 3 and sum(times) < 1)):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        gc.collect(0)  # GraphBLAS's results are cycles, which would pile up.
    return statistics.median(times)


def seconds(call, pause=0.25):
    """`median_seconds` after a first call, and once other libraries' threads have gone to sleep."""
    call()
    time.sleep(pause)
    return median_seconds(call, 0.15)


def ratio(first, second, pause=0.05, budget=0.05, turns=9):
    """The time of `first` over that of `second`: the median of turns, so that drift cancels."""
    first(), second()
    ratios, start = [], time.perf_counter()
    while len(ratios) < 3 or (len(ratios) < turns and time.perf_counter() - start < 4):
        times = []
        for call in (first, second):
            time.sleep(pause)
            times.append(median_seconds(call, budget))
        ratios.append(times[0] / times[1])
    return statistics.median(ratios)


def rounded(value):
    """A count as it is, and anything else to the two significant figures that the noise allows."""
    if isinstance(value, int) or value == 0:
        return f"{value:,.0f}"
    value = float(f"{value:.2g}")
    decimals = max(0, 1 - math.floor(math.log10(value)))
    return f"{value:,.{decimals}f}"


def is_slower(speed):
    """Whether a speed-up is below 1 as it is printed."""
    return float(f"{speed:.2g}") < 1


def figure(speed):
    """A speed-up, in bold if it is a loss."""
    text = f"{rounded(speed)}x"
    return f"**{text}**" if is_slower(speed) else text


def row(case, measure, value, unit="x"):
    """A row of a table, which must make sense with no other row beside it."""
    print(f"{case}, {measure}: {value:.3g}{unit}", file=sys.stderr, flush=True)
    return [case, measure, f"{rounded(value)}{unit}"]


def speed_up(case, peer_name, speed):
    *words, _ = row(case, f"speed-up over {peer_name}", speed)
    return [*words, figure(speed)]


def race(case, peer_name, peer, ours, tolerance=1e-7):
    """A row for two solvers whose results must agree."""
    check(ours(), peer(), tolerance)
    return speed_up(case, peer_name, ratio(peer, ours, pause=0.3, budget=0.1))


def check(actual, expected, tolerance=1e-3):
    error = np.linalg.norm(np.asarray(actual) - np.asarray(expected)) / np.linalg.norm(
        np.asarray(expected)
    )
    if not error <= tolerance:
        raise AssertionError(f"results differ by {error:.1e}")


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


def same(actual, expected):
    """`check` for sparse results, and lists of them."""
    if not agree(ours := fingerprint(actual), theirs := fingerprint(expected)):
        raise AssertionError(f"results differ: {ours}, {theirs}")
