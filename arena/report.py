"""One pass over the events, and everything that the report says. It keeps counts, never code."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from midspan.arena.events import ArmAnswer, EditOffer, Event, Mode, Unreadable, Vote
from midspan.arena.ranking import Ranking, rank
from midspan.arena.usage import Tally, Usage
from midspan.core.errors import MidspanError

JSON_VERSION = 1
MAX_NAMED_ROWS = 1000
MAX_USAGE_ROWS = 5000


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


def build_report(items: Iterable[Event | Unreadable]) -> Report:
    votes: Counter[tuple[str, str, int]] = Counter()
    tallies: defaultdict[tuple[Mode, str, str | None], Tally] = defaultdict(Tally)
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
        usage=tuple(tallies[key].summarise(*key) for key in keys),
        next_edits={arm: dict(next_edits[arm]) for arm in sorted(next_edits)},
        unreadable=unreadable,
        unreadable_rows=tuple(unreadable_rows),
    )
