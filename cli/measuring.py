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

from midspan.bench.estimates import Figures
from midspan.bench.report import describe
from midspan.cli.completers import engine_options, settings_from_flags
from midspan.core.schema import ENGINE_KEYS, Settings

REPORT_VERSION = 1

Item = TypeVar("Item")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")


@dataclass(frozen=True)
class Run:
    as_json: bool
    settings: Settings = field(default_factory=Settings)
    seed: int = 0
    setup: Figures = field(default_factory=dict)
    """What the report begins with. `loaded` names the model that answered, as `auto` does not."""

    def report(self, figures: Figures, details: Figures | None = None) -> None:
        """`details` are too many for a table, so only the JSON has them."""
        machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"
        setup = self.setup | {"machine": machine}
        if self.as_json:
            report = {"version": REPORT_VERSION, "setup": setup, **figures, **(details or {})}
            click.echo(json.dumps(report, indent=2, default=asdict))
            return
        defaults = Settings().model_dump(include=set(ENGINE_KEYS)).items()
        chosen = ("{}: {}".format(*item) for item in setup.items() if item not in defaults)
        click.echo("\n\n".join(["; ".join(chosen), *describe(figures)]))


def measuring(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--seed`, `--json` and the engine's flags, and passes them on as one `Run`."""

    @click.option("--seed", default=0, help="Picks the holes.")
    @json_option
    @engine_options
    @wraps(command)
    def with_run(seed: int, as_json: bool, **options: Any) -> None:
        flags = {key: options.pop(key, None) for key in (*ENGINE_KEYS, "eagerness")}
        settings = settings_from_flags(flags)
        engine = settings.model_dump(include=set(ENGINE_KEYS))
        setup = {"loaded": "", "eagerness": settings.eagerness, **engine, "seed": seed}
        command(Run(as_json, settings, seed, setup), **options)

    return with_run


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar, drawn only between items so that it takes no time from a measurement."""
    return progress.track(items, label, total, auto_refresh=False, console=Console(stderr=True))
