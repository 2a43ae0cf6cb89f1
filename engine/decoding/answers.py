"""From a decoder's candidates to the completion that is offered."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from midspan.core.completion import Completion, Request, Stop
from midspan.engine.decoding.candidate import Candidate
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.text.choose_gap import gap_for
from midspan.engine.text.confidence import (
    NEUTRAL,
    Calibration,
    Odds,
    keys_saved,
    visible_chars,
    worth_showing,
)
from midspan.engine.text.gap import Gap
from midspan.engine.text.regions import CountErrors
from midspan.engine.text.scope import MAX_LINE_TOKENS, EmptyBlock
from midspan.engine.text.stops import IN_COMMENT, UNSURE, Stops, holds_back

__all__ = ["IN_COMMENT", "UNSURE", "Chooser", "holds_back"]

CHARS_PER_TOKEN = 3
"""Of code, without its spaces. It says how long an answer could still grow."""
UNFINISHED_PART = re.compile(r"""[(\[{"'`]|\b\w+$""")


@dataclass(frozen=True)
class Answer:
    """A candidate, fitted."""

    text: str
    reason: str
    source: str
    odds: Odds
    stops: Stops


@dataclass(frozen=True)
class Chooser:
    vocabulary: Vocabulary
    count_errors: CountErrors
    calibration: Calibration = NEUTRAL
    verified_calibration: Calibration = NEUTRAL
    """For the confidence of an answer that a causal model ranked first."""

    def gap(self, request: Request) -> Gap:
        return gap_for(request, self.count_errors)

    def __call__(self, candidates: Sequence[Candidate], request: Request, gap: Gap) -> Completion:
        """The first that fits, preferring those that parse. The others are alternatives."""
        answers = [self._answer(candidate, candidate.gap or gap) for candidate in candidates]
        by_text: dict[str, Answer] = {}
        for answer in answers:
            if answer.text:
                by_text.setdefault(answer.text, answer)
        is_line_whole = (
            candidates[0].is_finished and not candidates[0].text(self.vocabulary).strip()
        )
        if not by_text or (is_line_whole and gap.around.head.strip()):
            is_cut_short = holds_back(request) and not candidates[0].is_finished
            return Completion("", UNSURE if is_cut_short else answers[0].reason)
        best, *others = (by_text[text] for text in gap.soundest(list(by_text)))
        if holds_back(request):
            completion = self._likely_part(best, request, gap)
            texts = [self._likely_part(other, request, gap).text for other in others]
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

    def has_enough(self, candidates: Sequence[Candidate], request: Request, gap: Gap) -> bool:
        """Whether more passes would only add text that is not shown."""
        return all(self._is_spent(candidate, request, gap) for candidate in candidates)

    def _is_spent(self, candidate: Candidate, request: Request, gap: Gap) -> bool:
        """No later stop is likelier than all that is written, or longer than the scope allows."""
        if candidate.sure_tokens(self.vocabulary) < len(candidate.ids):
            return True
        if not holds_back(request):
            return False
        if gap.is_in_comment or gap.seam.wants_tab:
            return True
        pieces = candidate.pieces(self.vocabulary)
        confidence = self.calibration(math.prod(candidate.probabilities[: len(pieces)]))
        chars = len(b"".join(b"".join(pieces).split()))
        is_one_line = gap.max_lines == 1 or not isinstance(gap.scope, EmptyBlock)
        max_tokens = (
            min(gap.scope.max_tokens, MAX_LINE_TOKENS) if is_one_line else gap.scope.max_tokens
        )
        most_chars = chars + CHARS_PER_TOKEN * max(0, max_tokens - len(pieces))
        at_best = keys_saved(most_chars, confidence, request.eagerness)
        if not 0 < at_best < chars:
            return at_best <= 0
        answer = self._answer(candidate, gap)
        parts = self._parts(answer, self._stops(answer, answer.stops.ends))
        return any(keys_saved(*part, request.eagerness) >= at_best for part in parts)

    def _answer(self, candidate: Candidate, gap: Gap) -> Answer:
        if (tokens := candidate.sure_tokens(self.vocabulary)) < len(candidate.ids):
            candidate = candidate.finished_at(tokens)
        written = candidate.text(self.vocabulary)
        text, reason = gap.fit(written, candidate.is_finished)
        if not text and not candidate.is_finished:  # What it has begun may be in the way.
            ends = (match.start() for match in UNFINISHED_PART.finditer(written))
            starts = (gap.fit(written[:end], False).text for end in sorted(ends, reverse=True))
            text = next(filter(None, starts), "")
        is_line_ended = candidate.is_finished or "\n" in written.lstrip()
        may_grow = not is_line_ended and written.endswith(text.lstrip()) and text[-1:] not in ")]} "
        stops = Stops(text, gap, is_line_ended, may_grow)
        return Answer(text, reason, candidate.source, self._odds(candidate), stops)

    def _whole(self, answer: Answer) -> Completion:
        confidence = self.calibration(answer.odds.of(answer.text))
        stops = self._stops(answer, answer.stops.sound_ends())
        return Completion(answer.text, "", confidence, source=answer.source, stops=stops)

    def _likely_part(self, answer: Answer, request: Request, gap: Gap) -> Completion:
        """The sound stop that is expected to save the most keys."""
        stops = self._stops(answer, answer.stops.ends)
        ranked = [stops[i] for i in worth_showing(self._parts(answer, stops), request.eagerness)]
        stop = next((stop for stop in ranked if answer.stops.is_sound(stop.chars)), None)
        if stop is None:
            return Completion("", UNSURE if stops and not ranked else answer.stops.reason)
        text = answer.text[: stop.chars]
        is_full = text.count("\n") + 1 == gap.max_lines and stop == stops[-1]
        return Completion(
            text,
            confidence=stop.confidence,
            source=answer.source,
            stops=tuple(other for other in stops if other <= stop),
            may_go_on=is_full and answer.stops.is_line_ended and isinstance(gap.scope, EmptyBlock),
        )

    def _stops(self, answer: Answer, ends: Sequence[int]) -> tuple[Stop, ...]:
        """A stop is right if the file goes on with it, whether or not the line then ends."""
        parts = filter(answer.odds.has, (answer.text[:end] for end in ends))
        return tuple(Stop(len(part), self.calibration(answer.odds.of(part))) for part in parts)

    def _parts(self, answer: Answer, stops: Sequence[Stop]) -> list[tuple[int, float]]:
        return [(visible_chars(answer.text[:chars]), confidence) for chars, confidence in stops]

    def _odds(self, candidate: Candidate) -> Odds:
        return Odds(candidate.pieces(self.vocabulary), candidate.probabilities)
