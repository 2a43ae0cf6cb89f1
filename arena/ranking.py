"""Ratings from votes, with intervals, and what may be said of each two arms."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from midspan.arena.bradley_terry import Floats, design_matrix, determined_gaps, fit_and_bootstrap
from midspan.core.errors import MidspanError

VoteCounts = Mapping[tuple[str, str, int], int]
"""Votes by top arm, bottom arm and chosen slot."""
Verdict = Literal["better", "close", "not enough votes yet"]

POINTS_PER_LOG_ODDS = 400 / math.log(10)
MEAN_RATING = 1000
RESAMPLES = 1000
MAX_ARMS = 100
MIN_VOTES = 20
"""An arm with fewer gets no verdict: the intervals' 95% is checked only from here up."""
SMALLEST_GAP = POINTS_PER_LOG_ODDS * math.log(55 / 45)
"""35 points. Smaller gaps are not worth the votes that it takes to find them."""
DETECTABLE_ERRORS = 1.96 + 0.84
"""A gap of this many standard errors is found four times in five, at the 5% level."""
USUAL_TOP_SHARE = 0.82
"""As published for Copilot Arena. It serves only to plan for votes not yet cast."""


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Rating:
    arm: str
    rating: Estimate
    votes: int
    wins: int


@dataclass(frozen=True)
class Comparison:
    """`ahead` has the higher rating, which alone says nothing: see `verdict`."""

    ahead: str
    behind: str
    gap: Estimate
    verdict: Verdict
    more_votes: int
    """About how many more votes on these arms a verdict needs; 0 if there is one."""


@dataclass(frozen=True)
class Ranking:
    ratings: tuple[Rating, ...] = ()
    """Best first."""
    comparisons: tuple[Comparison, ...] = ()
    slot_points: Estimate | None = None
    """What being the top answer is worth, in rating points."""


def rank(counts: VoteCounts, resamples: int = RESAMPLES, seed: int = 0) -> Ranking:
    """The same votes always give the same ranking, in whatever order they were cast."""
    arms = sorted({arm for top, bottom, _ in counts for arm in (top, bottom)})
    if not arms:
        return Ranking()
    if len(arms) > MAX_ARMS:
        raise MidspanError(f"the votes name {len(arms)} arms; at most {MAX_ARMS} can be ranked")
    cells = sorted({(top, bottom) for top, bottom, _ in counts})
    chosen = np.array([[counts.get((*cell, slot), 0) for slot in (0, 1)] for cell in cells])
    tops, bottoms = np.searchsorted(np.array(arms, object), np.array(cells, object)).T
    design = design_matrix(tops, bottoms, len(arms))
    # Column 0 is the fit and the others are its resamples, so that they share all arithmetic.
    points = fit_and_bootstrap(design, chosen.sum(axis=1), chosen[:, 0], resamples, seed)
    points *= POINTS_PER_LOG_ODDS
    strengths = MEAN_RATING + points[:-1] - points[:-1].mean(axis=0)

    votes: Counter[str] = Counter()
    wins: Counter[str] = Counter()
    for (top, bottom, slot), count in counts.items():
        if top != bottom:
            votes.update({top: count, bottom: count})
            wins[(top, bottom)[slot]] += count
    ratings = [
        Rating(arm, _estimate(strengths[i]), votes[arm], wins[arm]) for i, arm in enumerate(arms)
    ]
    order = sorted(range(len(arms)), key=lambda i: -ratings[i].rating.value)
    determined = determined_gaps(design)
    comparisons = (
        _compare(ratings[i], ratings[j], strengths[i] - strengths[j], determined[i, j])
        for i, j in itertools.combinations(order, 2)
    )
    return Ranking(tuple(ratings[i] for i in order), tuple(comparisons), _estimate(points[-1]))


def votes_to_find(gap_points: float) -> int:
    """The votes between two arms that it takes to find such a gap, starting with none."""
    error_of_one_vote = POINTS_PER_LOG_ODDS / math.sqrt(USUAL_TOP_SHARE * (1 - USUAL_TOP_SHARE))
    return _round_up((DETECTABLE_ERRORS * error_of_one_vote / gap_points) ** 2)


def _estimate(fit_then_resamples: Floats) -> Estimate:
    low, high = np.percentile(fit_then_resamples[1:], [2.5, 97.5])
    return Estimate(float(fit_then_resamples[0]), float(low), float(high))


def _compare(ahead: Rating, behind: Rating, gaps: Floats, determined: bool) -> Comparison:
    gap = _estimate(gaps)
    votes = min(ahead.votes, behind.votes)
    verdict: Verdict = "not enough votes yet"
    if not determined:
        missing: float = votes_to_find(SMALLEST_GAP)
    elif votes < MIN_VOTES:
        # The gap of so few votes is mostly noise, so only its lower bound is planned on.
        missing = max(votes_to_find(max(gap.low, SMALLEST_GAP)), MIN_VOTES) - votes
    elif gap.low > 0:
        verdict, missing = "better", 0
    else:
        sought_gap = max(gap.value, SMALLEST_GAP)
        # The error shrinks with the square root of the votes.
        missing = votes * ((DETECTABLE_ERRORS * float(gaps[1:].std()) / sought_gap) ** 2 - 1)
        if missing <= 0:
            verdict, missing = "close", 0
    return Comparison(ahead.arm, behind.arm, gap, verdict, _round_up(missing))


def _round_up(count: float) -> int:
    """To two digits, which is all that such an estimate is good for."""
    step: int = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step
