"""Fitting a model's scorer, and then the calibration of the two together."""

import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from midspan.core.completion import Progress, Request
from midspan.core.errors import MidspanError
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.chooser import NEUTRAL
from midspan.engine.decoding.scorer import COLUMNS, SURE_PROBABILITY, Scorer
from midspan.engine.decoding.sequence import Option
from midspan.engine.loading.causal import shipped_scorers
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import is_adapter_file, user_path
from midspan.engine.pipeline import Pipeline
from midspan.engine.runner.batch import Floats
from midspan.engine.runner.steps import run_alone
from midspan.engine.training.calibration import MIN_ANSWERS, fit_calibration
from midspan.engine.training.documents import Document
from midspan.engine.training.plan import Plan
from midspan.engine.training.scorer_network import Choices, Fit
from midspan.engine.training.typed_holes import TypedHoles

SEEDS_PER_RUN = 10**6
MAX_EMPTY_RUNS = 200
CALIBRATED_EVERY = 5
"""Neighbouring holes are much alike, so only one in this many is answered."""
DEADLINE_S = 600.0


class ScorerReport(NamedTuple):
    holes: int
    scorer: Scorer
    before: Fit
    """Of the model alone, on held-out files."""
    after: Fit


def train_scorer(plan: Plan, progress: Progress) -> ScorerReport:
    training, held_out = plan.split_files()
    start_path = user_path(plan.adapter) if is_adapter_file(plan.adapter) else None
    plan.check_output(start_path)
    options = Options(plan.model, "auto", plan.device, plan.threads, agrees_to=plan.agrees_to)
    loader = Loader(options, progress)
    pipeline = replace(loader.load().pipeline, calibration=NEUTRAL)
    if not isinstance(decoder := pipeline.decoder, BlockDecoder):
        raise MidspanError(f"only a causal model has a scorer, and {loader.preset.name} is not one")
    if start_path:
        start: Scorer | None = Scorer.read(start_path)
    else:  # Most of what a scorer learns holds for any model, so a new one starts from another's.
        start = None if plan.adapter == "none" else decoder.scorer or shipped_scorers()[0]

    with tempfile.TemporaryDirectory() as folder:
        holes = TypedHoles(training + held_out, plan.language_weights, Path(folder).resolve())
        tables, count = collect(plan, pipeline, holes, training, progress)
        progress("Fitting the scorer", None)
        scorer = Choices(np.concatenate(tables)).fit(start, plan.seed)
        pipeline = replace(pipeline, decoder=replace(decoder, scorer=scorer))
        answers, tables = try_out(plan, pipeline, holes, held_out, progress)
    fingerprint, calibration = loader.checkpoint.fingerprint, fit_calibration(answers)
    scorer = replace(scorer, base_fingerprint=fingerprint, calibration=calibration)
    # The user's own folders are named by absolute paths, and are nobody else's business.
    credited = sorted({file.repo for file in training if not Path(file.repo).is_absolute()})
    scorer.save(plan.output, {"base": loader.preset.name, "holes": count, "repositories": credited})
    plan.state_path.unlink()
    judge = Choices(np.concatenate(tables)).judge
    return ScorerReport(count, scorer, judge(None), judge(scorer))


