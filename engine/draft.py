"""What decoders are given, and what they yield after each pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from midspan.engine.rows import Row
from midspan.engine.vocabulary import Vocabulary
from midspan.engine.window import Surroundings

Predict = Callable[[Sequence[Row], Sequence[int]], Tensor]
"""One pass: (rows, the indexes of the wanted ones) -> probabilities [wanted, vocab]"""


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
    def mean_log_probability(self) -> float:
        return sum(math.log(max(p, 1e-12)) for p in self.probabilities) / len(self.probabilities)

    def text(self, vocabulary: Vocabulary, tokens: int | None = None) -> str:
        """The new text in the first `tokens`, up to a mask or any other control token."""
        return vocabulary.spell(self.ids[:tokens])[self.typed_bytes :].decode(errors="ignore")


Decoder = Callable[[Predict, Surroundings], Iterator[list[Draft]]]
"""Yields the candidates after each pass, best first. The caller may stop at any yield."""
