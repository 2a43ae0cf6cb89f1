"""The decoder of causal models: write a line, branch where it was unsure, rank, and write on."""

from collections import OrderedDict
from dataclasses import dataclass, field, replace
from uuid import uuid4

from midspan.core.completion import CURSOR, Hints, Request, Trigger
from midspan.engine.decoding.branching import Branching, Ranker, Search
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.continuation import best_longer, has_added_closers, longer_answers
from midspan.engine.decoding.drafts import Acceptance
from midspan.engine.decoding.prompts import Format, Window, Windows
from midspan.engine.decoding.scorer import Features, Scorer
from midspan.engine.decoding.sequence import HealedPrompt, Sequence
from midspan.engine.decoding.task import Decoded, Task
from midspan.engine.decoding.writer import Drafting, Greedy, Writer
from midspan.engine.runner.causal_runner import CausalRunner, Tokens
from midspan.engine.runner.steps import Steps
from midspan.engine.text.continuation import ContinuationGap, may_continue
from midspan.engine.text.lexing import opens_block
from midspan.engine.text.matches import Matches
from midspan.engine.text.trimming import RestOfLine

REMEMBERED_CLIENTS, REMEMBERED_WINDOWS = 256, 64
IDLE_PARTS = 6
"""An idle prefill uses chunks this many times smaller, so that a keystroke waits less."""
BRANCH = "branch"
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


@dataclass(frozen=True)
class BlockDecoder:
    runner: CausalRunner
    windows: Windows
    format: Format
    search: Search
    scorer: Scorer | None = None
    samples: bool = False
    keeps_cache: bool = True
    follows_on: bool = True
    """Whether a window may go on from an earlier one. Answers then depend on their order."""
    drafting: Drafting = field(default_factory=Drafting)
    _histories: OrderedDict[str, History] = field(init=False, default_factory=OrderedDict)
    """By cache salt."""

    def prefill(self, task: Task) -> Steps[None]:
        runner, salt = self.runner, task.request.cache_salt
        window, prompt = self.read(task)
        if window.context is not None:
            step = max(1, runner.chunk_rows // IDLE_PARTS)
            for length in range(len(runner.cache.match(prompt, salt)) + step, len(prompt), step):
                yield from runner.predict(task.meter, prompt[:length], (), salt)
        yield from runner.predict(task.meter, prompt, (), salt)
        self._history(task.request).add(window)

    def decode(self, task: Task) -> Steps[Decoded]:
        if not self.keeps_cache:  # Clearing the cache would undo other requests' prefills.
            task = replace(task, request=replace(task.request, cache_salt=uuid4().hex))
        request, history = task.request, self._history(task.request)
        window, prompt = self.read(task)
        greedy = self.greedy(task, window, prompt)
        acceptance = self.drafting.acceptance or history.acceptance
        writer = Writer(self.runner, greedy, task, self.drafting, acceptance)

        effort = (
            self.search.invoked if request.trigger is Trigger.INVOKED else self.search.automatic
        )
        ranker = Ranker(self.runner, task, greedy.prompt)
        first, (best, *others) = yield from Branching(writer, ranker, effort).first_lines()

        sources = ["" if one.path == first.path else BRANCH for one in (best, *others)]
        if best.has_line:
            best = yield from writer.write(best)
        candidates = list(map(greedy.prompt.candidate, [best, *others], sources))
        if effort.continues and may_continue(task.gap):
            candidates[:0] = yield from self._continued(writer, ranker, first, [best, *others])
        if not self.scorer and request.trigger is Trigger.INVOKED:
            candidates += copied_candidates(greedy)
        task.meter.tokens = len(candidates[0].probabilities)
        ways = continuations(greedy.prompt, [first, *others, best])
        if not request.wants_prompt:
            return Decoded(candidates, continuations=ways)
        shown = self.windows.vocabulary.shown(prompt) + CURSOR
        return Decoded(candidates, shown, writer.views_along(first), ways)

    def read(self, task: Task) -> tuple[Window, Tokens]:
        """The window for a request, and its prompt. A short window is remembered from now on.

        A long one is remembered only once it is prefilled, and only used while it still is, so
        that no keystroke pays for reading it.
        """
        request, history = task.request, self._history(task.request)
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

    def greedy(self, task: Task, window: Window, prompt: Tokens) -> Greedy:
        gap = task.gap
        healed = HealedPrompt(self.windows.vocabulary, prompt, task.request.cache_salt)
        prompt_lines = (window.far + window.near).count("\n")
        matches = Matches(gap.around, task.request.hints or Hints(), prompt_lines)
        return Greedy(healed, gap, Features(healed, gap, matches), self.scorer, self.samples)

    def _continued(
        self, writer: Writer, ranker: Ranker, first: Sequence, lines: list[Sequence]
    ) -> Steps[list[Candidate]]:
        """An answer with more lines, and then its first line alone, if it is better so."""
        gap = writer.task.gap
        if not isinstance(gap.scope, RestOfLine):
            lines = lines[:1]  # In a block, only the winner was written on.
        fitted = ((gap.fit(line.written).text, line) for line in lines if line.has_line)
        if not (by_text := {text: line for text, line in fitted if text}):
            return []
        [text, *_] = gap.soundest(list(by_text))
        start, start_text, prior = by_text[text], text, 1.0
        greedy_text = gap.fit(first.written).text
        if (
            greedy_text in by_text
            and greedy_text != text
            and opens_block(greedy_text, gap.language)
        ):
            # The suffix cannot follow a header, so that is judged again once it has a body.
            prior = start.probability / start.ranking_factor / (first.probability or 1.0)
            start, start_text = first, greedy_text
        wider = ContinuationGap(gap, start_text)
        answers = yield from longer_answers(writer.for_gap(wider), start, len(start_text))
        if not answers:
            return []
        # A model that has read the suffix ends its answer where that may follow.
        longer: Sequence | None = [*answers.values()][-1]
        if gap.outline.lines_below and not self.format.reads_suffix:
            if writer.task.is_late:
                return []
            if text == start_text and has_added_closers(text, start):
                prior = 0.0  # An empty block cannot compete with one that is filled.
            longer = yield from best_longer(ranker, answers, start, text, prior)
        if longer is None:
            return []
        prompt, source = writer.greedy.prompt, "" if longer.starts_with(first) else BRANCH
        whole = replace(prompt.candidate(longer, source), is_finished=True, gap=wider)
        return [whole, prompt.candidate(start, source)]

    def _history(self, request: Request) -> History:
        histories, salt = self._histories, request.cache_salt
        histories.setdefault(salt, History())
        histories.move_to_end(salt)
        if len(histories) > REMEMBERED_CLIENTS:
            histories.popitem(last=False)
        return histories[salt]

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


def copied_candidates(greedy: Greedy) -> list[Candidate]:
    """The strongest match or name as a last runner-up. No model has vouched for it."""
    proposals = greedy.features.proposals(greedy.prompt.first_sequence()).values()
    texts = [proposal.text for proposal in proposals if proposal.text.strip()]
    return [Candidate((text.encode(),), (0.0,), True, "match") for text in texts[:1]]
