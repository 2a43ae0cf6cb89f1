"""The flags that several subcommands share, and the settings that they override."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from midspan.core.schema import ENGINE_KEYS, Device, Settings, Verify
from midspan.core.settings import load_settings

Command = TypeVar("Command", bound=Callable[..., Any])


class Number(click.FloatRange):
    """click's own range lets nan through, since every comparison with it is false."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("nan is not a number", param, ctx)
        return number


POSITIVE = Number(0, min_open=True)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
automatic_option = click.option(
    "--automatic", is_flag=True, help="Ask as typing does: fast, and silent if unsure."
)
eagerness_option = click.option(
    "--eagerness",
    type=Number(0, 1),
    help="For automatic requests: how unsure an answer may be.  [default: 0.5]",
)


def engine_options(command: Command) -> Command:
    options: dict[str, tuple[Any, str]] = {
        "--model": (None, "A preset from `midspan models`, a hub id, a folder or a file."),
        "--adapter": (None, "A file from `midspan train`, `auto` (the preset's) or `none`."),
        "--verify": (
            click.Choice(get_args(Verify)),
            "How hard a causal model searches when you ask.",
        ),
        "--temperature": (Number(0, 2), "Above 0, a causal model samples."),
        "--device": (click.Choice(get_args(Device)), "Where the model runs."),
        "--threads": (click.IntRange(0, 1024), "CPU threads. 0 uses the cores that are free."),
        "--cache/--no-cache": (None, "Keep the KV cache. Off is the slow reference path."),
    }
    for flag, (kind, text) in reversed(options.items()):
        command = click.option(flag, type=kind, default=None, help=text)(command)
    return command


def settings_from_flags(flags: Mapping[str, object], root: Path | None = None) -> Settings:
    """A wrong setting is named and skipped, as in an editor."""
    settings, problems = load_settings(root, flags=flags)
    for problem in problems:
        warn(problem)
    return settings


def engine_settings(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(include=set(ENGINE_KEYS))


def engine_flags(settings: Settings) -> list[str]:
    """The flags that pass these settings to another process, which may be in another folder."""
    flags = []
    for key, value in sorted(engine_settings(settings).items()):
        if isinstance(value, bool):
            flags.append(f"--{key}" if value else f"--no-{key}")
        else:
            flags.append(f"--{key}={_anchored(value) if key in ('model', 'adapter') else value}")
    return flags


def warn(message: str) -> None:
    click.echo(f"midspan: {' '.join(message.splitlines())}", err=True)


def _anchored(name: str) -> str:
    """A bare word is a preset or a keyword, not a path."""
    is_path = not name.replace("-", "").isalnum() and os.path.exists(name)  # noqa: PTH110
    return os.path.abspath(name) if is_path else name  # noqa: PTH100
