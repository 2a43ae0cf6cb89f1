"""The memory and cores that this process may use. psutil sees the machine's, not a container's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
