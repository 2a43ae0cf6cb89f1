"""Chooses the corpus's files: each language gets its share, spread evenly over repositories."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from midspan.core.languages import language_of
from midspan.engine.training.cleaning import MAX_FILE_BYTES, MIN_FILE_BYTES, cleaned, is_own_source
from midspan.engine.training.documents import Document
from midspan.engine.training.git_directory import GitDirectory, TreeFile

SHARES = {
    "python": 30,
    "typescript": 12,
    "javascript": 8,
    "go": 8,
    "rust": 8,
    "java": 8,
    "cpp": 8,
    "typescriptreact": 5,
    "csharp": 5,
    "php": 2,
    "ruby": 2,
    "lua": 2,
    "kotlin": 1.5,
    "markdown": 1.2,
    "swift": 1,
    "shellscript": 0.8,
    "css": 0.6,
    "html": 0.6,
    "vue": 0.6,
    "yaml": 0.6,
    "sql": 0.3,
    "toml": 0.2,
    "makefile": 0.2,
    "dockerfile": 0.1,
}
COUNTED_AS = {"c": "cpp", "javascriptreact": "typescriptreact", "scss": "css"}
MAX_REPOSITORY_FILES = 1500
KEPT_SHARE_OF_TESTS = 0.4
"""Tests are much of a repository, and repeat themselves."""
MIN_PAIR_CHARACTERS = 60
"""Shorter pairs, such as two closing braces, are in every program."""


class BenchmarkLines:
    """Recognises text that shares lines with a benchmark."""

    def __init__(self, programs: Iterable[str]) -> None:
        self._pairs = {pair for program in set(programs) for pair in line_pairs(program)}

    def occur_in(self, text: str) -> bool:
        return not self._pairs.isdisjoint(line_pairs(text))


def line_pairs(text: str) -> Iterator[tuple[str, str]]:
    """Neighbouring lines, whatever their indentation and the blank lines between them."""
    lines = filter(None, map(str.strip, text.split("\n")))
    return (pair for pair in pairwise(lines) if len(pair[0] + pair[1]) >= MIN_PAIR_CHARACTERS)


class Selection(NamedTuple):
    files: list[Document]
    contaminated_files: int


def candidate_files(name: str, commit: str, git: GitDirectory) -> list[Document]:
    """A repository's clean files, in a shuffled order that depends on their paths alone."""
    wanted = [file for file in git.files(commit) if is_candidate(file)]
    wanted.sort(key=lambda file: hash_fraction("order", file.path))
    del wanted[MAX_REPOSITORY_FILES:]
    return [
        Document(name, file.path, language_of(PurePosixPath(file.path)), text)
        for file, data in zip(wanted, git.contents(wanted), strict=True)
        if (text := cleaned(data))
    ]


def is_candidate(file: TreeFile) -> bool:
    is_test = re.search("test|spec", file.path, re.IGNORECASE)
    return (
        MIN_FILE_BYTES < file.size < MAX_FILE_BYTES
        and share_name(language_of(PurePosixPath(file.path))) in SHARES
        and is_own_source(file.path)
        and (not is_test or hash_fraction("test", file.path) < KEPT_SHARE_OF_TESTS)
    )


def select(
    candidates: Iterable[Document],
    characters: float,
    held_out: Iterable[Document],
    benchmarks: BenchmarkLines,
) -> Selection:
    """A language with too few candidates leaves its share partly empty."""
    room = {name: characters * share / sum(SHARES.values()) for name, share in SHARES.items()}
    seen = {fingerprint(file.text) for file in held_out}
    kept, contaminated_files = [], 0
    for file in in_turns(candidates):
        name = share_name(file.language)
        if room[name] <= 0 or (digest := fingerprint(file.text)) in seen:
            continue
        seen.add(digest)
        if benchmarks.occur_in(file.text):
            contaminated_files += 1
        else:
            kept.append(file)
            room[name] -= len(file.text)
    return Selection(sorted(kept, key=lambda file: (file.repo, file.path)), contaminated_files)


def in_turns(files: Iterable[Document]) -> list[Document]:
    """Interleaves each language's repositories, so that each has offered as much text so far."""
    offered: Counter[tuple[str, str]] = Counter()
    turns = []
    for file in files:
        source = file.repo, share_name(file.language)
        offered[source] += len(file.text)
        turns.append((offered[source], file))
    turns.sort(key=lambda turn: (turn[0], turn[1].repo))
    return [file for _, file in turns]


def share_name(language: str) -> str:
    return COUNTED_AS.get(language, language)


def hash_fraction(purpose: str, path: str) -> float:
    """A number in [0, 1) that, unlike `random`'s samples, no Python release will change."""
    return int.from_bytes(hashlib.sha256(f"{purpose}:{path}".encode()).digest()[:4]) / 2**32


def fingerprint(text: str) -> bytes:
    """The same for copies that differ in white space alone."""
    return hashlib.sha256("".join(text.split()).encode()).digest()
