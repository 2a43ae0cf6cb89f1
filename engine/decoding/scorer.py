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
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from midspan.core.errors import MidspanError
from midspan.engine.decoding.chooser import NEUTRAL, Calibration
from midspan.engine.decoding.sequence import FIRST_WORD, HealedPrompt, Option, Sequence
from midspan.engine.runner.batch import TOP_K, Floats
from midspan.engine.runner.causal_runner import Tokens
from midspan.engine.text.declared import Declared, OfDeclared
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import PROSE
from midspan.engine.text.line_features import LINE_COLUMNS, LineFeatures, scaled
from midspan.engine.text.matches import WORD, Matches, Origin

MAX_LISTED = TOP_K + 2
"""Token healing asks at several cuts, and so may bring more options than one query lists."""
MAX_PROPOSALS, MAX_PROJECT_NAMES, MAX_FILE_NAMES, MAX_WANTED_NAMES = 4, 10, 3, 3
MAX_DECLARED_NAMES = 5
SHARE_PER_USE = 1 / 8
"""Declared names are ranked by their share of the project's, and by their uses in the file."""
LEAST_ODDS = 0.003
"""Against the likeliest token. One that is less likely gets a row only if something proposes it."""
LEAST_REST = 1e-4
"""Less probability than this, left over from a sum, is mostly rounding."""
LOGPROB_SCALE = 5
SHARE_STEPS = 20
NEW_WORD = re.compile(r"( *)[^\W\d]")
NEXT_WORD = re.compile(r"( *)(\w*)(.?)", re.DOTALL)

VERSION = 1
SURE_PROBABILITY = 0.99
"""The scorer is neither fitted nor run where the model's likeliest token has this much."""


class OfOption(NamedTuple):
    logprob: float = 0.0
    probability: float = 0.0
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
    matches: float = 0.0
    weight_in_prompt: float = 0.0
    weight_in_file: float = 0.0
    weight_in_project: float = 0.0
    proposed_share: float = 0.0
    """Of the names that the word could become, the share that are spelt with this token."""


class OfWord(NamedTuple):
    """These describe the name that the token starts, lengthens or ends."""

    ends_word: float = 0.0
    starts_word: float = 0.0
    is_known: float = 0.0
    """The file or the project has a name that starts like it."""
    is_known_by_chars: float = 0.0
    is_known_by_logprob: float = 0.0
    project_share: float = 0.0
    file_share: float = 0.0
    file_count: float = 0.0


class OfSequence(NamedTuple):
    """These are the same in every row."""

    top_logprob: float
    rest_logprob: float
    word_probability: float
    is_first_token: float
    is_first_word: float
    longest_match: float
    match_weight: float
    word_chars: float
    project_has_word: float
    file_has_word: float
    has_project_names: float
    is_in_comment: float
    follows_comment: float
    is_import: float
    has_line_features: float


COLUMNS = (
    *OfOption._fields,
    *OfWord._fields,
    *OfDeclared._fields,
    *OfSequence._fields,
    *LINE_COLUMNS,
)


class Table(NamedTuple):
    paths: list[Tokens]
    rows: Floats
    """[paths + 1, COLUMNS]"""


@dataclass
class Proposal:
    """What the file and the project have in favour of one token."""

    text: str = ""
    """The heaviest way to go on that starts with the token."""
    weights: list[float] = field(default_factory=lambda: [0.0] * len(Origin))
    matches: int = 0
    matched_chars: int = 0
    match_share: float = 0.0
    name_share: float = 0.0
    is_declared: bool = False


NO_PROPOSAL, NO_WORD, NO_LINE = Proposal(), OfWord(), bytes(4 * len(LINE_COLUMNS))


