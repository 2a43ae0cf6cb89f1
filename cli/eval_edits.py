"""`midspan eval --edits`: how good are the next edits?"""

from pathlib import Path

import click

from midspan.bench.edit_replay import replay, score
from midspan.bench.quality import by_language
from midspan.cli.completers import load_with_progress
from midspan.cli.printing import grid, listing, print_report, setup_of, track
from midspan.core.errors import MidspanError
from midspan.core.schema import Settings
from midspan.engine.training.edit_tasks import Histories, line_tasks

DEFAULT_TASKS = 600
COLUMNS = ("tasks", "exact", "touched", "plain_rule_exact", "plain_rule_touched")
FIRST_OFFERS = {
    "next": "the commit's next edit",
    "later": "another of its edits",
    "wrong": "something else",
    "none": "nothing",
}


def run(path: Path, settings: Settings, limit: int | None, seed: int, as_json: bool) -> None:
    histories = Histories(path)
    tasks = line_tasks(histories.runs(), max(2, limit or DEFAULT_TASKS), seed)
    if histories.private_runs:
        click.echo(f"Skipped {histories.private_runs:,} runs of edits in private files.", err=True)
    if not tasks:
        raise MidspanError(f"no commit in {path} has an edit that follows from another")
    completer = load_with_progress(settings)
    outcomes = [
        replay(completer, task, histories.scene(task), settings.eagerness)
        for task in track(tasks, "Replaying")
    ]
    scores = by_language([(one.language, one) for one in outcomes], lambda some: vars(score(some)))
    firsts = {FIRST_OFFERS[kind]: share for kind, share in scores["all"]["first_offers"].items()}
    text = [grid("Language", scores, COLUMNS), listing("First offer in the whole file", firsts)]
    setup = setup_of(settings, completer.description, settings.eagerness, seed=seed)
    print_report(as_json, setup, {"scores": scores, "outcomes": outcomes}, text)
