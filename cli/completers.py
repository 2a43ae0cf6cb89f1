"""From flags and settings to a completer, for every subcommand that needs one."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from midspan.cli.progress import terminal_progress
from midspan.core.auditions import read_record
from midspan.core.completion import Progress, Trigger
from midspan.core.schema import ENGINE_KEYS, Settings
from midspan.core.service import Service
from midspan.core.settings import load_settings

if TYPE_CHECKING:
    from midspan.engine.driver import Engine
    from midspan.engine.loading.options import Options

Command = TypeVar("Command", bound=Callable[..., Any])


def engine_options(command: Command) -> Command:
    """Add the flags that override the engine's settings."""
    options = (
        click.option("--model", help="A preset, hub id, folder or file.  [default: auto]"),
        click.option(
            "--adapter", help="A file from `midspan train`, `auto` (the preset's) or `none`."
        ),
        click.option("--verify", type=click.Choice(["auto", "off", "rank", "exact"])),
        click.option(
            "--temperature", type=click.FloatRange(0, 2), help="For a causal model.  [default: 0]"
        ),
        click.option("--device", type=click.Choice(["auto", "cpu", "cuda", "mps"])),
        click.option(
            "--threads", type=click.IntRange(0, 1024), help="0 follows the machine's load."
        ),
        click.option("--cache/--no-cache", default=None, help="Off is the slow reference path."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def settings_from_flags(flags: Mapping[str, object], root: Path | None = None) -> Settings:
    """A wrong setting is named and skipped, as in an editor."""
    settings, problems = load_settings(root, flags=flags)
    for problem in problems:
        click.echo(f"midspan: {problem}", err=True)
    return settings


def engine_for_typing(settings: Settings) -> dict[str, Any]:
    """For a benchmark, whose invoked requests must get the decoder and the model of typing."""
    engine = settings.model_dump(include=set(ENGINE_KEYS))
    return engine | {"verify": "off"} if settings.verify == "auto" else engine


def options_of(settings: Settings, in_editor: bool) -> "Options":
    from midspan.engine.loading.options import Options

    options = Options(**settings.model_dump(include=set(ENGINE_KEYS)), follows_on=in_editor)
    return replace(options, agrees_to=lambda question: not in_editor and ask_in_terminal(question))


def ask_in_terminal(question: str) -> bool:
    return sys.stdin.isatty() and click.confirm(f"\n{question}", err=True)


def build_completer(settings: Settings, progress: Progress) -> "Engine":
    """For an editor, which gets the default model if the one that is set does not fit."""
    from midspan.engine.loading.automatic_model import load_engine, load_stand_in
    from midspan.engine.loading.download import TooLargeError

    options = options_of(settings, in_editor=True)
    options = replace(options, serves=None, waits_for_larger_model=False)
    try:
        return load_engine(options, progress)
    except TooLargeError as error:
        return load_stand_in(options, settings.model, str(error), progress)


def build_service(
    settings: Settings, progress: Progress, batches: bool = True, in_editor: bool = False
) -> Service:
    """For a server. Only one that an editor started may put the default in a model's place."""
    from midspan.engine.batching.service import BatchingService
    from midspan.engine.loading.automatic_model import load_engine

    if in_editor:
        return BatchingService(build_completer(settings, progress), batches)
    options = replace(options_of(settings, in_editor=False), follows_on=True, has_many_users=True)
    engine = load_engine(options, progress)
    show_problems(engine, options)
    return BatchingService(engine, batches)


def load_with_progress(settings: Settings, serves: Trigger = Trigger.AUTOMATIC) -> "Engine":
    """For a command, whose answers must not depend on the requests before them."""
    with terminal_progress() as progress:
        from midspan.engine.loading.automatic_model import load_engine

        options = replace(options_of(settings, in_editor=False), serves=serves)
        engine = load_engine(options, progress)
    show_problems(engine, options)
    return engine


def show_problems(engine: "Engine", options: "Options") -> None:
    """A better model is mentioned only until the user has taken it or said no."""
    from midspan.engine.training.preparation import advice

    is_undecided = options.model == "auto" and read_record().agreed_mb is None
    better = advice(options) if is_undecided else ""
    for line in filter(None, [*engine.problems, better]):
        click.echo(f"midspan: {line}", err=True)
