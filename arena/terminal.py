"""The report as tables in a terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from midspan.arena import wording
from midspan.arena.report import Report

MAX_LISTED_ROWS = 20


def print_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(wording.summary(report), soft_wrap=True)
    if report.ranking.ratings:
        table = _table(("Arm", "Rating", "95% interval", "Votes", "Wins"))
        for each in report.ranking.ratings:
            rating = f"{each.rating.value:.0f}", wording.interval(each.rating)
            table.add_row(wording.plain(each.arm), *rating, f"{each.votes:,}", f"{each.wins:,}")
        console.print("", table, "")
    for verdict in (*wording.verdicts(report), *wording.next_edits(report)):
        console.print(verdict, soft_wrap=True)
    for mode, title in wording.MODE_TITLES.items():
        table = _table(wording.USAGE_COLUMNS)
        for row in (row for row in report.usage if row.mode == mode):
            name, *cells = wording.usage_cells(row)
            indent, style = ("", "") if row.language is None else ("  ", "dim")
            table.add_row(indent + name, *cells, style=style)
        if table.rows:
            console.print(f"\n{title}", table)
    if report.usage:
        console.print(f"\n{wording.USAGE_NOTE}", soft_wrap=True)
    if report.unreadable:
        console.print(f"\nLeft out {wording.counted(report.unreadable, 'unreadable row')}:")
    for unreadable in report.unreadable_rows[:MAX_LISTED_ROWS]:
        console.print(f"  {wording.unreadable_row(unreadable)}", soft_wrap=True)
    if report.unreadable > MAX_LISTED_ROWS:
        console.print(f"  and {report.unreadable - MAX_LISTED_ROWS:,} more: see --json")


def _table(columns: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column(columns[0], overflow="fold")
    for column in columns[1:]:
        table.add_column(column, justify="right", overflow="fold")
    return table
