"""Weighing the model's next tokens against what the file and the project have had there.

A token's score is a weighted sum of signs, and the scores go through a softmax. So a precedent can
raise a token that the model finds unlikely, and the result is still a probability.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import mul
from typing import NamedTuple

from midspan.engine.decoding.lean import Option
from midspan.engine.runner.batch import TOP_K
from midspan.engine.runner.causal_runner import Tokens
from midspan.engine.text.precedents import Origin, Precedents

MAX_LINES, MAX_PROJECT_NAMES, MAX_FILE_NAMES = 10, 10, 3
FIRST_TOKEN_CHARS = 20
MAX_PROPOSALS = 4
LEAST_PROBABILITY = 1e-9
NAME_SHARE_STEPS = 20
WORD_START, NON_WORD = re.compile(r" ?\w"), re.compile(r"\W")


class Features(NamedTuple):
    """The signs of one token. Counts, lengths and weights are given as log(1 + x)."""

    logprob: float = 0.0
    adds_nothing: float = 0.0
    """It only covers what was typed."""
    ends_line: float = 0.0
    has_word: float = 0.0
    line_share: float = 0.0
    """Of all precedents' weight."""
    line_share_by_longest_match: float = 0.0
    line_share_by_logprob: float = 0.0
    matched_chars: float = 0.0
    lines: float = 0.0
    weight_in_prompt: float = 0.0
    weight_in_file: float = 0.0
    weight_in_project: float = 0.0
    ends_word: float = 0.0
    is_known: float = 0.0
    """With it, the word starts or is a name that the file or the project has."""
    is_known_by_word_chars: float = 0.0
    is_known_by_logprob: float = 0.0
    ends_known_name: float = 0.0
    project_share: float = 0.0
    """Of the weight of the project's names that the word started without it."""
    project_share_by_word_chars: float = 0.0
    project_share_by_logprob: float = 0.0
    file_share: float = 0.0
    file_share_by_word_chars: float = 0.0
    file_share_by_logprob: float = 0.0
    stays_in_scope: float = 0.0
    stays_in_module: float = 0.0
    """In an import: how surprised the model is by that. A weight of 1 would take it as given."""
    is_rest: float = 0.0
    """The row stands for all the tokens that have none."""
    rest_by_longest_match: float = 0.0
    rest_by_has_names: float = 0.0


WEIGHTS = Features(
    logprob=0.91,
    adds_nothing=-0.65,
    ends_line=0.05,
    has_word=0.26,
    line_share=-1.26,
    line_share_by_longest_match=0.70,
    line_share_by_logprob=-0.50,
    matched_chars=0.19,
    lines=0.37,
    weight_in_prompt=-0.28,
    weight_in_file=0.08,
    weight_in_project=0.10,
    ends_word=0.23,
    is_known=0.07,
    is_known_by_word_chars=1.10,
    is_known_by_logprob=-0.16,
    ends_known_name=-0.15,
    project_share=0.29,
    project_share_by_word_chars=-0.02,
    project_share_by_logprob=0.02,
    file_share=0.71,
    file_share_by_word_chars=-0.48,
    file_share_by_logprob=0.07,
    stays_in_scope=1.21,
    stays_in_module=1.26,
    is_rest=-0.12,
    rest_by_longest_match=0.05,
    rest_by_has_names=0.95,
)
"""Fitted by `bench/sign_weights.py`, for SmolLM2-135M on the calibration repositories."""


@dataclass
class Support:
    """For one token."""

    text: str = ""
    """The weightiest way to go on that starts with it."""
    weights: list[float] = field(default_factory=lambda: [0.0] * len(Origin))
    lines: int = 0
    matched_chars: int = 0
    name_share: float = 0.0


