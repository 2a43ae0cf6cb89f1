"""`midspan train`: teach a causal model to draft in parallel, or fit its scorer."""

import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from midspan.cli.completers import ask_in_terminal
from midspan.cli.flags import POSITIVE, settings_from_flags
from midspan.cli.progress import say, terminal_progress
from midspan.core.completion import Progress
from midspan.core.free_memory import keep_freed_memory
from midspan.core.languages import canonical_language
from midspan.core.tables import table

if TYPE_CHECKING:
    from midspan.engine.training.run import Report
    from midspan.engine.training.scorer_run import ScorerReport

DEFAULT_MINUTES = 30
LOG_EVERY_S = 30


@click.command("train")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.  [default: midspan-adapter.safetensors or midspan-scorer.safetensors]",
)
@click.option(
    "--minutes", type=POSITIVE, help=f"Stop after this long.  [default: {DEFAULT_MINUTES}]"
)
@click.option("--holes", type=click.IntRange(1), help="Stop after this many holes.")
@click.option("--model", help="The base model: a preset, hub id, folder or file.")
@click.option(
    "--adapter",
    default="auto",
    help="Start from this file, `auto` (the preset's) or `none` (scratch).",
)
@click.option(
    "--objective",
    type=click.Choice(["drafting", "scorer"]),
    default="drafting",
    help="Train an adapter that drafts, or fit the model's scorer and calibration.",
)
@click.option("--learning-rate", type=POSITIVE, help="The peak.  [default: by the step's size]")
@click.option(
    "--step-tokens",
    "step_rows",
    type=click.IntRange(1),
    help="Tokens of text in a step.  [default: 32768 on a GPU, else 1024]",
)
@click.option(
    "--rank", type=click.IntRange(1, 256), help="Of an adapter from scratch.  [default: 16]"
)
@click.option("--weight", multiple=True, metavar="LANGUAGE=FACTOR", help="Favour a language.")
@click.option("--held-out-holes", type=click.IntRange(1, 10_000), default=100)
@click.option("--seed", default=0)
@click.option("--device", help="auto, cpu, cuda or mps.")
@click.option("--threads", type=int, help="CPU threads.  [default: all cores]")
def command(
    output: Path | None, minutes: float | None, holes: int | None, objective: str, **options: Any
) -> None:
    """Train a drafting adapter, or fit a scorer.

    PATHS are source files, folders, or what `midspan corpus` wrote.
    After a kill, the same command goes on from the last minute's work.
    """
    is_scorer = objective == "scorer"
    if is_scorer and (options["learning_rate"] or options["step_rows"] or options["rank"]):
        raise click.UsageError("--learning-rate, --step-tokens and --rank are only for drafting")
    output = output or Path(f"midspan-{'scorer' if is_scorer else 'adapter'}.safetensors")
    options["language_weights"] = dict(map(parse_weight, options.pop("weight")))
    flags = {key: options[key] for key in ("model", "device", "threads")}
    options |= settings_from_flags(flags).model_dump(include=set(flags))
    if not sys.stderr.isatty():
        say("Starting")  # torch takes seconds to import.

    from midspan.engine.training.plan import Plan
    from midspan.engine.training.run import train

    keep_freed_memory()
    budget_s = 60 * (minutes or (math.inf if holes else DEFAULT_MINUTES))
    options |= {"budget_s": budget_s, "budget_holes": holes or math.inf}
    plan = Plan(output=output, agrees_to=ask_in_terminal, **options)
    if plan.state_path.exists():
        say(f"Resuming from {plan.state_path}; another --output starts anew.")
    with terminal_progress(logs_every_step=True) as progress:
        if is_scorer:
            from midspan.engine.training.scorer_run import train_scorer

            return show_scorer(train_scorer(plan, progress), output)
        report = follow(train(plan, progress), progress)
    return compare(report, output)


def show_scorer(report: "ScorerReport", output: Path) -> None:
    fits = report.before, report.after
    rows = [
        ("Loss", *(f"{fit.loss:.3f}" for fit in fits)),
        ("Chosen rightly", *(f"{fit.right_share:.1%}" for fit in fits)),
    ]
    click.echo(table(("Held-out tokens in doubt", "the model alone", "with the scorer"), rows))
    if report.after.loss >= report.before.loss:
        click.echo("This scorer is no better on the held-out files. Try more code or more time.")
    click.echo(
        f"Wrote {output}, from {report.holes:,} holes, with the calibration "
        f"{list(report.scorer.calibration)}. To use it, name it as `scorer` in a preset file."
    )


def parse_weight(text: str) -> tuple[str, float]:
    language, _, factor = text.partition("=")
    try:
        if 0 < float(factor) < math.inf:
            return canonical_language(language), float(factor)
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not like python=2", param_hint="--weight")


def follow(reports: Iterator["Report"], progress: Progress) -> "Report":
    """Show each report, with a lasting line for each held-out score. Returns the last.

    A log gets no bar, so it gets a line for the first step, each tenth, and each half minute.
    """
    last, logged_at = next(reports), -math.inf
    say(f"Held-out loss at the start: {last.latest.loss:.3f}")
    for report in reports:
        progress("Training", report.fraction_done)
        is_tenth = int(10 * report.fraction_done) > int(10 * last.fraction_done)
        if report.latest != last.latest:
            say(f"{report.holes:,} holes, held-out loss {report.latest.loss:.3f}")
        elif not sys.stderr.isatty() and (is_tenth or time.monotonic() - logged_at > LOG_EVERY_S):
            say(f"{report.holes:,} holes, {report.fraction_done:.0%} done")
            logged_at = time.monotonic()
        last = report
    return last


def compare(report: "Report", output: Path) -> None:
    scores = report.before, report.latest
    rows = [("Loss", *(f"{score.loss:.3f}" for score in scores))]
    for number, shares in enumerate(zip(*(score.accepted for score in scores), strict=True), 1):
        rows.append((f"Draft {number} accepted", *(f"{share:.1%}" for share in shares)))
    click.echo(table(("Held-out files", "before", f"after {report.holes:,} holes"), rows))
    if report.latest.loss >= report.before.loss:
        click.echo("This adapter is no better on the held-out files. Try more code or more time.")
    click.echo(f"Wrote {output}. To use it, pass --adapter or set `adapter` to {output.resolve()}")
