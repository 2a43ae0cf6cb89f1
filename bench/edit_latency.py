"""Times next edits beside completions, through the server.

The file is real code from Python's own library. Each trial types in it, and then edits it twice:
a rename, which the rules settle, and a change that leaves the model to weigh the other lines.
"""

import re
import sysconfig
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random

from midspan.bench.editor import Buffer, Editor
from midspan.bench.tasks import Task
from midspan.bench.timing import Sample, Timed, collect, latency_of
from midspan.core.completion import Trigger
from midspan.core.estimates import Figures

FILE_LINES = (2_000, 20_000)
NEXT_EDIT = "copilotInlineEdit"
KEYS = 8
KEY_GAP_S = 0.15
SETTLE_S = 0.5
ASSIGNMENT = re.compile(r" {4,}([a-z_]{4,}) = \S{8}")


def library_lines(count: int) -> list[str]:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return "\n".join(file.read_text("utf-8") for file in files[:80]).split("\n")[:count]


def measure(on: Editor, off: Editor, size: int, trials: int, seed: int = 0) -> Figures:
    """From a change to its answer. A next edit counts as answered if there was an offer.

    Next edits are on in one server and off in another, since a cache would answer a second typing.
    """
    lines = library_lines(size)

    def type_and_edit(editor: Editor, buffer: Buffer, place: tuple[int, re.Match[str]]) -> Timed:
        at, match = place
        buffer.line, buffer.column = at, match.end() - 8
        for sample in _retype(editor, buffer, lines[at][buffer.column :]):
            yield f"completion, next edits {'on' if editor is on else 'off'}", sample
        if editor is on:
            start, stop = match.span(1)
            yield "rename", _edit_and_undo(editor, buffer, stop, "_now", start)
            yield "add `self.`", _edit_and_undo(editor, buffer, start, "self.", start)

    file = Task("library", "", "\n".join(lines), "", path=f"{size}.py")
    sides = {
        name: partial(type_and_edit, editor, Buffer(editor, file))
        for name, editor in (("on", on), ("off", off))
    }
    found = collect(sides, Random(seed).sample(list(_assignments(lines)), trials))
    return {name: latency_of(some) for name, some in (found["on"] | found["off"]).items()}


def _assignments(lines: list[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """The lines that assign to a name which the next eight lines use."""
    for at, line in enumerate(lines):
        match = ASSIGNMENT.match(line)
        if match and re.search(rf"\b{match[1]}\b", "".join(lines[at + 1 : at + 9])):
            yield at, match


def _retype(editor: Editor, buffer: Buffer, rest_of_line: str) -> Iterator[Sample]:
    """Types a line's end again, and times those first keys that the model has to answer."""
    buffer.type("", over_columns=len(rest_of_line))
    buffer.time_key("", Trigger.INVOKED)
    for key in rest_of_line[:KEYS]:
        time.sleep(KEY_GAP_S)
        buffer.type(key)
        call = buffer.request()
        buffer.request(method=NEXT_EDIT)
        if (sample := editor.sample(call)).source == "model":
            yield sample
    buffer.type(rest_of_line[KEYS:])


def _edit_and_undo(editor: Editor, buffer: Buffer, column: int, text: str, asked_at: int) -> Sample:
    time.sleep(SETTLE_S)
    buffer.column = column
    buffer.type(text)
    buffer.column = asked_at
    reply = editor.wait(call := buffer.request(method=NEXT_EDIT))
    buffer.column = column
    buffer.type("", over_columns=len(text))
    return Sample(call.elapsed_ms, "an offer" if reply["result"]["edits"] else "")
