"""What was measured on this machine once, so that later starts need not measure it again."""

import hashlib
import json
import os
import platform
import sys
import time
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import DEFAULT_PRESET, find_preset
from midspan.engine.runner.backend_config import BackendConfig, may_have_gpu
from midspan.engine.runner.causal_runner import CausalRunner, Query
from midspan.engine.runner.host import host_memory, usable_cores
from midspan.engine.runner.steps import Meter, run_alone

FORMAT_VERSION = 2
CARD_BYTES_PER_S = 300e9
"""A modest card's bandwidth. The default preset is too small to measure a card's own."""
CARD_SHARE, HOST_SHARE = 0.9, 1 / 3
"""Of the device's memory, the most that the chosen models may take together."""
TIMED_PREFILL_ROWS, TIMED_PASSES, TIMED_ROWS, TIMED_REQUESTS = 48, 5, 8, 3
TIMED_STARTS = 3
"""The machine may be busy at the first start, so the quickest of a few counts."""


class Machine(NamedTuple):
    request_s: float
    """For the default preset."""
    device: str
    precision: str
    memory_bytes: int

    def expected_s(self, parameters: int) -> float:
        """An estimate for a typical request. On a CPU, the time grows as the weights do."""
        if self.device == "cuda":
            return self.request_s + TIMED_PASSES * 2 * parameters / CARD_BYTES_PER_S
        return self.request_s * parameters / find_preset(DEFAULT_PRESET).parameters

    def objection(self, name: str, limit_s: float, beside: str = "") -> str:
        """Why the preset does not suit this machine, with the preset `beside` loaded too."""
        sizes = [find_preset(one).parameters for one in (name, beside) if one]
        needed_bytes = sum(map(BackendConfig(self.device, self.precision).needed_bytes, sizes))
        if needed_bytes > self.memory_bytes * (CARD_SHARE if self.device == "cuda" else HOST_SHARE):
            return "too large"
        return "too slow" if self.expected_s(sizes[0]) > limit_s else ""


def recall(topic: str) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(path_of(topic).read_bytes())
    return None


def remember(topic: str, value: object) -> None:
    """A folder that cannot be written costs only the time to measure again."""
    with suppress(OSError):
        (path := path_of(topic)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value))


def path_of(topic: str) -> Path:
    """Several machines may share one home folder."""
    machine = platform.node(), platform.machine(), platform.processor(), os.cpu_count()
    name = hashlib.sha256(ascii((FORMAT_VERSION, machine, topic)).encode()).hexdigest()[:16]
    return user_cache_path("midspan", appauthor=False) / "machine-profile" / f"{name}.json"


def timed_machine(options: Options) -> Machine | None:
    return min(timings(options), default=None)


def timings(options: Options) -> list[Machine]:
    return [Machine(*timing) for timing in recall(topic_of(options)) or ()]


def time_machine(options: Options, config: BackendConfig, runner: CausalRunner) -> None:
    """`runner` is the default preset's. It runs a typical request's passes a few times."""
    seconds, memory_bytes, began_cpu_s = [], host_memory().total_bytes, time.thread_time()
    for _ in range(TIMED_REQUESTS):
        began_s, prompt = time.perf_counter(), tuple(range(100, 100 + TIMED_PREFILL_ROWS))
        for token in range(100, 100 + TIMED_PASSES):
            queries = [Query((token,) * (length + 1)) for length in range(TIMED_ROWS)]
            run_alone(runner.predict(Meter(), prompt, queries))
        seconds.append(time.perf_counter() - began_s)
        runner.cache.clear()
    if config.device == "cuda":
        memory_bytes = sys.modules["torch"].cuda.mem_get_info()[1]
    elif config.device == "cpu" and options.threads <= usable_cores():
        # Waiting for a core that a build holds says nothing of speed. Waiting for our own does.
        seconds.append((time.thread_time() - began_cpu_s) / TIMED_REQUESTS)
    machine = Machine(min(seconds), config.device, config.precision, memory_bytes)
    remember(topic_of(options), [machine, *timings(options)][:TIMED_STARTS])


def topic_of(options: Options) -> str:
    """Another build of torch may find a card, and a container may be given other limits."""
    torch = [one.version for one in distributions(name="torch")] if may_have_gpu() else []
    host = f"{usable_cores()} cores, {host_memory().total_bytes / 2**30:.1f} GiB, {torch}"
    return f"{DEFAULT_PRESET}'s timings on {options.device}, {options.threads} threads, {host}"
