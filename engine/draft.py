"""What decoders are given, and what they yield after each pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from midspan.engine.questions import Choice, Question
from midspan.engine.rows import Row
from midspan.engine.vocabulary import Vocabulary
from midspan.engine.window import Surroundings

MAX_ANSWER_TOKENS = 48
REJOINED_CHARS = 12

Ask = Callable[[Sequence[Row], Sequence[Question]], list[Choice]]
"""One pass through the model."""


@dataclass(frozen=True)
class Draft:
    """A candidate answer, perhaps still partly masked."""

    ids: tuple[int, ...]
    probabilities: tuple[float, ...]
    """Of each token when it was committed."""
    typed_bytes: int = 0
    """How much of the start was typed already, and generated again."""
    is_finished: bool = False

    @property
    def probability(self) -> float:
        return math.prod(self.probabilities)

    @property
    def mean_log_probability(self) -> float:
        return sum(math.log(max(p, 1e-12)) for p in self.probabilities) / len(self.probabilities)

    def finished_at(self, tokens: int) -> "Draft":
        return Draft(self.ids[:tokens], self.probabilities[:tokens], self.typed_bytes, True)

    def text(self, vocabulary: Vocabulary, tokens: int | None = None) -> str:
        """The new text in the first `tokens`, up to a mask or any other control token."""
        return vocabulary.spell(self.ids[:tokens])[self.typed_bytes :].decode(errors="ignore")


Decoder = Callable[[Ask, Surroundings], Iterator[list[Draft]]]
"""Yields the candidates after each pass, best first. The caller may stop at any yield."""


def has_rejoined(written: str, tail: str) -> bool:
    """Whether a rewrite of the line has reached its long tail, whose rest it would only copy."""
    return len(tail.strip()) > REJOINED_CHARS and tail[:REJOINED_CHARS] in written
