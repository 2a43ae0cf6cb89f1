"""An answer that is being written, and the rule for its next token.

A *path* is the tokens that follow the prompt. It starts a few tokens before the cursor, because of
token healing: `import collec` ends in ` col`, `lec`, which the model has hardly ever seen
continued. So the last tokens are generated again, from among those that begin with what was typed.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from midspan.engine.decoding.chooser import Candidate
from midspan.engine.models.vocabulary import BLANK, STOP, Vocabulary
from midspan.engine.runner.causal_runner import ANY_RANK, Prediction, Query, Tokens
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import bare

Predictions = Mapping[Tokens, Prediction]
"""What the model expects after each path."""

MAX_CUT_TOKENS = 4
FIRST_WORD = re.compile(r"\s*[^\w\s]*\w{0,24}\n?")


class Option(NamedTuple):
    """One way for a sequence to go on: its path with one more token."""

    probability: float
    path: Tokens


class BranchPoint(NamedTuple):
    """An option that was not chosen."""

    probability: float
    """The probability of the path through this option, which no line from here can exceed."""
    odds: float
    """Against the option that was chosen."""
    parent: "Sequence"
    option: Option


@dataclass(frozen=True, eq=False)
class Sequence:
    path: Tokens = ()
    probabilities: tuple[float, ...] = ()
    """One for each token that the model chose. There is none before token healing."""
    written: str = ""
    """The text from the cursor on."""
    is_finished: bool = False
    branch_points: tuple[BranchPoint, ...] = ()
    """The options that it passed over on its first line, from where it began as a branch."""
    shares: tuple[float, ...] = ()
    """For each token, its probability over that of its text with or without a line break."""
    ranking_factor: float = 1.0
    """How many times likelier the suffix made it."""

    @property
    def probability(self) -> float:
        return math.prod(self.probabilities)

    @property
    def has_line(self) -> bool:
        return self.is_finished or "\n" in self.written

    def starts_with(self, start: "Sequence") -> bool:
        return not start.probabilities or self.path[: len(start.path)] == start.path


class Cut(NamedTuple):
    """A place from which one token could cover all that was typed after it."""

    start: int
    """How many tokens are kept before it."""
    typed_bytes: int
    ranks: range
    """The tokens that may come next."""


def possible_cuts(vocabulary: Vocabulary, tokens: Tokens | list[int]) -> list[Cut]:
    """From left to right. The first of `tokens` is context, and is always kept."""
    cuts = []
    for start in range(len(tokens) - 1, max(0, len(tokens) - MAX_CUT_TOKENS - 1), -1):
        if not (typed := vocabulary.spell(tokens[start:])):
            break
        if ranks := vocabulary.ranks_starting_with(typed):
            cuts.append(Cut(start, len(typed), ranks))
    return cuts[::-1] or [Cut(len(tokens), 0, ANY_RANK)]


class HealedPrompt:
    """A prompt, split into the `tokens` that stay and the `typed` ones that paths may replace."""

    def __init__(self, vocabulary: Vocabulary, prompt: Tokens, cache_salt: str = "") -> None:
        cuts = possible_cuts(vocabulary, prompt)
        first = cuts[0].start
        while first > 1 and b"\x80" <= vocabulary.spell(prompt[first:]) < b"\xc0":
            first -= 1  # This token starts within a UTF-8 character.
        self.vocabulary, self.tokens, self.typed = vocabulary, prompt[:first], prompt[first:]
        self.cuts = {cut.start - first: cut.ranks for cut in cuts}
        """The tokens that may follow each start of `typed`, by that start's length."""
        self._typed_bytes = vocabulary.spell(self.typed)
        self.typed_text, self._salt = self._typed_bytes.decode(errors="ignore"), cache_salt

    def first_sequence(self) -> Sequence:
        return Sequence(self.typed[: max(self.cuts)])

    def written(self, path: Tokens) -> str:
        return self.vocabulary.spell(path)[len(self._typed_bytes) :].decode(errors="ignore")

    def added(self, sequence: Sequence, path: Tokens) -> str:
        """The text that an option adds. A token that ends the whole answer adds a line break."""
        piece = self.vocabulary.pieces[path[-1]]
        if piece and not (sequence.probabilities and piece.isascii()):
            return self.written(path)[len(sequence.written) :]
        return piece.decode() or "\n"

    def with_plain_line_end(self, path: Tokens) -> Tokens:
        """Many tokens end a line. Paths that differ only in which one are equal in this form."""
        plain = self.vocabulary.plain_line_ends.get(path[-1])
        # A token that covers a typed line break chooses the indentation, and ends no line.
        if plain is None or b"\n" in self._typed_bytes[len(self.vocabulary.spell(path[:-1])) :]:
            return path
        return (*path[:-1], plain)

    def without_break(self, path: Tokens) -> Tokens:
        return (*path[:-1], self.vocabulary.without_break.get(path[-1], path[-1]))

    def path_through(self, sequence: Sequence, text: str) -> Tokens:
        """The sequence's path and then `text`, in the tokens that the model would use for it."""
        encode = self.vocabulary.encode_draft
        if not sequence.probabilities:
            return encode(self.typed_text + text, self._salt)
        if sequence.written.endswith(("\n ", "  ")) and not text[:1].isspace():
            text = f" {text}"  # The indentation's last space shares a token with the next word.
        return sequence.path + encode(text, self._salt)

    def next_path(self, sequence: Sequence, text: str) -> Tokens:
        """The option that `text` would start with, with a plain line end. Empty if none could."""
        path = self.path_through(sequence, first_word(text))
        if sequence.probabilities:
            length = len(sequence.path) + 1
            return self.with_plain_line_end(path[:length]) if len(path) >= length else ()
        for cut in self.cuts:
            is_covered = self.vocabulary.spell(path[: cut + 1]).startswith(self._typed_bytes)
            if is_covered and cut < len(path) and path[:cut] == self.typed[:cut]:
                return self.with_plain_line_end(path[: cut + 1])
        return ()

    def candidate(self, sequence: Sequence, source: str = "") -> Candidate:
        start = len(sequence.path) - len(sequence.probabilities)
        typed_bytes = len(self.vocabulary.spell(self.typed[start:]))
        pieces = pieces_of(self.vocabulary, sequence.path[start:], typed_bytes)
        # Code is right whichever token spelt it, so the doubt between those moves to what follows.
        probabilities = [*sequence.probabilities, 1.0]
        for index, share in enumerate(sequence.shares):
            probabilities[index] = min(1.0, probabilities[index] / share)
            probabilities[index + 1] *= share
        return Candidate(pieces, tuple(probabilities[:-1]), sequence.is_finished, source)


