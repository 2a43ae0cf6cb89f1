"""How often an automatic request shows something, how often that is right, and how sure it was."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from midspan.bench.estimates import Figures, proportion
from midspan.bench.quality import Outcome, Shown
from midspan.engine.decoding.chooser import worth_showing

MIN_SHOWN_CHARS = 3
"""Not counting spaces. A shorter suggestion does not count as one."""
EAGERNESS_STEPS = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)
CONFIDENCE_BINS = 10


def showing_by_eagerness(outcomes: Sequence[Outcome], asked_at: float) -> Iterator[Figures]:
    """One run holds what each lower eagerness would have shown, since that is a start of it."""
    for eagerness in sorted({asked_at, *(step for step in EAGERNESS_STEPS if step < asked_at)}):
        parts = [
            outcome.whole if eagerness == asked_at else _shown_at(outcome, eagerness)
            for outcome in outcomes
        ]
        shown = [part for part in parts if part]
        is_long = [bool(part and part.visible_chars >= MIN_SHOWN_CHARS) for part in parts]
        yield {
            "eagerness": eagerness,
            "shown": proportion(is_long),
            "right": proportion([part.is_right for part in shown]) if shown else None,
            "confidence": fmean([part.confidence for part in shown] or [0]),
            "visible_chars": fmean([part.visible_chars for part in shown] or [0]),
            "right_chars": fmean([part.visible_chars for part in shown if part.is_right] or [0]),
        }


def reliability(outcomes: Sequence[Outcome]) -> Figures | None:
    """The expected calibration error, and its bins. None if nothing was answered."""
    answers = [outcome.whole for outcome in outcomes if outcome.whole]
    by_bin = defaultdict(list)
    for answer in sorted(answers, key=lambda one: one.confidence):
        by_bin[min(int(answer.confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)].append(answer)
    bins = [
        {
            "answers": len(some),
            "confidence": fmean(one.confidence for one in some),
            "right": fmean(one.is_right for one in some),
        }
        for some in by_bin.values()
    ]
    error = sum(each["answers"] * abs(each["confidence"] - each["right"]) for each in bins)
    return {"calibration_error": error / len(answers), "bins": bins} if answers else None


def cut_points(outcomes: Sequence[Outcome]) -> list[list[tuple[float, bool]]]:
    """For each answer, the confidence of each of its starts, and whether that start is right."""
    answers = [outcome.stops or (outcome.whole,) for outcome in outcomes if outcome.whole]
    return [[(start.confidence, start.is_right) for start in starts] for starts in answers]


def _shown_at(outcome: Outcome, eagerness: float) -> Shown | None:
    parts = ((part.visible_chars, part.confidence) for part in outcome.stops)
    return next((outcome.stops[index] for index in worth_showing(parts, eagerness)), None)
