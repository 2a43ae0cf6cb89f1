"""One file's patch, read as edits that each rewrite a single line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from midspan.core.edits.words import words_in

LINES_ABOVE = 3
MAX_PAIRED_LINES = 6
MAX_NEW_LINES = 3

HUNK_HEADER = re.compile(r"^@@.*\n", re.MULTILINE)
KEPT_LINE_OR_CHANGE = re.compile(
    r"^ (?P<kept>.*)\n|^(?=[-+])(?P<old>(?:-.*\n)*)(?P<new>(?:\+.*\n)*)", re.MULTILINE
)
NO_FINAL_NEWLINE = re.compile(r"^\\.*\n", re.MULTILINE)


@dataclass(frozen=True)
class LineEdit:
    above: list[str]
    """The lines above, with the earlier edits made."""
    old: str
    new: list[str]
    """Empty for a deletion. An insertion rewrites the line before it, so it starts with `old`."""
    follows: bool = False
    """Whether it can be predicted from the earlier edits of its run."""


@dataclass(frozen=True)
class StayedLine:
    above: list[str]
    old: str


@dataclass
class FileChanges:
    edits: list[LineEdit] = field(default_factory=list)
    stayed: list[StayedLine] = field(default_factory=list)
    tangled: int = 0
    """How many changes could not be split into rewrites of single lines."""


def read_patch(patch: str) -> FileChanges:
    changes = FileChanges()
    for hunk in HUNK_HEADER.split(NO_FINAL_NEWLINE.sub("", patch))[1:]:
        read_hunk(hunk, changes)
    return changes


def read_hunk(hunk: str, changes: FileChanges) -> None:
    above: list[str] = []
    for part in KEPT_LINE_OR_CHANGE.finditer(hunk):
        if part["kept"] is not None:
            changes.stayed.append(StayedLine(above[-LINES_ABOVE:], part["kept"].rstrip()))
            above.append(part["kept"].rstrip())
            continue
        old, new = unmarked_lines(part["old"]), unmarked_lines(part["new"])
        if not old and above and above[-1]:
            changes.stayed.pop()
            old = [above.pop()]
            new = old + new
        rewrites = list(paired(old, new))
        if not rewrites:
            changes.tangled += 1
            above += new
        for old_line, new_lines in rewrites:
            if old_line and words_in([old_line]) != words_in(new_lines):
                changes.edits.append(LineEdit(above[-LINES_ABOVE:], old_line, new_lines))
            above += new_lines


def unmarked_lines(marked: str) -> list[str]:
    return [line[1:].rstrip() for line in marked.split("\n")[:-1]]


def paired(old: Sequence[str], new: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each old line with what replaced it. Nothing, where that cannot be told."""
    if len(old) == len(new) <= MAX_PAIRED_LINES:
        yield from ((before, [after]) for before, after in zip(old, new, strict=True))
    elif len(old) == 1 and len(new) <= MAX_NEW_LINES:
        yield old[0], new
