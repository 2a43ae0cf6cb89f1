"""`midspan eval`: how good are the answers?"""

from contextlib import suppress
from itertools import islice
from pathlib import Path
from random import Random

import click
import platformdirs

from midspan.bench import edit_replay, quality, signature_replay
from midspan.bench.journal import evaluate, fingerprint
from midspan.bench.project_gain import arms_for, gains, run_trial, sample_holes
from midspan.bench.quality import by_language
from midspan.bench.real_code import sample_bodies, sample_real_code
from midspan.bench.tasks import Task, as_an_editor_asks, read_tasks
from midspan.cli.completers import connect
from midspan.cli.flags import automatic_option, eagerness_option
from midspan.cli.measuring import Run, measuring, track
from midspan.core.auditions import changed_record
from midspan.core.completion import Trigger
from midspan.core.edits.search import Author
from midspan.core.errors import MidspanError
from midspan.core.projects import is_root
from midspan.engine.training.edit_tasks import line_tasks, public_runs, repositories_in

FOLDER_TASKS, FOLDER_BODIES, PROJECT_HOLES, EDIT_TASKS = 350, 200, 400, 600
MIN_VERDICT_TASKS = 20
"""The interval of a gain is too narrow with fewer."""


@click.command("eval")
@click.argument("path", type=click.Path(exists=True, path_type=Path), metavar="FILE|FOLDER")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help=f"Take the first N tasks.  [default: a whole file, or {FOLDER_TASKS} from a folder]",
)
@automatic_option
@eagerness_option
@click.option("--bodies", is_flag=True, help=f"Cut {FOLDER_BODIES} whole function bodies instead.")
@click.option("--calibrate", is_flag=True, help="Hold nothing back, and fit the calibration.")
@click.option("--edits", is_flag=True, help="Measure next edits, on a git repository's commits.")
@click.option("--model-writes", is_flag=True, help="With --edits: does the model beat the rules?")
@click.option("--project", is_flag=True, help="Measure what a repository's index adds, paired.")
@click.option("--rested", is_flag=True, help="With --project: also ask as after an idle moment.")
@click.option("--each-use", is_flag=True, help="With --project: also leave out each of its uses.")
@click.option("--fresh", is_flag=True, help="Start again instead of resuming.")
@measuring
def command(
    run: Run,
    path: Path,
    limit: int | None,
    automatic: bool,
    bodies: bool,
    calibrate: bool,
    edits: bool,
    model_writes: bool,
    project: bool,
    rested: bool,
    each_use: bool,
    fresh: bool,
) -> None:
    """Measure the quality of completions.

    FILE holds tasks as JSON Lines, gzipped or not; their tests are run on this machine. From a
    FOLDER of source code, lines are cut short at random. An interrupted run resumes by itself.
    """
    if (project or edits) and project + edits + bodies + calibrate > 1:
        raise click.UsageError("--project and --edits each go with no other kind of measurement")
    if model_writes and not edits:
        raise click.UsageError("--model-writes needs --edits")
    if (rested or each_use) and not project:
        raise click.UsageError("--rested and --each-use need --project")
    if (project or bodies) and not path.is_dir():
        raise click.UsageError("--project and --bodies need a folder of source code")
    # --project compares what the model knows, so it holds nothing back unless it is told to.
    is_told = click.get_current_context().params["eagerness"] is not None
    if not (edits or automatic) or calibrate or (project and not is_told):
        run.override(eagerness=1.0)
    trigger = Trigger.AUTOMATIC if automatic or edits else Trigger.INVOKED
    run.facts.update(trigger=trigger, tasks=str(path.resolve()), bodies=bodies)
    if edits:
        return _replay_edits(run, path, limit or EDIT_TASKS, model_writes)
    if project:
        arms = arms_for(rested, each_use)
        return _compare_arms(run, path.resolve(), limit or PROJECT_HOLES, trigger, arms)
    if bodies:
        tasks = list(islice(sample_bodies(path, run.seed), limit or FOLDER_BODIES))
    elif path.is_dir():
        tasks = list(islice(sample_real_code(path, run.seed), limit or FOLDER_TASKS))
    else:
        tasks = as_an_editor_asks(read_tasks(path))[:limit]
    return _score_tasks(run, tasks, trigger, fresh, calibrate)


