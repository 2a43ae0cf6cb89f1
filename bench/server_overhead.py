"""What the language server adds to a keystroke, around a completer that answers at once."""

import os
import sys
import tempfile

from midspan.bench.editor import Buffer, start_editor
from midspan.bench.tasks import Task
from midspan.bench.timing import MIDSPAN, Sample, Timed, collect, latency_of
from midspan.core.completion import Trigger
from midspan.core.errors import MidspanError
from midspan.core.estimates import Figures

SUGGESTION = "merge(totals, rows, scale=factor) or fallback(totals, rows, attempts=3)"
SERVER_PROGRAM = f"""
from midspan.lsp.stdio import claim_standard_streams
streams = claim_standard_streams()
from midspan.core.completion import Completion
from midspan.lsp.server import serve

class Instant:
    def complete(self, request, cancel=None):
        return Completion({SUGGESTION!r}, confidence=1.0)

serve(streams, lambda settings, progress: Instant())
"""
KEYS = {"model": ("#", SUGGESTION), "memory": ("m", SUGGESTION[1:])}
"""By source, with their answers: one key leaves the suggestion, and one follows the next."""
SMALL, LARGE, LONG_LINE = "5,000 lines", "50,000 lines", "one line of 2 MB"
WARM_UP_KEYS = 50


def measure(keys: int, soak_keys: int) -> Figures:
    command, buffers = [sys.executable, "-P", "-c", SERVER_PROGRAM], {}
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("MIDSPAN_")}
    settings = {"prefetch": False}  # So each "model" answer is really asked for when it is timed.
    with (
        tempfile.TemporaryDirectory() as empty,
        start_editor(command, settings, inherited | {"XDG_CONFIG_HOME": empty}) as editor,
    ):
        texts = {SMALL: _code(5000), LARGE: _code(50_000), LONG_LINE: "[1, é], " * 250_000}
        for name, text in texts.items():
            halves = text[: len(text) // 2], text[len(text) // 2 :]
            buffers[name] = Buffer(editor, Task(name, *halves, "", path=f"{len(text)}.py"))
            buffers[name].time_key("", Trigger.INVOKED)

        def time_each_case(_round: int) -> Timed:
            editor.wait(call := editor.send("midspan/noSuchMethod", {}))
            yield "baseline: a request that is refused", Sample(call.elapsed_ms)
            for name, buffer in buffers.items():
                yield from ((f"{source}, {name}", _time_key(buffer, source)) for source in KEYS)

        def memory_mb_after(keys: int) -> float:
            for source in [*KEYS] * (keys // 2):
                _time_key(buffers[SMALL], source)
            return editor.server_memory_mb()

        sides = collect({MIDSPAN: time_each_case}, range(WARM_UP_KEYS + keys), WARM_UP_KEYS)
        return {
            "timings": {name: latency_of(some) for name, some in sides[MIDSPAN].items()},
            "soak_keys": soak_keys,
            "rss_before_mb": memory_mb_after(soak_keys // 10),  # These fill its bounded caches.
            "rss_after_mb": memory_mb_after(soak_keys),
        }


def _time_key(buffer: Buffer, source: str) -> Sample:
    key, expected = KEYS[source]
    if (sample := buffer.time_key(key, source=source)).text != expected:
        raise MidspanError(f"the server did not give the expected answer from {source}")
    return sample


def _code(lines: int) -> str:
    return "".join(f"    total_{n:05} = scale(rows[{n:05}], 'é')\n" for n in range(lines))
