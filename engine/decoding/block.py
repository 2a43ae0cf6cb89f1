"""The decoder of causal models: write a line, branch where it was unsure, rank, and write on."""

from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from uuid import uuid4

from midspan.core.completion import CURSOR, Hints, Trigger
from midspan.engine.decoding.branching import BRANCH, Branching, Search
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.continuation import continued, may_continue
from midspan.engine.decoding.pipeline import Decoded, Task
from midspan.engine.decoding.prompts import Format, Window, Windows
from midspan.engine.decoding.scorer import Features, Scorer
from midspan.engine.decoding.sequence import Greedy, HealedPrompt, Sequence
from midspan.engine.decoding.writer import Acceptance, Drafting, Writer
from midspan.engine.runner.causal_runner import CausalRunner, Tokens
from midspan.engine.runner.steps import Steps
from midspan.engine.text.matches import Matches

REMEMBERED_CLIENTS, REMEMBERED_WINDOWS = 256, 64
IDLE_PARTS = 6
"""An idle prefill uses chunks this many times smaller, so that a keystroke waits less."""
LEAST_CONTINUATION = 0.003


@dataclass
class History:
    """What one client's earlier requests leave for its next."""

    windows: list[Window] = field(default_factory=list)
    """The newest come first."""
    acceptance: Acceptance = field(default_factory=Acceptance)

    def add(self, window: Window) -> None:
        place = window.path, window.landmark
        others = [one for one in self.windows if (one.path, one.landmark) != place]
        self.windows = [window, *others][:REMEMBERED_WINDOWS]


@dataclass
class BlockDecoder:
    runner: CausalRunner
    windows: Windows
    format: Format
    search: Search
    scorer: Scorer | None = None
    samples: bool = False
    keeps_cache: bool = True
    follows_on: bool = True
    """Whether to reuse an earlier window's start. Answers then depend on the requests' order."""
    drafting: Drafting = field(default_factory=Drafting)

    def __post_init__(self) -> None:
        self._history = lru_cache(REMEMBERED_CLIENTS)(lambda cache_salt: History())

    def prefill(self, task: Task) -> Steps[None]:
        runner, salt = self.runner, task.request.cache_salt
        window, prompt = self.read(task)
        if window.context is not None:
            step = max(1, runner.chunk_rows // IDLE_PARTS)
            for length in range(len(runner.cache.match(prompt, salt)) + step, len(prompt), step):
                yield from runner.predict(task.meter, prompt[:length], (), salt)
        yield from runner.predict(task.meter, prompt, (), salt)
        self._history(salt).add(window)

    def decode(self, task: Task) -> Steps[Decoded]:
        if not self.keeps_cache:  # Clearing the cache would undo other requests' prefills.
            task = replace(task, request=replace(task.request, cache_salt=uuid4().hex))
        writer, is_invoked = self.writer(task), task.request.trigger is Trigger.INVOKED
        effort = self.search.invoked if is_invoked else self.search.automatic
        first, lines = yield from Branching(writer, effort).first_lines()

        prompt = writer.greedy.prompt
        sources = ["" if one.path == first.path else BRANCH for one in lines]
        if lines[0].has_line:
            lines[0] = yield from writer.write(lines[0])
        candidates = list(map(prompt.candidate, lines, sources))
        if effort.continues and may_continue(task.gap):
            candidates[:0] = yield from continued(writer, first, lines, self.format.reads_suffix)
        if is_invoked and not self.scorer:
            candidates += copied_candidates(writer)
        task.meter.tokens = len(candidates[0].probabilities)
        ways = continuations(prompt, [first, *lines[1:], lines[0]])
        if not task.request.wants_prompt:
            return Decoded(candidates, continuations=ways)
        shown = prompt.vocabulary.shown(prompt.tokens + prompt.typed) + CURSOR
        return Decoded(candidates, shown, writer.views_along(first), ways)

    def writer(self, task: Task) -> Writer:
        (window, tokens), request = self.read(task), task.request
        prompt = HealedPrompt(self.windows.vocabulary, tokens, request.cache_salt)
        prompt_lines = (window.far + window.near).count("\n")
        matches = Matches(task.gap.around, request.hints or Hints(), prompt_lines)
        features = Features(prompt, task.gap, matches)
        weigh = partial(self.scorer.weigh, features) if self.scorer else None
        greedy = Greedy(prompt, task.gap, weigh, self.samples)
        acceptance = self.drafting.acceptance or self._history(request.cache_salt).acceptance
        return Writer(self.runner, task, greedy, features, self.drafting, acceptance)

    def read(self, task: Task) -> tuple[Window, Tokens]:
        """The window for a request, and its prompt. A short window is remembered from now on.

        A long one is remembered only once it is prefilled, and only used while it still is, so
        that no keystroke pays for reading it.
        """
        request, history = task.request, self._history(task.request.cache_salt)
        recent = history.windows if self.follows_on else []
        window, prompt = self._fitted(self.windows.at(request, task.gap.around, recent))
        if request.hints and request.hints.context is not None:
            return window, prompt
        if window.context is not None:
            unread = len(prompt) - len(self.runner.cache.match(prompt, request.cache_salt))
            if unread > self.windows.prefix_tokens:
                short = (one for one in recent if one.context is None)
                window, prompt = self._fitted(self.windows.at(request, task.gap.around, short))
        history.add(window)
        return window, prompt

    def _fitted(self, window: Window) -> tuple[Window, Tokens]:
        while True:
            prompt = self.format.prompt(window, self.windows.suffix_tokens)
            # A window is measured in characters, and some scripts take several tokens for each.
            if len(prompt) <= self.windows.max_prompt_tokens or window == window.shorter():
                return window, prompt
            window = window.shorter()


def continuations(prompt: HealedPrompt, lines: list[Sequence]) -> tuple[tuple[str, float], ...]:
    """The lines, and the options that they passed over. None of them starts another."""
    ways = {point.option.path: point.probability for one in lines for point in one.branch_points}
    ways = {
        path: probability
        for path, probability in ways.items()
        if probability >= LEAST_CONTINUATION and all(one.path[: len(path)] != path for one in lines)
    }
    ways |= {one.path: one.probability for one in lines}
    texts = ("".join(prompt.written(path).partition("\n")[:2]) for path in ways)
    return tuple(zip(texts, ways.values(), strict=True))


def copied_candidates(writer: Writer) -> list[Candidate]:
    """The strongest match or name as a last runner-up. No model has vouched for it."""
    proposals = writer.features.proposals(writer.greedy.prompt.first_sequence()).values()
    texts = [proposal.text for proposal in proposals if proposal.text.strip()]
    return [Candidate((text.encode(),), (0.0,), True, "match") for text in texts[:1]]
