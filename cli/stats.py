"""`midspan stats`: how much midspan has helped."""

import datetime
import json
from collections.abc import Iterable

import click

from midspan.cli.flags import warn
from midspan.core.stats import Counts, read_stats, stats_folder, sum_by
from midspan.core.tables import table

NOTE = "Keys saved: those that would type the accepted text, less one for each time you accepted."


@click.command()
@click.option(
    "--days", type=click.IntRange(1), default=30, help="How many days to show, counting today."
)
@click.option("--json", "as_json", is_flag=True, help="Print a row for each day and language.")
def command(days: int, as_json: bool) -> None:
    """Show suggestions shown and accepted, and keys saved.

    The language server counts them on this machine, and keeps no code.
    """
    stats, unreadable = read_stats(stats_folder())
    for path in unreadable:
        warn(f"left out {path}: it is damaged, or from a newer midspan")
    today = datetime.datetime.now().astimezone().date()
    rows = [
        (str(day), language, stats[day, language])
        for day, language in sorted(stats)
        if (today - day).days < days
    ]
    if as_json:
        listed = [{"day": day, "language": name, **dict(counts)} for day, name, counts in rows]
        click.echo(json.dumps({"version": 1, "rows": listed}, indent=2))
    elif not rows:
        period = "today" if days == 1 else f"in the last {days:,} days"
        click.echo(f"No suggestion has been shown in an editor {period}.")
    else:
        by_language = sum_by((language or "unknown", counts) for _, language, counts in rows)
        most_shown_first = sorted(by_language.items(), key=lambda row: -row[1].shown)
        total = "All", sum(by_language.values(), Counts())
        by_day = sum_by((day, counts) for day, _, counts in rows)
        tables = _table("Day", by_day.items()), _table("Language", [*most_shown_first, total])
        click.echo("\n\n".join([*tables, NOTE]))


def _table(heading: str, sums: Iterable[tuple[str, Counts]]) -> str:
    rows = []
    for name, each in sums:
        rate = f"{each.accepted / each.shown:.0%}" if each.shown else "-"
        rows.append((name, f"{each.shown:,}", f"{each.accepted:,}", rate, f"{each.keys_saved:,}"))
    return table((heading, "Shown", "Accepted", "Rate", "Keys saved"), rows)
