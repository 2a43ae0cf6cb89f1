"""Timing the block decoder on real text: whole lines, long spans, and many clients at once."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from threading import Event
from typing import Any, ClassVar, cast

import torch

from midspan.bench.drafts import (
    anew,
    block_decoder_of,
    compare_drafts,
    decoding_of,
    time_after_prefill,
)
from midspan.bench.serve_sweep import Side, sweep
from midspan.bench.tasks import Task
from midspan.bench.timing import Sample, timed
from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.core.estimates import Figures
from midspan.engine.batching.service import BatchingService
from midspan.engine.decoding.branching import Search
from midspan.engine.decoding.chooser import Candidate, Chooser
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.decoding.writer import Drafting
from midspan.engine.driver import Engine
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.steps import run_alone

SPAN_TOKENS = 64
TYPED_KEYS = 6
CHARS_PER_TOKEN = 4.5
"""More than code has, so that the text above a cursor fills the window."""
MIN_LINE_CHARS = 10
DRAFTINGS = {
    "no drafts": Drafting(uses_masks=False, uses_lookups=False),
    "lookups": Drafting(uses_masks=False),
    "masks": Drafting(uses_lookups=False),
    "both": Drafting(),
}
COLD, WARM, SPAN = "line, cold", "line, warm", f"{SPAN_TOKENS} tokens"
PEER_SAMPLES = {COLD: 8, SPAN: 2}
"""transformers' time for a token hardly varies, and is long."""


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


def own_holes(context_tokens: int, count: int) -> list[Task]:
    """Holes in midspan's source, at most one a file. Each is the code of a whole line."""
    random, holes = Random(0), []
    for path, text in own_sources().items():
        start, places = 0, []
        for line in text.split("\n"):
            code = line.lstrip()
            is_code = len(code) >= MIN_LINE_CHARS and not code.startswith(("#", '"""'))
            if is_code and start >= CHARS_PER_TOKEN * context_tokens:
                places.append((start + len(line) - len(code), start + len(line)))
            start += len(line) + 1
        if places:
            at, end = random.choice(places)
            holes.append(Task(path, text[:at], text[end:], text[at:end], path=path))
    return random.sample(holes, count)


def time_completions(
    pipeline: Pipeline, peer: Any, holes: Sequence[Task], warm_up_holes: int
) -> Iterator[Figures]:
    """Acceptance rates and the cost of a row are learnt on the holes that warm up."""

    def generate(prompt: torch.Tensor, tokens: int) -> Completion:
        options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
        peer.generate(
            prompt, attention_mask=torch.ones_like(prompt), do_sample=False, **options
        ).cpu()
        return Completion("", cost=Cost(passes=tokens, rows=tokens, tokens=tokens))

    def row(case: str, side: str, figures: Figures) -> Figures:
        return {"case": case, "side": side, "p50_ms": figures.pop("median_ms"), **figures}

    requests = [hole.request(Trigger.AUTOMATIC, max_lines=1) for hole in holes]
    prompts = [torch.tensor([prompt_for(pipeline, hole)], device=peer.device) for hole in holes]
    cases = {COLD: _time_cold, WARM: time_after_prefill, SPAN: _time_span}
    sides = compare_drafts(pipeline, DRAFTINGS, cases, requests, warm_up_holes)
    generate(prompts[0], 2)
    for case, plain in sides["no drafts"].items():
        for name, samples in sides.items():
            yield row(case, name, decoding_of(samples[case], plain))
        # The peer writes as many tokens as we did, after the same prompt, which it has to read.
        pairs = list(zip(prompts[warm_up_holes:], plain, strict=True))[: PEER_SAMPLES.get(case, 0)]
        if theirs := [timed(generate, prompt, max(ours.cost.tokens, 1)) for prompt, ours in pairs]:
            yield row(case, "eager transformers", decoding_of(theirs))


def time_clients(
    pipeline: Pipeline, config: BackendConfig, holes: Sequence[Task], levels: Sequence[int]
) -> list[Figures]:
    def ask(service: BatchingService, hole: Task, typed: int) -> Completion:
        request = hole.after(typed).request(Trigger.AUTOMATIC, max_lines=1)
        return service.submit(request, hole.path, Event()).result()

    @contextmanager
    def start(batches: bool) -> Iterator[Side]:
        engine = Engine([config], lambda config: anew(pipeline, Drafting()), [])
        with closing(BatchingService(engine, batches)) as service:
            yield [partial(ask, service, hole) for hole in holes[: max(levels)]]

    sweep(start, [max(levels)], TYPED_KEYS)  # Large packed passes are captured on first use.
    return sweep(start, levels, TYPED_KEYS)


def prompt_for(pipeline: Pipeline, hole: Task) -> tuple[int, ...]:
    pipeline = anew(pipeline, Drafting())
    return block_decoder_of(pipeline).read(pipeline.task(hole.request(Trigger.AUTOMATIC)))[1]


def _time_cold(pipeline: Pipeline, request: Request) -> Sample:
    return timed(pipeline.complete, request)


def _time_span(pipeline: Pipeline, request: Request) -> Sample:
    """Decodes after a prefill. There is no suffix, since a model would stop where that begins."""
    decoder = replace(block_decoder_of(pipeline), search=Search())
    task = pipeline.task(replace(request, suffix=""))
    task.gap.scope = cast(Any, Span())
    task = replace(task, chooser=Insatiable(task.request, task.gap))
    run_alone(decoder.prefill(task))
    began_s = time.perf_counter()
    [best, *_] = run_alone(decoder.decode(task)).candidates
    return Sample(1000 * (time.perf_counter() - began_s), best.text, Cost(**vars(task.meter)))
