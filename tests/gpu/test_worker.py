"""A job that crashes, hangs or raises is reported, and the next one runs."""

import os
import time

import pytest

from tests.gpu.worker import JobFailed, Worker


def test_a_failed_job_costs_no_other():
    worker = Worker(time.monotonic() + 300, longest_job=1, COLOUR="red")
    for job, message in [
        ((os._exit, 1), "BrokenProcessPool"),
        ((time.sleep, 300), "TimeoutError"),
        ((int, "x"), "ValueError: invalid literal"),
    ]:
        process = worker.run(os.getpid)
        with pytest.raises(JobFailed, match=message):
            worker.run(*job)
        assert worker.run(os.getpid) != process
        assert worker.run(os.getenv, "COLOUR") == "red"
    worker.close()


def test_nothing_starts_after_the_deadline():
    with pytest.raises(JobFailed, match="lack of time"):
        Worker(time.monotonic(), longest_job=1).run(os.getpid)
