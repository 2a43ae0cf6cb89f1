"""The audition: a model must agree with float32, and fill as many holes as its rival does."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from midspan.core.auditions import Stage, Verdict
from midspan.core.completion import Progress, Request, Trigger
from midspan.core.languages import language_of
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.prompts import LAYOUTS, Format, PrefixOnly, Templated
from midspan.engine.driver import Engine
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.presets import BUILT_IN
from midspan.engine.pipeline import Pipeline
from midspan.engine.runner.causal_runner import CausalRunner, Query
from midspan.engine.runner.native_calibration import SAMPLE
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.runner.streamed_reference import next_token_logprobs
from midspan.engine.training.documents import Document
from midspan.engine.training.typed_holes import TypedHoles

ANSWER = re.compile("⟦(.*?)⟧")
COMPARED_TOKENS, MAX_DIFFERENCE = 96, 0.05
"""In a token's probability, on average. Rounding moves it by about 0.01."""
PROJECT_HOLES, MAX_ROUNDS = 24, 5
"""A model that is behind by no more than chance explains gets another round of holes."""
HOLES_APART = 10

Hole = tuple[Request, str]


def audition(
    engine: Engine,
    builder: CausalBuilder,
    rival: Engine,
    own_holes: Iterator[Hole],
    progress: Progress,
) -> Verdict:
    """A model that has no scorer yet is compared with a rival that has none either."""
    decoder, holes = cast(BlockDecoder, engine.pipeline.decoder), shipped_holes()
    base = builder.checkpoint

    def verdict(stage: Stage, reason: str) -> Verdict:
        return Verdict(stage, reason, base.fingerprint, getattr(decoder.format, "layout", "split"))

    def filled_in(prompts: Format) -> list[bool]:
        side = replace(engine.pipeline, decoder=replace(decoder, format=prompts))
        return filled([side], holes, progress)[0]

    difference = float32_difference(decoder.runner, builder, progress)
    if not difference <= MAX_DIFFERENCE:  # It may be no number.
        reason = f"on {engine.config}, its probabilities differ from float32's by {difference:.2f}"
        return verdict(Stage.TURNED_DOWN, reason)
    if isinstance(decoder.format, Templated):
        split, usual = (replace(decoder.format, layout=layout) for layout in LAYOUTS)
        with_markers = filled_in(usual)
        without = filled_in(PrefixOnly(base.vocabulary, base.markers.start))
        if sum(with_markers) <= sum(without):
            counts = f"{sum(with_markers)} of {len(holes)} holes with them, {sum(without)} without"
            return verdict(Stage.TURNED_DOWN, f"its markers do not work: it filled {counts}")
        # The usual layout reads the suffix again for every key, so it must be clearly better.
        is_better = lead(with_markers, filled_in(split)) > 1
        decoder = replace(decoder, format=usual if is_better else split)

    bare = replace(cast(BlockDecoder, rival.pipeline.decoder), scorer=None)
    equal = rival.pipeline if decoder.scorer else replace(rival.pipeline, decoder=bare)
    sides = replace(engine.pipeline, decoder=decoder), equal, rival.pipeline
    own, rivals, served = results = filled(sides, holes, progress)
    for _ in range(MAX_ROUNDS):
        more = filled(sides, list(islice(own_holes, PROJECT_HOLES)), progress)
        for result, further in zip(results, more, strict=True):
            result.extend(further)
        if not -2 < lead(own, rivals) < 0:
            break
    reason = f"it filled {sum(own)} of {len(own)} holes, and {rival.description} {sum(rivals)}"
    if sum(own) < sum(rivals):
        return verdict(Stage.TURNED_DOWN, reason)
    return verdict(Stage.PASSED if sum(own) >= sum(served) else Stage.NEEDS_FIT, reason)


def float32_difference(runner: CausalRunner, builder: CausalBuilder, progress: Progress) -> float:
    base = builder.checkpoint
    tokens = (*base.markers.start, *base.vocabulary.encode(SAMPLE))
    wanted = next_token_logprobs(base, builder.adapters, tokens, progress)[-COMPARED_TOKENS:]
    prompt, rest = tokens[:-COMPARED_TOKENS], tokens[-COMPARED_TOKENS:]
    queries = [Query(rest[:length], target=token) for length, token in enumerate(rest)]
    found = [one.target_logprob for one in run_alone(runner.predict(Meter(), prompt, queries))]
    return float(np.abs(np.exp(found) - np.exp(wanted)).mean())


def filled(sides: Sequence[Pipeline], holes: list[Hole], progress: Progress) -> list[list[bool]]:
    """The sides take turns, since some of them share a KV cache."""
    results: list[list[bool]] = [[] for _ in sides]
    for index, (request, answer) in enumerate(holes):
        for side, result in zip(sides, results, strict=True):
            progress("Filling holes", index / len(holes))
            result.append(side.complete(request).text.rstrip() == answer.rstrip())
    return results


def lead(first: Sequence[bool], second: Sequence[bool]) -> float:
    """How far the first side is ahead, in standard errors."""
    differences = np.subtract(first, second, dtype=int)
    return float(differences.sum() / math.sqrt(np.count_nonzero(differences) or 1))


def shipped_holes() -> list[Hole]:
    holes = []
    for file in (BUILT_IN / "audition.txt").read_text(encoding="utf-8").split("=== ")[1:]:
        path, _, text = file.partition("\n")
        for found in ANSWER.finditer(text):
            prefix, suffix = ANSWER.sub(r"\1", text[: found.start()]), text[found.end() :]
            request = Request(prefix, ANSWER.sub(r"\1", suffix), language_of(Path(path)), path=path)
            holes.append((as_typed(request), found[1]))
    return holes


def project_holes(files: Sequence[Document], folder: Path) -> Iterator[Hole]:
    """Rests of lines. A few come from each place, since they share the text above them."""
    runs = TypedHoles(files, {}, folder).runs(files, range(MAX_ROUNDS * PROJECT_HOLES))
    for run in runs if files else ():
        whole = (hole for hole in run if hole[1].strip() and hole[0].suffix.startswith("\n"))
        for request, line in islice(whole, 0, None, HOLES_APART):
            yield as_typed(request), line


def as_typed(request: Request) -> Request:
    """With nothing held back, however busy the machine is."""
    return replace(
        request, trigger=Trigger.AUTOMATIC, eagerness=1, max_lines=1, deadline_s=math.inf
    )