class Features:
    """Make one for each request."""

    def __init__(self, prompt: HealedPrompt, gap: Gap, matches: Matches) -> None:
        self._prompt, self._gap, self._matches = prompt, gap, matches
        self._declared = Declared(matches.hints)
        self._proposals: dict[Sequence, dict[Tokens, Proposal]] = {}

    def proposals(self, sequence: Sequence) -> dict[Tokens, Proposal]:
        """The options that matching lines and known names start with, the strongest first."""
        if sequence not in self._proposals:
            self._proposals[sequence] = self._search(sequence)
        return self._proposals[sequence]

    def table(self, sequence: Sequence, options: list[Option]) -> Table:
        """`options` are the model's, the likeliest first."""
        prompt, proposals, ranked = self._prompt, self.proposals(sequence), options[:MAX_LISTED]
        line, word = self._gap.around.head + sequence.written, self._word(sequence)
        lines = None if sequence.has_line else self._line_features
        texts = {one.path: prompt.added(sequence, one.path) for one in ranked}
        wanted = [*proposals][:MAX_PROPOSALS]
        wanted += [path for path, one in proposals.items() if one.is_declared]
        if lines:
            names = name_texts(lines.wanted_names(line, MAX_WANTED_NAMES), word, [*texts.values()])
            wanted += filter(None, (prompt.next_path(sequence, text) for text in names))

        least = LEAST_ODDS * ranked[0].probability if line.strip() else 0.0
        by_plain_path = {prompt.with_plain_line_end(one.path): one for one in ranked}
        listed = [
            one
            for one in ranked
            if one.probability >= least or prompt.with_plain_line_end(one.path) in wanted
        ]
        rest = max(1 - sum(one.probability for one in listed), LEAST_REST)
        guess = min(ranked[-1].probability, rest / 2)
        unlisted = [path for path in dict.fromkeys(wanted) if path not in by_plain_path]
        texts |= {path: prompt.added(sequence, path) for path in unlisted}
        options = [*listed, *(Option(guess, path) for path in unlisted)]

        longest = scaled(max((one.matched_chars for one in proposals.values()), default=0))
        of_sequence = OfSequence(
            top_logprob=scaled_log(ranked[0].probability),
            rest_logprob=scaled_log(rest),
            word_probability=sum(p for p, path in listed if NEW_WORD.match(texts[path])),
            is_first_token=not sequence.probabilities,
            is_first_word=is_first_word(sequence),
            longest_match=longest,
            match_weight=scaled(sum(sum(one.weights) for one in proposals.values())) / 2,
            word_chars=scaled(len(word)),
            project_has_word=bool(word and self._matches.project_names.weight(word)),
            file_has_word=bool(word and self._matches.file_names.weight(word)),
            has_project_names=bool(self._matches.project_names),
            is_in_comment=self._gap.is_in_comment,
            follows_comment=self._follows_comment,
            is_import=self._matches.is_import,
            has_line_features=bool(lines),
        )
        declared = self._declared.at(sequence.written, word)
        shared = array("f", of_sequence).tobytes()

        def row(of_token: OfOption, text: str | None) -> bytes:
            of_word = self._of_word(word, text, of_token.logprob) if text is not None else NO_WORD
            own = array("f", of_token + of_word + declared(text, of_token.logprob)).tobytes()
            return own + shared + (lines.row(line, text or "") if lines else NO_LINE)

        rows = []
        for index, (probability, path) in enumerate(options):
            proposal = proposals.get(prompt.with_plain_line_end(path), NO_PROPOSAL)
            of_token = of_option(probability, texts[path], index >= len(listed), proposal, longest)
            rows.append(row(of_token, texts[path]))
        rows.append(row(OfOption(scaled_log(rest), rest, is_rest=1), None))
        # Joining bytes is several times quicker than numpy's conversion of nested lists.
        table = np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), len(COLUMNS))
        return Table([path for _, path in options], table)

    @cached_property
    def _line_features(self) -> LineFeatures | None:
        """They describe code, and only the line that is next to the suffix."""
        gap = self._gap
        is_code = not gap.is_in_comment and gap.language not in PROSE
        return gap.around.cached(LineFeatures, gap.outline, gap.around.tail) if is_code else None

    @cached_property
    def _follows_comment(self) -> bool:
        """A comment or docstring just above says what comes, so that copies count for less."""
        outline = self._gap.outline
        end = len(outline.above.rstrip())
        return (
            end > 0 and not outline.code_above[outline.above.rfind("\n", 0, end) + 1 : end].strip()
        )

    def _word(self, sequence: Sequence) -> str:
        return self._matches.word_after(sequence.written)

    def _search(self, sequence: Sequence) -> dict[Tokens, Proposal]:
        matches, word = self._matches, self._word(sequence)
        proposals: dict[Tokens, Proposal] = {}
        paths: dict[str, Tokens] = {}

        def proposal_for(text: str) -> Proposal:
            start = found[0] if (found := FIRST_WORD.match(text)) else text
            if (path := paths.get(start)) is None:
                path = paths[start] = self._prompt.next_path(sequence, start)
            return proposals.get(path) or proposals.setdefault(path, Proposal(text))

        found = matches.after(sequence.written)
        total = sum(match.weight for match in found)
        for weight, text, matched_chars, origin in found:
            proposal = proposal_for(text)
            proposal.weights[origin] += weight
            proposal.matches += 1
            proposal.match_share += weight / total
            proposal.matched_chars = max(proposal.matched_chars, matched_chars)
        needs_space = (self._gap.around.head + sequence.written).endswith(",")
        declared = self._declared.texts(sequence.written, word, needs_space)

        def weight_of(name: str) -> float:
            uses = matches.file_names.weight(name, is_whole=True)
            return uses * SHARE_PER_USE + matches.project_names.share(word, name, is_whole=True)

        for name in nlargest(MAX_DECLARED_NAMES, declared, weight_of):
            proposal = proposal_for(declared[name])
            proposal.name_share += 1 / len(declared)
            proposal.is_declared = True
        if word:
            sources = (
                (matches.project_names, MAX_PROJECT_NAMES),
                (matches.file_names, MAX_FILE_NAMES),
            )
            for names, count in sources:
                for name in names.longer_than(word, count):
                    share = names.share(word, name, is_whole=True)
                    proposal_for(name.removeprefix(word)).name_share += share
        proposals.pop((), None)
        return dict(sorted(proposals.items(), key=lambda x: -x[1].match_share - x[1].name_share))

    def _of_word(self, word: str, text: str, logprob: float) -> OfWord:
        matches, parts = self._matches, NEXT_WORD.match(text)
        assert parts
        space, more, after = parts.groups()
        ends_word = bool(word and (space or not more) and text)
        name, is_whole = (word, True) if ends_word else (word + more, bool(after))
        if not name:
            return NO_WORD
        project_share, file_share = (
            scaled(SHARE_STEPS * names.share(word, name, is_whole))
            for names in (matches.project_names, matches.file_names)
        )
        is_known = bool(project_share or file_share)
        # After `return`, the token ` total` both ends one word and starts the next.
        last_name, is_last_whole = (more, bool(after)) if space and more else (name, is_whole)
        return OfWord(
            ends_word=ends_word,
            starts_word=bool(more and (space or not word)),
            is_known=is_known,
            is_known_by_chars=is_known * scaled(len(word)),
            is_known_by_logprob=is_known * bool(word) * logprob,
            project_share=project_share,
            file_share=file_share,
            file_count=scaled(matches.file_names.weight(last_name, is_last_whole)),
        )


