import math

import numpy as np
import pytest
from scipy import optimize, special

from midspan.arena.ranking import (
    POINTS_PER_LOG_ODDS,
    PRIOR_SD,
    design_matrix,
    fit_and_bootstrap,
    fit_columns,
    rank,
    votes_to_find,
)
from midspan.core.errors import MidspanError
from tests.arena.simulation import calibrate, draw_votes


def met(top, bottom, top_wins, bottom_wins):
    return {(top, bottom, 0): top_wins, (top, bottom, 1): bottom_wins}


def test_two_arms_agree_with_the_closed_form():
    ranking = rank(met("a", "b", 90_000, 10_000) | met("b", "a", 70_000, 30_000))
    a_on_top, b_on_top = special.logit([0.9, 0.7]) * POINTS_PER_LOG_ODDS
    [comparison] = ranking.comparisons
    assert (comparison.ahead, comparison.verdict) == ("a", "better")
    assert comparison.gap.value == pytest.approx((a_on_top - b_on_top) / 2, abs=0.01)
    assert ranking.slot_points.value == pytest.approx((a_on_top + b_on_top) / 2, abs=0.01)
    error = POINTS_PER_LOG_ODDS * math.sqrt(1 / 9000 + 1 / 21_000) / 2
    assert comparison.gap.high - comparison.gap.low == pytest.approx(2 * 1.96 * error, rel=0.1)
    assert [(each.votes, each.wins) for each in ranking.ratings] == [
        (200_000, 120_000),
        (200_000, 80_000),
    ]


def test_fitting_together_agrees_with_fitting_one_at_a_time():
    rng = np.random.default_rng(0)
    top, bottom = np.array([0, 1, 1, 2, 0]), np.array([1, 0, 2, 1, 2])
    votes = np.array([100_000, 80_000, 6, 3, 1])
    wins, centres = rng.binomial(votes[:, None], 0.8, (5, 50)), rng.normal(0, 2, (4, 50))
    design = design_matrix(top, bottom, 3)
    start = fit_and_bootstrap(design, votes, wins[:, 0], 1, seed=0)[:, 0]
    together = fit_columns(design, votes, wins, centres, start)

    def loss(x, fit):
        chance = special.expit(x[top] - x[bottom] + x[3])
        likelihood = wins[:, fit] @ np.log(chance) + (votes - wins[:, fit]) @ np.log(1 - chance)
        return np.sum((x - centres[:, fit]) ** 2) / 2 / PRIOR_SD**2 - likelihood

    for fit in range(5):
        alone = optimize.minimize(loss, np.zeros(4), args=(fit,), jac="3-point")
        assert together[:, fit] == pytest.approx(alone.x, abs=0.01)


def test_an_arm_gains_nothing_from_being_on_top_more_often():
    [comparison] = rank(met("a", "b", 82_000, 18_000) | met("b", "a", 8200, 1800)).comparisons
    assert comparison.gap.value == pytest.approx(0, abs=0.1)
    assert (comparison.verdict, comparison.more_votes) == ("close", 0)


def test_an_arm_that_was_always_on_top_cannot_be_told_from_its_slot():
    [comparison] = rank(met("a", "b", 8200, 1800)).comparisons
    assert comparison.verdict == "not enough votes yet"
    assert comparison.gap.low < 0 < comparison.gap.high


def test_arms_that_no_votes_link_are_not_compared():
    counts = met("a", "b", 950, 50) | met("b", "a", 500, 500) | met("c", "d", 950, 50)
    verdicts = {c.ahead + c.behind: c.verdict for c in rank(counts).comparisons}
    assert {pair for pair, verdict in verdicts.items() if verdict == "better"} == {"ab", "cd"}


def test_a_few_unanimous_votes_prove_nothing():
    [comparison] = rank(met("a", "b", 4, 0) | met("b", "a", 0, 4)).comparisons
    assert comparison.verdict == "not enough votes yet"
    assert comparison.more_votes >= 12
    assert comparison.gap.low < comparison.gap.value < comparison.gap.high < 2000


def test_the_estimate_of_missing_votes_is_what_it_takes():
    [comparison] = rank(met("a", "b", 82, 18) | met("b", "a", 82, 18)).comparisons
    # The textbook 780 votes for 55% against 45%, raised because lopsided votes say less.
    assert comparison.more_votes + 200 == pytest.approx(780 * 0.25 / (0.82 * 0.18), rel=0.15)
    rng = np.random.default_rng(0)
    draws = (draw_votes({"a": 70, "b": 0}, votes_to_find(70), rng) for _ in range(60))
    found = [rank(counts, resamples=200).comparisons[0].verdict == "better" for counts in draws]
    assert np.mean(found) == pytest.approx(0.8, abs=0.13)


def test_the_order_of_votes_changes_nothing():
    counts = draw_votes({"a": 0, "b": 50, "c": 90}, 200, np.random.default_rng(0))
    assert rank(counts) == rank(dict(reversed(counts.items())))


def test_too_many_arms_are_refused():
    with pytest.raises(MidspanError, match="at most 100"):
        rank({(f"arm{i}", "b", 0): 1 for i in range(100)})


def test_intervals_cover_the_truth_95_times_in_100():
    result = calibrate({"a": 0, "b": 40, "c": 110, "d": 200}, 600, trials=120, resamples=300)
    assert 0.92 <= result.covered <= 0.98


def test_equal_arms_are_called_different_5_times_in_100():
    result = calibrate({"a": 0, "b": 0}, 300, trials=300, resamples=300)
    assert 0.02 <= result.called_different <= 0.08
