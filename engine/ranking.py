"""Ranking a denoiser's answers with a causal model, which reads each one into the suffix."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Event

from midspan.core.completion import Completion, Request
from midspan.core.errors import MidspanError
from midspan.engine.answers import Chooser
from midspan.engine.causal import CHARS_PER_TOKEN, stepped_tail
from midspan.engine.fallback import Engine
from midspan.engine.questions import Question
from midspan.engine.rows import causal_rows
from midspan.engine.window import MAX_HEAD_TOKENS, NO_WINDOW, Surroundings

SCORED_SUFFIX_CHARS = 80
"""About 20 tokens. Without them the shortest answer wins, and the suffix has no say."""


class Ranker:
    """The causal model is loaded when first needed. Its own answer joins the candidates."""

    def __init__(self, load_causal: Callable[[], Engine], choose: Chooser) -> None:
        self._load_causal, self._choose = load_causal, choose
        self._causal: Engine | None = None
        self._problem = ""

    def __call__(self, drafted: Completion, request: Request, cancel: Event | None) -> Completion:
        if self._causal is None and not self._problem:
            try:
                self._causal = self._load_causal()
            except MidspanError as error:
                self._problem = f"answers are not ranked: {error}"
        if self._causal is None:
            return replace(drafted, notice=self._problem)

        own = self._causal.complete(request, cancel)
        texts = list(dict.fromkeys(filter(None, (drafted.text, *drafted.alternatives, own.text))))
        around = Surroundings.of(request.prefix, request.suffix, request.snippets)
        scores, rows = [], 0
        for ids, first in sequences(self._causal, around, texts):
            if cancel is not None and cancel.is_set():
                return Completion("", "the request was cancelled")
            score, computed = log_probability(self._causal, ids, first)
            scores.append(score)
            rows += computed
        if not texts:
            return drafted

        errors = [self._choose.errors_with(text, request, around) for text in texts]
        ranked = sorted(zip(errors, (-score for score in scores), texts, strict=True))
        best, *others = (text for *_, text in ranked)
        cost = drafted.cost
        passes, rows = cost.passes + own.cost.passes + len(texts), cost.rows + own.cost.rows + rows
        # The winner's share of the candidates' total probability.
        confidence = 1 / sum(math.exp(min(ranked[0][1] + score, 50.0)) for score in scores)
        return Completion(
            best, "", confidence, tuple(others), replace(cost, passes=passes, rows=rows)
        )


def sequences(
    causal: Engine, around: Surroundings, texts: Sequence[str]
) -> list[tuple[list[int], int]]:
    """The file with each text in it, and the first token in which they may differ."""
    layout = causal.pipeline.layout
    above = stepped_tail(around.above, int(layout.prefix_tokens * CHARS_PER_TOKEN)) or "\n"
    after = (around.tail + around.below)[:SCORED_SUFFIX_CHARS].rstrip() or "\n"
    start = [*layout.markers.start, *layout.snippet_ids(around)]
    versions = [layout.vocabulary.encode(above + around.head + text + after) for text in texts]
    columns = enumerate(zip(*versions, strict=False))
    shortest = min(map(len, versions), default=0)
    first = max(1, next((i for i, column in columns if len(set(column)) > 1), shortest - 1))
    dropped = max(0, first - layout.prefix_tokens - MAX_HEAD_TOKENS)
    return [([*start, *ids[dropped:]], len(start) + first - dropped) for ids in versions]


def log_probability(causal: Engine, ids: Sequence[int], first: int) -> tuple[float, int]:
    """Of `ids[first:]` after the rest, and the rows computed. The shared start stays cached."""
    pipeline = causal.pipeline
    ranks = [pipeline.layout.vocabulary.ranks[token] for token in ids[first:]]
    questions = [
        Question(i).among(range(rank, rank + 1)) for i, rank in enumerate(ranks, first - 1)
    ]
    pipeline.before_pass()
    choices, rows = pipeline.contexts.get(NO_WINDOW)[0].ask(causal_rows(ids[:-1]), questions)
    return sum(math.log(max(choice.probability, 1e-30)) for choice in choices), rows
