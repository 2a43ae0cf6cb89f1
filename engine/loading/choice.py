"""Which presets suit this machine, by its measured speed and its memory."""

import sys
import time
from collections.abc import Container, Sequence
from importlib.metadata import distributions
from typing import NamedTuple

import psutil

from midspan.engine.loading import machine_profile
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import DEFAULT_PRESET, find_preset
from midspan.engine.runner.backend_config import BackendConfig, may_have_gpu
from midspan.engine.runner.causal_runner import CausalRunner, Query
from midspan.engine.runner.steps import Meter, run_alone

LADDER = ("code-large", "code-medium", "code-small", "block-medium", DEFAULT_PRESET)
"""The best first. The first is never for typing, since no card gives its line in 25 ms."""
TYPING_S, INVOKED_S = 0.12, 0.75
"""The longest that a typical request's passes may take."""
CARD_BYTES_PER_S = 300e9
"""A modest card's bandwidth. The default preset is too small to measure a card's own."""
CARD_SHARE, HOST_SHARE = 0.9, 1 / 3
"""Of the device's memory, the most that the chosen models may take together."""
TIMED_PREFILL_ROWS, TIMED_PASSES, TIMED_ROWS, TIMED_REQUESTS = 48, 5, 8, 3
TIMED_STARTS = 3
"""The machine may be busy at the first start, so the quickest of a few counts."""


class Choice(NamedTuple):
    typing: str = DEFAULT_PRESET
    invoked: str = DEFAULT_PRESET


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


def choose(options: Options, names: Container[str]) -> Choice:
    """The best of `names` for each kind of request. The default preset suits every machine."""
    if not (machine := timed_machine(options)):
        return Choice()

    def best(ladder: Sequence[str], limit_s: float, beside: str = "") -> str:
        offered = (one for one in ladder if one in names)
        return next((one for one in offered if not machine.objection(one, limit_s, beside)), "")

    typing = best(LADDER[1:], TYPING_S) or DEFAULT_PRESET
    better = LADDER[: LADDER.index(typing)] if options.verify in ("auto", "rank") else ()
    return Choice(typing, invoked=best(better, INVOKED_S, beside=typing) or typing)


def timed_machine(options: Options) -> Machine | None:
    return min((Machine(*timing) for timing in timings(options)), default=None)


def timings(options: Options) -> list[Machine]:
    return machine_profile.recall(topic_of(options)) or []


def time_machine(options: Options, config: BackendConfig, runner: CausalRunner) -> None:
    """`runner` is the default preset's. It runs a typical request's passes a few times."""
    seconds, memory_bytes = [], psutil.virtual_memory().total
    for _ in range(TIMED_REQUESTS):
        began_s, prompt = time.perf_counter(), tuple(range(100, 100 + TIMED_PREFILL_ROWS))
        for token in range(100, 100 + TIMED_PASSES):
            queries = [Query((token,) * (length + 1)) for length in range(TIMED_ROWS)]
            run_alone(runner.predict(Meter(), prompt, queries))
        seconds.append(time.perf_counter() - began_s)
        runner.cache.clear()
    if config.device == "cuda":
        memory_bytes = sys.modules["torch"].cuda.mem_get_info()[1]
    machine = Machine(min(seconds), config.device, config.precision, memory_bytes)
    machine_profile.remember(topic_of(options), [machine, *timings(options)][:TIMED_STARTS])


def topic_of(options: Options) -> str:
    """Another build of torch may find a card that the last one did not."""
    torch = [one.version for one in distributions(name="torch")] if may_have_gpu() else []
    return f"{DEFAULT_PRESET}'s timings on {options.device}, {options.threads} threads, {torch}"
