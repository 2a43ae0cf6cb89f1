"""Typing two lines of real code into the language server, and timing its answers."""

import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path
from statistics import median

from midspan.bench.editor import Buffer, Editor, cpu_s, suggestion_in
from midspan.bench.llama_server import PREFIX_CHARS, LlamaServer
from midspan.bench.real_code import LINE_CHARS, sample_real_code
from midspan.bench.tasks import Task
from midspan.bench.timing import BASELINE, MIDSPAN, Sample, Samples, latency_of, p50_ratio, timed
from midspan.core.completion import Trigger
from midspan.core.errors import MidspanError
from midspan.core.estimates import Figures, shares
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import count_errors
from midspan.engine.text.trimming import EmptyBlock

MIN_LINES_APART = 100
"""Nearer holes would share context, and the later one would not be cold."""

SITUATIONS = "cold", "warm", "unforeseen", "next line", "memory"
COLD, WARM, UNFORESEEN, NEXT_LINE, MEMORY = SITUATIONS
UNTIMED = ""
KEYS_FROM_MEMORY = 5

KEYS_PER_S = 8
INSTANT_MS = 25
PAUSE_S = 1.0
"""Between moving to a hole and its first key."""

# It ends when its input closes, so it cannot outlive the benchmark.
SPINNER = """
import os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
while True: pass
"""


def choose_holes(folder: Path, count: int, seed: int = 0) -> list[Task]:
    """Real-code tasks that also lack the line below. Fewer than `count` if the folder is small."""
    holes: list[Task] = []
    taken: dict[str, list[int]] = defaultdict(list)
    for task in sample_real_code(folder, seed):
        line, below = task.prompt.count("\n"), task.suffix[1:].partition("\n")[0]
        is_near = any(abs(line - other) < MIN_LINES_APART for other in taken[task.path])
        if is_near or len(task.prompt) < PREFIX_CHARS or len(below.strip()) not in LINE_CHARS:
            continue
        two_lines = f"{task.canonical_solution}\n{below.rstrip()}"
        hole = replace(task, canonical_solution=two_lines, suffix=task.suffix[1 + len(below) :])
        after_enter = shortened(hole).after(len(two_lines) - len(below.strip()))
        if isinstance(gap_for(after_enter.request(), count_errors).scope, EmptyBlock):
            continue  # There midspan writes several lines and llama.cpp one, which do not compare.
        taken[task.path].append(line)
        holes.append(hole)
        if len(holes) == count:
            break
    if len(holes) < 2:
        raise MidspanError(f"{folder} has too little source code to measure on; name a larger one")
    return holes


def shortened(hole: Task) -> Task:
    """The hole without its folder and with a short prefix, so that all sides read alike."""
    return replace(hole, path=Path(hole.path).name, prompt=hole.prompt[-PREFIX_CHARS:])


def keys_of(hole: Task) -> list[str]:
    """A newline and the indentation that an editor would add are one key."""
    return re.findall(r"\n\s*|.", hole.canonical_solution)


def measure_latency(
    editor: Editor,
    baseline: LlamaServer | None,
    holes: Iterable[Task],
    trigger: Trigger = Trigger.INVOKED,
) -> Figures:
    """The first hole warms each side up. The server must not have seen any of the others."""
    ours: Samples = defaultdict(list)
    theirs: Samples = defaultdict(list)
    memory_mb = 0.0
    for number, hole in enumerate(holes):
        steps = _time_situations(editor, trigger, hole)
        editor.wait_until_idle()
        memory_mb = max(memory_mb, editor.server_memory_mb())
        for situation, typed, sample in steps:
            ours[situation].append(sample)
            if baseline and situation != MEMORY:
                prefix = shortened(hole).prompt + typed
                theirs[situation].append(timed(baseline.continue_line, prefix, situation != COLD))
        if number == 0:
            ours.clear()
            theirs.clear()
    return {
        "sides": {
            side: {name: latency_of(own[name]) for name in SITUATIONS if name in own}
            for side, own in ((MIDSPAN, ours), (BASELINE, theirs))
            if own
        },
        "loaded_memory_mb": memory_mb,
        "peak_memory_mb": editor.server_peak_memory_mb(),
        **ratios_to_baseline(ours, theirs),
    }


