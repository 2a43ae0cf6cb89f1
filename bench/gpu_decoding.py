"""Timing the block decoder on real text: whole lines, long spans, and many clients at once."""

import math
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from threading import Event
from typing import Any, ClassVar, NamedTuple, cast

import torch

from midspan.bench.estimates import Figures, percentile
from midspan.bench.serve_sweep import BATCHED, UNBATCHED, Side, Starts, sweep
from midspan.bench.timing import Sample, Timed, collect, timed, tokens_per_pass
from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.engine.batching.service import BatchingService
from midspan.engine.decoding.block import BlockDecoder
from midspan.engine.decoding.branching import Search
from midspan.engine.decoding.chooser import Candidate, Chooser
from midspan.engine.decoding.drafts import Acceptance
from midspan.engine.decoding.writer import Drafting
from midspan.engine.driver import Engine
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.pipeline import Pipeline
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.causal_runner import CausalRunner
from midspan.engine.runner.steps import run_alone

SPAN_TOKENS = 64
CHARS_PER_TOKEN = 4.5
"""More than code has, so that the text above a cursor fills the window."""
MIN_LINE_CHARS = 10
DRAFTS = {
    "no drafts": (False, False),
    "lookups": (False, True),
    "masks": (True, False),
    "both": (True, True),
}
PEER = "eager transformers"
COLD, WARM, SPAN = "line, cold", "line, warm", f"{SPAN_TOKENS} tokens"
PEER_SAMPLES = {COLD: 8, SPAN: 2}
"""Its time for a token hardly varies, and is long."""


class Cursor(NamedTuple):
    """At the start of a line's code, which has been cut out."""

    request: Request
    line: str


class Span:
    """A scope that only its length, or the model's own end token, ends."""

    max_tokens: ClassVar[int] = SPAN_TOKENS

    def is_whole(self, written: str) -> bool:
        return False


class Insatiable(Chooser):
    """It never ends a span early, however unsure the model is."""

    def has_enough(self, candidates: Sequence[Candidate]) -> bool:
        return False


def own_sources() -> dict[str, str]:
    """Real code that is on every host, and that no model or adapter was trained on."""
    root = Path(__file__).parents[1]
    paths = sorted([*root.glob("engine/**/*.py"), *root.glob("bench/*.py")])
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}


def draw_cursors(sources: dict[str, str], context_tokens: int, count: int) -> list[Cursor]:
    """Each in a file of its own."""
    random, cursors = Random(0), []
    for path, text in sources.items():
        start, places = 0, []
        for line in text.split("\n"):
            code = line.lstrip()
            is_code = len(code) >= MIN_LINE_CHARS and not code.startswith(("#", '"""'))
            if is_code and start >= CHARS_PER_TOKEN * context_tokens:
                places.append((start + len(line) - len(code), start + len(line)))
            start += len(line) + 1
        if places:
            at, end = random.choice(places)
            request = Request(text[:at], text[end:], "python", Trigger.AUTOMATIC, path=path)
            # Holding an unsure answer back would save time.
            cursors.append(Cursor(replace(request, eagerness=1.0, max_lines=1), text[at:end]))
    return random.sample(cursors, count)


