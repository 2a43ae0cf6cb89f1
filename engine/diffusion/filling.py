"""The tokens that a sampler has put in the hole."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.sequence import pieces_of
from midspan.engine.models.vocabulary import Vocabulary


@dataclass(frozen=True)
class Filling:
    """Some of its tokens may still be masks."""

    ids: tuple[int, ...]
    probabilities: tuple[float, ...]
    """Of each token when it was committed."""
    typed_bytes: int = 0
    """How much of the first token was typed already."""
    is_finished: bool = False

    @property
    def mean_log_probability(self) -> float:
        return sum(math.log(max(p, 1e-12)) for p in self.probabilities) / len(self.probabilities)

    def extended(self, ids: Sequence[int], probabilities: Sequence[float]) -> "Filling":
        all_probabilities = (*self.probabilities, *probabilities)
        return replace(self, ids=(*self.ids, *ids), probabilities=all_probabilities)

    def finished_by(self, vocabulary: Vocabulary, is_whole: Callable[[str], bool]) -> "Filling":
        """Finished at the first token that makes its text whole. Itself, if none does."""
        if not is_whole(self.text(vocabulary)):
            return self
        counts = range(len(self.ids))
        count = bisect_left(counts, True, key=lambda count: is_whole(self.text(vocabulary, count)))
        return Filling(self.ids[:count], self.probabilities[:count], self.typed_bytes, True)

    def text(self, vocabulary: Vocabulary, tokens: int | None = None) -> str:
        """The new text in the first `tokens`, up to a mask or any other control token."""
        return vocabulary.spell(self.ids[:tokens])[self.typed_bytes :].decode(errors="ignore")

    def candidate(self, vocabulary: Vocabulary) -> Candidate:
        pieces = pieces_of(vocabulary, self.ids, self.typed_bytes)
        return Candidate(pieces, self.probabilities, self.is_finished)
