"""`midspan models`: what is here, what `auto` chose and why, and getting a better model ready."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from midspan.cli.completers import ask_in_terminal, options_of
from midspan.cli.flags import settings_from_flags
from midspan.cli.progress import terminal_progress
from midspan.core.auditions import Stage, changed_record, read_record
from midspan.core.errors import MidspanError
from midspan.core.projects import find_root
from midspan.core.tables import plain, table
from midspan.engine.loading.automatic_model import (
    INVOKED_S,
    LADDER,
    TYPING_S,
    is_here,
    models_for,
    time_if_due,
)
from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.inventory import cached_models
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.machine_profile import Machine, timed_machine
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import (
    AUTOMATIC,
    DEFAULT_PRESET,
    built_in_presets,
    find_preset,
    full_name,
)
from midspan.engine.training.preparation import Preparation, advice, durations


@click.group("models", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List the models, or get a better one ready."""
    if context.invoked_subcommand:
        return
    options = options_of(settings_from_flags({}))
    machine = timed_now(options) if is_here(DEFAULT_PRESET) else None

    def speed(parameters: int) -> str:
        return f"{1000 * machine.expected_s(parameters):,.0f} ms" if machine else "not timed"

    presets = list(map(find_preset, dict.fromkeys([*reversed(LADDER), *built_in_presets()])))
    rows = []
    for one in presets:
        here = "yes" if is_here(one.name) else ""
        rows.append((one.name, f"{one.download_mb:,} MB", one.licence, speed(one.parameters), here))
    click.echo(table(("Preset", "Size", "Licence", "Time for a line", "On disk"), rows) + "\n")
    for model, place, size_mb, licence, parameters in cached_models():
        if model not in {preset.checkpoint for preset in presets}:
            expected = speed(parameters) if parameters else "midspan cannot run it"
            facts = f"{size_mb:,} MB; licence {licence}; {expected}; from {place}"
            click.echo(f"{plain(model)}\n  {plain(facts)}")
    click.echo("\n".join(reasons(options, machine)))


def timed_now(options: Options) -> Machine | None:
    options = replace(options, model=DEFAULT_PRESET, adapter="auto", cache=True, temperature=0.0)
    with terminal_progress() as progress:
        time_if_due(options, Loader(options, progress).load(), insist=True)
    return timed_machine(options)


def reasons(options: Options, machine: Machine | None) -> Iterator[str]:
    automatic, record = replace(options, model=AUTOMATIC), read_record()
    typing, invoked = models_for(automatic)
    yield f"`auto` is {typing} for typing, and {invoked} when you ask."
    if options.model != AUTOMATIC:
        yield f"It is not in use, since `model` is set to {options.model}."
    if record.pinned:
        yield f"You chose {record.pinned}; `midspan models use auto` undoes that."
    for name in dict.fromkeys([*LADDER[:-1], *record.verdicts]):
        facts = []
        if verdict := record.verdicts.get(name):
            facts.append(f"{verdict.stage}: {verdict.reason}")
        if machine and name in LADDER and name != typing:
            if objection := machine.objection(name, INVOKED_S, typing):
                facts.append(objection)
            elif objection := machine.objection(name, TYPING_S):
                facts.append(f"{objection} for typing, but fine when you ask")
        yield f"  {name}: {'; '.join(facts) or 'not auditioned'}"
    yield f"A line may take {1000 * TYPING_S:.0f} ms, or {1000 * INVOKED_S:.0f} ms when you ask."
    if not machine:
        yield f"`midspan models use auto` times {DEFAULT_PRESET}, and gets the best that is quick."
    elif (better := advice(automatic)) or not record.pinned:
        yield better or "No better model is left to try on this machine."


@command.command()
@click.argument("name")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--yes", "-y", is_flag=True, help="Agree to a download of over 1 GB.")
@click.option(
    "--draft-minutes",
    type=click.IntRange(0),
    help="To train drafts.  [default: 10 on a card, else 0]",
)
def use(name: str, paths: tuple[Path, ...], yes: bool, draft_minutes: int | None) -> None:
    """Download, audition and fit a model, and make `auto` mean it.

    With the NAME `auto`, it takes the best that this machine runs quickly. PATHS hold the code
    to audition and fit on: by default, the project around this folder.
    """
    settings, name = settings_from_flags({}), full_name(name)
    options = options_of(settings, model=AUTOMATIC, agrees_to=lambda it: yes or ask_in_terminal(it))
    pinned = "" if name == AUTOMATIC else name
    machine = timed_now(options)
    if name in (AUTOMATIC, DEFAULT_PRESET):
        with changed_record() as record:  # Whatever failed before gets another try.
            record.pinned, record.agreed_mb = pinned, record.agreed_mb or 0
            record.verdicts = {one: record.verdicts[one] for one in filter(is_here, record.passed)}
    elif machine:
        if not (preset := find_preset(name)).parameters:  # Only its files can say how large it is.
            with terminal_progress() as progress:
                checkpoint = fetch_checkpoint(preset, progress, options.agrees_to)
            preset = replace(preset, parameters=checkpoint.parameters)
        click.echo(f"{preset.name} takes about {durations(preset, machine)}.", err=True)
    if not paths and (root := find_root(Path.cwd() / "any file")):
        paths = (root,)
    with terminal_progress() as progress:
        drafts_s = None if draft_minutes is None else 60 * draft_minutes
        with Preparation(options, paths, progress, drafts_s=drafts_s).alone() as preparation:
            if not pinned:
                preparation.prepare_best(math.inf, lambda line: click.echo(line, err=True))
            elif pinned != DEFAULT_PRESET:
                verdict = preparation.prepare(pinned)
                if verdict.stage in (Stage.UNAVAILABLE, Stage.TURNED_DOWN):
                    raise MidspanError(f"{pinned} is {verdict.stage}: {verdict.reason}")
                with changed_record() as record:
                    record.pinned = pinned
    click.echo("\n".join(reasons(replace(options, model=settings.model), machine)))
