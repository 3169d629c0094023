"""Running jobs that may crash or hang, at no cost to the jobs after them."""

import concurrent.futures
import multiprocessing
import os
import time


class JobFailed(Exception):
    pass


class Worker:
    """A process that runs jobs until `deadline`. After a job that fails, a new one takes over."""

    def __init__(self, deadline, longest_job, **environment):
        self.deadline, self.longest_job = deadline, longest_job
        self.environment, self.pool = environment, None

    def run(self, f, *args):
        seconds = min(self.longest_job, self.deadline - time.monotonic())
        if seconds <= 0:
            raise JobFailed("not run, for lack of time")
        if self.pool is None:
            self._start()
        try:
            return self.pool.submit(f, *args).result(seconds)
        except Exception as error:
            # An error on a GPU can spoil all that the process runs later.
            self.close()
            raise JobFailed(f"{type(error).__name__}: {error}") from error

    def _start(self):
        spawn = multiprocessing.get_context("spawn")
        self.pool = concurrent.futures.ProcessPoolExecutor(1, spawn)
        self.process = self.pool.submit(_set_up, self.environment).result()

    def close(self):
        for child in multiprocessing.active_children():
            if self.pool and child.pid == self.process:
                child.kill()
        self.pool = None


def _set_up(environment):
    os.environ.update(environment)
    return os.getpid()
