"""The scorer: a table of features, and a small network that re-weighs a model's tokens by them.

The table has a row for each of the model's likely next tokens, then for tokens that only the file
or the project proposes, and last one row for the rest of the vocabulary. The network adds a number
to each row's logprob, and the sums go through a softmax. So a name from the project can win though
the model did not list it, and the result is still a probability.

A new kind of evidence is a new column. Scorers that were fitted without it give it no weight.
"""

import json
import math
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from midspan.core.errors import MidspanError
from midspan.engine.decoding.chooser import NEUTRAL, Calibration
from midspan.engine.decoding.sequence import HealedPrompt, Option, Sequence, first_word
from midspan.engine.runner.batch import TOP_K, Floats
from midspan.engine.runner.causal_runner import Tokens
from midspan.engine.text.features import (
    LINE_COLUMNS,
    LineFeatures,
    OfDeclared,
    OfWord,
    of_declared,
    of_word,
    scaled,
)
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import PROSE
from midspan.engine.text.matches import WORD, Matches, Origin

MAX_LISTED = TOP_K + 2
"""Token healing asks at several cuts, and so may bring more options than one query lists."""
MAX_PROPOSALS = 4
LEAST_ODDS = 0.003
"""Against the likeliest token. One that is less likely gets a row only if something proposes it."""
LEAST_REST = 1e-4
"""Less probability than this, left over from a sum, is mostly rounding."""
LOGPROB_SCALE = 5
NEW_WORD = re.compile(r"( *)[^\W\d]")

VERSION = 1
SURE_PROBABILITY = 0.99
"""The scorer is neither fitted nor run where the model's likeliest token has this much."""


class OfOption(NamedTuple):
    logprob: float = 0.0
    is_rest: float = 0.0
    is_unlisted: float = 0.0
    adds_nothing: float = 0.0
    """The token only covers text that was typed."""
    ends_line: float = 0.0
    match_share: float = 0.0
    """Of the weight of all matches, the share of those that go on with this token."""
    match_share_by_longest: float = 0.0
    match_share_by_logprob: float = 0.0
    matched_chars: float = 0.0
    weight_in_prompt: float = 0.0
    weight_in_file: float = 0.0
    weight_in_project: float = 0.0
    proposed_share: float = 0.0
    """Of the names that the word could become, the share that are spelt with this token."""


class OfSequence(NamedTuple):
    """The columns that are the same in every row."""

    rest_logprob: float
    is_first_token: float
    is_first_word: float
    longest_match: float
    word_chars: float
    project_has_word: float
    file_has_word: float
    is_in_comment: float
    follows_comment: float
    has_line_features: float


COLUMNS = (
    *OfOption._fields,
    *OfWord._fields,
    *OfDeclared._fields,
    *OfSequence._fields,
    *LINE_COLUMNS,
)
NO_LINE = array("f", [0] * len(LINE_COLUMNS)).tobytes()


@dataclass(slots=True)
class Proposal:
    """What the file and the project have in favour of one token."""

    text: str = ""
    """The heaviest way to go on that starts with the token."""
    weights: list[float] = field(default_factory=lambda: [0.0] * len(Origin))
    matched_chars: int = 0
    match_share: float = 0.0
    name_share: float = 0.0
    is_declared: bool = False