class Trial:
    """One runner. Each measurement starts with an empty cache and remembers no earlier answer."""

    def __init__(self, builder: CausalBuilder, runner: CausalRunner, peer: Any) -> None:
        self._builder, self._runner, self._peer = builder, runner, peer

    def timings(self, warm_up: Sequence[Cursor], cursors: Sequence[Cursor]) -> Iterator[Figures]:
        """Acceptance rates and the cost of a row are first learnt on the `warm_up` cursors."""

        def side(drafting: Drafting, cursor: Cursor) -> Timed:
            yield COLD, self._line(drafting, cursor.request, is_warm=False)
            yield WARM, self._line(drafting, cursor.request, is_warm=True)
            yield SPAN, self._span(drafting, cursor.request)

        draftings = {name: Drafting(*uses, None, Acceptance()) for name, uses in DRAFTS.items()}
        sides = {name: partial(side, drafting) for name, drafting in draftings.items()}
        samples = collect(sides, [*warm_up, *cursors], len(warm_up))
        self._generate(warm_up[0].request, 2)
        for case, plain in samples["no drafts"].items():
            yield from (figures_of(case, name, samples[name][case], plain) for name in DRAFTS)
            if pairs := list(zip(cursors, plain, strict=True))[: PEER_SAMPLES.get(case, 0)]:
                asks = (
                    partial(self._generate, one.request, ours.cost.tokens) for one, ours in pairs
                )
                yield figures_of(case, PEER, list(map(timed, asks)), [])

    def clients(
        self, config: BackendConfig, cursors: Sequence[Cursor], levels: Sequence[int], keys: int
    ) -> list[Figures]:
        def ask(service: BatchingService, cursor: Cursor, typed: int) -> Completion:
            request = replace(cursor.request, prefix=cursor.request.prefix + cursor.line[:typed])
            return service.submit(request, request.path, Event()).result()

        @contextmanager
        def start(batches: bool) -> Iterator[Side]:
            engine = Engine([config], lambda config: self._fresh(Drafting()), [])
            with closing(BatchingService(engine, batches)) as service:
                typists = [partial(ask, service, cursor) for cursor in cursors[: max(levels)]]
                yield Side(typists, lambda: service.load().passes)

        starts: Starts = {BATCHED: partial(start, True), UNBATCHED: partial(start, False)}
        sweep(starts, [max(levels)], keys)  # Large packed passes are captured on first use.
        return sweep(starts, levels, keys)

    def prompt(self, request: Request) -> tuple[int, ...]:
        pipeline = self._fresh(Drafting())
        return cast(BlockDecoder, pipeline.decoder).read(pipeline.task(request))[1]

    def _fresh(self, drafting: Drafting) -> Pipeline:
        self._runner.cache.clear()
        decoder = replace(self._builder.decoder(self._runner), drafting=drafting)
        return Pipeline(decoder, lambda text, language: 0)  # A bare host has no parsers.

    def _line(self, drafting: Drafting, request: Request, is_warm: bool) -> Sample:
        pipeline = self._fresh(drafting)
        if is_warm:
            pipeline.complete(replace(request, trigger=Trigger.PREPARE))
        return timed(partial(pipeline.complete, request))

    def _span(self, drafting: Drafting, request: Request) -> Sample:
        """Warm, at the file's end: a model that reads the suffix would stop where it begins."""
        pipeline = self._fresh(drafting)
        decoder = replace(cast(BlockDecoder, pipeline.decoder), search=Search())
        task = pipeline.task(replace(request, suffix="", deadline_s=math.inf))
        task.gap.scope = cast(Any, Span())
        task = replace(task, chooser=Insatiable(task.request, task.gap))
        run_alone(decoder.prefill(task))
        began_s = time.perf_counter()
        [best, *_] = run_alone(decoder.decode(task)).candidates
        return Sample(1000 * (time.perf_counter() - began_s), best.text, Cost(**vars(task.meter)))

    def _generate(self, request: Request, tokens: int) -> Completion:
        """As many tokens as we wrote, after the same prompt, which it has to read."""
        ids, tokens = torch.tensor([self.prompt(request)], device=self._peer.device), max(tokens, 1)
        options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
        self._peer.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, **options
        ).cpu()
        return Completion("", cost=Cost(passes=tokens, rows=tokens, tokens=tokens))


def figures_of(case: str, side: str, samples: list[Sample], plain: list[Sample]) -> Figures:
    """`same_text` is the share of answers that equal `plain`'s. Rounding changes a few."""
    times_ms, costs = [one.elapsed_ms for one in samples], [one.cost for one in samples]
    tokens = sum(cost.tokens for cost in costs)
    is_same = [one.text == other.text for one, other in zip(samples, plain, strict=False)]
    return {
        "case": case,
        "side": side,
        "p50_ms": percentile(times_ms, 50),
        "p90_ms": percentile(times_ms, 90),
        "mean_tokens": tokens / len(samples),
        "tokens_per_s": 1000 * tokens / sum(times_ms),
        "tokens_per_pass": tokens_per_pass(costs),
        "rows_per_pass": sum(cost.rows for cost in costs) / sum(cost.passes for cost in costs),
        "same_text": statistics.fmean(is_same) if is_same else None,
    }
