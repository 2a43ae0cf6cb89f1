"""The next edit: the first rewrite that is likely enough, or else lines that the model writes."""

import math
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.edits.question import Proposal, Rewrite, Site
from midspan.core.edits.sweep_prompt import written_lines
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.edit_writer import write_lines
from midspan.engine.decoding.line_checker import LineChecker
from midspan.engine.runner.steps import Meter, Steps
from midspan.engine.text.syntax import CountErrors, adds_an_error

NO_EDIT = "no edit seems to follow from the last ones"
EAGERNESS, MIN_CONFIDENCE = (0.0, 0.5, 1.0), (0.8, 0.3, 0.1)
MAX_GAIN_NATS = 10.0
WEIGHTS = (-0.48, 0.84, 0.18)
"""A logistic regression on `opinions`, which engine/training/edit_weights.py fits."""


@dataclass(frozen=True)
class Rewriter:
    count_errors: CountErrors
    checker: LineChecker | None = None
    """Without one, the rules' odds stand."""

    def __call__(self, request: Request, meter: Meter) -> Steps[Completion]:
        assert request.next_edit
        if request.next_edit.original and self.checker:
            return written_rewrite(request, (yield from write_lines(self.checker, meter, request)))
        least = min_confidence(request)
        for index, site in enumerate(request.next_edit.sites):
            odds = {proposal.lines: proposal.log_odds for proposal in site.proposals}
            for proposal, features in (yield from self.opinions(request, site, meter)).items():
                odds[proposal.lines] = float(np.dot(WEIGHTS, features))
            for lines in sorted(odds, key=odds.__getitem__, reverse=True):
                if (confidence := (1 + math.tanh(odds[lines] / 2)) / 2) < least:
                    break
                if not adds_an_error(site, lines, request.language, self.count_errors):
                    return Completion("", confidence=confidence, rewrite=Rewrite(index, lines))
        return Completion("", NO_EDIT)

    def opinions(
        self, request: Request, site: Site, meter: Meter
    ) -> Steps[dict[Proposal, tuple[float, float, float]]]:
        """For each doubtful proposal: a constant, the rules' log odds, and the model's gain."""
        doubtful = [one for one in site.proposals if one.is_doubtful and len(one.lines) == 1]
        if not (self.checker and doubtful):
            return {}
        rewrites = [one.lines[0] for one in doubtful]
        gains = yield from self.checker.gains(meter, request, site, rewrites)
        clipped = np.clip(gains, -MAX_GAIN_NATS, MAX_GAIN_NATS).tolist()
        return {one: (1, one.log_odds, gain) for one, gain in zip(doubtful, clipped, strict=True)}


def min_confidence(request: Request) -> float:
    eagerness = 1.0 if request.trigger is Trigger.INVOKED else request.eagerness
    return float(np.interp(eagerness, EAGERNESS, MIN_CONFIDENCE))


def written_rewrite(request: Request, written: Candidate) -> Completion:
    """Its confidence is that of the least likely token in a changed line, and is not calibrated."""
    assert request.next_edit
    old, lines = request.next_edit.sites[0].old, written_lines(written.text)
    changed = {row for row, line in enumerate(lines[: len(old)], start=1) if line not in old}
    rows = accumulate((piece.count(b"\n") for piece in written.pieces), initial=0)
    tokens = zip(rows, written.probabilities, strict=False)
    confidence = min((probability for row, probability in tokens if row in changed), default=1.0)
    if not written.is_finished or confidence < min_confidence(request):
        return Completion("", NO_EDIT)
    return Completion("", confidence=confidence, rewrite=Rewrite(0, lines))
