"""The decoder of causal models: write a line, branch where it was unsure, rank, and write on."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from midspan.core.completion import CURSOR, Trigger
from midspan.engine.decoding.branching import Branching, is_start_of
from midspan.engine.decoding.bridging import Rank, bridged
from midspan.engine.decoding.candidate import Candidate
from midspan.engine.decoding.effort import Search
from midspan.engine.decoding.greedy import Greedy, Lane
from midspan.engine.decoding.prompts import Format, Prompts
from midspan.engine.decoding.task import Task
from midspan.engine.decoding.windows import Window, Windows, owner_of
from midspan.engine.decoding.writer import Drafting, Writer
from midspan.engine.runner.causal_runner import CausalRunner
from midspan.engine.runner.steps import Steps
from midspan.engine.text.precedents import precedents_for
from midspan.engine.text.scope import RestOfLine
from midspan.engine.text.stretch import Stretch, may_stretch

REMEMBERED_LINES, DRAFTED_LINES = 256, 4
RESTING_CHUNKS = 6
"""A rested window is read in so many parts to a chunk, since a keystroke waits for one to end."""


@dataclass(frozen=True)
class BlockDecoder:
    runner: CausalRunner
    windows: Windows
    format: Format
    search: Search
    samples: bool = False
    keeps_cache: bool = True
    drafting: Drafting = field(default_factory=Drafting)
    _answered: deque[tuple[str, str]] = field(
        init=False, default_factory=lambda: deque(maxlen=REMEMBERED_LINES)
    )
    """Clients, and their lines with the answers in them. The newest first."""

    def prefill(self, task: Task) -> Steps[None]:
        (window, (prompt, _)), salt = self._read(task), task.request.cache_salt
        if window.context is not None:
            step = max(1, self.runner.chunk_rows // RESTING_CHUNKS)
            for length in range(
                len(self.runner.cache.match(prompt, salt)) + step, len(prompt), step
            ):
                yield from self.runner.predict(task.meter, prompt[:length], (), salt)
        yield from self.runner.predict(task.meter, prompt, (), salt)
        self.windows.keep(task.request, window, task.client)
        if denoiser := self.drafting.denoiser:
            yield from denoiser.prefill(task)

    def decode(self, task: Task) -> Steps[list[Candidate]]:
        if not self.keeps_cache:
            self.runner.cache.clear()
        (greedy, prompts), request = self.begin(task), task.request
        if request.wants_prompt:
            task.prompts.append(self.windows.vocabulary.shown(prompts.main) + CURSOR)
        owner = owner_of(request, task.client)
        earlier_lines = [line for client, line in self._answered if client == owner]
        writer = Writer(self.runner, self.drafting, greedy, task, earlier_lines[:DRAFTED_LINES])

        def has_enough(lane: Lane) -> bool:
            return task.has_enough([greedy.candidate(lane)])

        is_invoked = task.request.trigger is Trigger.INVOKED
        effort, weights = (
            self.search.invoked if is_invoked else self.search.automatic,
            self.search.weights,
        )
        branching = Branching(
            writer, effort, weights, prompts.prefix_only, self.format.reads_suffix
        )
        first, lanes = yield from branching.first_lines(has_enough)
        sources = ["" if lane.path == first.path else "branch" for lane in lanes]
        if (line := greedy.first_line(lanes[0])) not in earlier_lines[:1]:
            self._answered.appendleft((owner, line))
        if lanes[0].has_line:
            lanes[0] = yield from writer.write_on(lanes[0], has_enough)
        candidates = list(map(greedy.candidate, lanes, sources))
        if effort.bridges and may_stretch(task.gap):
            candidates[:0] = yield from self._bridged(task, first, lanes, branching.odds)
        task.meter.tokens = len(candidates[0].ids)
        return candidates

    def begin(self, task: Task) -> tuple[Greedy, Prompts]:
        (window, prompts), hints = self._read(task), task.request.hints
        vocabulary, lean, precedents = self.windows.vocabulary, self.search.lean, None
        if lean and hints:
            precedents = precedents_for(task.gap.around, hints, window.far + window.near)
        return Greedy(vocabulary, prompts.main, task.gap, lean, self.samples, precedents), prompts

    def _bridged(
        self, task: Task, first: Lane, lanes: Sequence[Lane], rank: Rank
    ) -> Steps[list[Candidate]]:
        """The answer that would be offered, with more lines if it is better so."""
        if not isinstance(task.gap.scope, RestOfLine):
            lanes = lanes[:1]  # In a block, only the winner was written on.
        fitted = ((task.gap.fit(lane.written).text, lane) for lane in lanes if lane.has_line)
        answers = {text: lane for text, lane in fitted if text}
        if not answers:
            return []
        [answer, *_] = task.gap.soundest(list(answers))
        task = replace(task, gap=Stretch(task.gap, answer))
        greedy, _ = self.begin(task)
        writer = Writer(self.runner, self.drafting, greedy, task, ())
        longer = yield from bridged(writer, answers[answer], answer, rank)
        if longer is None:
            return []
        candidate = greedy.candidate(longer, "" if is_start_of(first, longer) else "branch")
        return [replace(candidate, is_finished=True, gap=task.gap)]

    def _read(self, task: Task) -> tuple[Window, Prompts]:
        """A keystroke never pays for a rested window that the cache has lost."""
        request, windows = task.request, self.windows
        while True:
            window = windows.at(request, task.gap.around, task.client)
            prompts = self._prompts(window)
            if window.context is None or (request.hints and request.hints.context is not None):
                return window, prompts
            unread = len(prompts.main) - len(
                self.runner.cache.match(prompts.main, request.cache_salt)
            )
            if unread <= windows.prefix_tokens:
                return window, prompts
            windows.forget(request, window, task.client)

    def _prompts(self, window: Window) -> Prompts:
        while True:
            prompts = self.format(window, self.windows.suffix_tokens)
            # A window is measured in characters, and some scripts take several tokens for each.
            if len(prompts.main) <= self.windows.max_prompt_tokens or window == window.shorter():
                return prompts
            window = window.shorter()
