"""How each arm served: how often it answered, how fast, and how much of it was taken and kept."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from scipy import stats

from midspan.arena.events import Answer, Failure, Mode, Reaction
from midspan.arena.ranking import Estimate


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
    """Answers taken, wholly or in part, as a share of requests: being late or silent costs."""
    accepted_chars: int
    kept_chars: int
    kept_share: float | None
    """Of the accepted characters that were looked for again."""
    latency_p50_ms: float | None
    latency_p95_ms: float | None


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    latencies_ms: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, event: Answer | Reaction) -> None:
        counts = self.counts
        if isinstance(event, Answer):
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

    def merge(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.latencies_ms.extend(other.latencies_ms)

    def summarise(self, mode: Mode, arm: str, language: str | None) -> Usage:
        counts = self.counts
        p50, p95 = np.percentile(self.latencies_ms, [50, 95]) if self.latencies_ms else (None, None)
        checked_chars = counts["checked_chars"]
        return Usage(
            mode,
            arm,
            language,
            requests=counts["requests"],
            answered=counts["text"],
            empty=counts["empty"],
            cancelled=counts["cancelled"],
            failures={kind: counts[kind] for kind in get_args(Failure)},
            cache_hits=counts["cache_hits"],
            shown=counts["shown"],
            accepted=counts["accepted"],
            partly_accepted=counts["partly_accepted"],
            dismissed=counts["dismissed"],
            acceptance=_share(counts["accepted"] + counts["partly_accepted"], counts["requests"]),
            accepted_chars=counts["accepted_chars"],
            kept_chars=counts["kept_chars"],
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
