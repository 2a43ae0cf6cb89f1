"""The report as text. The page shares its sentences and cells."""

import itertools
from collections.abc import Iterator

from midspan.arena.events import Mode, Unreadable
from midspan.arena.ranking import SMALLEST_GAP, Comparison, Rating, votes_to_find
from midspan.arena.report import Report, Usage
from midspan.core.estimates import Estimate
from midspan.core.tables import plain, table

MAX_LISTED_ROWS = 20
MODE_TITLES: dict[Mode, str] = {
    "blind": "Blind mode: one arm at random, so speed counts",
    "pair": "Pair mode: two arms at once",
}
USAGE_COLUMNS = ("Arm", "Asked", "Failed", "Shown", "Accepted (95%)", "Kept chars", "p50/p95 ms")
USAGE_NOTE = (
    "Accepted is the share of requests whose answer was taken, wholly or in part. "
    "Kept characters were still there 30 s later."
)
NOTHING_YET = (
    "Nothing is logged yet. To begin, name two arms in config.toml and set `arena` to "
    '"pair" or "blind".'
)


def paragraphs(report: Report) -> Iterator[str]:
    yield summary(report)
    if ratings := report.ranking.ratings:
        yield table(("Arm", "Rating", "95% interval", "Votes", "Wins"), map(_rating_cells, ratings))
    if sentences := [*verdicts(report), *next_edits(report)]:
        yield "\n".join(sentences)
    for mode, title in MODE_TITLES.items():
        if cells := [usage_cells(row) for row in report.usage if row["mode"] == mode]:
            yield f"{title}\n{table(USAGE_COLUMNS, cells)}"
    if report.usage:
        yield USAGE_NOTE
    if report.unreadable:
        listed = list(map(unreadable_row, report.unreadable_rows[:MAX_LISTED_ROWS]))
        if more := report.unreadable - len(listed):
            listed.append(f"and {more:,} more: see --json")
        yield "\n  ".join([f"Left out {counted(report.unreadable, 'unreadable row')}:", *listed])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summary(report: Report) -> str:
    if not report.events:
        return NOTHING_YET
    equal = f" The arms agreed in {counted(report.equal_pairs, 'pair')}." * bool(report.equal_pairs)
    slot = report.ranking.slot_points
    if slot is None:
        return (
            "Ratings: not enough votes yet. Pair mode collects them, and telling 55% from 45% "
            f"takes about {votes_to_find(SMALLEST_GAP):,}.{equal}"
        )
    return (
        f"{counted(report.votes, 'vote')}; {report.first_slot_win_rate:.0%} went to the top slot. "
        f"Being on top is worth {slot.value:.0f} points ({interval(slot)}), which the ratings "
        f"leave out.{equal}"
    )


def interval(estimate: Estimate) -> str:
    return f"{round(estimate.low)} to {round(estimate.high)}"


def verdicts(report: Report) -> list[str]:
    """A sentence for each arm, which compares it with the next in the ranking."""
    neighbours = set(itertools.pairwise(rating.arm for rating in report.ranking.ratings))
    comparisons = report.ranking.comparisons
    return [_verdict(each) for each in comparisons if (each.ahead, each.behind) in neighbours]


def next_edits(report: Report) -> list[str]:
    return [
        f"{plain(arm)} offered {counted(sum(outcomes.values()), 'next edit')}: "
        f"{outcomes.get('accepted', 0):,} made, {outcomes.get('dismissed', 0):,} dismissed."
        for arm, outcomes in report.next_edits.items()
    ]


def unreadable_row(row: Unreadable) -> str:
    return f"{plain(row.file)}, line {row.line}: {row.reason}"


def _verdict(comparison: Comparison) -> str:
    ahead, behind, gap = plain(comparison.ahead), plain(comparison.behind), comparison.gap
    if comparison.verdict == "better":
        return f"{ahead} is better than {behind}, by {gap.value:.0f} points ({interval(gap)})."
    if comparison.verdict == "close":
        return f"{ahead} and {behind} are close: the gap is {interval(gap)} points."
    return f"{ahead} or {behind}: not enough votes yet; about {comparison.more_votes:,} more."


def _rating_cells(one: Rating) -> tuple[str, ...]:
    rating = one.rating
    return one.arm, f"{rating.value:.0f}", interval(rating), f"{one.votes:,}", f"{one.wins:,}"


def usage_cells(row: Usage) -> tuple[str, ...]:
    share, p50, p95 = row["acceptance"], row["latency_p50_ms"], row["latency_p95_ms"]
    return (
        plain(row["arm"] if row["language"] is None else f"  {row['language'] or 'unknown'}"),
        f"{row['requests']:,}",
        f"{sum(row['failures'].values()):,}",
        f"{row['shown']:,}",
        f"{share.value:.0%} ({share.low * 100:.0f}-{share.high * 100:.0f})" if share else "-",
        "-" if row["kept_share"] is None else f"{row['kept_chars']:,} ({row['kept_share']:.0%})",
        "-" if p50 is None else f"{p50:.0f}/{p95:.0f}",
    )
