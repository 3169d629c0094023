"""Neither the number of threads nor calls from several at once change a bit of a result."""

import concurrent.futures
import hashlib
import json

import jax
import numpy as np
import pytest

import jsparse as js
from tests.helpers import python


@jax.jit
def program(A, X):
    def member(x):
        B = A * x[0, 0] + A.T
        return (
            B @ x,
            B.T @ x,
            B.T @ x[:, 0],
            js.sampled_matmul(x, x.T, A).values,
            js.COO(A.tocoo().indices // 2, A.values, A.shape).values,
        )

    return jax.vmap(member)(X)


def inputs():
    rng = np.random.default_rng(0)
    A = js.COO(rng.integers(0, 9000, (100_000, 2)), rng.random(100_000), (9000, 9000)).tocsr()
    return A, rng.random((2, 9000, 20), np.float32)


def digest(args):
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in program(*args))).hexdigest()


def test_threads_and_devices_agree_bit_for_bit():
    placed = [jax.device_put(inputs(), device) for device in jax.devices("cpu")[:2]]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(digest, placed * 16, timeout=120))) == 1


def digests_on(threads):
    output = python("from tests.kernels import digests; digests.main()", NPROC=str(threads))
    used, digests = json.loads(output)
    assert used == threads
    return digests


@pytest.mark.slow
def test_the_thread_count_changes_no_bit():
    alone = digests_on(1)
    assert digests_on(2) == alone
    assert digests_on(16) == alone
