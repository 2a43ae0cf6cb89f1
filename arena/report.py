"""One pass over the events, and everything that the report says. It keeps counts, never code."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, get_args

import numpy as np

from midspan.arena.events import ArmAnswer, EditOffer, Event, Failure, Reaction, Unreadable, Vote
from midspan.arena.ranking import Ranking, rank
from midspan.core.errors import MidspanError
from midspan.core.estimates import share_of

JSON_VERSION = 1
MAX_NAMED_ROWS = 1000
MAX_USAGE_ROWS = 5000
COUNTS = (
    *("requests", "empty", "cancelled", "cache_hits", "shown"),
    *("accepted", "partly_accepted", "dismissed", "accepted_chars", "kept_chars"),
)

Usage = dict[str, Any]
"""How an arm served, in one language or in all. docs/arena.md lists the keys."""


@dataclass(frozen=True)
class Report:
    events: int
    votes: int
    first_slot_win_rate: float | None
    equal_pairs: int
    """Pairs whose arms said the same, so that there was nothing to vote on."""
    ranking: Ranking
    usage: tuple[Usage, ...]
    next_edits: dict[str, dict[str, int]]
    """By arm, how many of its offers had each outcome."""
    unreadable: int
    unreadable_rows: tuple[Unreadable, ...]
    """The first of them."""

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        ranking = fields.pop("ranking")
        return {"version": JSON_VERSION, **fields, **ranking}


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

    def usage(self, mode: str, arm: str, language: str | None) -> Usage:
        counts, checked_chars = self.counts, self.counts["checked_chars"]
        # Some of the requests may lie in an older file than the one that was given.
        taken = min(counts["accepted"] + counts["partly_accepted"], counts["requests"])
        p50, p95 = np.percentile(self.latencies_ms, [50, 95]) if self.latencies_ms else (None, None)
        return {
            "mode": mode,
            "arm": arm,
            "language": language,
            **{name: counts[name] for name in COUNTS},
            "answered": counts["text"],
            "failures": {kind: counts[kind] for kind in get_args(Failure)},
            # It is a share of all requests, so a late or empty answer counts against the arm.
            "acceptance": share_of(taken, counts["requests"]),
            # Only the files that were still open could be checked.
            "kept_share": counts["kept_chars"] / checked_chars if checked_chars else None,
            "latency_p50_ms": p50,
            "latency_p95_ms": p95,
        }


def build_report(items: Iterable[Event | Unreadable]) -> Report:
    votes: Counter[tuple[str, str, int]] = Counter()
    tallies: defaultdict[tuple[str, str, str | None], Tally] = defaultdict(Tally)
    next_edits: defaultdict[str, Counter[str]] = defaultdict(Counter)
    unreadable_rows: list[Unreadable] = []
    events = unreadable = equal_pairs = 0
    for item in items:
        if isinstance(item, Unreadable):
            unreadable += 1
            if unreadable <= MAX_NAMED_ROWS:
                unreadable_rows.append(item)
            continue
        events += 1
        if isinstance(item, Vote):
            votes[item.top, item.bottom, item.slot] += 1
        elif isinstance(item, EditOffer):
            next_edits[item.arm][item.outcome] += 1
        else:
            equal_pairs += isinstance(item, ArmAnswer) and item.equal and item.slot == 0
            for language in (None, item.language):
                tallies[item.mode, item.arm, language].add(item)
        if len(tallies) + len(next_edits) > MAX_USAGE_ROWS:
            raise MidspanError(f"the log names over {MAX_USAGE_ROWS} pairs of arm and language")
    # Each arm's total, whose language is None, comes before its languages.
    keys = sorted(tallies, key=lambda key: (key[:2], key[2] is not None, key[2]))
    top_wins = sum(count for (_, _, slot), count in votes.items() if slot == 0)
    return Report(
        events=events,
        votes=votes.total(),
        first_slot_win_rate=top_wins / votes.total() if votes else None,
        equal_pairs=equal_pairs,
        ranking=rank(votes),
        usage=tuple(tallies[key].usage(*key) for key in keys),
        next_edits={arm: dict(next_edits[arm]) for arm in sorted(next_edits)},
        unreadable=unreadable,
        unreadable_rows=tuple(unreadable_rows),
    )
