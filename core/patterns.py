"""Patterns that name private files: `.gitignore` syntax, and what else a person may have meant.

Git matches nothing, in silence, with `./customer/`, `customer\\` or `*.{sql,csv}`. Here a pattern
matches if any of its readings does.
"""

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from pathspec import GitIgnoreSpec

from midspan.core.paths import on_this_system

MAX_BRACE_EXPANSIONS = 1024
BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
SEPARATOR = re.compile(r"[,;\n]|\s(?=/)|(?<=/)\s")
TRAILING_COMMENT = re.compile(r"\s#.*")
PADDING = " \t\r\xa0\ufeff\u200b\"'`‘’“”"
BRACKET_OR_HASH = re.compile(r"[\[\]#]")
# `/data/` is a folder of the project, even on a machine that keeps its projects in /data.
SURELY_ABSOLUTE = re.compile(r"/[^/*?]+/[^/*?]+(/|\Z)|/[a-zA-Z]:/")


class Patterns:
    """The lines of one source, as they count from `folder`. A `!` line undoes earlier ones."""

    def __init__(self, lines: Iterable[str], folder: PurePath, any_is_absolute: bool) -> None:
        self._folder = folder
        self._ignores_case = isinstance(folder, PureWindowsPath) or sys.platform != "linux"
        inside: list[tuple[str, str]] = []
        anywhere: list[tuple[str, str]] = []
        real = Path(os.path.realpath(folder)) if on_this_system(folder) else None
        for line in lines:
            if line.startswith("!"):
                inside.append((line, line))
                continue
            inside += [(each, line) for each in (line, *_readings(line))]
            anywhere += [(each, line) for each in _absolute_readings(line, real, any_is_absolute)]
        self._inside, self._anywhere = self._compile(inside), self._compile(anywhere)

    def match(self, path: PurePath) -> str:
        """The line that matches `path`, or ""."""
        names = [(self._anywhere, path.as_posix().lstrip("/"))]
        if self._folder in path.parents:
            names.insert(0, (self._inside, path.relative_to(self._folder).as_posix()))
        for (spec, lines), name in names:
            verdict = spec.check_file(self._fold(name))
            if verdict.include and verdict.index is not None:
                return lines[verdict.index]
        return ""

    def _compile(self, readings: list[tuple[str, str]]) -> tuple[GitIgnoreSpec, list[str]]:
        pairs = [
            (pattern, line)
            for reading, line in dict.fromkeys(reversed(readings))
            for pattern in _compile_line(self._fold(reading))
        ][::-1]
        return GitIgnoreSpec([pattern for pattern, _ in pairs]), [line for _, line in pairs]

    def _fold(self, text: str) -> str:
        return unicodedata.normalize("NFC", text.lower() if self._ignores_case else text)


def _compile_line(line: str) -> list[Any]:
    """As git does, it passes over a line that is no valid pattern."""
    try:
        return list(GitIgnoreSpec.from_lines([line]).patterns)
    except (ValueError, re.error):
        return []


def _readings(line: str) -> Iterator[str]:
    for spelling in _spellings(line):
        pattern = re.sub(r"\A\.(?=/)", "", spelling)
        yield "*" if spelling in (".", "./") else pattern
        # `app/[id]/` is a folder's real name.
        yield BRACKET_OR_HASH.sub(r"\\\g<0>", pattern)


def _absolute_readings(line: str, folder: Path | None, any_is_absolute: bool) -> Iterator[str]:
    """The places that `line` names as a whole path, or through a link or `..` from `folder`."""
    for spelling in _spellings(line):
        whole = os.path.expanduser(os.path.expandvars(spelling))  # noqa: PTH111
        whole = re.sub(r"\A(?=[a-zA-Z]:/)", "/", whole.replace("\\", "/"))
        places = []
        if SURELY_ABSOLUTE.match(whole) or (any_is_absolute and whole.startswith("/")):
            places += [whole, os.path.realpath(whole)]
        if folder and (joined := str(folder / spelling.lstrip("/"))) != os.path.realpath(joined):
            places.append(os.path.realpath(joined))
        for place in places:
            pattern = "/" + place.replace("\\", "/").lstrip("/")
            yield from (pattern, BRACKET_OR_HASH.sub(r"\\\g<0>", pattern))


def _spellings(line: str) -> Iterator[str]:
    """`line` as a list, a shell's braces or a Windows path, with quotes and comments taken off."""
    for whole in islice(_expand_braces(TRAILING_COMMENT.sub("", line)), MAX_BRACE_EXPANSIONS):
        for part in dict.fromkeys([whole, *SEPARATOR.split(whole)]):
            spelling = re.sub(r"[/\\](\.?[/\\])*", "/", part.strip(PADDING)).replace("\0", "")
            if spelling.strip("/") and not spelling.startswith("!"):
                yield spelling


def _expand_braces(text: str) -> Iterator[str]:
    pending = [text]
    while pending:
        text = pending.pop()
        if braces := BRACES.search(text):
            head, tail = text[: braces.start()], text[braces.end() :]
            pending += [head + choice.strip() + tail for choice in braces[1].split(",")]
        else:
            yield text
