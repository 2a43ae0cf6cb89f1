"""The report's sentences and cells, shared by the terminal and the page."""

import itertools
import unicodedata

from midspan.arena.events import Mode, Unreadable
from midspan.arena.ranking import SMALLEST_GAP, Comparison, Estimate, votes_to_find
from midspan.arena.report import Report
from midspan.arena.usage import Usage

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


def plain(text: str) -> str:
    """Names come from files. Control characters in them must not steer a terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in text
    )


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
    """One for each arm and the next in the ranking."""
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


def usage_cells(row: Usage) -> tuple[str, ...]:
    share = row.acceptance
    return (
        plain(row.arm if row.language is None else row.language or "unknown"),
        f"{row.requests:,}",
        f"{sum(row.failures.values()):,}",
        f"{row.shown:,}",
        f"{share.value:.0%} ({share.low * 100:.0f}-{share.high * 100:.0f})" if share else "-",
        "-" if row.kept_share is None else f"{row.kept_chars:,} ({row.kept_share:.0%})",
        "-" if row.latency_p50_ms is None else f"{row.latency_p50_ms:.0f}/{row.latency_p95_ms:.0f}",
    )
