"""Using only the cores that are free.

When a compiler takes the core of one of a pass's threads, the rest wait for it. torch's threads
spin at every operation, so a pass can take a hundred times as long.
"""

import os
import time

import psutil

from midspan.engine.runner.host import usable_cores

MAX_THREADS = 8
"""A pass over a few rows is bound by memory, so more threads only take cores from the user."""
MIN_SAMPLE_S = 0.1
BUSY_CORE_SHARE = 0.4


def others_cpu_s(is_niced: bool) -> float:
    """CPU time used so far by other processes. Niced ones give way, unless we are niced too."""
    times = psutil.cpu_times()
    niced_s = getattr(times, "nice", 0.0) if is_niced else 0.0
    return times.user + times.system + niced_s - time.process_time()


class ThreadGovernor:
    def __init__(self, threads: int = 0) -> None:
        """A positive `threads` is used as it is. Otherwise the count follows the machine's load."""
        self._is_fixed = threads > 0
        limit = os.environ.get("OMP_NUM_THREADS", "")
        allowed = int(limit) if limit.isdecimal() else 0
        self._ceiling = min(MAX_THREADS, usable_cores(), allowed or MAX_THREADS)
        self._cores = psutil.cpu_count() or 1
        self._is_niced = psutil.Process().nice() > 0
        self._sampled_s, self._others_s = time.monotonic(), others_cpu_s(self._is_niced)
        self.threads = threads or self._ceiling

    def count(self) -> int:
        """How many threads the next pass should use."""
        now_s = time.monotonic()
        if not self._is_fixed and now_s - self._sampled_s >= MIN_SAMPLE_S:
            others_s = others_cpu_s(self._is_niced)
            busy_cores = (others_s - self._others_s) / (now_s - self._sampled_s)
            free_cores = int(self._cores - busy_cores + BUSY_CORE_SHARE)
            self.threads = max(1, min(self._ceiling, free_cores))
            self._sampled_s, self._others_s = now_s, others_s
        return self.threads

    def adjust(self) -> None:
        """Call it before each of torch's passes, from the thread that runs the model."""
        import torch

        threads = self.count()
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
