"""How each arm served: how often it answered, how fast, and how much of it was taken and kept."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from scipy import stats

from midspan.arena.events import ArmAnswer, Failure, Mode, Reaction
from midspan.arena.ranking import Estimate

COUNTS = (
    *("requests", "empty", "cancelled", "cache_hits", "shown"),
    *("accepted", "partly_accepted", "dismissed", "accepted_chars", "kept_chars"),
)


@dataclass(frozen=True)
class Usage:
    mode: Mode
    arm: str
    language: str | None
    """None for all languages together."""
    requests: int
    answered: int
    empty: int
    cancelled: int
    failures: dict[str, int]
    cache_hits: int
    shown: int
    accepted: int
    partly_accepted: int
    dismissed: int
    acceptance: Estimate | None
    """The share of all requests whose answer was taken, so a late or empty one counts against."""
    accepted_chars: int
    kept_chars: int
    kept_share: float | None
    """As a share of the accepted characters in files that were still open to check."""
    latency_p50_ms: float | None
    latency_p95_ms: float | None


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    latencies_ms: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, event: ArmAnswer | Reaction) -> None:
        counts = self.counts
        if isinstance(event, ArmAnswer):
            counts["requests"] += 1
            counts[event.result] += 1
            if event.cache_hit:
                counts["cache_hits"] += 1
            elif event.result in ("text", "empty"):
                self.latencies_ms.append(event.latency_ms)
        elif event.event == "kept":
            counts["kept_chars"] += event.chars
            counts["checked_chars"] += event.accepted_chars or event.chars
        else:
            counts[event.event] += 1
            counts["accepted_chars"] += event.chars

    def summarise(self, mode: Mode, arm: str, language: str | None) -> Usage:
        counts = self.counts
        p50, p95 = np.percentile(self.latencies_ms, [50, 95]) if self.latencies_ms else (None, None)
        checked_chars = counts["checked_chars"]
        return Usage(
            mode,
            arm,
            language,
            **{name: counts[name] for name in COUNTS},
            answered=counts["text"],
            failures={kind: counts[kind] for kind in get_args(Failure)},
            acceptance=_share(counts["accepted"] + counts["partly_accepted"], counts["requests"]),
            kept_share=counts["kept_chars"] / checked_chars if checked_chars else None,
            latency_p50_ms=p50,
            latency_p95_ms=p95,
        )


def _share(count: int, total: int) -> Estimate | None:
    if not total:
        return None
    # The requests may lie in an older file than the one that was given.
    count = min(count, total)
    interval = stats.binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(count / total, float(interval.low), float(interval.high))