class Features:
    """Make one for each request."""

    def __init__(self, prompt: HealedPrompt, gap: Gap, matches: Matches) -> None:
        self._prompt, self._gap, self._matches = prompt, gap, matches
        self._proposals: dict[Sequence, dict[Tokens, Proposal]] = {}

    def proposals(self, sequence: Sequence) -> dict[Tokens, Proposal]:
        """The options that matching lines and known names start with, the strongest first."""
        if sequence not in self._proposals:
            self._proposals[sequence] = self._search(sequence)
        return self._proposals[sequence]

    def table(self, sequence: Sequence, options: list[Option]) -> tuple[list[Tokens], Floats]:
        """`options` are the model's, the likeliest first.

        returns: each row's path, and the rows, [paths + 1, COLUMNS]
        """
        matches, proposals, written = self._matches, self.proposals(sequence), sequence.written
        line, word = self._gap.around.head + written, matches.word_after(written)
        lines = None if sequence.has_line else self._line_features
        wanted_names = lines.wanted_names(line) if lines else []
        listed, unlisted = self._options(sequence, options[:MAX_LISTED], word, wanted_names)
        rest = max(1 - sum(one.probability for one in listed.values()), LEAST_REST)
        guess = min(options[:MAX_LISTED][-1].probability, rest / 2)
        longest = scaled(max([one.matched_chars for one in proposals.values()], default=0))
        of_sequence = OfSequence(
            rest_logprob=scaled_log(rest),
            is_first_token=not sequence.probabilities,
            # The project's hints were gathered for the name at the cursor, and fit later ones less.
            is_first_word=not written or bool(WORD.fullmatch(written)),
            longest_match=longest,
            word_chars=scaled(len(word)),
            project_has_word=bool(word and matches.project_names.weight(word)),
            file_has_word=bool(word and matches.file_names.weight(word)),
            is_in_comment=self._gap.is_in_comment,
            follows_comment=self._follows_comment,
            has_line_features=bool(lines),
        )
        shared = array("f", of_sequence).tobytes()

        def row(columns: tuple[float, ...], text: str | None) -> bytes:
            own = array("f", columns + of_declared(matches, written, word, text)).tobytes()
            return own + shared + (lines.row(line, text or "") if lines else NO_LINE)

        rows, weighed = [], listed | {path: Option(guess, path) for path in unlisted}
        for plain_path, (probability, path) in weighed.items():
            text, proposal = self._prompt.added(sequence, path), proposals.get(plain_path)
            own = of_option(probability, text, plain_path not in listed, proposal, longest)
            rows.append(row(own + of_word(matches, word, text), text))
        rows.append(row(OfOption(scaled_log(rest), is_rest=1) + OfWord(), None))
        # Joining bytes is several times quicker than numpy's conversion of nested lists.
        table = np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), len(COLUMNS))
        return [path for _, path in weighed.values()], table

    def _options(
        self, sequence: Sequence, options: list[Option], word: str, wanted_names: list[str]
    ) -> tuple[dict[Tokens, Option], list[Tokens]]:
        """What gets a row: some of the model's options, by their plain paths, and further paths."""
        prompt, proposals = self._prompt, self.proposals(sequence)
        wanted = [*proposals][:MAX_PROPOSALS]
        wanted += [path for path, one in proposals.items() if one.is_declared]
        if wanted_names:
            texts = (prompt.added(sequence, one.path) for one in options)
            wanted += [prompt.next_path(sequence, x) for x in name_texts(wanted_names, word, texts)]
        has_code = (self._gap.around.head + sequence.written).strip()
        least = LEAST_ODDS * options[0].probability if has_code else 0.0
        ranked = {prompt.with_plain_line_end(one.path): one for one in options}
        listed = {x: one for x, one in ranked.items() if one.probability >= least or x in wanted}
        return listed, [path for path in wanted if path and path not in ranked]

    @cached_property
    def _line_features(self) -> LineFeatures | None:
        """None in comments and prose, since these features describe code."""
        gap = self._gap
        is_code = not gap.is_in_comment and gap.language not in PROSE
        return gap.around.cached(LineFeatures, gap.outline) if is_code else None

    @cached_property
    def _follows_comment(self) -> bool:
        """A comment or docstring just above says what comes, so that copies count for less."""
        outline = self._gap.outline
        end = len(outline.above.rstrip())
        return (
            end > 0 and not outline.code_above[outline.above.rfind("\n", 0, end) + 1 : end].strip()
        )

    def _search(self, sequence: Sequence) -> dict[Tokens, Proposal]:
        proposals: dict[Tokens, Proposal] = {}
        paths: dict[str, Tokens] = {}

        def proposal_for(text: str) -> Proposal:
            if (path := paths.get(start := first_word(text))) is None:
                path = paths[start] = self._prompt.next_path(sequence, start)
            return proposals.get(path) or proposals.setdefault(path, Proposal(text))

        found = self._matches.after(sequence.written)
        total = sum(match.weight for match in found)
        for weight, text, matched_chars, origin in found:
            proposal = proposal_for(text)
            proposal.weights[origin] += weight
            proposal.match_share += weight / total
            proposal.matched_chars = max(proposal.matched_chars, matched_chars)
        for text, share, is_declared in self._matches.names_after(sequence.written):
            proposal = proposal_for(text)
            proposal.name_share += share
            proposal.is_declared |= is_declared
        proposals.pop((), None)
        return dict(sorted(proposals.items(), key=lambda x: -x[1].match_share - x[1].name_share))


