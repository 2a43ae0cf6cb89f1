"""`midspan eval`: how good are the answers?"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click
import platformdirs

from midspan.bench.bodies import sample_bodies, summarise_bodies
from midspan.bench.estimates import Figures
from midspan.bench.journal import evaluate, fingerprint
from midspan.bench.project_gain import NAME, Hole, arms_for, gains, run_trial, sample_holes
from midspan.bench.quality import Outcome, by_language, judge, request_for, speculation, summarise
from midspan.bench.real_code import sample_real_code
from midspan.bench.showing import cut_points, reliability, showing_by_eagerness
from midspan.bench.tasks import Task, as_an_editor_asks, read_tasks
from midspan.cli import eval_edits
from midspan.cli.bench_options import seed_option
from midspan.cli.complete import eagerness_option
from midspan.cli.completers import engine_options, load_with_progress, settings_from_flags
from midspan.cli.printing import Part, grid, json_option, listing, print_report, setup_of, track
from midspan.core.completion import Completer, Trigger
from midspan.core.projects import is_root

FOLDER_TASKS, FOLDER_BODIES, PROJECT_HOLES = 350, 200, 400
SHOWING_COLUMNS = ("shown", "right", "confidence", "visible_chars", "right_chars")

if TYPE_CHECKING:
    from midspan.engine.driver import Engine


@click.command("eval")
@click.argument("path", type=click.Path(exists=True, path_type=Path), metavar="FILE|FOLDER")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help=f"Take the first N tasks.  [default: a whole file, or {FOLDER_TASKS} from a folder]",
)
@seed_option
@click.option("--automatic", is_flag=True, help="Ask as typing does: fast, and silent if unsure.")
@eagerness_option
@click.option("--bodies", is_flag=True, help=f"Cut {FOLDER_BODIES} whole function bodies instead.")
@click.option("--calibrate", is_flag=True, help="Hold nothing back, and fit the calibration.")
@click.option("--edits", is_flag=True, help="Measure next edits, on a git repository's commits.")
@click.option("--project", is_flag=True, help="Measure what a repository's index adds, paired.")
@click.option("--rested", is_flag=True, help="With --project: also ask as after an idle moment.")
@click.option("--each-use", is_flag=True, help="With --project: also leave out each of its uses.")
@click.option("--fresh", is_flag=True, help="Start again instead of resuming.")
@json_option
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
    if (project or edits) and project + edits + bodies + calibrate > 1:
        raise click.UsageError("--project and --edits each go with no other kind of measurement")
    if (rested or each_use) and not project:
        raise click.UsageError("--rested and --each-use need --project")
    if (project or bodies) and not path.is_dir():
        raise click.UsageError("--project and --bodies need a folder of source code")
    settings = settings_from_flags(flags)
    trigger = Trigger.AUTOMATIC if automatic else Trigger.INVOKED
    # --project compares what the model knows, so it holds nothing back unless it is told to.
    holds_back = automatic and not calibrate and not (project and flags["eagerness"] is None)
    eagerness = settings.eagerness if holds_back else 1.0
    run = {"trigger": trigger, "tasks": str(path.resolve()), "seed": seed, "bodies": bodies}

    def load() -> tuple["Engine", Figures]:
        engine = load_with_progress(settings, trigger)
        return engine, setup_of(settings, engine.description, eagerness, **run)

    if edits:
        eval_edits.run(path, settings, limit, seed, as_json)
    elif project:
        holes = list(islice(sample_holes(_roots_in(path), settings, seed), limit or PROJECT_HOLES))
        _report_gains(*load(), holes, arms_for(rested, each_use), as_json)
    else:
        tasks = _choose_tasks(path, limit, seed, bodies)
        engine, setup = load()
        outcomes = _score(engine, setup, tasks, fresh)
        figures = _quality_figures(setup, tasks, outcomes)
        print_report(as_json, setup, figures, _quality_tables(figures))
        if calibrate:
            click.echo(_calibration_line(outcomes, engine), err=as_json)


def _choose_tasks(path: Path, limit: int | None, seed: int, bodies: bool) -> list[Task]:
    if bodies:
        return list(islice(sample_bodies(path, seed), limit or FOLDER_BODIES))
    if path.is_dir():
        return list(islice(sample_real_code(path, seed), limit or FOLDER_TASKS))
    return as_an_editor_asks(read_tasks(path))[:limit]


def _score(engine: Completer, setup: Figures, tasks: Sequence[Task], fresh: bool) -> list[Outcome]:
    def score(task: Task) -> Outcome:
        return judge(task, engine.complete(request_for(task, setup["trigger"], setup["eagerness"])))

    cache = platformdirs.user_cache_path("midspan", appauthor=False)
    journal, outcomes = cache / "eval" / f"{fingerprint(setup)}.jsonl", []
    for outcome in track(evaluate(score, tasks, journal, fresh), "Evaluating", len(tasks)):
        outcomes.append(outcome)
        if len(outcomes) % 25 == 0:
            so_far = summarise(outcomes)
            share = (so_far["pass_at_1"] or so_far["exact_match"]).value
            print(f"{len(outcomes)}/{len(tasks)}: {share:.0%} right", file=sys.stderr)
    return outcomes


def _quality_figures(setup: Figures, tasks: Sequence[Task], outcomes: Sequence[Outcome]) -> Figures:
    languages = by_language([(one.language, one) for one in outcomes], summarise)
    # Only the decoder of automatic requests says what typing would show.
    is_as_typing = setup["trigger"] is Trigger.AUTOMATIC or setup["verify"] == "off"
    return {
        "overall": languages.pop("all"),
        "languages": languages,
        "showing": list(showing_by_eagerness(outcomes, setup["eagerness"])) if is_as_typing else [],
        "reliability": reliability(outcomes),
        "speculation": speculation(outcomes),
        "bodies": summarise_bodies(tasks, outcomes) if setup["bodies"] else None,
        "outcomes": outcomes,
    }


def _quality_tables(figures: Figures) -> Iterator[Part]:
    overall, scores = figures["overall"], ["tasks", "pass_at_1", "exact_match", "edit_similarity"]
    yield grid("Language", figures["languages"] | {"all": overall}, scores)
    yield listing("All tasks", overall, [name for name in overall if name not in scores])
    if rows := {f"{row['eagerness']:g}": row for row in figures["showing"]}:
        yield grid("Eagerness", rows, SHOWING_COLUMNS)
    for name in filter(figures.get, ("reliability", "speculation", "bodies")):
        yield listing(name.title(), figures[name], [key for key in figures[name] if key != "bins"])
    yield "Brackets hold 95% intervals."


def _calibration_line(outcomes: Sequence[Outcome], engine: "Engine") -> str:
    from midspan.engine.training.calibration import fit_calibration

    fitted = fit_calibration(cut_points(outcomes), engine.pipeline.calibration)
    return f"For the preset {engine.description}: calibration = {list(fitted)}"


def _roots_in(folder: Path) -> list[Path]:
    folder = folder.resolve()
    return [folder] if is_root(folder) else sorted(filter(is_root, folder.iterdir())) or [folder]


def _report_gains(
    engine: Completer, setup: Figures, holes: Sequence[Hole], arms: Sequence[str], as_json: bool
) -> None:
    trials = []
    with suppress(KeyboardInterrupt):  # The holes are shuffled, so those so far are a fair sample.
        for hole in track(holes, "Asking"):
            trials.append(run_trial(engine, hole, arms, setup["trigger"], setup["eagerness"]))
    by_kind = gains(trials)
    print_report(as_json, setup, {"gains": by_kind, "trials": trials}, _gain_tables(by_kind))


def _gain_tables(by_kind: Figures) -> Iterator[Part]:
    for kind, languages in by_kind.items():
        rows = {
            name: {"holes": one["holes"], **{arm: one["right"][arm].value for arm in one["right"]}}
            for name, one in languages.items()
        }
        yield grid("Names finished" if kind == NAME else "Lines exact", rows, list(rows["all"]))
        yield listing("Gain from the", languages["all"]["gains"])
