"""The timing rig: sides take turns at the same work, and all samples are summed up alike."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from midspan.core.completion import Completion, Cost
from midspan.core.estimates import Figures, percentile

MIDSPAN, BASELINE = "midspan", "llama.cpp"

Round = TypeVar("Round")


class Sample(NamedTuple):
    elapsed_ms: float
    text: str = ""
    cost: Cost = Cost()
    source: str = ""
    """Where the language server found the answer, such as `model` or `memory`."""


Timed = Iterator[tuple[str, Sample]]
"""What one side measured in one round: each sample, with the name of its situation."""
Samples = dict[str, list[Sample]]
"""By situation."""


def timed(ask: Callable[..., Completion], *arguments: object) -> Sample:
    asked_s = time.perf_counter()
    completion = ask(*arguments)
    return Sample(1000 * (time.perf_counter() - asked_s), completion.text, completion.cost)


def alternate(sides: Iterable[str], rounds: Iterable[Round]) -> Iterator[tuple[str, Round]]:
    """Every side in every round. The order flips each round, so that drift favours no side."""
    order = list(sides)
    for each in rounds:
        yield from ((side, each) for side in order)
        order.reverse()


def collect(
    sides: Mapping[str, Callable[[Round], Timed]], rounds: Iterable[Round], warm_up_rounds: int = 0
) -> dict[str, Samples]:
    """Each side's samples, without those of the rounds that warm up."""
    samples: dict[str, Samples] = {side: defaultdict(list) for side in sides}
    for side, (number, each) in alternate(sides, enumerate(rounds)):
        for situation, sample in sides[side](each):
            if number >= warm_up_rounds:
                samples[side][situation].append(sample)
    return samples


def latency_of(samples: Sequence[Sample]) -> Figures:
    times_ms = [sample.elapsed_ms for sample in samples]
    costs = [sample.cost for sample in samples]
    return {
        "samples": len(samples),
        "p50_ms": median(times_ms),
        "p95_ms": percentile(times_ms, 95),
        "mean_ms": fmean(times_ms),
        "host_p50_ms": median(sample.elapsed_ms - sample.cost.model_ms for sample in samples),
        "model_p50_ms": median(cost.model_ms for cost in costs),
        "context_rows": fmean(cost.context_rows for cost in costs),
        "passes": fmean(cost.passes for cost in costs),
        "rows": fmean(cost.rows for cost in costs),
        "tokens_per_pass": tokens_per_pass(costs),
        "answered": fmean(bool(sample.text.strip()) for sample in samples),
    }


def p50_ratio(ours: Sequence[Sample], theirs: Sequence[Sample]) -> float:
    return median(one.elapsed_ms for one in ours) / median(one.elapsed_ms for one in theirs)


def tokens_per_pass(costs: Sequence[Cost]) -> float:
    return sum(cost.tokens for cost in costs) / max(sum(cost.passes for cost in costs), 1)
