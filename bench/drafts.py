"""What each source of drafts saves, on the same lines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from midspan.bench.timing import tokens_per_pass
from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.drafts import Acceptance
from midspan.engine.decoding.writer import Drafting
from midspan.engine.pipeline import Pipeline

GPU_ROW_COST = 0.002
"""An estimate, which gives the trees that a GPU would get. Their time here means nothing."""


class Saving(NamedTuple):
    drafts: str
    tokens_per_pass: float
    rows_per_pass: float
    median_ms: float
    mean_ms: float
    same_text: float
    """As with no drafts. In int8, rounding can turn a near tie."""


def measure(pipeline: Pipeline, requests: Sequence[Request]) -> Iterator[Saving]:
    """Each answer follows a prefill of its own."""
    decoder = pipeline.decoder
    if not isinstance(decoder, BlockDecoder):
        raise MidspanError("only a causal model has drafts to measure")
    draftings = {
        "none": Drafting(uses_masks=False, uses_lookups=False),
        "lookups": Drafting(uses_masks=False, acceptance=Acceptance()),
        "lookups, as a tree": Drafting(False, True, GPU_ROW_COST, Acceptance()),
        "both": Drafting(acceptance=Acceptance()),
        "both, as a tree": Drafting(True, True, GPU_ROW_COST, Acceptance()),
    }
    answers: dict[str, list[Completion]] = {name: [] for name in draftings}
    for request in requests:
        for name, drafting in draftings.items():
            side = replace(pipeline, decoder=replace(decoder, drafting=drafting))
            decoder.runner.cache.clear()
            side.complete(replace(request, trigger=Trigger.PREPARE))
            answers[name].append(side.complete(request))
    for name, found in answers.items():
        costs = [answer.cost for answer in found]
        times_ms = [cost.elapsed_ms for cost in costs]
        rows = sum(cost.rows for cost in costs) / sum(cost.passes for cost in costs)
        same = fmean(a.text == b.text for a, b in zip(found, answers["none"], strict=True))
        yield Saving(name, tokens_per_pass(costs), rows, median(times_ms), fmean(times_ms), same)
