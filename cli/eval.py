"""`midspan eval`: how good are the answers?"""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import click
import platformdirs
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from midspan.bench.bodies import sample_bodies, summarise_bodies
from midspan.bench.journal import evaluate, fingerprint
from midspan.bench.project_gain import arms_for
from midspan.bench.quality import Outcome, speculation, summarise, summarise_by_language
from midspan.bench.real_code import sample_real_code
from midspan.bench.showing import fit_calibration, reliability, showing_by_eagerness
from midspan.bench.tasks import TaskSet, as_an_editor_asks, read_tasks
from midspan.cli import eval_edits, eval_project
from midspan.cli.complete import eagerness_option
from midspan.cli.completers import engine_options, load_with_progress, settings_from_flags
from midspan.cli.eval_report import Report
from midspan.core.completion import Trigger
from midspan.core.schema import ENGINE_KEYS, Settings

REPORT_VERSION = 1
FOLDER_TASKS = 350
FOLDER_BODIES = 200


@click.command("eval")
@click.argument("path", type=click.Path(exists=True, path_type=Path), metavar="FILE|FOLDER")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help=f"Take the first N tasks.  [default: a whole file, or {FOLDER_TASKS} from a folder]",
)
@click.option("--seed", default=0, show_default=True, help="Picks a folder's tasks.")
@click.option("--automatic", is_flag=True, help="Ask as typing does: fast, and silent if unsure.")
@eagerness_option
@click.option(
    "--bodies", is_flag=True, help=f"Cut whole function bodies from the folder: {FOLDER_BODIES}."
)
@click.option(
    "--calibrate", is_flag=True, help="Hold nothing back, and fit the preset's calibration."
)
@click.option(
    "--edits", is_flag=True, help="Measure next edits, on the commits of a git repository."
)
@click.option("--project", is_flag=True, help="Measure what a repository's index adds, paired.")
@click.option("--rested", is_flag=True, help="With --project: also ask as after a rest.")
@click.option("--each-use", is_flag=True, help="With --project: also leave out each of its uses.")
@click.option("--fresh", is_flag=True, help="Start again instead of resuming.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures and every answer as JSON.")
@engine_options
def command(
    path: Path,
    limit: int | None,
    seed: int,
    automatic: bool,
    bodies: bool,
    calibrate: bool,
    edits: bool,
    project: bool,
    rested: bool,
    each_use: bool,
    fresh: bool,
    as_json: bool,
    **flags: object,
) -> None:
    """Measure the quality of completions.

    FILE holds tasks as JSON Lines, gzipped or not; their tests are run on this machine. From a
    FOLDER of source code, lines are cut short at random. An interrupted run resumes by itself.
    """
    settings = settings_from_flags(flags)
    trigger = Trigger.AUTOMATIC if automatic else Trigger.INVOKED
    if (project and (edits or bodies or calibrate)) or ((rested or each_use) and not project):
        raise click.UsageError("--rested and --each-use need --project, a measure of its own")
    if project:
        eval_project.run(path, settings, trigger, arms_for(rested, each_use), limit, seed, as_json)
        return
    if edits and (bodies or calibrate):
        raise click.UsageError("--edits cannot be used with --bodies or --calibrate")
    if edits:
        eval_edits.run(path, settings, limit, seed, as_json)
        return
    task_set = _choose_tasks(path, limit, seed, bodies)
    eagerness = settings.eagerness if automatic and not calibrate else 1.0
    completer = load_with_progress(settings, trigger)
    setup = settings.model_dump(include=set(ENGINE_KEYS))
    setup |= {"tasks": str(path.resolve()), "seed": seed, "trigger": trigger}
    setup |= {"eagerness": eagerness, "bodies": bodies, "loaded": completer.description}
    cache = platformdirs.user_cache_path("midspan", appauthor=False)
    journal = cache / "eval" / f"{fingerprint(setup)}.jsonl"

    outcomes: list[Outcome] = []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    console.print(f"Evaluating {completer.description}", markup=False, highlight=False)
    with Progress(*columns, console=console, refresh_per_second=1) as progress:
        bar = progress.add_task("Evaluating", total=len(task_set.tasks))
        for outcome in evaluate(completer, task_set, trigger, journal, fresh, eagerness):
            outcomes.append(outcome)
            progress.update(bar, advance=1, description=_score_so_far(outcomes))
            if not console.is_terminal and len(outcomes) % 25 == 0:
                console.print(f"{len(outcomes)}/{len(task_set.tasks)}: {_score_so_far(outcomes)}")

    # Only the decoder of automatic requests says what typing would show.
    is_as_typing = automatic or settings.verify == "off"
    report = Report(
        summarise(outcomes),
        summarise_by_language(outcomes),
        showing_by_eagerness(outcomes, eagerness) if is_as_typing else [],
        reliability(outcomes),
        speculation(outcomes),
        summarise_bodies(task_set.tasks, outcomes) if bodies else None,
    )
    if as_json:
        answers = {"outcomes": [asdict(outcome) for outcome in outcomes]}
        figures = {"version": REPORT_VERSION, "setup": setup, **asdict(report), **answers}
        click.echo(json.dumps(figures, indent=2))
    else:
        for paragraph in report.paragraphs():
            Console(highlight=False).print(paragraph, soft_wrap=isinstance(paragraph, str))
            click.echo()
    if calibrate:
        if settings.model == "auto":
            settings = settings.model_copy(update={"model": completer.description})
        click.echo(_calibration_line(outcomes, settings, is_as_typing), err=as_json)


def _choose_tasks(path: Path, limit: int | None, seed: int, bodies: bool) -> TaskSet:
    if bodies and not path.is_dir():
        raise click.UsageError("--bodies needs a folder of source code")
    if bodies:
        return TaskSet(list(islice(sample_bodies(path, seed), limit or FOLDER_BODIES)), False)
    if path.is_dir():
        return as_an_editor_asks(list(islice(sample_real_code(path, seed), limit or FOLDER_TASKS)))
    whole = as_an_editor_asks(read_tasks(path))
    return replace(whole, tasks=whole.tasks[:limit])


def _score_so_far(outcomes: Sequence[Outcome]) -> str:
    if tested := [outcome.passed for outcome in outcomes if outcome.passed is not None]:
        return f"{sum(tested) / len(tested):4.0%} passed"
    return f"{sum(outcome.exact for outcome in outcomes) / len(outcomes):4.0%} exact"


def _calibration_line(outcomes: Sequence[Outcome], settings: Settings, is_as_typing: bool) -> str:
    from midspan.engine.loading.options import verify_mode
    from midspan.engine.loading.presets import CALIBRATION_KEYS, find_preset

    preset, adapter = find_preset(settings.model), settings.adapter
    mode = verify_mode(preset, settings.verify, is_causal=not preset.verifier)
    if mode == "exact" and preset.verifier:  # The answers are the verifier's own.
        preset, adapter = find_preset(preset.verifier), "auto"
    is_ranked = mode == "rank" and not is_as_typing and bool(preset.verifier)
    fitted = fit_calibration(outcomes, preset.calibrations(adapter)[is_ranked])
    return f"For the preset {preset.name}: {CALIBRATION_KEYS[is_ranked]} = {list(fitted)}"
