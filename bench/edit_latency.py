"""Times next edits beside completions, through the server.

The file is real code from Python's own library. Each trial types in it, and then edits it twice:
a rename, which the rules settle, and a change that leaves the model to weigh the other lines.
"""

import re
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from midspan.bench.editor import Buffer, Editor, suggestion_in
from midspan.bench.estimates import Figures
from midspan.bench.timing import Sample, Timed, collect, latency_of
from midspan.core.completion import Trigger

FILE_LINES = (2_000, 20_000)
NEXT_EDIT = "copilotInlineEdit"
KEYS = 4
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

    def side(editor: Editor, name: str) -> Callable[[tuple[int, re.Match[str]]], Timed]:
        buffer = editor.open(f"{size}.py", "python", "", "\n".join(lines))

        def type_and_edit(place: tuple[int, re.Match[str]]) -> Timed:
            at, match = place
            buffer.line, buffer.column = at, match.end() - 8
            for sample in _retype(editor, buffer, lines[at][buffer.column :]):
                yield f"completion, next edits {name}", sample
            if editor is on:
                start, stop = match.span(1)
                yield "rename", _edit_and_undo(editor, buffer, stop, "_now", start)
                yield "add `self.`", _edit_and_undo(editor, buffer, start, "self.", start)

        return type_and_edit

    places = Random(seed).sample(list(_assignments(lines)), trials)
    sides = collect({"on": side(on, "on"), "off": side(off, "off")}, places, warm_up_rounds=0)
    return {name: latency_of(some) for side in sides.values() for name, some in side.items()}


def _assignments(lines: list[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """Those to a name that the lines below use."""
    for at, line in enumerate(lines):
        match = ASSIGNMENT.match(line)
        if match and re.search(rf"\b{match[1]}\b", "".join(lines[at + 1 : at + 9])):
            yield at, match


def _retype(editor: Editor, buffer: Buffer, rest_of_line: str) -> Iterator[Sample]:
    """Until the model has answered `KEYS` keys. Those that memory answers do not count."""
    buffer.type("", over_columns=len(rest_of_line))
    editor.wait(buffer.request(Trigger.INVOKED))
    editor.check_health()
    typed = timed = 0
    while typed < len(rest_of_line) and timed < KEYS:
        time.sleep(KEY_GAP_S)
        pressed_s = time.perf_counter()
        buffer.type(rest_of_line[typed])
        pending = buffer.request(Trigger.AUTOMATIC)
        buffer.request(Trigger.AUTOMATIC, NEXT_EDIT)
        reply, typed = editor.wait(pending), typed + 1
        if editor.explain()["source"] == "model":
            timed += 1
            yield Sample(reply.ms_since(pressed_s), suggestion_in(reply), editor.last_cost())
    buffer.type(rest_of_line[typed:])


def _edit_and_undo(editor: Editor, buffer: Buffer, column: int, text: str, asked_at: int) -> Sample:
    time.sleep(SETTLE_S)
    pressed_s, buffer.column = time.perf_counter(), column
    buffer.type(text)
    buffer.column = asked_at
    reply = editor.wait(buffer.request(Trigger.AUTOMATIC, NEXT_EDIT))
    buffer.column = column
    buffer.type("", over_columns=len(text))
    return Sample(reply.ms_since(pressed_s), "an offer" if reply.result["edits"] else "")
