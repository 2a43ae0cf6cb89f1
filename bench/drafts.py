"""What each source of drafts saves, on the same requests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median

from midspan.bench.timing import Sample, Samples, Timed, collect, timed, tokens_per_pass
from midspan.core.completion import Request, Trigger
from midspan.core.errors import MidspanError
from midspan.core.estimates import Figures, percentile
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.writer import Acceptance, Drafting

GPU_ROW_COST = 0.002
"""An estimate, which gives the trees that a GPU would get. Their time here means nothing."""
ON_A_CPU = {
    "none": Drafting(uses_masks=False, uses_lookups=False),
    "lookups": Drafting(uses_masks=False),
    "lookups, as a tree": Drafting(uses_masks=False, row_cost=GPU_ROW_COST),
    "both": Drafting(),
    "both, as a tree": Drafting(row_cost=GPU_ROW_COST),
}


def measure(pipeline: Pipeline, requests: Iterable[Request]) -> list[Figures]:
    sides = compare_drafts(pipeline, ON_A_CPU, {"warm": time_after_prefill}, requests)
    plain = sides["none"]["warm"]
    return [{"drafts": name, **decoding_of(side["warm"], plain)} for name, side in sides.items()]


def compare_drafts(
    pipeline: Pipeline,
    draftings: Mapping[str, Drafting],
    cases: Mapping[str, Callable[[Pipeline, Request], Sample]],
    requests: Iterable[Request],
    warm_up_rounds: int = 0,
) -> dict[str, Samples]:
    """Each side learns its own acceptance rates, and keeps nothing else between samples."""

    def write(drafting: Drafting, request: Request) -> Timed:
        return ((name, case(anew(pipeline, drafting), request)) for name, case in cases.items())

    sides = {
        name: partial(write, replace(drafting, acceptance=Acceptance()))
        for name, drafting in draftings.items()
    }
    return collect(sides, requests, warm_up_rounds)


def anew(pipeline: Pipeline, drafting: Drafting) -> Pipeline:
    """The same model, with an empty KV cache and no memory of earlier requests."""
    decoder = block_decoder_of(pipeline)
    decoder.runner.cache.clear()
    return replace(pipeline, decoder=replace(decoder, drafting=drafting))


def block_decoder_of(pipeline: Pipeline) -> BlockDecoder:
    if not isinstance(pipeline.decoder, BlockDecoder):
        raise MidspanError("only a causal model has drafts and passes to measure")
    return pipeline.decoder


def time_after_prefill(pipeline: Pipeline, request: Request) -> Sample:
    pipeline.complete(replace(request, trigger=Trigger.PREPARE))
    return timed(pipeline.complete, request)


def decoding_of(samples: Sequence[Sample], without_drafts: Sequence[Sample] = ()) -> Figures:
    """`same_text` compares with the answers without drafts. Rounding can turn a near tie."""
    times_ms, costs = [one.elapsed_ms for one in samples], [one.cost for one in samples]
    is_same = [a.text == b.text for a, b in zip(samples, without_drafts, strict=False)]
    return {
        "tokens_per_pass": tokens_per_pass(costs),
        "rows_per_pass": sum(cost.rows for cost in costs) / sum(cost.passes for cost in costs),
        "median_ms": median(times_ms),
        "mean_ms": fmean(times_ms),
        "p90_ms": percentile(times_ms, 90),
        "mean_tokens": fmean(cost.tokens for cost in costs),
        "tokens_per_s": 1000 * sum(cost.tokens for cost in costs) / sum(times_ms),
        "same_text": fmean(is_same) if is_same else None,
    }
