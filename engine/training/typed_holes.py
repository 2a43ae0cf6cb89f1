"""Requests as an editor would make them while a file is typed, each with its true line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

from midspan.core.completion import Request, Trigger
from midspan.core.project.at_once import index_now, with_hints
from midspan.core.project.indexer import Limits
from midspan.core.project.search import Search
from midspan.core.schema import Settings
from midspan.engine.text.matches import WORD
from midspan.engine.training.documents import Document, Lottery
from midspan.engine.training.holes import CLOSER, closers, cut_hole, indent_of, lines_of, suffix_of

NEIGHBOURING_LINES = 20
"""Their holes share the time that it takes to read the text above them."""
ALONE_SHARE, HINTED_SHARE = 0.2, 0.7
"""Of files, some are cut down to one definition, as a new file is, and some have a project."""
TOP_SHARE = 0.15
NEW_CODE_SHARE, AUTO_CLOSED_SHARE, WHOLE_SUFFIX_SHARE = 0.3, 0.4, 0.7
"""The first is a share of files. The others are shares within new code and existing code."""
MAX_LINE_CHARS = 140
IMPORT = re.compile(r"\s*(?:from \S+ import|import|use) ")
LONG_NAME = re.compile(r"\b[^\W\d]\w{7,}")
MEMBER_OR_KEYWORD = re.compile(r"(?:(?<=\w\.|\)\.)|(?<=::))[^\W\d]\w{2,}|\b\w{3,}(?==[^=])")
WORD_START = re.compile(r"(?<=[ .(])\w")


class TypedHoles:
    """A repository is copied to a temporary folder, and indexed, when its hints are needed."""

    def __init__(self, project_files: Sequence[Document], language_weights: Mapping[str, float]):
        self._files, self._language_weights = project_files, language_weights
        self._folder = TemporaryDirectory()
        self._searches: dict[str, tuple[Path, Search]] = {}

    def close(self) -> None:
        self._folder.cleanup()

    def runs(
        self, files: Sequence[Document], seeds: range
    ) -> Iterator[Iterator[tuple[Request, str]]]:
        """For each seed, the holes of a few neighbouring lines in one of `files`."""
        lottery = Lottery(files, self._language_weights)
        for random in map(Random, seeds):
            yield self._holes_in(files[lottery.draw(random)], random)

    def _holes_in(self, file: Document, random: Random) -> Iterator[tuple[Request, str]]:
        lines, path, draw = lines_of(file.text), file.path, random.random()
        has_hints = draw > 1 - HINTED_SHARE
        middle = 0 if has_hints and random.random() < TOP_SHARE else random.randint(0, len(lines))
        if draw < ALONE_SHARE:
            kept = definition_around(lines, middle)
            lines, middle = lines[kept.start : kept.stop], middle - kept.start
            path = random.choice([path, ""])
        places = sorted(range(1, len(lines)), key=lambda index: abs(index - middle))
        is_new = random.random() < NEW_CODE_SHARE
        for index in sorted(places[:NEIGHBOURING_LINES]):
            above, line = "".join(lines[:index]).lstrip("\n"), lines[index]
            cursors = cursors_in(line, random) + name_cursors(line, file.text, random) * has_hints
            holes = new_code_holes if is_new else holes_within_code
            for typed, rest, suffix in holes(lines, index, cursors, random):
                texts = above + typed, suffix, file.language
                request = Request(*texts, Trigger.AUTOMATIC, eagerness=1, max_lines=1, path=path)
                if has_hints:
                    root, search = self._search_in(file.repo)
                    request = with_hints(search, root / path, request, False)
                yield request, rest

    def _search_in(self, repo: str) -> tuple[Path, Search]:
        if repo not in self._searches:
            root = Path(self._folder.name, str(len(self._searches))).resolve()
            for file in self._files:
                if file.repo == repo and (path := root / file.path).resolve().is_relative_to(root):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(file.text, encoding="utf-8")
            self._searches[repo] = root, index_now(root, Settings(), Limits())
        return self._searches[repo]


class TypedHole(NamedTuple):
    typed: str
    """From the end of the last line that is not blank."""
    rest: str
    suffix: str


def new_code_holes(
    lines: Sequence[str], index: int, cursors: list[int], random: Random
) -> Iterator[TypedHole]:
    """Nothing stands below but the closers that an editor may have added.

    Blank lines and closers are typed too. A scorer that never saw them would be too sure of code.
    """
    line = lines[index]
    is_closed = random.random() < AUTO_CLOSED_SHARE and not CLOSER.match(line)
    suffix = "".join(closers(lines[index:])) * is_closed + random.choice(("", "\n"))
    if line.startswith("\n\n"):
        indent = random.choice((0, indent_of(lines[index - 1])))
        yield TypedHole("\n" + " " * indent, line[1:], suffix)
    if len(line) <= MAX_LINE_CHARS:
        yield from (TypedHole(line[:cursor], line[cursor:], suffix) for cursor in cursors)


def holes_within_code(
    lines: Sequence[str], index: int, cursors: list[int], random: Random
) -> Iterator[TypedHole]:
    """The suffix may lack further lines, or start on the cursor's line."""
    line = lines[index]
    if len(line) > MAX_LINE_CHARS or not WORD.search(line):
        return
    for cursor in cursors:
        hole = cut_hole(lines, index, random)
        if not hole.lines or random.random() < WHOLE_SUFFIX_SHARE:
            yield TypedHole(line[:cursor], line[cursor:], "".join([*lines[index + 1 :], "\n"]))
        else:
            typed, suffix = hole.head or line[:cursor], hole.tail + suffix_of(lines, hole, random)
            yield TypedHole(typed, line.removeprefix(typed), suffix)


def definition_around(lines: Sequence[str], index: int) -> range:
    starts = [i for i, line in enumerate(lines) if line[:2] == "\n\n" and not indent_of(line)]
    first = max((start for start in starts if start <= index), default=0)
    return range(first, min((start for start in starts if start > index), default=len(lines)))


def cursors_in(line: str, random: Random) -> list[int]:
    """One before the line's code, with or without its indentation, and one within the code."""
    start = len(line) - len(line.lstrip())
    word_starts = [found.start() for found in WORD_START.finditer(line, start + 1)]
    within = random.randint(start + 1, len(line))
    if word_starts and random.random() < 0.25:
        within = random.choice(word_starts)
    return [random.choice([start - indent_of(line), start]), within]


def name_cursors(line: str, text: str, random: Random) -> list[int]:
    """Early in a name that only the project can supply. Such places are rare, and matter most."""
    if IMPORT.match(line) and (starts := [found.start() for found in WORD_START.finditer(line)]):
        return [starts[-1] + random.choice((0, 0, 1, 2))]
    names = [found for found in LONG_NAME.finditer(line) if text.count(found[0]) == 1]
    if not names and (members := [*MEMBER_OR_KEYWORD.finditer(line)]):
        return [random.choice(members).start() + random.choice((0, 1, 2, 2))]
    return [name.start() + random.randint(2, 4) for name in names[:1]]
