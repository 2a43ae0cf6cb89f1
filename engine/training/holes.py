"""Holes of the kinds that editors make, and the suffixes that they send with them.

A *line* here is never blank: it starts with its line break, and with any blank lines above it.
"""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from midspan.engine.text.lexing import balance
from midspan.engine.text.surroundings import plain

MAX_LINE_CHARS = 400
MAX_HOLE_LINES = 40
OPENER = re.compile(r"""[(\[{"'](?=.)""")
CLOSER = re.compile(r"\s*([)\]}]|end\b|</)")

KIND_WEIGHTS = (
    ("one line", 42),
    ("auto-closed", 15),
    ("before text", 5),
    ("a few lines", 15),
    ("many lines", 3),
    ("rest of the block", 12),
    ("rest of the file", 6),
    ("empty", 2),
)
WHOLE_BODY_SHARE = 0.25
"""This share of the holes after a header or docstring take the whole body, whatever their kind."""
ENDS_EARLY_SHARE = 0.25
RESPACED_SHARE = 0.08
"""People leave themselves room, so this share of suffixes get a random number of line breaks."""


class Hole(NamedTuple):
    lines: range
    head: str = ""
    """What is typed of the first line. It is set only together with `tail`."""
    tail: str = ""
    """What stands after the cursor on its line."""
    ends_file: bool = False


def lines_of(text: str) -> list[str]:
    return [line[:MAX_LINE_CHARS] for line in re.findall(r"\n+[^\n]+", plain(f"\n{text}\n"))]


def indent_of(line: str) -> int:
    return len(line.lstrip("\n")) - len(line.lstrip())


def cut_hole(lines: Sequence[str], start: int, random: Random) -> Hole:
    line, one_line = lines[start], range(start, start + 1)
    [kind] = random.choices(*zip(*KIND_WEIGHTS, strict=True))
    above = lines[start - 1] if start else line
    starts_body = indent_of(above) < indent_of(line) or above.endswith('"""')
    if starts_body and random.random() < WHOLE_BODY_SHARE:
        kind = "rest of the block"
    match kind:
        case "auto-closed" if openers := [found.end() for found in OPENER.finditer(line)]:
            head = line[: random.choice(openers)]
            if not balance(line).awaited and (tail := balance(head).awaited):
                return Hole(one_line, head, tail)
        case "before text" if line.strip():
            cursor = random.randrange(len(line) - len(line.lstrip()), len(line))
            return Hole(one_line, line[:cursor], line[random.randrange(cursor, len(line)) :])
        case "a few lines" | "many lines":
            count = random.randint(2, 4) if kind == "a few lines" else random.randint(5, 16)
            return Hole(range(start, min(len(lines), start + count)))
        case "rest of the block":
            return Hole(range(start, block_stop(lines, start)))
        case "rest of the file":
            stop = definition_stop(lines, start + 1, indent_of(line))
            return Hole(range(start, stop), ends_file=True)
        case "empty":
            return Hole(range(start, start))
    return Hole(one_line)


def suffix_of(lines: Sequence[str], hole: Hole, random: Random) -> str:
    """Files that are being written often end with the definition that the cursor is in."""
    start, file_end = hole.lines.stop, random.choice(("\n", "\n", ""))
    if hole.ends_file:
        return file_end
    below = lines[start : start + MAX_HOLE_LINES]
    if random.random() < ENDS_EARLY_SHARE:
        stop = definition_stop(lines, start, indent_of(lines[hole.lines.start]))
        below = [*lines[start:stop], *closers(lines[stop:])]
    suffix = "".join(below)
    if suffix and random.random() < RESPACED_SHARE:
        suffix = "\n" * random.randint(1, 3) + suffix.lstrip("\n")
    return suffix + file_end


def block_stop(lines: Sequence[str], start: int) -> int:
    """At the outermost level, where a block would be the whole file, a definition stands for it."""
    if not (indent := indent_of(lines[start])):
        return definition_stop(lines, start + 1, indent)
    limit = min(len(lines), start + MAX_HOLE_LINES)
    return next((i for i in range(start, limit) if indent_of(lines[i]) < indent), limit)


def definition_stop(lines: Sequence[str], start: int, indent: int) -> int:
    """The first line after a blank one that is outside the block at `indent`."""
    limit, outside = min(len(lines), start + MAX_HOLE_LINES), range(max(1, min(indent, 5)))
    gaps = (i for i in range(start, limit) if lines[i].startswith("\n\n"))
    return next((i for i in gaps if indent_of(lines[i]) in outside), limit)


def closers(lines: Sequence[str]) -> list[str]:
    """Those of `lines` that close the blocks that are open at the first."""
    found, indent = [], indent_of(lines[0]) if lines else 0
    for line in lines:
        if not indent:
            break
        if indent_of(line) < indent:
            indent = indent_of(line)
            found += ["\n" + line.lstrip("\n")] if CLOSER.match(line) else []
    return found
