"""Choosing code from other files for a cursor: ranked, and within a budget."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from midspan.core.completion import Snippet

CHARS_PER_TOKEN = 3
NEAR_LINES_ABOVE = 30
NEAR_LINES_BELOW = 10
PASSAGE_LINES = 16
MAX_PASSAGE_CHARS = 1200
MIN_OVERLAP = 0.1
NAME = re.compile(r"[^\W\d]\w{2,}")


@dataclass(frozen=True)
class Source:
    path: PurePath
    label: str
    definitions: Mapping[str, str]
    text: str = ""
    """Only for an open file."""
    edited_at: int | None = None


def names_near(prefix: str, suffix: str) -> dict[str, float]:
    """The names around the cursor. Each weighs 1 on the cursor's line, and less further off."""
    above = prefix.rsplit("\n", NEAR_LINES_ABOVE)[-NEAR_LINES_ABOVE:]
    below = suffix.split("\n", NEAR_LINES_BELOW)[:NEAR_LINES_BELOW]
    weights: dict[str, float] = {}
    for distance, line in (*enumerate(reversed(above)), *enumerate(below)):
        for name in NAME.findall(line):
            weights[name] = max(weights.get(name, 0), 1 / (1 + distance / 5))
    return weights


def choose_snippets(
    near: Mapping[str, float], sources: Sequence[Source], budget_tokens: int
) -> list[tuple[PurePath, Snippet]]:
    """The best that fit, best first: definitions of near names, then passages of open files.

    `sources` come most recently used first, which settles ties.
    """
    candidates = [
        (score, source, text)
        for source in sources
        for score, text in (*_definitions(near, source), *_passages(near, source))
    ]
    chosen: list[tuple[PurePath, Snippet]] = []
    chars_left = budget_tokens * CHARS_PER_TOKEN
    for _, source, text in sorted(candidates, key=lambda candidate: -candidate[0]):
        cost = len(source.label) + len(text)
        if cost <= chars_left and not any(text in snippet.text for _, snippet in chosen):
            chosen.append((source.path, Snippet(source.label, text)))
            chars_left -= cost
    return chosen


def _definitions(near: Mapping[str, float], source: Source) -> Iterator[tuple[float, str]]:
    for name, weight in near.items():
        if name in source.definitions:
            yield 1 + weight, source.definitions[name]


def _passages(near: Mapping[str, float], source: Source) -> Iterator[tuple[float, str]]:
    """The lines around the latest edit, and those that share most names with the cursor's."""
    lines = source.text.split("\n")

    def passage(first_line: int) -> tuple[float, str]:
        text = "\n".join(lines[first_line : first_line + PASSAGE_LINES])
        text = text.strip("\r\n")[:MAX_PASSAGE_CHARS]
        names = set(NAME.findall(text))
        return len(names & near.keys()) / max(len(names | near.keys()), 1), text

    if source.edited_at is not None:
        edited_line = source.text.count("\n", 0, source.edited_at)
        overlap, text = passage(max(edited_line - PASSAGE_LINES // 2, 0))
        if text.strip():
            yield (1 + overlap) / 2, text
    overlap, text = max(map(passage, range(0, len(lines), PASSAGE_LINES // 2)))
    if overlap >= MIN_OVERLAP:
        yield overlap, text