def first_word(text: str) -> str:
    """The first word fixes the first token, and is likelier to be in the tokenizer's cache."""
    found = FIRST_WORD.match(text)
    return found[0] if found else text


def pieces_of(vocabulary: Vocabulary, tokens: Tokens, typed_bytes: int) -> tuple[bytes, ...]:
    """The bytes that each token adds to what was typed, up to the first control token."""
    pieces = tuple(takewhile(bool, map(vocabulary.pieces.__getitem__, tokens)))
    return (pieces[0][typed_bytes:], *pieces[1:]) if pieces else ()


@dataclass(frozen=True)
class Greedy:
    """The one rule for which token comes next. Make one for each request."""

    prompt: HealedPrompt
    gap: Gap
    weigh: Callable[[Sequence, list[Option]], list[Option]] | None = None
    """The scorer's. Without one, the model is never overruled."""
    samples: bool = False
    """Whether the back end lists tokens in the order of a random draw, which is then followed."""

    def queries(self, sequence: Sequence) -> list[Query]:
        """All that `grown` needs. Token healing asks at each place where a token may be cut."""
        path = sequence.path
        lengths = [len(path)] if sequence.probabilities else range(len(path) + 1)
        return [self.query(path[:length]) for length in lengths]

    def query(self, path: Tokens) -> Query:
        typed, cuts = self.prompt.typed, self.prompt.cuts
        if len(path) < len(typed) and path == typed[: len(path)]:
            # A later cut is reached only through the typed token, so its probability is needed.
            target = typed[len(path)] if len(path) < max(cuts) else 0
            return Query(path, cuts.get(len(path), range(0)), 0, target)
        has_code = self.gap.around.head.strip() or self.prompt.written(path).strip()
        return Query(path) if has_code else Query(path, banned_kinds=BLANK | STOP)

    def grown(self, sequence: Sequence, predictions: Predictions) -> Sequence | None:
        """With its next token. None if no pass has asked for that yet, or no token is allowed."""
        if sequence.path not in predictions or not (options := self.options(sequence, predictions)):
            return None
        share = 1.0
        if not self.samples and (totals := self._by_code(options)):
            options.sort(key=totals.__getitem__, reverse=True)
            share = options[0].probability / totals[options[0]] or 1.0
        chosen, *others = options
        points = sequence.branch_points
        if not sequence.has_line:
            reached, best = sequence.probability, chosen.probability or 1.0
            points += tuple(
                BranchPoint(reached * one.probability, one.probability / best, sequence, one)
                for one in others
            )
        return self.extended(sequence, chosen, points, share)

    def options(self, sequence: Sequence, predictions: Predictions) -> list[Option]:
        """The ways to go on by one token, the chosen one first."""
        options = self.model_options(sequence, predictions)
        if self.weigh and options:
            options = self.weigh(sequence, options)
        if self.gap.around.head.strip() or sequence.written.strip() or self.gap.is_in_comment:
            return options
        return [option for option in options if self._starts_code(option.path)] or options

    def model_options(self, sequence: Sequence, predictions: Predictions) -> list[Option]:
        if not sequence.probabilities:
            healed = self._healed(sequence, predictions)
            return sorted(self._with_one_line_end(healed), reverse=True)
        options = self._with_one_line_end(options_after(sequence.path, predictions, 1.0))
        return options if self.samples else sorted(options, reverse=True)

    def extended(
        self,
        sequence: Sequence,
        option: Option,
        branch_points: tuple[BranchPoint, ...] = (),
        share: float = 1.0,
    ) -> Sequence:
        probability, path = option
        probabilities, shares = (*sequence.probabilities, probability), (*sequence.shares, share)
        written = self.prompt.written(path)
        is_finished = self.is_finished(path, written)
        return Sequence(path, probabilities, written, is_finished, branch_points, shares)

    def is_over(self, sequence: Sequence, max_line_breaks: float = math.inf) -> bool:
        return (
            sequence.is_finished
            or sequence.written.count("\n") > max_line_breaks
            or len(sequence.probabilities) >= self.gap.scope.max_tokens
        )

    def is_finished(self, path: Tokens, written: str) -> bool:
        return not self.prompt.vocabulary.pieces[path[-1]] or self.gap.scope.is_whole(written)

    def _healed(self, sequence: Sequence, predictions: Predictions) -> list[Option]:
        """From every cut, the tokens that cover what was typed, given that it was typed."""
        options: list[Option] = []
        logprior, total = 0.0, 0.0
        for length in range(min(self.prompt.cuts), len(sequence.path) + 1):
            path = sequence.path[:length]
            found = options_after(path, predictions, math.exp(logprior))
            # Each cut has a sample of its own, and the likeliest of those goes on.
            options += found[:1] if self.samples else found
            total += math.exp(logprior + predictions[path].allowed_logprob)
            logprior += predictions[path].target_logprob
        total = max(total, math.ulp(0)) if self.prompt.typed else 1.0
        return [Option(min(1.0, probability / total), path) for probability, path in options]

    def _with_one_line_end(self, options: list[Option]) -> list[Option]:
        """Many tokens end a line. Apart, they would each lose to a less likely way to go on."""
        merged: dict[Tokens, Option] = {}
        for option in options:
            plain = self.prompt.with_plain_line_end(option.path)
            if first := merged.get(plain):
                merged[plain] = Option(first.probability + option.probability, first.path)
            else:
                merged[plain] = option
        return list(merged.values())

    def _by_code(self, options: list[Option]) -> dict[Option, float]:
        """Each option's probability, summed with its variants that end the line, if it has any."""
        if self.prompt.vocabulary.without_break.keys().isdisjoint(path[-1] for _, path in options):
            return {}
        codes = {option: self.prompt.without_break(option.path) for option in options}
        totals = dict.fromkeys(codes.values(), math.ulp(0))
        for option, code in codes.items():
            totals[code] += option.probability
        return {option: totals[code] for option, code in codes.items()}

    def _starts_code(self, path: Tokens) -> bool:
        """On an empty line, a blank or a comment is likely, but is never what was asked for."""
        line, line_break, _ = self.prompt.written(path).partition("\n")
        if not line.strip():
            return not line_break
        return bool(bare(line, self.gap.language).strip())


def options_after(path: Tokens, predictions: Predictions, prior: float) -> list[Option]:
    tokens, logprobs, *_ = predictions[path]
    return [
        Option(prior * math.exp(logprob), (*path, token))
        for token, logprob in zip(tokens, logprobs, strict=True)
        if logprob > -math.inf
    ]
