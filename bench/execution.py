"""Running a completed program against its test, in a child process capped in time and memory.

The caps stop runaway code. They are not a sandbox: the program runs with the user's rights.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

MAX_CPU_S = 5.0
MAX_WALL_S = 30.0
"""Well above the CPU cap, so that a busy machine fails no right answer."""
MAX_MEMORY_BYTES = 2**30
POLL_S = 0.05

PASSED = 73
"""The exit code for a pass. A program that quits before its test could exit with 0."""

# The parent polls the caps on every system. Where the kernel has resource limits they are set
# too, since they act at once and hold even if the parent dies.
RUNNER = """
import contextlib, math, os, runpy, sys
cpu_s, memory_bytes, passed = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
limits = {"AS": memory_bytes, "CPU": math.ceil(cpu_s), "FSIZE": 2**24, "CORE": 0}
for name, limit in limits.items():
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource
        resource.setrlimit(getattr(resource, "RLIMIT_" + name), (limit, limit))
import random
random.seed(0)
runpy.run_path("program.py")
os._exit(passed)
"""


def passes_test(program: str, test: str, entry_point: str) -> bool:
    """Whether `check(entry_point)`, which `test` defines, returns after `program` has run."""
    with tempfile.TemporaryDirectory(prefix="midspan-", ignore_cleanup_errors=True) as folder:
        source = f"{program}\n{test}\ncheck({entry_point})\n"
        Path(folder, "program.py").write_text(source, encoding="utf-8", errors="replace")
        kept = {name: os.environ[name] for name in ["SYSTEMROOT"] if name in os.environ}
        child = psutil.Popen(
            [sys.executable, "-SP", "-c", RUNNER, *map(str, (MAX_CPU_S, MAX_MEMORY_BYTES, PASSED))],
            cwd=folder,
            env={**kept, "PYTHONHASHSEED": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            return _exit_code_within_caps(child) == PASSED
        finally:
            _kill_tree(child)


def _exit_code_within_caps(child: psutil.Popen) -> int | None:
    give_up_s = time.monotonic() + MAX_WALL_S
    while time.monotonic() < give_up_s:
        with suppress(psutil.TimeoutExpired):
            return child.wait(POLL_S)
        with suppress(psutil.Error):
            if child.memory_info().rss > MAX_MEMORY_BYTES or sum(child.cpu_times()[:2]) > MAX_CPU_S:
                break
    return None


def _kill_tree(child: psutil.Popen) -> None:
    with suppress(psutil.Error):
        for process in [*child.children(recursive=True), child]:
            with suppress(psutil.Error):
                process.kill()
        child.wait()