def _time_situations(editor: Editor, trigger: Trigger, hole: Task) -> list[tuple[str, str, Sample]]:
    """Each request's situation, what had been typed by then, and its sample."""
    steps = []

    def ask(situation: str, typed: str, key: str = "") -> str:
        # Opening anew empties the server's memory of answers, and leaves the engine's cache.
        buffer = Buffer(editor, hole.after(len(typed)))
        if key:
            editor.wait_until_idle()
        # An invoked request must reach the model. An automatic one may be settled without it.
        sample = buffer.time_key(key, trigger, "model" if trigger is Trigger.INVOKED else "")
        steps.append((situation, typed + key, sample))
        if situation == WARM:
            for foreseen in sample.text.rstrip()[:-1][:KEYS_FROM_MEMORY]:
                steps.append((MEMORY, "", buffer.time_key(foreseen)))
        buffer.close()
        return sample.text

    def type_on(typed: str, rest: str, shown: str) -> None:
        """Follows the suggestions along a line, and times the first key that they miss."""
        while (agreed := commonprefix([shown, rest])) != rest:  # noqa: RUF071
            if not agreed:
                ask(UNFORESEEN, typed, rest[0])
                return
            typed, rest = typed + agreed, rest.removeprefix(agreed)
            shown = ask(UNTIMED, typed)

    line, enter, next_line = re.split(r"(\n\s*)", hole.canonical_solution)
    ask(COLD, "")
    type_on(line[0], line[1:], ask(WARM, "", line[0]))
    ask(UNTIMED, line)  # Each side sees the finished line before Enter, as it would in use.
    type_on(line + enter, next_line, ask(NEXT_LINE, line, enter))
    return steps


def ratios_to_baseline(ours: Samples, theirs: Samples) -> Figures:
    """The second ratio leaves out the requests where either answer is empty, and so quick."""
    of_all, of_answered, counts = {}, {}, {}
    for name in filter(theirs.get, SITUATIONS):
        of_all[name] = p50_ratio(ours[name], theirs[name])
        pairs = zip(ours[name], theirs[name], strict=True)
        if both := [pair for pair in pairs if all(sample.text.strip() for sample in pair)]:
            of_answered[name], counts[name] = p50_ratio(*zip(*both, strict=True)), len(both)
    return {
        f"p50_ratios_to_{BASELINE}": of_all,
        "ratios_where_both_answered": of_answered,
        "samples_where_both_answered": counts,
    }


@contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-ISc", SPINNER], stdin=subprocess.PIPE):
        yield


def replay_typing(editor: Editor, holes: Iterable[Task], max_keys: int) -> Figures:
    """Types at a steady pace, without waiting for answers. The model must be loaded."""
    editor.wait_until_idle()
    keys: list[dict[str, bool]] = []
    started_s, cpu_before_s = time.perf_counter(), cpu_s(editor.server)
    for hole in holes:
        if keys_left := max_keys - len(keys):
            keys += _type_hole(editor, hole, keys_left)
    editor.explain()
    wall_s, used_s = time.perf_counter() - started_s, cpu_s(editor.server) - cpu_before_s
    return {"keys": len(keys), **shares(keys), "wall_s": wall_s, "cpu_s": used_s}


def _type_hole(editor: Editor, hole: Task, max_keys: int) -> Iterator[dict[str, bool]]:
    """For each key, whether it counts towards each of the report's shares."""
    buffer, keys, calls = Buffer(editor, hole), keys_of(hole), []
    editor.notify("midspan/cursorRested", buffer.cursor())
    time.sleep(PAUSE_S)
    for key in keys[:max_keys]:
        buffer.type(key)
        calls.append(call := buffer.request())
        time.sleep(max(call.began_s + 1 / KEYS_PER_S - time.perf_counter(), 0))
        if not call.reply.done():
            editor.notify("$/cancelRequest", {"id": call.id})
    for count, call in enumerate(calls, start=1):
        text = suggestion_in(editor.wait(call))
        answered = call.elapsed_ms <= 1000 / KEYS_PER_S
        in_time = answered and bool(text.strip())
        is_right = "".join(keys[count:]).startswith(text[:1] + text[1:].partition("\n")[0])
        yield {
            "instant": in_time and call.elapsed_ms <= INSTANT_MS,
            "answered_instantly": call.elapsed_ms <= INSTANT_MS,
            "answered": answered,
            "in_time": in_time,
            "in_time_and_right": in_time and is_right,
        }
    buffer.close()


def time_start(
    start: Callable[[], AbstractContextManager[Editor]], holes: Iterable[Task]
) -> Figures:
    """The median seconds from starting a server to its first answer. One start warms the disk."""
    times_s = []
    for hole in holes:
        started_s = time.perf_counter()
        with start() as editor:
            editor.load_model(hole)
            times_s.append(time.perf_counter() - started_s)
    return {"p50_s": median(times_s[1:])}