def collect(
    plan: Plan, pipeline: Pipeline, holes: TypedHoles, files: list[Document], progress: Progress
) -> tuple[list[Floats], int]:
    """The choices along true lines, and the number of holes. A killed run's are read back."""
    identity = {"identity": plan.identity, "model": plan.model}
    tables, count, seconds = list[Floats](), 0, 0.0
    plan.state_path.touch()
    with plan.state_path.open("r+b") as state:
        kept_bytes = 0
        with suppress(EOFError, ValueError):  # The last record may be cut short.
            while True:
                done, table = json.loads(str(np.load(state))), np.load(state)
                plan.check_resumes(done["identity"])
                if done["model"] != plan.model:
                    raise MidspanError(f"{plan.state_path} is from a run for {done['model']}")
                tables.append(table)
                count, seconds, kept_bytes = done["holes"], done["seconds"], state.tell()
        state.seek(0)
        if not MAGIC_PREFIX.startswith(state.read(len(MAGIC_PREFIX))):
            raise MidspanError(f"{plan.state_path} is from another kind of run")
        state.truncate(state.seek(kept_bytes))

        first_seed = plan.seed * SEEDS_PER_RUN
        for run in holes.runs(files, range(first_seed + len(tables), first_seed + SEEDS_PER_RUN)):
            fraction = plan.fraction_done(count, seconds)
            if fraction >= 1 or (not count and len(tables) >= MAX_EMPTY_RUNS):
                break
            found = []
            for request, line in run:
                progress("Reading true lines", fraction)  # It may wait, which is not charged.
                began_s = time.monotonic()
                found.append(choices_along(pipeline, request, line))
                count, seconds = count + 1, seconds + time.monotonic() - began_s
            tables.append(stacked(found))
            np.save(state, json.dumps(identity | {"holes": count, "seconds": seconds}))
            np.save(state, tables[-1])
    if not sum(map(len, tables)):
        raise MidspanError("there is too little code to fit a scorer on")
    return tables, count


def try_out(
    plan: Plan, pipeline: Pipeline, holes: TypedHoles, files: list[Document], progress: Progress
) -> tuple[list[list[tuple[float, bool]]], list[Floats]]:
    """Answers held-out holes as an editor's requests are answered, and judges each cut point."""
    answers, tables = list[list[tuple[float, bool]]](), list[Floats]()
    wanted = max(plan.held_out_holes, 2 * MIN_ANSWERS)  # Some holes get no answer.
    for run in holes.runs(files, range(wanted)):
        for request, line in list(run)[::CALIBRATED_EVERY]:
            progress("Calibrating", min(1, len(answers) / wanted))
            completion = pipeline.complete(replace(request, deadline_s=DEADLINE_S))
            truth = line + request.suffix[len(request.suffix.partition("\n")[0]) :]
            cuts = completion.stops
            answers.append([(p, truth.startswith(completion.text[:end])) for end, p in cuts])
            tables.append(choices_along(pipeline, request, line))
        if len(answers) >= wanted:
            break
    return answers, tables


def choices_along(pipeline: Pipeline, request: Request, line: str) -> Floats:
    """The tables that decoding would score, if it wrote `line`. One pass brings them all."""
    decoder, task = pipeline.decoder, pipeline.task(request)
    assert isinstance(decoder, BlockDecoder)
    writer = decoder.writer(task)
    greedy, prompt, steps = writer.greedy, writer.greedy.prompt, []
    sequence = prompt.first_sequence()
    while not greedy.is_over(sequence, max_line_breaks=0):
        path = prompt.next_path(sequence, f"{line}\n"[len(sequence.written) :])
        # A token that is not ASCII may end within a character, where `written` cannot follow it.
        if not path or not prompt.vocabulary.pieces[path[-1]].isascii():
            break
        steps.append((sequence, path))
        sequence = greedy.extended(sequence, Option(1.0, path))

    queries = {query.path: query for sequence, _ in steps for query in greedy.queries(sequence)}
    found = run_alone(writer.predict(list(queries.values())))
    predictions, tables = dict(zip(queries, found, strict=True)), []
    for sequence, true_path in steps:
        options = greedy.model_options(sequence, predictions)
        if options and options[0].probability < SURE_PROBABILITY:
            paths, rows = writer.features.table(sequence, options)
            right = [*map(prompt.with_plain_line_end, paths), true_path].index(true_path)
            tables.append(np.column_stack([rows, np.arange(len(rows)) == right]))
    return stacked(tables)


def stacked(tables: Sequence[Floats]) -> Floats:
    return np.concatenate([np.zeros((0, len(COLUMNS) + 1), np.float32), *tables])
