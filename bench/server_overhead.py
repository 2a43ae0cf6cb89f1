"""`midspan bench server`: what the language server adds to a keystroke, apart from the model.

The real server runs in a child process around a completer that answers at once, so the time from
sending an edit to reading the answer is all the server's and the pipes'.
"""

import json
import os
import platform
import statistics
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event

import click
import psutil

from midspan.bench.lsp_client import Json, LspClient
from midspan.core.completion import Completion, Request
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


class InstantCompleter:
    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        return Completion(SUGGESTION, confidence=1.0)


@dataclass(frozen=True)
class Timing:
    p50_ms: float
    p95_ms: float


@dataclass(frozen=True)
class Overhead:
    timings: dict[str, Timing]
    soak_keys: int
    rss_before_mb: float
    rss_after_mb: float


class Typist:
    """Types in the middle of one document, and asks for a suggestion after each key."""

    def __init__(self, client: LspClient, path: Path, text: str) -> None:
        self._client, self._uri = client, path.as_uri()
        above = text[: len(text) // 2]
        self._line, self._column = above.count("\n"), len(above.rpartition("\n")[2])
        self._typed_through = 0
        document = {"uri": self._uri, "languageId": "python", "version": 0, "text": text}
        client.notify("textDocument/didOpen", {"textDocument": document})
        self._ask(trigger_kind=1)

    def press(self, source: str) -> float:
        """Milliseconds for a key whose answer must come from `source`: "memory" or "model"."""
        if source == "memory" and self._typed_through == len(SUGGESTION) - 1:
            self.press("model")
        key = SUGGESTION[self._typed_through] if source == "memory" else "#"
        self._typed_through = self._typed_through + 1 if source == "memory" else 0
        cursor = self._cursor()
        change = {"range": {"start": cursor, "end": cursor}, "text": key}
        self._column += 1
        document = {"uri": self._uri, "version": self._column}

        started_s = time.perf_counter()
        self._client.notify(
            "textDocument/didChange", {"textDocument": document, "contentChanges": [change]}
        )
        texts, received_s = self._ask(trigger_kind=2)

        came_from = self._client.call("midspan/explain", {})["source"]
        if texts != [SUGGESTION[self._typed_through :]] or came_from != source:
            raise MidspanError(f"the server did not give the expected answer from {source}")
        return 1000 * (received_s - started_s)

    def _cursor(self) -> Json:
        return {"line": self._line, "character": self._column}

    def _ask(self, trigger_kind: int) -> tuple[list[str], float]:
        place = {"textDocument": {"uri": self._uri}, "position": self._cursor()}
        params = {**place, "context": {"triggerKind": trigger_kind}}
        reply = self._client.wait(self._client.send("textDocument/inlineCompletion", params))
        items = reply.result["items"] if reply.result else []
        return [item["insertText"] for item in items], reply.received_s


def measure(keys: int, soak_keys: int) -> Overhead:
    with tempfile.TemporaryDirectory() as folder, _start_server(Path(folder)) as client:
        # No prefetch, so that each "model" answer is really asked for when it is timed.
        settings = {"prefetch": False, "battery_saver": False}
        client.initialize(settings, {"experimental": {"midspanStatus": True}})
        texts = {SMALL: _code(5000), LARGE: _code(50_000), LONG_LINE: "[1, é], " * 250_000}
        typists = {
            name: Typist(client, Path(folder, f"{index}.py"), text)
            for index, (name, text) in enumerate(texts.items())
        }
        timings = _time_keys(client, typists, keys)
        server = psutil.Process(client.process.pid)
        # The first tenth fills the server's bounded caches.
        _soak(client, typists[SMALL], soak_keys // 10)
        before_mb = server.memory_info().rss / 2**20
        _soak(client, typists[SMALL], soak_keys)
        return Overhead(timings, soak_keys, before_mb, server.memory_info().rss / 2**20)


def _start_server(home: Path) -> LspClient:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("MIDSPAN_")}
    folders = {"XDG_CONFIG_HOME": str(home), "XDG_STATE_HOME": str(home)}
    return LspClient([sys.executable, "-P", "-c", SERVER_PROGRAM], inherited | folders)


def _code(lines: int) -> str:
    return "".join(f"    total_{n:05} = scale(rows[{n:05}], 'é')\n" for n in range(lines))


def _time_keys(client: LspClient, typists: dict[str, Typist], keys: int) -> dict[str, Timing]:
    """The cases take turns, so that a noisy moment weighs on all of them alike."""
    samples: dict[str, list[float]] = {}
    for _ in range(WARM_UP_KEYS + keys):
        pending = client.send("midspan/noSuchMethod", {})
        round_trip_ms = 1000 * (client.wait(pending).received_s - pending.sent_s)
        samples.setdefault("baseline: a request that is refused", []).append(round_trip_ms)
        for name, typist in typists.items():
            for source in ("model", "memory"):
                samples.setdefault(f"{source}, {name}", []).append(typist.press(source))
    cuts = {
        name: statistics.quantiles(times[WARM_UP_KEYS:], n=20, method="inclusive")
        for name, times in samples.items()
    }
    return {name: Timing(p50_ms=cut[9], p95_ms=cut[18]) for name, cut in cuts.items()}


def _soak(client: LspClient, typist: Typist, keys: int) -> None:
    for key in range(keys):
        typist.press("memory" if key % 2 else "model")
        client.notifications.clear()


def describe(overhead: Overhead) -> str:
    timings = overhead.timings
    rows = [f"{name:38}{each.p50_ms:8.2f}{each.p95_ms:8.2f}" for name, each in timings.items()]
    ratio = timings[f"model, {LARGE}"].p50_ms / timings[f"model, {SMALL}"].p50_ms
    return "\n".join(
        [
            f"From an edit to its answer, with an instant model ({platform.machine()}, "
            f"{os.cpu_count()} cores)",
            f"{'Answered from':38}{'p50 ms':>8}{'p95 ms':>8}",
            *rows,
            f"{LARGE} take {ratio:.2f} times as long as {SMALL}.",
            f"Memory: {overhead.rss_before_mb:.1f} MB, then {overhead.rss_after_mb:.1f} MB after "
            f"{overhead.soak_keys:,} edits and as many requests.",
        ]
    )


@click.command("server")
@click.option("--keys", default=500, type=click.IntRange(2), help="Timed keys for each case.")
@click.option("--soak", default=20_000, type=click.IntRange(0), help="Keys for the memory check.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(keys: int, soak: int, as_json: bool) -> None:
    """Time the language server's own share of an answer, and watch its memory."""
    click.echo(f"Typing {keys:,} keys for each case, then {soak:,} more...", err=True)
    overhead = measure(keys, soak)
    click.echo(json.dumps(asdict(overhead), indent=2) if as_json else describe(overhead))
