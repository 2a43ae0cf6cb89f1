"""From a decoder's candidates to the completion that is offered: which one, and how much of it."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from midspan.core.completion import Completion, CutPoint, Request, Trigger
from midspan.engine.text.blocks import EmptyBlock
from midspan.engine.text.declared import NO_SUCH_NAME, chars_before_invented_name
from midspan.engine.text.gap import Gap
from midspan.engine.text.trimming import MAX_LINE_TOKENS

SYNTAX_ERROR = "the answer would add a syntax error"
UNSURE = "the model is not sure enough"

WRONG_CHAR_KEYS = 0.28
"""What it costs to read one character of a wrong suggestion, at the default eagerness."""
GLANCE_CHARS = 8
"""Looking at a suggestion at all is like reading so many more."""
ACCEPT_KEYS = 3
"""Noticing and accepting a suggestion takes as long as typing so many characters."""
LEAST_SAVED_SHARE = 0.15
"""The fewest keystrokes that each character saves, since even a short suggestion spares typos."""
MIN_LINE_TOKEN_PROBABILITY = 0.3
"""An answer is cut before a later line whose tokens' geometric mean probability is lower."""
LEAST_PROBABILITY = 1e-9

CHARS_PER_TOKEN = 3
"""Of code without its spaces. It gives an estimate of how long an answer could still grow."""
UNFINISHED_PART = re.compile(r"""[(\[{"'`]|\b\w+$""")


class Calibration(NamedTuple):
    """Platt scaling: a straight line from the model's log-odds to the true ones."""

    slope: float = 1.0
    bias: float = 0.0

    def __call__(self, probability: float) -> float:
        return (1 + math.tanh((self.slope * log_odds(probability) + self.bias) / 2)) / 2


NEUTRAL = Calibration()


