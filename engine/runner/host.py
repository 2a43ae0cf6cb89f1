"""The memory and cores that this process may use. psutil sees the machine's, not a container's."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
MAX_THREADS = 8
"""A pass over a few rows is bound by memory, so more threads only take cores from the user."""
MIN_SAMPLE_S = 0.1
BUSY_CORE_SHARE = 0.4


class Memory(NamedTuple):
    owner: str
    total_bytes: int
    free_bytes: int


def host_memory() -> Memory:
    machine = psutil.virtual_memory()
    # However busy a system is, it can make room for an eighth of its memory. A cgroup cannot.
    found = [Memory("this machine", machine.total, max(machine.available, machine.total // 8))]
    for folder, is_v2 in cgroups("memory"):
        with suppress(OSError, ValueError):  # With no limit, the file is missing or says `max`.
            limit = int((folder / ("memory.max" if is_v2 else "memory.limit_in_bytes")).read_text())
            sizes = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # Cached files are left out, since the kernel drops them to make room.
            held = ("anon", "shmem") if is_v2 else ("total_rss", "total_shmem")
            held_bytes = sum(int(sizes.get(name, 0)) for name in held)
            found.append(Memory("this container", limit, max(0, limit - held_bytes)))
    tightest = min(found, key=lambda one: one.free_bytes)
    return tightest._replace(total_bytes=min(one.total_bytes for one in found))


def usable_cores() -> int:
    counts = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        counts.append(len(os.sched_getaffinity(0)))
    for folder, is_v2 in cgroups("cpu"):
        names = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / one).read_text() for one in names).split())
            counts += [math.ceil(quota / period)] if quota > 0 else []
    return min(counts)


def cgroups(controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of our cgroup and its ancestors, and whether each is of version 2.

    A container may be told its path on the host, and find its own cgroup at the root.
    """
    with suppress(OSError):
        for line in os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own, root = Path(name.lstrip("/")), CGROUP_ROOT / (controllers and controller)
                yield from ((root / one, not controllers) for one in (own, *own.parents))


def others_cpu_s(is_niced: bool) -> float:
    """CPU time used so far by other processes. Niced ones give way, unless we are niced too."""
    times = psutil.cpu_times()
    niced_s = getattr(times, "nice", 0.0) if is_niced else 0.0
    return times.user + times.system + niced_s - time.process_time()


class ThreadGovernor:
    """Uses only the cores that are free. When a compiler takes one thread's core, the rest wait.
    torch's threads spin at every operation, so a pass can then take a hundred times as long."""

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
