"""Using only the cores that are free.

When a compiler takes the core of one of a pass's threads, the rest wait for it. torch's threads
spin at every operation, so a pass can take a hundred times as long.
"""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

MAX_THREADS = 8
"""A pass over a few rows is bound by memory, so more threads only take cores from the user."""
MIN_SAMPLE_S = 0.1
BUSY_CORE_SHARE = 0.4


class Sample(NamedTuple):
    wall_s: float
    others_cpu_s: float
    """CPU time used so far by every process but this one, and those that are niced and so yield."""


def take_sample() -> Sample:
    times = psutil.cpu_times()
    return Sample(time.monotonic(), times.user + times.system - time.process_time())


def usable_cores() -> int:
    physical = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return (
        min(physical, len(os.sched_getaffinity(0)))
        if hasattr(os, "sched_getaffinity")
        else physical
    )


class ThreadGovernor:
    def __init__(self, threads: int = 0, sample: Callable[[], Sample] = take_sample) -> None:
        """A positive `threads` is used as it is. Otherwise the count follows the machine's load."""
        self._fixed, self._sample = threads, sample
        limit = os.environ.get("OMP_NUM_THREADS", "")
        allowed = int(limit) if limit.isdecimal() else 0
        self._ceiling = min(MAX_THREADS, usable_cores(), allowed or MAX_THREADS)
        self._cores = psutil.cpu_count() or 1
        self._last = sample()
        self.threads = threads or self._ceiling

    def count(self) -> int:
        """How many threads the next pass should use."""
        now = self._last if self._fixed else self._sample()
        if now.wall_s - self._last.wall_s >= MIN_SAMPLE_S:
            others = (now.others_cpu_s - self._last.others_cpu_s) / (now.wall_s - self._last.wall_s)
            free_cores = int(self._cores - others + BUSY_CORE_SHARE)
            self.threads, self._last = max(1, min(self._ceiling, free_cores)), now
        return self.threads

    def adjust(self) -> None:
        """Call it before each of torch's passes, from the thread that runs the model."""
        import torch

        threads = self.count()
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
