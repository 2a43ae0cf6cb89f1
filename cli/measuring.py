"""What `midspan eval` and each `midspan bench` share: their flags, and the form of a report."""

import json
import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click
from rich import progress
from rich.console import Console

from midspan.bench.estimates import Figures
from midspan.bench.report import describe
from midspan.cli.completers import load_with_progress
from midspan.cli.flags import engine_options, engine_settings, json_option, settings_from_flags
from midspan.core.completion import Trigger
from midspan.core.schema import ENGINE_KEYS, Settings

if TYPE_CHECKING:
    from midspan.engine.driver import Engine

REPORT_VERSION = 1

Item = TypeVar("Item")


@dataclass(frozen=True)
class Run:
    as_json: bool
    settings: Settings = field(default_factory=Settings)
    seed: int = 0
    setup: Figures = field(default_factory=dict)
    """What the report begins with. `loaded` names the model that answered, as `auto` does not."""

    def load(self, **changes: object) -> "Engine":
        """`changes` are the settings that the measurement needs, whatever the user's are."""
        trigger = self.setup.get("trigger", Trigger.AUTOMATIC)
        engine = load_with_progress(self.settings.model_copy(update=changes), trigger)
        self.setup.update(changes, loaded=engine.description)
        return engine

    def report(self, figures: Figures, details: Figures | None = None) -> None:
        """`details` are too many for a table, so only the JSON has them."""
        machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"
        setup = self.setup | {"machine": machine}
        if self.as_json:
            report = {"version": REPORT_VERSION, "setup": setup, **figures, **(details or {})}
            click.echo(json.dumps(report, indent=2, default=asdict))
            return
        defaults = engine_settings(Settings()).items()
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
        setup = {"loaded": "", "eagerness": settings.eagerness, **engine_settings(settings)}
        command(Run(as_json, settings, seed, setup | {"seed": seed}), **options)

    return with_run


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """A progress bar, drawn only between items so that it takes no time from a measurement."""
    return progress.track(items, label, total, auto_refresh=False, console=Console(stderr=True))
