"""From a decoder's candidates to the completion that is offered: which one, and how much of it."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from midspan.core.completion import Completion, CutPoint, Request, Trigger
from midspan.engine.text.gap import Gap
from midspan.engine.text.matches import chars_before_invented_name
from midspan.engine.text.trimming import MAX_LINE_TOKENS, EmptyBlock

SYNTAX_ERROR = "the answer would add a syntax error"
NO_SUCH_NAME = "the answer has a name that does not exist there"
UNSURE = "the model is not sure enough"

WRONG_CHAR_KEYS = 0.9
"""What it costs to read one character of a wrong suggestion, at the default eagerness."""
GLANCE_CHARS = 8
"""Looking at a suggestion at all is like reading so many more."""
ACCEPT_KEYS = 2
"""Noticing and accepting a suggestion takes as long as typing so many characters."""
LEAST_SAVED_SHARE = 0.3
"""The fewest keystrokes that each character saves, since even a short suggestion spares typos."""
MIN_LINE_TOKEN_PROBABILITY = 0.3
"""An answer is cut before a later line whose tokens' geometric mean probability is lower."""
LEAST_PROBABILITY = 1e-9

CHARS_PER_TOKEN = 3
"""Spaces do not count. It gives an estimate of how long an answer could still grow."""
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


def visible_bytes(text: bytes) -> bytes:
    return b"".join(text.split())


@dataclass(frozen=True)
class Candidate:
    """Text that a model wrote at the cursor, before it is fitted to the code around it."""

    pieces: tuple[bytes, ...]
    """The bytes that each token added."""
    probabilities: tuple[float, ...]
    """One for each token, and perhaps one more for the token that ended the text."""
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


