"""Votes drawn from known ratings, to check that the ranking's 95% means 95%."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from midspan.arena.ranking import (
    MEAN_RATING,
    POINTS_PER_LOG_ODDS,
    RESAMPLES,
    USUAL_TOP_SHARE,
    VoteCounts,
    rank,
)


@dataclass(frozen=True)
class Calibration:
    covered: float
    """The share of ratings' intervals that held the truth."""
    called_different: float
    """The share of comparisons with the verdict "better"."""


def draw_votes(ratings: Mapping[str, float], votes: int, rng: np.random.Generator) -> VoteCounts:
    """Random pairs in random order, judged by someone who takes the top one of equals 82%."""
    pairs = list(itertools.permutations(ratings, 2))
    counts = {}
    shares = rng.multinomial(votes, [1 / len(pairs)] * len(pairs))
    for (top, bottom), count in zip(pairs, shares, strict=True):
        gap = (ratings[top] - ratings[bottom]) / POINTS_PER_LOG_ODDS
        top_wins = rng.binomial(count, special.expit(gap + special.logit(USUAL_TOP_SHARE)))
        counts |= {(top, bottom, 0): int(top_wins), (top, bottom, 1): int(count - top_wins)}
    return {cell: count for cell, count in counts.items() if count}


def calibrate(
    ratings: Mapping[str, float], votes: int, trials: int, resamples: int = RESAMPLES
) -> Calibration:
    """Rank `trials` seeded draws of `votes` votes, and hold each against the truth."""
    rng = np.random.default_rng(votes)
    shift = MEAN_RATING - sum(ratings.values()) / len(ratings)
    covered, different = [], []
    for trial in range(trials):
        ranking = rank(draw_votes(ratings, votes, rng), resamples, seed=trial)
        covered += [
            r.rating.low <= ratings[r.arm] + shift <= r.rating.high for r in ranking.ratings
        ]
        different += [c.verdict == "better" for c in ranking.comparisons]
    return Calibration(float(np.mean(covered)), float(np.mean(different)))