def of_option(
    probability: float, text: str, is_unlisted: bool, proposal: Proposal | None, longest: float
) -> OfOption:
    logprob = scaled_log(probability)
    if not proposal:
        return OfOption(logprob, False, is_unlisted, not text, "\n" in text)
    share, (in_prompt, in_file, in_project) = proposal.match_share, proposal.weights
    return OfOption(
        logprob=logprob,
        is_unlisted=is_unlisted,
        adds_nothing=not text,
        ends_line="\n" in text,
        match_share=share,
        match_share_by_longest=share * longest,
        match_share_by_logprob=share * logprob,
        matched_chars=scaled(proposal.matched_chars),
        weight_in_prompt=scaled(in_prompt) / 2,
        weight_in_file=scaled(in_file) / 2,
        weight_in_project=scaled(in_project) / 2,
        proposed_share=proposal.name_share,
    )


def name_texts(names: list[str], word: str, option_texts: Iterable[str]) -> list[str]:
    """What to add for each name: its rest after `word`, or all of it if a word may start here."""
    if rests := [name.removeprefix(word) for name in names if word and name.startswith(word)]:
        return rests
    starts = filter(None, map(NEW_WORD.match, option_texts))
    space = next((start[1] for start in starts if start[1] or not word), None)
    return [] if space is None else [space + name for name in names]


def scaled_log(probability: float) -> float:
    return math.log(max(probability, LEAST_REST**2)) / LOGPROB_SCALE


@dataclass(frozen=True, eq=False)
class Scorer:
    """One model's weights. `midspan train --objective scorer` fits them."""

    hidden: Floats
    """[COLUMNS, units]"""
    bias: Floats
    output: Floats
    base_fingerprint: str = ""
    calibration: Calibration = NEUTRAL
    """Fitted to answers that the model and this scorer wrote together."""

    def weigh(self, features: Features, sequence: Sequence, options: list[Option]) -> list[Option]:
        """From the model's options to the scorer's. In both, the likeliest come first."""
        if options[0].probability >= SURE_PROBABILITY:
            return options
        paths, rows = features.table(sequence, options)
        added = np.maximum(rows.dot(self.hidden) + self.bias, 0).dot(self.output)
        scores = (LOGPROB_SCALE * rows[:, COLUMNS.index("logprob")] + added).tolist()
        best = max(scores)
        odds = [math.exp(score - best) for score in scores]
        total = sum(odds)
        return sorted(map(Option, [one / total for one in odds], paths), reverse=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                card = json.loads(file.metadata()["midspan"])
                if (card["kind"], card["version"]) != ("scorer", VERSION):
                    raise MidspanError(f"{path} is not a scorer of version {VERSION}")
                hidden, bias, output = map(file.get_tensor, ("hidden", "bias", "output"))
            by_column = dict(zip(card["columns"], hidden, strict=True))
            hidden = np.stack([by_column.get(name, np.zeros_like(bias)) for name in COLUMNS])
            calibration = Calibration(*card["calibration"])
            return cls(hidden, bias, output, card["base_fingerprint"], calibration)
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise MidspanError(f"cannot read the scorer {path}: {error}") from None

    def save(self, path: Path, facts: dict[str, Any]) -> None:
        """`facts` say how it was fitted."""
        card = {
            "kind": "scorer",
            "version": VERSION,
            "base_fingerprint": self.base_fingerprint,
            "columns": COLUMNS,
            "calibration": self.calibration,
        }
        tensors = {"hidden": self.hidden, "bias": self.bias, "output": self.output}
        save_file(tensors, path, {"midspan": json.dumps(card | facts)})
