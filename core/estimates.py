"""Figures from samples, with their uncertainty."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Z_95 = statistics.NormalDist().inv_cdf(0.975)

Figures = dict[str, Any]
"""Results by name. The names are the keys of `--json`, and docs/evaluation.md defines them."""


@dataclass(frozen=True)
class Estimate:
    """A value, and its 95% interval."""

    value: float
    low: float
    high: float


def proportion(outcomes: Sequence[bool]) -> Estimate | None:
    return share_of(sum(outcomes), len(outcomes))


def share_of(hits: int, count: int) -> Estimate | None:
    """Its interval is Wilson's, which stays sound for few samples and near 0 or 1."""
    if not count:
        return None
    share = hits / count
    shrink = 1 + Z_95**2 / count
    centre = (share + Z_95**2 / (2 * count)) / shrink
    radius = Z_95 * math.sqrt(share * (1 - share) / count + (Z_95 / (2 * count)) ** 2) / shrink
    return _clipped(share, centre - radius, centre + radius)


def shares(facts: Sequence[Mapping[str, bool]]) -> Figures:
    return {name: proportion([one[name] for one in facts]) for name in facts[0]}


def mean_score(scores: Sequence[float]) -> Estimate:
    """The normal interval for the mean of scores from 0 to 1."""
    mean = statistics.fmean(scores)
    radius = Z_95 * statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 1
    return _clipped(mean, mean - radius, mean + radius)


def paired_gain(before: Sequence[bool], after: Sequence[bool]) -> Estimate:
    """From -1 to 1: how much the share of right outcomes rose, on the same tasks."""
    halves = mean_score([(1 + new - old) / 2 for old, new in zip(before, after, strict=True)])
    return Estimate(*(2 * share - 1 for share in (halves.value, halves.low, halves.high)))


def percentile(samples: Sequence[float], percent: int) -> float:
    return float(np.percentile(samples, percent))


def _clipped(value: float, low: float, high: float) -> Estimate:
    return Estimate(value, max(low, 0.0), min(high, 1.0))
