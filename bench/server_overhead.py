"""What the language server adds to a keystroke, around a completer that answers at once."""

import os
import sys
import tempfile
from threading import Event

from midspan.bench.editor import Editor, start_editor
from midspan.bench.estimates import Figures
from midspan.bench.timing import Sample, Timed, collect, latency_of
from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import MidspanError

SUGGESTION = "merge(totals, rows, scale=factor) or fallback(totals, rows, attempts=3)"
SERVER_PROGRAM = """
from midspan.lsp.stdio import claim_standard_streams
streams = claim_standard_streams()
from midspan.bench.server_overhead import InstantCompleter
from midspan.lsp.server import serve
serve(streams, lambda settings, progress: InstantCompleter())
"""
SMALL, LARGE, LONG_LINE = "5,000 lines", "50,000 lines", "one line of 2 MB"
WARM_UP_KEYS = 50
MB_PER_MIB = 2**20 / 1e6


class InstantCompleter:
    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        return Completion(SUGGESTION, confidence=1.0)


class Typist:
    """Types in the middle of one document."""

    def __init__(self, editor: Editor, name: str, text: str) -> None:
        self._editor, self._name, middle = editor, name, len(text) // 2
        self._buffer = editor.open(f"{len(text)}.py", "python", text[:middle], text[middle:])
        editor.wait(self._buffer.request(Trigger.INVOKED))

    def type_two_keys(self, _round: int) -> Timed:
        """One that leaves the suggestion and so reaches the model, and one that follows it."""
        for source, key, rest in ("model", "#", SUGGESTION), ("memory", "m", SUGGESTION[1:]):
            sample = Sample(*self._editor.time_key(self._buffer, key, Trigger.AUTOMATIC))
            if (sample.text, self._editor.explain()["source"]) != (rest, source):
                raise MidspanError(f"the server did not give the expected answer from {source}")
            yield f"{source}, {self._name}", sample
        self._editor.client.notifications.clear()


def measure(keys: int, soak_keys: int) -> Figures:
    command = [sys.executable, "-P", "-c", SERVER_PROGRAM]
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("MIDSPAN_")}
    with (
        tempfile.TemporaryDirectory() as empty,
        # No prefetch, so that each "model" answer is really asked for when it is timed.
        start_editor(
            command, {"prefetch": False}, inherited | {"XDG_CONFIG_HOME": empty}
        ) as editor,
    ):

        def round_trip(_round: int) -> Timed:
            pending = editor.client.send("midspan/noSuchMethod", {})
            elapsed_ms = editor.wait(pending).ms_since(pending.sent_s)
            yield "baseline: a request that is refused", Sample(elapsed_ms)

        def memory_mib_after(keys: int) -> float:
            collect({SMALL: typists[SMALL]}, range(keys // 2))
            return editor.server_memory_mb() / MB_PER_MIB

        texts = {SMALL: _code(5000), LARGE: _code(50_000), LONG_LINE: "[1, é], " * 250_000}
        typists = {name: Typist(editor, name, text).type_two_keys for name, text in texts.items()}
        sides = collect({"": round_trip, **typists}, range(WARM_UP_KEYS + keys), WARM_UP_KEYS)
        return {
            "timings": {name: latency_of(side[name]) for side in sides.values() for name in side},
            "soak_keys": soak_keys,
            "rss_before_mb": memory_mib_after(soak_keys // 10),  # These fill its bounded caches.
            "rss_after_mb": memory_mib_after(soak_keys),
        }


def _code(lines: int) -> str:
    return "".join(f"    total_{n:05} = scale(rows[{n:05}], 'é')\n" for n in range(lines))
