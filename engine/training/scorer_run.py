"""Fitting a model's scorer, and then the calibration of the two together."""

import time
import zlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from midspan.core.completion import Progress, Request
from midspan.core.errors import MidspanError
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.chooser import NEUTRAL
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.scorer import COLUMNS, SURE_PROBABILITY, Scorer
from midspan.engine.decoding.sequence import Option
from midspan.engine.loading.causal import shipped_scorers
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.runner.batch import Floats
from midspan.engine.runner.steps import run_alone
from midspan.engine.training.calibration import MIN_ANSWERS, fit_calibration
from midspan.engine.training.documents import Document, credited
from midspan.engine.training.plan import Plan, State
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
    plan.check_output(plan.adapter_path)
    progress("Reading source files", None)
    training, held_out = plan.split_files()
    options = Options(plan.model, "auto", plan.device, plan.threads, agrees_to=plan.agrees_to)
    loader = Loader(options, progress)
    pipeline = replace(loader.load().pipeline, calibration=NEUTRAL)
    if not isinstance(decoder := pipeline.decoder, BlockDecoder):
        raise MidspanError(f"only a causal model has a scorer, and {loader.preset.name} is not one")
    if plan.adapter_path:
        start: Scorer | None = Scorer.read(plan.adapter_path)
    else:  # Most of what a scorer learns holds for any model, so a new one starts from another's.
        start = None if plan.adapter == "none" else decoder.scorer or shipped_scorers()[0]

    state = State(plan, loader.checkpoint, "scorer", COLUMNS)
    with closing(TypedHoles(training + held_out, plan.language_weights)) as holes:
        progress("Indexing the code", None)
        choices = collect(state, pipeline, holes, training, progress)
        progress("Fitting the scorer", None)
        scorer = Choices(choices).fit(start, plan.seed)
        pipeline = replace(pipeline, decoder=replace(decoder, scorer=scorer))
        answers, tables = try_out(plan, pipeline, holes, held_out, progress)
    fingerprint, calibration = loader.checkpoint.fingerprint, fit_calibration(answers)
    scorer = replace(scorer, base_fingerprint=fingerprint, calibration=calibration)
    count, credits = state.position.holes, sorted(credited(training))
    scorer.save(plan.output, {"base": loader.preset.name, "holes": count, "repositories": credits})
    plan.state_path.unlink()
    judge = Choices(stacked(tables)).judge
    return ScorerReport(count, scorer, judge(None), judge(scorer))


def collect(
    state: State, pipeline: Pipeline, holes: TypedHoles, files: list[Document], progress: Progress
) -> Floats:
    """The choices along true lines. The state has a table for each run of neighbouring holes,
    compressed to about a fifteenth, since all of them are written again at each save."""
    position, tables, seed = state.position, state.tensors, state.plan.seed
    seeds = range(seed * SEEDS_PER_RUN, (seed + 1) * SEEDS_PER_RUN)
    for run in holes.runs(files, seeds[len(tables) :]):
        if state.fraction_done >= 1 or (not position.holes and len(tables) >= MAX_EMPTY_RUNS):
            break
        found = []
        for request, line in run:
            progress("Reading true lines", state.fraction_done)  # A wait here is not charged.
            began_s = time.monotonic()
            found.append(choices_along(pipeline, request, line))
            position.seconds += time.monotonic() - began_s
            position.holes += 1
        tables[str(len(tables))] = np.frombuffer(zlib.compress(stacked(found).tobytes()), np.uint8)
        if state.is_save_due:
            state.save(tables)
    data = bytearray()
    for number in range(len(tables)):
        data += zlib.decompress(tables[str(number)].data)
    if not data:
        raise MidspanError("there is too little code to fit a scorer on")
    state.save(tables)
    return np.frombuffer(data, np.float32).reshape(-1, len(COLUMNS) + 1)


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
