"""From a decoder's drafts to the completion that is offered."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from operator import mul

from midspan.core.completion import Completion, Request, Trigger
from midspan.engine.draft import Draft
from midspan.engine.fit import Fitted, fit
from midspan.engine.vocabulary import Vocabulary
from midspan.engine.window import Surroundings

CountErrors = Callable[[str, str], int]
"""(text, language) -> how many syntax errors it has"""

MIN_AUTOMATIC_PROBABILITY = 0.25
PARSED_CHARS = 3000


@dataclass(frozen=True)
class Chooser:
    vocabulary: Vocabulary
    count_errors: CountErrors

    def __call__(
        self, drafts: Sequence[Draft], request: Request, around: Surroundings
    ) -> Completion:
        """The first draft that fits, preferring those that parse. The others are alternatives."""
        answers = [self._answer(draft, request, around) for draft in drafts]
        usable = [answer for answer in answers if answer.text]
        is_line_whole = drafts[0].is_finished and not drafts[0].text(self.vocabulary).strip()
        if not usable or (is_line_whole and around.head.strip()):
            return answers[0]
        if len(usable) > 1:
            usable.sort(key=lambda answer: self.errors_with(answer.text, request, around))
        best, *others = dict.fromkeys(answer.text for answer in usable)
        return Completion(best, confidence=usable[0].confidence, alternatives=tuple(others))

    def errors_with(self, text: str, request: Request, around: Surroundings) -> int:
        before = (around.above + around.head)[-PARSED_CHARS:]
        after = (around.tail + around.below)[:PARSED_CHARS]
        return self.count_errors(before + text + after, request.language)

    def _answer(self, draft: Draft, request: Request, around: Surroundings) -> Completion:
        is_automatic = request.trigger is Trigger.AUTOMATIC
        fitted = fit(draft.text(self.vocabulary), around, is_automatic, draft.is_finished)
        confidence = draft.probability
        if is_automatic and fitted.text and confidence < MIN_AUTOMATIC_PROBABILITY:
            fitted, confidence = self._likely_part(draft, around)
        return Completion(fitted.text, fitted.reason, confidence if fitted.text else 0.0)

    def _likely_part(self, draft: Draft, around: Surroundings) -> tuple[Fitted, float]:
        """The draft up to the last whole word that is likely right."""
        running = accumulate(draft.probabilities, mul)
        likely = list(
            takewhile(lambda probability: probability >= MIN_AUTOMATIC_PROBABILITY, running)
        )
        part = draft.text(self.vocabulary, len(likely))
        if re.match(r"\w", draft.text(self.vocabulary)[len(part) :]):
            part = re.sub(r"\w+$", "", part)
        if likely and (fitted := fit(part, around, is_automatic=True)).text:
            return fitted, likely[-1]
        return Fitted("", "the model is not sure enough"), 0.0