class FittedCandidate:
    """A candidate as it fits the gap, and where it may be cut so that only its start is shown.

    Lexing finds those places. Parsing costs more, so it waits until one is about to be shown.
    """

    def __init__(self, candidate: Candidate, gap: Gap, calibration: Calibration) -> None:
        self.candidate = candidate = candidate.before_unsure_line() or candidate
        self._gap, self._calibration = candidate.gap or gap, calibration
        written, fit = candidate.text, self._gap.fit
        self.text, self.reason = fit(written, candidate.is_finished)
        if not self.text and not candidate.is_finished:
            # It may fit without the bracket, string or word that it has only begun.
            ends = (match.start() for match in UNFINISHED_PART.finditer(written))
            starts = (fit(written[:end], False).text for end in sorted(ends, reverse=True))
            self.text = next(filter(None, starts), "")
        self._line = self.text.partition("\n")[0]
        self.is_line_ended = candidate.is_finished or "\n" in written.lstrip()
        # Fitting adds and removes spaces, so places in what was written are counted without them.
        self._written = visible_bytes(b"".join(candidate.pieces))
        self._token_ends = list(accumulate(len(visible_bytes(one)) for one in candidate.pieces))

    def confidence(self, end: int) -> float:
        """That the text before `end` is right, whether or not the line ends there."""
        part = visible_bytes(self.text[:end].encode())
        last = bisect_left(self._token_ends, max(0, self._written.find(part)) + len(part))
        probabilities = self.candidate.probabilities[: len(self._token_ends)]
        return self._calibration(math.prod(probabilities[: last + 1]))

    def gives_value_to(self, keyword: str) -> bool:
        """Whether `keyword=` is likelier than the bare name, though no single value may be."""
        end = len(keyword)
        has_value = self.text.startswith(f"{keyword}=")
        return has_value and self.confidence(end + 1) > self.confidence(end) / 2

    @cached_property
    def cut_points(self) -> list[CutPoint]:
        """In order. The model wrote all that comes before each, but for spaces."""
        ends = (end for end, flaw in self._flaws.items() if not flaw)
        written = (end for end in ends if visible_bytes(self.text[:end].encode()) in self._written)
        return [CutPoint(end, self.confidence(end)) for end in written]

    @property
    def parts(self) -> list[tuple[int, float]]:
        """The visible characters before each cut point, and its confidence."""
        return [(visible_chars(self.text[:end]), sure) for end, sure in self.cut_points]

    @property
    def why_unsound(self) -> str:
        flaws = self._flaws.values()
        return next(iter(flaws), UNSURE) if all(flaws) else SYNTAX_ERROR

    @cached_property
    def is_sound(self) -> bool:
        return self.is_line_ended and self._gap.is_sound(self.text)

    def is_sound_until(self, end: int) -> bool:
        """Whether the text up to `end` adds no syntax error that more typing could not mend."""
        if end >= len(self._line) and self.is_line_ended:
            return self.is_sound
        if self._gap.boundary.has_code_after and self.is_sound:
            return True
        return self._gap.can_go_on(self.text[:end]) or self.is_sound

    @cached_property
    def _flaws(self) -> dict[int, str]:
        """By each end of a word in the first line, and of a statement in the later ones."""
        text, line, gap = self.text, self._line, self._gap
        is_at_end = not self.is_line_ended and self.candidate.text.endswith(text.lstrip())
        may_grow = is_at_end and text[-1:] not in ")]} "  # Its last word or operator may.
        ends = (end for end in gap.boundary.word_ends(line) if end < len(line) or not may_grow)
        is_whole = dict.fromkeys(ends, False)
        if self.is_line_ended:
            is_whole[len(line)] = True
        if text != line and isinstance(scope := gap.scope, EmptyBlock) and not gap.is_in_comment:
            breaks = [match.start() for match in re.finditer(r"(?<=\S)\n", text)][1:]
            later = [*(end for end in breaks if scope.may_end(text[:end])), len(text)]
            is_whole |= dict.fromkeys(later, True)
        return {end: gap.flaw(text[:end], whole) for end, whole in is_whole.items()}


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
        best, *others = sorted(soundest, key=lambda one: 0 in one.candidate.probabilities)
        if with_value := next((one for one in others if one.gives_value_to(best.text)), None):
            best, others = with_value, [best, *(one for one in others if one is not with_value)]
        completion = self._likely_start(best) if holds_back(self.request) else self._whole(best)
        if not completion.text:
            return completion
        shown = ((self._shown(one), one.candidate.source) for one in others)
        sources = {text: source for text, source in shown if text not in ("", completion.text)}
        return replace(
            completion,
            source=best.candidate.source,
            alternatives=tuple(sources),
            alternative_sources=tuple(sources.values()),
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
        chars = len(visible_bytes(b"".join(candidate.pieces)))
        most_chars = chars + CHARS_PER_TOKEN * max(0, max_tokens - tokens)
        at_best = keys_saved(most_chars, confidence, eagerness)
        if not 0 < at_best < chars:
            return at_best <= 0
        parts = self._fitted(candidate).parts
        return any(keys_saved(*part, eagerness) >= at_best for part in parts)

    def _fitted(self, candidate: Candidate) -> FittedCandidate:
        return FittedCandidate(candidate, self.gap, self.calibration)

    def _shown(self, fitted: FittedCandidate) -> str:
        if holds_back(self.request):
            return self._likely_start(fitted).text
        return fitted.text.join(self.gap.line_breaks)

    def _whole(self, fitted: FittedCandidate) -> Completion:
        text, confidence = self._shown(fitted), fitted.confidence(len(fitted.text))
        points = () if any(self.gap.line_breaks) else fitted.cut_points
        stops = (one for one in points if fitted.is_sound or fitted.is_sound_until(one.chars))
        return Completion(text, "", confidence, stops=tuple(stops))

    def _likely_start(self, fitted: FittedCandidate) -> Completion:
        """The text up to the sound cut point that is expected to save the most keys."""
        cut_points = fitted.cut_points
        ranked = [cut_points[i] for i in worth_showing(fitted.parts, self.request.eagerness)]
        if cut_points and not ranked:
            return Completion("", UNSURE)
        if ranked and (hints := self.request.hints) and not self.gap.is_in_comment:
            chars = chars_before_invented_name(hints, self.gap.around.head, fitted.text)
            if not (ranked := [one for one in ranked if one.chars <= chars]):
                return Completion("", NO_SUCH_NAME)
        best = next((one for one in ranked if fitted.is_sound_until(one.chars)), None)
        if best is None:
            return Completion("", fitted.why_unsound)
        text, is_in_block = fitted.text[: best.chars], isinstance(self.gap.scope, EmptyBlock)
        is_full = text.count("\n") + 1 == self.gap.max_lines and best == cut_points[-1]
        return Completion(
            text,
            confidence=best.confidence,
            stops=tuple(one for one in cut_points if one <= best),
            may_go_on=is_full and fitted.is_line_ended and is_in_block,
        )
