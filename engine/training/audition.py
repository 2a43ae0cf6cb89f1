"""The audition: a model must agree with float32, and fill as many holes as its rival does."""

import math
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from midspan.core.auditions import Stage, Verdict
from midspan.core.completion import Progress, Request
from midspan.core.languages import language_of
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.prompts import LAYOUTS, Format, PrefixOnly, Templated
from midspan.engine.driver import Engine
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.presets import BUILT_IN
from midspan.engine.loading.self_check import as_typed
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.engine.models.numpy_llama import SAMPLE, next_token_logprobs
from midspan.engine.runner.causal_runner import CausalRunner, Query
from midspan.engine.runner.steps import Meter, run_alone
from midspan.engine.training.documents import Document
from midspan.engine.training.typed_holes import TypedHoles

ANSWER = re.compile("⟦(.*?)⟧")
"""Marks a shipped hole, as in `raise ⟦ValueError⟧(message)`."""
COMPARED_TOKENS, MAX_DIFFERENCE = 96, 0.05
"""In a token's probability, on average. Rounding moves it by about 0.01."""
PROJECT_HOLES, MAX_ROUNDS = 24, 5
CHANCE_LEAD = 2
"""A model that is behind by fewer standard errors than this gets another round of holes."""
HOLES_APART = 10

Hole = tuple[Request, str]


def audition(
    engine: Engine,
    builder: CausalBuilder,
    rival: Engine,
    own_holes: Iterator[Hole],
    progress: Progress,
) -> Verdict:
    pipeline, layout = engine.pipeline, builder.preset.layout
    decoder = cast(BlockDecoder, pipeline.decoder)
    difference = float32_difference(decoder.runner, builder, progress)
    if math.isnan(difference) or difference > MAX_DIFFERENCE:
        reason = f"on {engine.config}, its probabilities differ from float32's by {difference:.2f}"
        return Verdict(Stage.TURNED_DOWN, reason)

    if isinstance(prompts := decoder.format, Templated):
        formats: list[Format] = [replace(prompts, layout=one) for one in LAYOUTS]
        formats.append(PrefixOnly(prompts.vocabulary, prompts.start))
        sides = [replace(pipeline, decoder=replace(decoder, format=one)) for one in formats]
        split, psm, plain = filled(sides, shipped_holes(), progress)
        # Only in its usual layout does a model depend on its markers to find the cursor.
        if sum(psm) <= sum(plain):
            counts = f"{sum(psm)} of {len(psm)} holes with them, and {sum(plain)} without"
            return Verdict(Stage.TURNED_DOWN, f"its markers do not work: it filled {counts}")
        # That layout reads the suffix again for every key, so it must be clearly better.
        layout = "psm" if lead(psm, split) > 1 else "split"
        pipeline = sides[LAYOUTS.index(layout)]

    stage, reason = compare(pipeline, rival, own_holes, progress)
    return Verdict(stage, reason, builder.checkpoint.fingerprint, layout)


def compare(
    pipeline: Pipeline, rival: Engine, own_holes: Iterator[Hole], progress: Progress
) -> tuple[Stage, str]:
    """A model that has no scorer yet must match the rival without its scorer."""
    equal = rival.pipeline
    if not cast(BlockDecoder, pipeline.decoder).scorer:
        equal = replace(equal, decoder=replace(cast(BlockDecoder, equal.decoder), scorer=None))
    sides = pipeline, equal, rival.pipeline
    results = filled(sides, shipped_holes(), progress)
    own, of_equal, of_rival = results
    for _ in range(MAX_ROUNDS):
        more = filled(sides, list(islice(own_holes, PROJECT_HOLES)), progress)
        for result, further in zip(results, more, strict=True):
            result.extend(further)
        if not -CHANCE_LEAD < lead(own, of_equal) < 0:
            break
    reason = f"it filled {sum(own)} of {len(own)} holes, and {rival.description} {sum(of_equal)}"
    if sum(own) < sum(of_equal):
        return Stage.TURNED_DOWN, reason
    return Stage.PASSED if sum(own) >= sum(of_rival) else Stage.NEEDS_FIT, reason


def float32_difference(runner: CausalRunner, builder: CausalBuilder, progress: Progress) -> float:
    base = builder.checkpoint
    tokens = (*base.markers.start, *base.vocabulary.encode(SAMPLE))
    weights = LlamaWeights(base, builder.adapters)
    wanted = next_token_logprobs(weights, tokens, progress)[-COMPARED_TOKENS:]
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


def project_holes(files: Sequence[Document]) -> Generator[Hole]:
    """Rests of lines. A few come from each place, since they share the text above them."""
    with closing(TypedHoles(files, {})) as holes:
        for run in holes.runs(files, range(MAX_ROUNDS * PROJECT_HOLES if files else 0)):
            whole = ((one, line) for one, line in run if line.strip() and one.suffix[:1] == "\n")
            for request, line in islice(whole, 0, None, HOLES_APART):
                yield as_typed(request), line