def of_option(
    probability: float, text: str, is_unlisted: bool, proposal: Proposal, longest_match: float
) -> OfOption:
    logprob, share = scaled_log(probability), proposal.match_share
    return OfOption(
        logprob=logprob,
        probability=probability,
        is_unlisted=is_unlisted,
        adds_nothing=not text,
        ends_line="\n" in text,
        match_share=share,
        match_share_by_longest=share * longest_match,
        match_share_by_logprob=share * logprob,
        matched_chars=scaled(proposal.matched_chars),
        matches=scaled(proposal.matches),
        weight_in_prompt=scaled(proposal.weights[Origin.PROMPT]) / 2,
        weight_in_file=scaled(proposal.weights[Origin.FILE]) / 2,
        weight_in_project=scaled(proposal.weights[Origin.PROJECT]) / 2,
        proposed_share=proposal.name_share,
    )


def is_first_word(sequence: Sequence) -> bool:
    """The project's hints were gathered for the name at the cursor, and fit later ones less."""
    return not sequence.written or bool(WORD.fullmatch(sequence.written))


def name_texts(names: list[str], word: str, option_texts: list[str]) -> list[str]:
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
    """It belongs to one model. `midspan train --objective scorer` fits it."""

    hidden: Floats
    """[COLUMNS, units]"""
    bias: Floats
    output: Floats
    base_fingerprint: str = ""
    calibration: Calibration = NEUTRAL
    """Of answers that the model and this scorer wrote together."""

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
