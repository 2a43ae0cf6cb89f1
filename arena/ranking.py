"""Ratings from votes, with intervals, and what may be said of each two arms.

The model is Bradley-Terry's, with a term for the slot:

    P(the top answer is chosen) = sigmoid(strength[top] - strength[bottom] + slot)

A coefficient vector is the arms' strengths followed by `slot`, in natural-log odds. Votes enter
only as counts for each ordered pair of arms (a cell), so a million cost no more than a hundred.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from midspan.core.errors import MidspanError
from midspan.core.estimates import Estimate

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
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

PRIOR_SD = math.log(10)
"""400 rating points. It is weak, but keeps an arm that never lost from rating infinity."""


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
    """Rounds up to two digits, which is all that such an estimate is good for."""
    step: int = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step


def design_matrix(top: Ints, bottom: Ints, arm_count: int) -> sparse.csr_array:
    """[cells, arms + 1]: times the coefficients, it gives each cell's log odds."""
    unit = sparse.eye_array(arm_count + 1, format="csr")
    return unit[top] - unit[bottom] + unit[np.full_like(top, arm_count)]


def fit_and_bootstrap(
    design: sparse.csr_array, votes: Ints, top_wins: Ints, resamples: int, seed: int
) -> Floats:
    """[arms + 1, 1 + resamples]: the fit, and then its repeats on votes drawn from that model.

    Drawing from the model, where one could draw from the votes, keeps a few unanimous votes from
    looking certain. The prior's centre is drawn anew too, so that whatever the votes leave open,
    such as the gap between arms that never met, stays as wide as the prior.
    """
    rng, zeros = np.random.default_rng(seed), np.zeros((design.shape[1], 1))
    fitted = fit_columns(design, votes, top_wins[:, None], zeros, start=zeros[:, 0])
    redrawn = rng.binomial(votes[:, None], special.expit(design @ fitted), (len(votes), resamples))
    centres = rng.normal(0, PRIOR_SD, (len(fitted), resamples))
    return np.hstack([fitted, fit_columns(design, votes, redrawn, centres, start=fitted[:, 0])])


def determined_gaps(design: sparse.csr_array) -> NDArray[np.bool_]:
    """[arms, arms]: whether more such votes could tell two arms' gap from the slot's effect."""
    values, vectors = np.linalg.eigh((design.T @ design).toarray())
    unseen = vectors[:-1, values < 1e-8]
    determined: NDArray[np.bool_] = np.all(np.abs(unseen[:, None] - unseen) < 1e-6, axis=-1)
    return determined


def fit_columns(
    design: sparse.csr_array, votes: Ints, top_wins: Ints, centres: Floats, start: Floats
) -> Floats:
    """top_wins [cells, fits], centres [arms + 1, fits], start [arms + 1] -> [arms + 1, fits].

    The fits are independent, so minimising their sum solves them all in one call. Steps are taken
    in units of the curvature at `start`, where arms with ten votes and with a million look alike.
    """
    chance = special.expit(design @ start)
    information = design.T @ sparse.diags_array(votes * chance * (1 - chance)) @ design
    curvature = information.toarray() + np.eye(len(start)) / PRIOR_SD**2
    unit_steps = np.linalg.inv(np.linalg.cholesky(curvature)).T

    def coefficients_at(steps: Floats) -> Floats:
        coefficients: Floats = start[:, None] + unit_steps @ steps.reshape(centres.shape)
        return coefficients

    def loss_and_gradient(steps: Floats) -> tuple[float, Floats]:
        coefficients = coefficients_at(steps)
        log_odds = design @ coefficients
        off_centre = (coefficients - centres) / PRIOR_SD
        loss = np.sum(votes[:, None] * np.logaddexp(0, log_odds) - top_wins * log_odds)
        surplus = votes[:, None] * special.expit(log_odds) - top_wins
        gradient = design.T @ surplus + off_centre / PRIOR_SD
        return loss + np.sum(off_centre**2) / 2, (unit_steps.T @ gradient).ravel()

    solution = optimize.minimize(
        loss_and_gradient,
        np.zeros(centres.size),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": 2e-3, "ftol": 0, "maxiter": 500},
    )
    return coefficients_at(solution.x)
