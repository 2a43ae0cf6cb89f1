"""What `midspan eval` and each `midspan bench` share: their flags, and the form of a report."""

import json
import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import wraps
from typing import Any, TypeVar

import click
from rich import progress
from rich.console import Console

from midspan.bench.report import describe
from midspan.cli.completers import load_with_progress
from midspan.cli.flags import engine_options, engine_settings, json_option, settings_from_flags
from midspan.core.completion import Trigger
from midspan.core.estimates import Figures
from midspan.core.schema import ENGINE_KEYS, Settings
from midspan.engine.driver import Engine

REPORT_VERSION = 1

Item = TypeVar("Item")


@dataclass
class Run:
    as_json: bool
    settings: Settings
    seed: int
    loaded: str = ""
    """The model that answered, which `auto` does not name."""
    facts: Figures = field(default_factory=dict)
    """What else the report begins with."""

    @property
    def setup(self) -> Figures:
        settings = {"eagerness": self.settings.eagerness, **engine_settings(self.settings)}
        return {"loaded": self.loaded, **settings, "seed": self.seed, **self.facts}

    def override(self, **needed: object) -> None:
        self.settings = self.settings.model_copy(update=needed)

    def load(self, serves: Trigger = Trigger.AUTOMATIC) -> Engine:
        engine = load_with_progress(self.settings, serves)
        self.loaded = engine.description
        return engine

    def report(self, figures: Figures, **details: object) -> None:
        """`details` are too many for a table, so only the JSON has them."""
        print_report(self.setup, figures | details if self.as_json else figures, self.as_json)


def measuring(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--seed`, `--json` and the engine's flags, and passes them on as one `Run`."""

    @click.option("--seed", default=0, help="Picks the holes.")
    @json_option
    @engine_options
    @wraps(command)
    def with_run(seed: int, as_json: bool, **options: Any) -> None:
        flags = {key: options.pop(key, None) for key in (*ENGINE_KEYS, "eagerness")}
        command(Run(as_json, settings_from_flags(flags), seed), **options)

    return with_run


def print_report(setup: Figures, figures: Figures, as_json: bool) -> None:
    setup |= {"machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"}
    if as_json:
        report = {"version": REPORT_VERSION, "setup": setup, **figures}
        click.echo(json.dumps(report, indent=2, default=asdict))
    else:
        defaults = engine_settings(Settings()).items()
        chosen = ("{}: {}".format(*item) for item in setup.items() if item not in defaults)
        click.echo("\n\n".join(["; ".join(chosen), *describe(figures)]))


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar, drawn only between items so that it takes no time from a measurement."""
    return progress.track(items, label, total, auto_refresh=False, console=Console(stderr=True))
