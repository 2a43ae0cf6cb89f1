"""The next edit: the first site with a rewrite that the rules and the model are sure enough of."""

import math
from dataclasses import dataclass

import numpy as np

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.edits.question import Proposal, Rewrite, Site
from midspan.engine.decoding.line_checker import LineChecker
from midspan.engine.runner.steps import Meter, Steps
from midspan.engine.text.syntax import CountErrors, adds_an_error

NO_EDIT = "no edit seems to follow from the last ones"
EAGERNESS, MIN_CONFIDENCE = (0.0, 0.5, 1.0), (0.8, 0.27, 0.1)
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
        eagerness = 1.0 if request.trigger is Trigger.INVOKED else request.eagerness
        least = float(np.interp(eagerness, EAGERNESS, MIN_CONFIDENCE))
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
