"""How long an answer takes in each situation, beside a baseline on the same holes."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import compress
from statistics import median

from midspan.bench.editor import Editor
from midspan.bench.estimates import Figures
from midspan.bench.llama_server import LlamaServer
from midspan.bench.tasks import Task
from midspan.bench.timing import BASELINE, MIDSPAN, Sample, Timed, collect, latency_of, timed
from midspan.bench.typing_holes import keys_of, shortened
from midspan.core.completion import Cost, Trigger

SITUATIONS = "cold", "warm", "unforeseen", "next line", "memory"
COLD, WARM, UNFORESEEN, NEXT_LINE, MEMORY = SITUATIONS
UNTIMED = ""
KEYS_FROM_MEMORY = 5

# It ends when its input closes, so it cannot outlive the benchmark.
SPINNER = """
import os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
while True: pass
"""


def measure_latency(
    editor: Editor,
    baseline: LlamaServer | None,
    holes: Iterable[Task],
    trigger: Trigger = Trigger.INVOKED,
) -> Figures:
    """The first hole warms each side up. The server must not have seen any of the others."""
    memory_mb, warm_keys = [], []

    def time_midspan(hole: Task) -> Timed:
        yield from _time_midspan(editor, trigger, hole)
        warm_keys.append(hole.canonical_solution[0])
        editor.wait_until_idle()
        memory_mb.append(editor.server_memory_mb())

    other = {BASELINE: partial(_time_baseline, baseline)} if baseline else {}
    samples = collect({MIDSPAN: time_midspan, **other}, holes)
    shown = zip(samples[MIDSPAN][COLD], warm_keys[1:], strict=True)
    is_unforeseen = [not cold.text.startswith(key) for cold, key in shown]
    if any(is_unforeseen):
        for own in samples.values():
            own[UNFORESEEN] = list(compress(own[WARM], is_unforeseen))
    return {
        "sides": {
            side: {name: latency_of(own[name]) for name in SITUATIONS if name in own}
            for side, own in samples.items()
        },
        "loaded_memory_mb": max(memory_mb),
        "peak_memory_mb": editor.server_peak_memory_mb(),
        "ratios_where_both_answered": paired_ratios(samples[MIDSPAN], samples.get(BASELINE, {})),
    }


def time_start(
    start: Callable[[], AbstractContextManager[Editor]], holes: Iterable[Task]
) -> Figures:
    """The median seconds from starting a server to its first answer. One start warms the disk."""
    times_s = []
    for hole in holes:
        started_s = time.perf_counter()
        with start() as editor:
            times_s.append(load_model(editor, hole) - started_s)
    return {"p50_s": median(times_s[1:])}


def load_model(editor: Editor, hole: Task) -> float:
    """Asks once, and waits for the model. Returns `perf_counter`'s time of the answer."""
    buffer = editor.open(hole.path, hole.language, hole.prompt, hole.suffix)
    reply = editor.wait(buffer.request(Trigger.INVOKED))
    editor.check_health()
    buffer.close()
    return reply.received_s


def paired_ratios(
    ours: Mapping[str, Sequence[Sample]], theirs: Mapping[str, Sequence[Sample]]
) -> dict[str, float]:
    """Of the median times, without the holes where either answer is empty, and so quick."""
    ratios = {}
    for situation in filter(theirs.get, SITUATIONS):
        pairs = zip(ours[situation], theirs[situation], strict=True)
        if both := [pair for pair in pairs if all(sample.text.strip() for sample in pair)]:
            ours_ms, theirs_ms = (latency_of(side)["p50_ms"] for side in zip(*both, strict=True))
            ratios[situation] = ours_ms / theirs_ms
    return ratios


@contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-ISc", SPINNER], stdin=subprocess.PIPE):
        yield


def _steps_through(hole: Task) -> Iterator[tuple[str, str, str]]:
    """A situation, its prefix, and what is then typed. The text only grows, so caches serve."""
    rest = hole.canonical_solution.partition("\n")[0]
    yield COLD, hole.prompt, ""
    yield WARM, hole.prompt, rest[0]
    # Each side sees the finished line before Enter, as it would while the user types.
    yield UNTIMED, hole.prompt + rest[0], rest[1:]
    yield NEXT_LINE, hole.prompt + rest, keys_of(hole)[len(rest)]


def _time_midspan(editor: Editor, trigger: Trigger, hole: Task) -> Timed:
    for situation, prefix, typed in _steps_through(hole):
        # Opening anew empties the server's memory of answers, and leaves the engine's cache.
        buffer = editor.open(hole.path, hole.language, prefix, hole.suffix)
        if typed:
            editor.wait_until_idle()
        elapsed_ms, text = editor.time_key(buffer, typed, trigger)
        editor.check_health()
        # An invoked request must reach the model. An automatic one may be settled without it.
        has_cost = trigger is Trigger.INVOKED or editor.explain()["source"] == "model"
        yield situation, Sample(elapsed_ms, text, editor.last_cost() if has_cost else Cost())
        if situation == WARM:
            for key in text.rstrip()[:-1][:KEYS_FROM_MEMORY]:
                yield MEMORY, Sample(*editor.time_key(buffer, key, Trigger.AUTOMATIC))
        buffer.close()


def _time_baseline(baseline: LlamaServer, hole: Task) -> Timed:
    for situation, prefix, typed in _steps_through(shortened(hole)):
        yield situation, timed(partial(baseline.continue_line, prefix + typed, situation != COLD))