def _score_tasks(
    run: Run, tasks: list[Task], trigger: Trigger, fresh: bool, calibrate: bool
) -> None:
    engine, eagerness = run.load(trigger), run.settings.eagerness

    def score(task: Task) -> quality.Outcome:
        return quality.judge(task, engine.complete(task.request(trigger, eagerness)))

    cache = platformdirs.user_cache_path("midspan", appauthor=False)
    journal, outcomes = cache / "eval" / f"{fingerprint(run.setup)}.jsonl", []
    for outcome in track(evaluate(score, tasks, journal, fresh), "Evaluating", len(tasks)):
        outcomes.append(outcome)
        if len(outcomes) % 25 == 0:
            so_far = quality.summarise(outcomes)
            share = (so_far["pass_at_1"] or so_far["exact_match"]).value
            click.echo(f"{len(outcomes)}/{len(tasks)}: {share:.0%} right", err=True)

    languages = by_language([(one.language, one) for one in outcomes], quality.summarise)
    # Only the decoder of automatic requests says what typing would show.
    is_as_typing = trigger is Trigger.AUTOMATIC or run.settings.verify == "off"
    figures = {
        "overall": languages.pop("all"),
        "languages": languages,
        "showing": list(quality.showing_by_eagerness(outcomes, eagerness)) if is_as_typing else [],
        "reliability": quality.reliability(outcomes),
        "speculation": quality.speculation(outcomes),
        "bodies": quality.summarise_bodies(tasks, outcomes) if run.facts["bodies"] else None,
    }
    run.report(figures, outcomes=outcomes)
    if calibrate:
        from midspan.engine.training.calibration import fit_calibration

        fitted = list(fit_calibration(quality.cut_points(outcomes), engine.pipeline.calibration))
        click.echo(f"For the preset {engine.description}: calibration = {fitted}", err=run.as_json)


def _compare_arms(run: Run, folder: Path, count: int, trigger: Trigger, arms: list[str]) -> None:
    roots = [folder] if is_root(folder) else sorted(filter(is_root, folder.iterdir())) or [folder]
    holes = list(islice(sample_holes(roots, run.settings, run.seed), count))
    engine, trials = run.load(trigger), []
    with suppress(KeyboardInterrupt):  # The holes are shuffled, so those so far are a fair sample.
        for hole in track(holes, "Asking"):
            trials.append(run_trial(engine, hole, arms, trigger, run.settings.eagerness))
    run.report({"gains": gains(trials)}, trials=trials)


def _replay_edits(run: Run, folder: Path, count: int, model_writes: bool) -> None:
    repositories = repositories_in(folder)
    runs, private_count = public_runs(repositories)
    tasks = line_tasks(runs, max(2, count), run.seed)
    if private_count:
        click.echo(f"Skipped {private_count:,} runs of edits in private files.", err=True)
    signatures = [] if model_writes else list(signature_replay.signature_tasks(repositories))
    if not (tasks or signatures):
        raise MidspanError(f"no commit in {folder} has an edit that follows from another")
    # The verdict must be about the model that editors ask, which may be a server's.
    is_served = model_writes and run.settings.engine != "in-process"
    engine = connect(run.settings, lambda message, fraction: None) if is_served else run.load()
    run.loaded = engine.description

    def replay(author: Author) -> list[edit_replay.EditOutcome]:
        return [
            edit_replay.replay(engine, task, run.settings.eagerness, author)
            for task in track(tasks, f"Replaying with the {author.name.lower()}")
        ]

    outcomes = replay(Author.RULES)
    figures = {"scores": by_language([(one.language, one) for one in outcomes], edit_replay.score)}
    if chosen := Random(run.seed).sample(signatures, min(count, len(signatures))):
        walks = (signature_replay.Replay(one) for one in track(chosen, "Changing signatures"))
        calls = [call for walk in walks for call in walk.run(engine, run.settings.eagerness)]
        figures["calls"] = signature_replay.score(calls)
    if model_writes:
        written = replay(Author.MODEL)
        gain = edit_replay.gain(outcomes, written)
        has_won = len(tasks) >= MIN_VERDICT_TASKS and gain.low > 0
        with changed_record() as record:
            record.edit_writers[engine.description] = has_won
        figures["model"] = edit_replay.score(written) | {"gain": gain, "writes_unasked": has_won}
    run.report(figures, outcomes=outcomes)
