"""Timing the block decoder on real text: whole lines, long spans, and many clients at once."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from threading import Event
from typing import Any, ClassVar, NamedTuple, cast

import torch

from midspan.bench.estimates import percentile
from midspan.bench.serve_sweep import BATCHED, UNBATCHED, Cell, Side, sweep
from midspan.core.completion import Completion, Request, Trigger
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


class Sample(NamedTuple):
    seconds: float
    tokens: int
    passes: int
    rows: int
    text: str = ""


class Timing(NamedTuple):
    case: str
    side: str
    p50_ms: float
    p90_ms: float
    mean_tokens: float
    tokens_per_s: float
    tokens_per_pass: float
    rows_per_pass: float
    same_text: float | None
    """The share of answers that are those with no drafts. Rounding changes a few."""

    @classmethod
    def of(cls, case: str, side: str, samples: list[Sample], plain: list[Sample]) -> "Timing":
        times_ms = [1000 * sample.seconds for sample in samples]
        tokens = sum(sample.tokens for sample in samples)
        passes = sum(sample.passes for sample in samples)
        is_same = [one.text == other.text for one, other in zip(samples, plain, strict=False)]
        return cls(
            case,
            side,
            percentile(times_ms, 50),
            percentile(times_ms, 90),
            tokens / len(samples),
            1000 * tokens / sum(times_ms),
            tokens / passes,
            sum(sample.rows for sample in samples) / passes,
            statistics.mean(is_same) if is_same else None,
        )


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

    def timings(self, warm_up: Sequence[Cursor], timed: Sequence[Cursor]) -> Iterator[Timing]:
        """Acceptance rates and the cost of a row are first learnt on the `warm_up` cursors."""
        draftings = {name: Drafting(*uses, None, Acceptance()) for name, uses in DRAFTS.items()}
        cases: dict[str, Callable[[Drafting, Request], Sample]] = {
            COLD: self._line,
            WARM: partial(self._line, is_warm=True),
            SPAN: self._span,
        }
        self._generate(warm_up[0].request, 2)
        for case, run in cases.items():
            samples: dict[str, list[Sample]] = {name: [] for name in DRAFTS}
            for cursor in (*warm_up, *timed):
                for name, drafting in draftings.items():  # In turn, so that drift favours none.
                    samples[name].append(run(drafting, cursor.request))
            plain = samples["no drafts"][len(warm_up) :]
            for name in DRAFTS:
                yield Timing.of(case, name, samples[name][len(warm_up) :], plain)
            if case in PEER_SAMPLES:
                pairs = list(zip(timed, plain, strict=True))[: PEER_SAMPLES[case]]
                theirs = [self._generate(one.request, ours.tokens) for one, ours in pairs]
                yield Timing.of(case, PEER, theirs, [])

    def clients(
        self, config: BackendConfig, cursors: Sequence[Cursor], levels: Sequence[int], keys: int
    ) -> list[Cell]:
        def ask(service: BatchingService, cursor: Cursor, typed: int) -> Completion:
            request = replace(cursor.request, prefix=cursor.request.prefix + cursor.line[:typed])
            return service.submit(request, request.path, Event()).result()

        def measure(name: str, level: int) -> list[Cell]:
            """On an engine of its own, since a key that was typed before is answered at once."""
            engine = Engine([config], lambda config: self._fresh(Drafting()), [])
            with closing(BatchingService(engine, batches=name == BATCHED)) as service:
                typists = [partial(ask, service, cursor) for cursor in cursors[: max(levels)]]
                cells = sweep({name: Side(typists, lambda: service.load().passes)}, level, keys)
            return [cell for cell in cells if not cell.is_cold or level == max(levels)]

        measure(BATCHED, max(levels))  # Large packed passes are captured on first use.
        names = BATCHED, UNBATCHED
        return [cell for level in levels for name in names for cell in measure(name, level)]

    def prompt(self, request: Request) -> tuple[int, ...]:
        pipeline = self._fresh(Drafting())
        return cast(BlockDecoder, pipeline.decoder).read(pipeline.task(request))[1]

    def _fresh(self, drafting: Drafting) -> Pipeline:
        self._runner.cache.clear()
        decoder = replace(self._builder.decoder(self._runner), drafting=drafting)
        return Pipeline(decoder, lambda text, language: 0)  # A bare host has no parsers.

    def _line(self, drafting: Drafting, request: Request, is_warm: bool = False) -> Sample:
        pipeline = self._fresh(drafting)
        if is_warm:
            pipeline.complete(replace(request, trigger=Trigger.PREPARE))
        answer = pipeline.complete(request)
        cost = answer.cost
        return Sample(cost.elapsed_ms / 1000, cost.tokens, cost.passes, cost.rows, answer.text)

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
        seconds, meter = time.perf_counter() - began_s, task.meter
        return Sample(seconds, meter.tokens, meter.passes, meter.rows, best.text)

    def _generate(self, request: Request, tokens: int) -> Sample:
        """As many tokens as we wrote, after the same prompt, which it has to read."""
        began_s, tokens = time.perf_counter(), max(tokens, 1)
        ids = torch.tensor([self.prompt(request)], device=self._peer.device)
        options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
        self._peer.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, **options
        ).cpu()
        return Sample(time.perf_counter() - began_s, tokens, tokens, tokens)
