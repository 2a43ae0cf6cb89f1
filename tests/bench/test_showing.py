from random import Random

import pytest

from midspan.bench.quality import cut_points, judge, reliability, showing_by_eagerness, speculation
from midspan.bench.tasks import Task
from midspan.core.completion import Completion, Cost, CutPoint
from midspan.core.errors import MidspanError
from midspan.engine.decoding.chooser import NEUTRAL, Calibration
from midspan.engine.training.calibration import fit_calibration

TASK = Task("t", "x = ", "\n", "total(values)")


def outcome(text, *stops, **fields):
    stops = tuple(CutPoint(*stop) for stop in stops)
    confidence = stops[-1].confidence if stops else 0.0
    return judge(TASK, Completion(text, confidence=confidence, stops=stops, **fields))


def test_one_run_gives_every_lower_eagerness():
    outcomes = [
        outcome("total(other)", (5, 0.98), (12, 0.3)),
        outcome("count", (5, 0.8)),
        outcome("t", (1, 0.99)),
        outcome(""),
    ]
    rows = {row["eagerness"]: row for row in showing_by_eagerness(outcomes, 1.0)}
    figures = [(rows[step]["shown"].value, rows[step]["right"].value) for step in (0, 0.5, 1)]
    assert figures == [(1 / 4, 1), (2 / 4, 2 / 3), (2 / 4, 1 / 3)]
    assert rows[0.5]["right_chars"] == 3
    assert list(showing_by_eagerness(outcomes, 0.45))[-1]["eagerness"] == 0.45
    assert next(showing_by_eagerness([outcome("")], 0.0))["right"] is None


@pytest.mark.parametrize("used", [NEUTRAL, Calibration(2.0, 1.0)])
def test_fitting_finds_the_true_calibration_whichever_was_used(used):
    true, random = Calibration(0.6, -0.8), Random(0)
    chances = [random.random() for _ in range(3000)]
    texts = ["total" if random.random() < true(chance) else "count" for chance in chances]

    def run(calibration):
        return [outcome(t, (5, calibration(p))) for t, p in zip(texts, chances, strict=True)]

    fitted = fit_calibration(cut_points(run(used)), used)
    assert fitted == pytest.approx(true, abs=0.1)
    assert reliability(run(fitted))["calibration_error"] < 0.03
    assert reliability(run(used))["calibration_error"] > 0.1


@pytest.mark.parametrize("texts", [["total"] * 99, ["total", "count"]])
def test_too_little_to_fit_is_refused(texts):
    with pytest.raises(MidspanError, match="some right and some wrong"):
        fit_calibration(cut_points([outcome(text, (5, 0.5)) for text in texts]), NEUTRAL)


def test_speculation():
    assert speculation([outcome("x")]) is None
    found = speculation([outcome("x", cost=Cost(tokens=10, cycles=2, drafted=8, accepted=6))])
    assert (found["accepted_per_cycle"], found["acceptance"], found["drafted_share"]) == (
        3,
        0.75,
        0.6,
    )
    branched = speculation([outcome("x", cost=Cost(tokens=4, cycles=2, drafted=8, accepted=6))])
    assert branched["drafted_share"] == 0.75
