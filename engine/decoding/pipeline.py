"""One request, from the text around the cursor, through a decoder, to a finished completion."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.engine.decoding.chooser import NEUTRAL, Calibration, Candidate, Chooser
from midspan.engine.decoding.rewriting import EditModel, Rewriter
from midspan.engine.runner.steps import Meter, Steps, run_alone
from midspan.engine.text.gap import Gap, gap_for
from midspan.engine.text.syntax import CountErrors
from midspan.engine.text.trimming import MAX_LINE_TOKENS

CACHED_CALLS = 512
"""Keystrokes on one line lex and parse the same texts, so the results are kept, by cache salt."""
MIN_DEADLINE_S = 2.0
DEADLINE_IN_PASSES = 64
"""The default time limit for a line, in passes as last timed. Until one is, there is none."""


class Deadline:
    """A request has `total_s` in all, and `decoding_s` from the end of its first pass.

    The first pass includes the prefill, whose length says nothing about a decoder that is stuck.
    """

    def __init__(self, total_s: float = math.inf, decoding_s: float = math.inf) -> None:
        self._ends_s, self._decoding_s = time.perf_counter() + total_s, decoding_s
        self.decoding_since_s: float | None = None

    def has_passed(self, passes: int) -> bool:
        now_s = time.perf_counter()
        if self.decoding_since_s is None and passes:
            self.decoding_since_s = now_s
            self._ends_s = min(self._ends_s, now_s + self._decoding_s)
        return now_s > self._ends_s


@dataclass(frozen=True)
class Task:
    request: Request
    gap: Gap
    chooser: Chooser
    """A decoder asks it after each pass whether more text could still be shown."""
    deadline: Deadline = field(default_factory=Deadline)
    meter: Meter = field(default_factory=Meter)

    @property
    def is_late(self) -> bool:
        """A decoder then returns the part that is done."""
        return self.deadline.has_passed(self.meter.passes)


class PassView(NamedTuple):
    """What one pass added to the likeliest line, for `midspan demo` to draw."""

    before: str
    accepted: str = ""
    """The drafts that the model agreed with."""
    chosen: str = ""
    refused: str = ""
    masks: int = 0


class Decoded(NamedTuple):
    candidates: Sequence[Candidate]
    """At least one, the best first."""
    prompt: str = ""
    """What the model read, if the request wants that. The same goes for `passes`."""
    passes: Iterable[PassView] = ()
    continuations: tuple[tuple[str, float], ...] = ()


class Decoder(Protocol):
    def prefill(self, task: Task) -> Steps[None]:
        """Gets the cache ready for requests at this cursor."""
        ...

    def decode(self, task: Task) -> Steps[Decoded]: ...


@dataclass
class Pipeline:
    decoder: Decoder
    count_errors: CountErrors
    calibration: Calibration = NEUTRAL
    edit_model: EditModel | None = None
    """A causal model's second opinion on next edits."""
    _last_pass_s: float = field(init=False, default=math.inf)

    def __post_init__(self) -> None:
        self._cached = lru_cache(CACHED_CALLS)(lambda salt, function, *rest: function(*rest))

    def complete(self, request: Request) -> Completion:
        """For checks and tools. Users' requests go through `Driver`, which times them itself."""
        began_s, completion = time.perf_counter(), run_alone(self.steps(request))
        elapsed_ms = 1000 * (time.perf_counter() - began_s)
        return replace(completion, cost=replace(completion.cost, elapsed_ms=elapsed_ms))

    def steps(self, request: Request) -> Steps[Completion]:
        task = self.task(request)
        if request.next_edit:
            rewriter = Rewriter(task.gap.count_errors, self.edit_model)
            completion = yield from rewriter(request, task.meter)
        elif request.trigger is Trigger.PREPARE:
            yield from self.decoder.prefill(task)
            completion = Completion("", "only the context was asked for")
        else:
            completion = yield from self._decoded(task)
        return replace(completion, cost=Cost(**vars(task.meter)))

    def task(self, request: Request) -> Task:
        cached = partial(self._cached, request.cache_salt)
        gap = gap_for(request, partial(cached, self.count_errors), cached)
        if request.deadline_s is None:
            passes = DEADLINE_IN_PASSES * gap.scope.max_tokens / MAX_LINE_TOKENS
            deadline = Deadline(decoding_s=max(MIN_DEADLINE_S, passes * self._last_pass_s))
        else:
            deadline = Deadline(total_s=request.deadline_s)
        return Task(request, gap, Chooser(request, gap, self.calibration), deadline)

    def _decoded(self, task: Task) -> Steps[Completion]:
        candidates, prompt, _, continuations = yield from self.decoder.decode(task)
        is_cut_short = task.is_late and not candidates[0].is_finished
        if (since_s := task.deadline.decoding_since_s) is not None and task.meter.passes > 1:
            self._last_pass_s = (time.perf_counter() - since_s) / (task.meter.passes - 1)
        completion = task.chooser.choose(candidates)
        if is_cut_short and not completion.text:
            completion = Completion("", "the deadline passed before there was an answer")
        return replace(completion, prompt=prompt, continuations=continuations)