class Signs:
    def __init__(
        self, precedents: Precedents, written: str, next_path: Callable[[str], Tokens]
    ) -> None:
        """For one lane. `next_path` gives its path with the first token of a text."""
        self._word = word = precedents.word(written)
        self._scope, self._is_import = precedents.scope_after(written), precedents.is_import
        self._support: dict[Tokens, Support] = {}
        paths: dict[str, Tokens] = {}

        def support_for(text: str) -> Support:
            if (start := text[:FIRST_TOKEN_CHARS]) not in paths:
                paths[start] = next_path(start)
            return self._support.setdefault(paths[start], Support(text))

        lines = precedents.lines(written)
        self._total = sum(line.weight for line in lines) or 1.0
        self._longest = math.log1p(max((line.matched_chars for line in lines), default=0))
        for weight, text, matched_chars, origin in lines:
            if len(paths) < MAX_LINES or text[:FIRST_TOKEN_CHARS] in paths:
                support = support_for(text)
                support.weights[origin] += weight
                support.lines += 1
                support.matched_chars = max(support.matched_chars, matched_chars)
        self._names = precedents.project_names, precedents.file_names
        self._has_names = bool(word) and any(names.weight(word) for names in self._names)
        for names, count in zip(self._names, (MAX_PROJECT_NAMES, MAX_FILE_NAMES), strict=True):
            for name in names.longer_than(word, count) if word or self._scope else ():
                support_for(name.removeprefix(word)).name_share += names.share(word, name, True)
        self._support.pop((), None)

    def strongest(self, count: int) -> list[tuple[float, Support]]:
        shares = ((self._share(support), support) for support in self._support.values())
        return sorted(shares, key=lambda pair: -pair[0])[:count]

    def weighed(
        self, options: Sequence[Option], read: Callable[[Tokens], tuple[Tokens, str]]
    ) -> list[Option]:
        """`options`, and the tokens with most support that the model did not list.

        `read` gives an option's path as `next_path` would, and its new text.
        """
        paths, rows = self.rows(options, read)
        scores = [math.exp(sum(map(mul, row, WEIGHTS))) for row in rows]
        total = sum(scores)
        return [Option(score / total, path) for score, path in zip(scores, paths, strict=False)]

    def rows(
        self, options: Sequence[Option], read: Callable[[Tokens], tuple[Tokens, str]]
    ) -> tuple[list[Tokens], list[Features]]:
        """A row for each path, and one more for all other tokens."""
        listed = sorted(options, reverse=True)[: TOP_K + 1]  # Token healing may bring more.
        left = 1 - sum(one.probability for one in listed)
        least = min(listed[:TOP_K][-1].probability, left)
        readings = [read(one.path) for one in listed]
        keys = {path for path, _ in readings}
        unlisted = [path for path in self._support if path not in keys]
        unlisted.sort(key=lambda path: -self._share(self._support[path]))
        options = [*listed, *(Option(least, path) for path in unlisted[:MAX_PROPOSALS])]
        readings += map(read, unlisted[:MAX_PROPOSALS])
        rest = Features(
            _log(left),
            is_rest=1,
            rest_by_longest_match=self._longest,
            rest_by_has_names=self._has_names,
        )
        if self._scope and self._scope.weight(self._word) > MAX_PROPOSALS:  # Some have no row.
            rest = rest._replace(stays_in_scope=1)
        pairs = zip(options, readings, strict=True)
        rows = [*(self._row(_log(one.probability), *reading) for one, reading in pairs), rest]
        if self._is_import:
            surprise = -_log(sum(math.exp(row.logprob) for row in rows if row.stays_in_scope))
            rows = [row._replace(stays_in_module=row.stays_in_scope * surprise) for row in rows]
        return [one.path for one in options], rows

    def _row(self, logprob: float, path: Tokens, text: str) -> Features:
        has_word = bool(WORD_START.match(text))
        row = Features(logprob, not text, "\n" in text, has_word)
        if self._word:
            row = self._with_names(row, text)
        if self._scope:
            goes_on = not text or (has_word and not (self._word and text[0] == " "))
            name = self._word + text.strip() * goes_on
            row = row._replace(stays_in_scope=bool(self._scope.weight(name, not goes_on)))
        if (support := self._support.get(path)) is None:
            return row
        line_share = sum(support.weights) / self._total
        in_prompt, in_file, in_project = map(math.log1p, support.weights)
        return row._replace(
            line_share=line_share,
            line_share_by_longest_match=line_share * self._longest,
            line_share_by_logprob=line_share * logprob,
            matched_chars=math.log1p(support.matched_chars),
            lines=math.log1p(support.lines),
            weight_in_prompt=in_prompt,
            weight_in_file=in_file,
            weight_in_project=in_project,
        )

    def _with_names(self, row: Features, text: str) -> Features:
        more, *after = NON_WORD.split(text, 1)
        word, ends_word, chars = self._word, bool(after), math.log1p(len(self._word))
        project_share, file_share = (
            math.log1p(NAME_SHARE_STEPS * names.share(word, word + more, ends_word))
            for names in self._names
        )
        is_known = bool(project_share or file_share)
        return row._replace(
            ends_word=ends_word,
            is_known=is_known,
            is_known_by_word_chars=is_known * chars,
            is_known_by_logprob=is_known * row.logprob,
            ends_known_name=is_known and ends_word,
            project_share=project_share,
            project_share_by_word_chars=project_share * chars,
            project_share_by_logprob=project_share * row.logprob,
            file_share=file_share,
            file_share_by_word_chars=file_share * chars,
            file_share_by_logprob=file_share * row.logprob,
        )

    def _share(self, support: Support) -> float:
        return sum(support.weights) / self._total + support.name_share


def _log(probability: float) -> float:
    return math.log(max(probability, LEAST_PROBABILITY))
