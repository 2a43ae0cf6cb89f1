"""One request, from the text around the cursor to a finished completion."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.engine.decoding.chooser import NEUTRAL, Calibration, Chooser
from midspan.engine.decoding.rewriting import EditModel, Rewriter
from midspan.engine.decoding.task import Deadline, Decoder, Task
from midspan.engine.runner.steps import Steps, run_alone
from midspan.engine.text.gap import gap_for
from midspan.engine.text.syntax import CountErrors
from midspan.engine.text.trimming import MAX_LINE_TOKENS

CACHED_CALLS = 512
"""Keys on one line lex and parse much the same texts, so the results are kept, by cache salt."""
MIN_DEADLINE_S = 2.0
DEADLINE_IN_PASSES = 64
"""By default a line may take as long as this many of the last request's passes."""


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
