"""`midspan eval`: how good are the answers?"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import click
import platformdirs
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from midspan.bench.estimates import Estimate
from midspan.bench.journal import evaluate, fingerprint
from midspan.bench.quality import Outcome, Summary, summarise, summarise_by_language
from midspan.bench.real_code import sample_real_code
from midspan.bench.tasks import TaskSet, as_an_editor_asks, read_tasks
from midspan.cli.completers import engine_options, load_with_progress, settings_from_flags
from midspan.core.completion import Trigger
from midspan.core.schema import ENGINE_KEYS

REPORT_VERSION = 1
FOLDER_TASKS = 350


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
@click.option("--fresh", is_flag=True, help="Start again instead of resuming.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures and every answer as JSON.")
@engine_options
def command(
    path: Path,
    limit: int | None,
    seed: int,
    automatic: bool,
    fresh: bool,
    as_json: bool,
    **flags: object,
) -> None:
    """Measure the quality of completions.

    FILE holds tasks as JSON Lines, gzipped or not; their tests are run on this machine. From a
    FOLDER of source code, lines are cut short at random. An interrupted run resumes by itself.
    """
    settings = settings_from_flags(flags)
    task_set = _choose_tasks(path, limit, seed)
    trigger = Trigger.AUTOMATIC if automatic else Trigger.INVOKED
    setup = settings.model_dump(include=set(ENGINE_KEYS))
    setup |= {"tasks": str(path.resolve()), "seed": seed, "trigger": trigger}
    cache = platformdirs.user_cache_path("midspan", appauthor=False)
    journal = cache / "eval" / f"{fingerprint(setup)}.jsonl"

    outcomes: list[Outcome] = []
    completer = load_with_progress(settings)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, refresh_per_second=1) as progress:
        bar = progress.add_task("Evaluating", total=len(task_set.tasks))
        for outcome in evaluate(completer, task_set, trigger, journal, fresh):
            outcomes.append(outcome)
            progress.update(bar, advance=1, description=_score_so_far(outcomes))
            if not console.is_terminal and len(outcomes) % 25 == 0:
                console.print(f"{len(outcomes)}/{len(task_set.tasks)}: {_score_so_far(outcomes)}")

    overall, by_language = summarise(outcomes), summarise_by_language(outcomes)
    if as_json:
        report = {
            "version": REPORT_VERSION,
            "setup": setup,
            "overall": asdict(overall),
            "languages": {language: asdict(summary) for language, summary in by_language.items()},
            "outcomes": [asdict(outcome) for outcome in outcomes],
        }
        click.echo(json.dumps(report, indent=2))
    else:
        _print_report(overall, by_language)


def _choose_tasks(path: Path, limit: int | None, seed: int) -> TaskSet:
    if path.is_dir():
        return as_an_editor_asks(list(islice(sample_real_code(path, seed), limit or FOLDER_TASKS)))
    whole = as_an_editor_asks(read_tasks(path))
    return replace(whole, tasks=whole.tasks[:limit])


def _score_so_far(outcomes: Sequence[Outcome]) -> str:
    if tested := [outcome.passed for outcome in outcomes if outcome.passed is not None]:
        return f"{sum(tested) / len(tested):4.0%} passed"
    return f"{sum(outcome.exact for outcome in outcomes) / len(outcomes):4.0%} exact"


def _print_report(overall: Summary, by_language: Mapping[str, Summary]) -> None:
    table = Table("Language", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    tested = overall.pass_at_1 is not None
    for title in ["Tasks", *(["pass@1"] if tested else []), "Exact match", "Edit similarity"]:
        table.add_column(title, justify="right")
    rows = [*by_language.items(), *([("all", overall)] if len(by_language) > 1 else [])]
    for name, summary in rows:
        estimates = [summary.pass_at_1] if tested else []
        estimates += [summary.exact_match, summary.edit_similarity]
        table.add_row(Text(name), str(summary.tasks), *map(_with_interval, estimates))
    Console().print(table)
    click.echo(
        f"\nBrackets hold 95% intervals. {overall.answered.value:.0%} of tasks got an answer.\n"
        f"Per answer: {overall.passes_per_answer:.1f} passes, {overall.rows_per_answer:.0f} rows "
        f"and {overall.context_rows_per_answer:.0f} context rows; "
        f"{overall.tokens_per_pass:.2f} tokens a pass; median {overall.median_ms:.0f} ms."
    )


def _with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:.1%} ({estimate.low * 100:.0f}-{estimate.high * 100:.0f})"
