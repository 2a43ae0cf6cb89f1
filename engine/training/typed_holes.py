"""Requests as an editor would make them while a file is typed, each with its true line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from midspan.core.completion import Request, Trigger
from midspan.core.project.at_once import index_now, with_hints
from midspan.core.project.indexer import Limits
from midspan.core.project.search import Search
from midspan.core.schema import Settings
from midspan.engine.training.documents import Document, Lottery
from midspan.engine.training.holes import cut_hole, indent_of, lines_of, suffix_of

NEIGHBOURING_LINES = 20
"""Their holes share the time that it takes to read the text above them."""
ALONE_SHARE, HINTED_SHARE = 0.2, 0.7
"""Of files, some are cut down to one definition, as a new file is, and some have a project."""
TOP_SHARE = 0.15
WHOLE_SUFFIX_SHARE = 0.6
"""The other holes may lack further lines, or have text after the cursor."""
TYPED_COMMENT_SHARE = 0.6
COMMENT = re.compile(r"\s*(#(\s|$)|//|/\*|\*|--|\"\"\"|>>>)")
IMPORT = re.compile(r"\s*(?:from \S+ import|import|use) ")
LONG_NAME = re.compile(r"\b[^\W\d]\w{7,}")
MEMBER_OR_KEYWORD = re.compile(r"(?:(?<=\w\.|\)\.)|(?<=::))[^\W\d]\w{2,}|\b\w{3,}(?==[^=])")
PROSE_LINE = re.compile(r".*\w \w.{,120}$", re.DOTALL)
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
        places = [index for index in range(1, len(lines)) if is_typed(lines[index], random)]
        places.sort(key=lambda index: abs(index - middle))
        for index in sorted(places[:NEIGHBOURING_LINES]):
            line = lines[index]
            cursors = cursors_in(line, random) + name_cursors(line, file.text, random) * has_hints
            for cursor, suffix in (suffix_at(lines, index, one, random) for one in cursors):
                prefix = "".join([*lines[:index], line[:cursor]]).lstrip("\n")
                texts = prefix, suffix, file.language
                request = Request(*texts, Trigger.AUTOMATIC, eagerness=1, max_lines=1, path=path)
                if has_hints:
                    root, search = self._search_in(file.repo)
                    request = with_hints(search, root / path, request, False)
                yield request, line[cursor:]

    def _search_in(self, repo: str) -> tuple[Path, Search]:
        if repo not in self._searches:
            root = Path(self._folder.name, str(len(self._searches))).resolve()
            for file in self._files:
                if file.repo == repo and (path := root / file.path).resolve().is_relative_to(root):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(file.text, encoding="utf-8")
            self._searches[repo] = root, index_now(root, Settings(), Limits())
        return self._searches[repo]


def is_typed(line: str, random: Random) -> bool:
    """Every ordinary line of code, and some of the comments that hold words."""
    if COMMENT.match(line):
        return bool(PROSE_LINE.match(line)) and random.random() < TYPED_COMMENT_SHARE
    return len(line.strip()) >= 5 and len(line) <= 140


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


def suffix_at(lines: Sequence[str], index: int, cursor: int, random: Random) -> tuple[int, str]:
    """The cursor, which a hole with a tail moves, and the text after the hole."""
    hole = cut_hole(lines, index, random)
    if not hole.lines or random.random() < WHOLE_SUFFIX_SHARE:
        return cursor, "".join([*lines[index + 1 :], "\n"])
    return len(hole.head) if hole.tail else cursor, hole.tail + suffix_of(lines, hole, random)