def log_odds(probability: float) -> float:
    probability = min(max(probability, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    return math.log(probability / (1 - probability))


def keys_saved(chars: int, confidence: float, eagerness: float) -> float:
    """What showing `chars` characters is expected to save, less the cost of their being wrong."""
    wrong_char_keys = WRONG_CHAR_KEYS * (2 * (1 - eagerness)) ** 3
    saved = max(chars - ACCEPT_KEYS, LEAST_SAVED_SHARE * chars)
    return confidence * saved - (1 - confidence) * wrong_char_keys * (chars + GLANCE_CHARS)


def worth_showing(parts: Iterable[tuple[int, float]], eagerness: float) -> list[int]:
    """The indices of the (visible characters, confidence) that save any keys, the most first.

    In a tie the later one wins, since it only adds the space before the tail, as in `{ name }`.
    """
    saved = [keys_saved(chars, confidence, eagerness) for chars, confidence in parts]
    return sorted((i for i, keys in enumerate(saved) if keys > 0), key=lambda i: (-saved[i], -i))


def visible_chars(text: str) -> int:
    return len("".join(text.split()))


class PrefixProbabilities:
    """The model's probability for each start of what it wrote.

    Fitting adds and removes spaces, so places are counted in bytes that are not spaces.
    """

    def __init__(self, pieces: Sequence[bytes], probabilities: Sequence[float]) -> None:
        self._written = b"".join(b"".join(pieces).split())
        self._ends = list(accumulate(len(b"".join(piece.split())) for piece in pieces))
        self._running = list(accumulate(probabilities[: len(pieces)], mul))

    @property
    def of_all(self) -> float:
        return self._running[-1] if self._running else 1.0

    def has(self, part: str) -> bool:
        """Whether the model wrote all of `part`, and fitting added nothing but spaces."""
        return b"".join(part.encode().split()) in self._written

    def of(self, part: str) -> float:
        """`part` is a start of the fitted text."""
        visible = b"".join(part.encode().split())
        token = bisect_left(self._ends, max(0, self._written.find(visible)) + len(visible))
        return self._running[token] if token < len(self._running) else self.of_all


@dataclass(frozen=True)
class Candidate:
    """Text that a model wrote at the cursor, before it is fitted to the code around it."""

    pieces: tuple[bytes, ...]
    """The bytes that each token added."""
    probabilities: tuple[float, ...]
    """Of each token, and perhaps of one more that ended the text."""
    is_finished: bool = False
    source: str = ""
    """As in `Completion.source`. Empty for the decoder's own first choice."""
    gap: Gap | None = None
    """The gap that it was written for, if that is wider than the request's own."""

    @property
    def text(self) -> str:
        return b"".join(self.pieces).decode(errors="ignore")

    def before_unsure_line(self) -> "Candidate | None":
        """Its text up to the first later line that the model was unsure of, if there is one."""
        breaks = [
            index + 1
            for index, piece in enumerate(self.pieces)
            if b"\n" in piece and b"".join(self.pieces[: index + 1]).strip()
        ]
        for start, stop in pairwise(breaks):
            is_code = b"".join(self.pieces[start:stop]).strip()
            least = MIN_LINE_TOKEN_PROBABILITY ** (stop - start)
            if is_code and math.prod(self.probabilities[start:stop]) < least:
                pieces, probabilities = self.pieces[:start], self.probabilities[:start]
                return replace(self, pieces=pieces, probabilities=probabilities, is_finished=True)
        return None


def holds_back(request: Request) -> bool:
    return request.trigger is Trigger.AUTOMATIC and request.eagerness < 1


class CutPoints:
    """The places where an answer may be cut, so that only its likely start is shown.

    Lexing finds them. Parsing costs more, so it waits until one is about to be shown.
    """

    def __init__(self, text: str, gap: Gap, is_line_ended: bool, may_grow: bool = False) -> None:
        """`text` is fitted. `may_grow`: the model may yet lengthen its last word or operator."""
        self._text, self._gap = text, gap
        self._line = text.partition("\n")[0]
        self.is_line_ended, self._may_grow = is_line_ended, may_grow

    @cached_property
    def ends(self) -> list[int]:
        """Their offsets, in order. Past the first line, they end whole statements."""
        return [end for end, flaw in self._flaws.items() if not flaw]

    @property
    def reason(self) -> str:
        """Why nothing is sound."""
        return SYNTAX_ERROR if self.ends else next(iter(self._flaws.values()), UNSURE)

    def is_sound(self, end: int) -> bool:
        """Whether the text up to `end` adds no syntax error that more typing could not mend."""
        if end >= len(self._line) and self.is_line_ended:
            return self._is_all_sound
        if self._gap.boundary.has_code_after and self._is_all_sound:
            return True
        return self._gap.can_go_on(self._text[:end]) or self._is_all_sound

    def sound_ends(self) -> list[int]:
        return self.ends if self._is_all_sound else list(filter(self.is_sound, self.ends))

    @cached_property
    def _is_all_sound(self) -> bool:
        return self.is_line_ended and self._gap.is_sound(self._text)

    @cached_property
    def _flaws(self) -> dict[int, str]:
        text, line, gap = self._text, self._line, self._gap
        starts = (
            end for end in gap.boundary.word_ends(line) if end < len(line) or not self._may_grow
        )
        is_whole = dict.fromkeys(starts, False)
        if self.is_line_ended:
            is_whole[len(line)] = True
        if text != line and isinstance(scope := gap.scope, EmptyBlock) and not gap.is_in_comment:
            breaks = [match.start() for match in re.finditer(r"(?<=\S)\n", text)][1:]
            later = [*(end for end in breaks if scope.may_end(text[:end])), len(text)]
            is_whole |= dict.fromkeys(later, True)
        return {end: gap.flaw(text[:end], whole) for end, whole in is_whole.items()}


@dataclass(frozen=True)
class FittedCandidate:
    text: str
    reason: str
    """Why `text` is empty."""
    source: str
    probabilities: PrefixProbabilities
    stops: CutPoints


@dataclass(frozen=True)
class Chooser:
    """Make one for each request."""

    request: Request
    gap: Gap
    calibration: Calibration = NEUTRAL

    def choose(self, candidates: Sequence[Candidate]) -> Completion:
        """The first candidate that fits, preferring those that parse. Others are alternatives."""
        first, fitted = candidates[0], list(map(self._fitted, candidates))
        by_text: dict[str, FittedCandidate] = {}
        for one in fitted:
            if one.text:
                by_text.setdefault(one.text, one)
        is_line_whole = first.is_finished and not first.text.strip()
        if not by_text or (is_line_whole and self.gap.around.head.strip()):
            is_cut_short = holds_back(self.request) and not first.is_finished
            return Completion("", UNSURE if is_cut_short else fitted[0].reason)

        soundest = map(by_text.__getitem__, self.gap.soundest(list(by_text)))
        # One that no model gave any probability comes last, however well it parses.
        best, *others = sorted(soundest, key=lambda one: not one.probabilities.of_all)
        if holds_back(self.request):
            completion = self._likely_start(best)
            texts = [self._likely_start(other).text for other in others]
        else:
            completion, texts = self._whole(best), [other.text for other in others]
        if not completion.text:
            return completion
        sources = {
            text: other.source
            for text, other in zip(texts, others, strict=True)
            if text not in ("", completion.text)
        }
        return replace(
            completion, alternatives=tuple(sources), alternative_sources=(*sources.values(),)
        )

    def has_enough(self, candidates: Sequence[Candidate]) -> bool:
        """Whether more passes would only add text that is not shown."""
        return all(map(self._cannot_improve, candidates))

    def _cannot_improve(self, candidate: Candidate) -> bool:
        """Whether more tokens could not improve what is shown, even if all were certain."""
        gap, eagerness = self.gap, self.request.eagerness
        if candidate.before_unsure_line():
            return True
        if not holds_back(self.request):
            return False
        if gap.boundary.wants_tab:
            return True
        tokens, max_tokens = len(candidate.pieces), gap.scope.max_tokens
        if gap.max_lines == 1 or not isinstance(gap.scope, EmptyBlock):
            max_tokens = min(max_tokens, MAX_LINE_TOKENS)
        confidence = self.calibration(math.prod(candidate.probabilities[:tokens]))
        chars = len(b"".join(b"".join(candidate.pieces).split()))
        most_chars = chars + CHARS_PER_TOKEN * max(0, max_tokens - tokens)
        at_best = keys_saved(most_chars, confidence, eagerness)
        if not 0 < at_best < chars:
            return at_best <= 0
        fitted = self._fitted(candidate)
        starts = self._starts(fitted, self._cut_points(fitted, fitted.stops.ends))
        return any(keys_saved(*start, eagerness) >= at_best for start in starts)

    def _fitted(self, candidate: Candidate) -> FittedCandidate:
        candidate, gap = candidate.before_unsure_line() or candidate, candidate.gap or self.gap
        written = candidate.text
        text, reason = gap.fit(written, candidate.is_finished)
        if not text and not candidate.is_finished:
            # It may fit without the bracket, string or word that it has only begun.
            ends = (match.start() for match in UNFINISHED_PART.finditer(written))
            starts = (gap.fit(written[:end], False).text for end in sorted(ends, reverse=True))
            text = next(filter(None, starts), "")
        is_line_ended = candidate.is_finished or "\n" in written.lstrip()
        may_grow = not is_line_ended and written.endswith(text.lstrip()) and text[-1:] not in ")]} "
        stops = CutPoints(text, gap, is_line_ended, may_grow)
        probabilities = PrefixProbabilities(candidate.pieces, candidate.probabilities)
        return FittedCandidate(text, reason, candidate.source, probabilities, stops)

    def _whole(self, fitted: FittedCandidate) -> Completion:
        confidence = self.calibration(fitted.probabilities.of(fitted.text))
        cut_points = self._cut_points(fitted, fitted.stops.sound_ends())
        return Completion(fitted.text, "", confidence, source=fitted.source, stops=cut_points)

    def _likely_start(self, fitted: FittedCandidate) -> Completion:
        """The text up to the sound cut point that is expected to save the most keys."""
        cut_points = self._cut_points(fitted, fitted.stops.ends)
        worthwhile = worth_showing(self._starts(fitted, cut_points), self.request.eagerness)
        ranked = [cut_points[index] for index in worthwhile]
        if ranked and (hints := self.request.hints) and not self.gap.is_in_comment:
            chars = chars_before_invented_name(hints, self.gap.around.head, fitted.text)
            if not (ranked := [one for one in ranked if one.chars <= chars]):
                return Completion("", NO_SUCH_NAME)
        best = next((one for one in ranked if fitted.stops.is_sound(one.chars)), None)
        if best is None:
            return Completion("", UNSURE if cut_points and not ranked else fitted.stops.reason)
        text, is_in_block = fitted.text[: best.chars], isinstance(self.gap.scope, EmptyBlock)
        is_full = text.count("\n") + 1 == self.gap.max_lines and best == cut_points[-1]
        return Completion(
            text,
            confidence=best.confidence,
            source=fitted.source,
            stops=tuple(one for one in cut_points if one <= best),
            may_go_on=is_full and fitted.stops.is_line_ended and is_in_block,
        )

    def _cut_points(self, fitted: FittedCandidate, ends: Sequence[int]) -> tuple[CutPoint, ...]:
        """Each one's confidence is that the text before it is right, not that the line ends."""
        starts = filter(fitted.probabilities.has, (fitted.text[:end] for end in ends))
        return tuple(
            CutPoint(len(one), self.calibration(fitted.probabilities.of(one))) for one in starts
        )

    def _starts(
        self, fitted: FittedCandidate, cut_points: Sequence[CutPoint]
    ) -> list[tuple[int, float]]:
        return [(visible_chars(fitted.text[:end]), confidence) for end, confidence in cut_points]
