"""The reports of `midspan eval` and `midspan bench`, as tables or as JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from textwrap import fill
from typing import Any, TypeVar

import click
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from midspan.bench.estimates import Estimate, Figures
from midspan.cli.bench_options import describe_machine
from midspan.core.schema import ENGINE_KEYS, Settings

REPORT_VERSION = 1
HEADING_CHARS = 8

Item = TypeVar("Item")
Part = Table | str

json_option = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")


def setup_of(settings: Settings, loaded: str, eagerness: float, **run: object) -> Figures:
    """What a report begins with. `loaded` names the model that answered, as `auto` does not."""
    engine = settings.model_dump(include=set(ENGINE_KEYS))
    machine = describe_machine()
    return {"loaded": loaded, "eagerness": eagerness, **engine, **run, "machine": machine}


def print_report(as_json: bool, setup: Figures, figures: Figures, text: Iterable[Part]) -> None:
    if as_json:
        report = {"version": REPORT_VERSION, "setup": setup, **figures}
        click.echo(json.dumps(report, indent=2, default=asdict))
        return
    defaults = Settings().model_dump(include=set(ENGINE_KEYS)).items()
    click.echo("; ".join("{}: {}".format(*item) for item in setup.items() if item not in defaults))
    for part in text:
        click.echo()
        Console(markup=False, highlight=False).print(part, soft_wrap=isinstance(part, str))


def grid(title: str, rows: Mapping[str, Figures], names: Sequence[str]) -> Table:
    """A column for each of `names` that any row has a value for."""
    names = [name for name in names if any(row[name] is not None for row in rows.values())]
    headings = (fill(_words(name), HEADING_CHARS, break_long_words=False) for name in names)
    cells = ([label, *(_cell(row[name]) for name in names)] for label, row in rows.items())
    return table([title, *headings], cells)


def listing(title: str, figures: Figures, names: Sequence[str] = ()) -> Table:
    """A row for each of `names`, or else for every figure."""
    return table([title, ""], ([_words(name), _cell(figures[name])] for name in names or figures))


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A column of names, and columns of figures."""
    padding = (0, 1 if len(titles) < 9 else 0)  # So that a wide table fits 80 columns.
    made = Table(titles[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
    for title in titles[1:]:
        made.add_column(title, justify="right", min_width=6)
    for row in rows:
        made.add_row(*map(Text, row))
    return made


def interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    low, high = 100 * estimate.low, 100 * estimate.high
    return f"{estimate.value:.1%} ({low:.0f}{' to ' if low < 0 else '-'}{high:.0f})"


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar, drawn only between items so that it takes no time from a measurement."""
    return progress.track(items, label, total, auto_refresh=False, console=Console(stderr=True))


def _words(field: str) -> str:
    return field.replace("_", " ")


def _cell(value: Any) -> str:
    if value is None or isinstance(value, Estimate):
        return interval(value)
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
