"""What decoders return, and show after each pass."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.text.confidence import MIN_LINE_TOKEN_PROBABILITY
from midspan.engine.text.gap import Gap


@dataclass(frozen=True)
class Candidate:
    """A candidate answer, perhaps still partly masked."""

    ids: tuple[int, ...]
    probabilities: tuple[float, ...]
    """Of each token when it was committed."""
    typed_bytes: int = 0
    """How much of the start was typed already, and generated again."""
    is_finished: bool = False
    source: str = ""
    """As in `Completion.source`. Empty for the decoder's own first choice."""
    gap: Gap | None = None
    """What it was written for, if that is wider than the request's own."""

    @property
    def probability(self) -> float:
        return math.prod(self.probabilities)

    @property
    def mean_log_probability(self) -> float:
        return sum(math.log(max(p, 1e-12)) for p in self.probabilities) / len(self.probabilities)

    def finished_at(self, tokens: int) -> "Candidate":
        ids, probabilities = self.ids[:tokens], self.probabilities[:tokens]
        return replace(self, ids=ids, probabilities=probabilities, is_finished=True)

    def finished_by(self, vocabulary: Vocabulary, is_whole: Callable[[str], bool]) -> "Candidate":
        """Finished at the first token that makes its text whole. Itself, if none does."""
        if not is_whole(self.text(vocabulary)):
            return self
        counts = range(len(self.ids))
        return self.finished_at(
            bisect_left(counts, True, key=lambda count: is_whole(self.text(vocabulary, count)))
        )

    def sure_tokens(self, vocabulary: Vocabulary) -> int:
        """The tokens before the first whole line, after the first, in which confidence falls."""
        pieces = self.pieces(vocabulary)
        breaks = [
            index + 1
            for index, piece in enumerate(pieces)
            if b"\n" in piece and b"".join(pieces[: index + 1]).strip()
        ]
        for start, stop in pairwise(breaks):
            is_code = b"".join(pieces[start:stop]).strip()
            least = MIN_LINE_TOKEN_PROBABILITY ** (stop - start)
            if is_code and math.prod(self.probabilities[start:stop]) < least:
                return start
        return len(self.ids)

    def pieces(self, vocabulary: Vocabulary) -> list[bytes]:
        """The bytes of `text`, token by token."""
        pieces = list(takewhile(bool, (vocabulary.pieces[token] for token in self.ids)))
        return [pieces[0][self.typed_bytes :], *pieces[1:]] if pieces else []

    def text(self, vocabulary: Vocabulary, tokens: int | None = None) -> str:
        """The new text in the first `tokens`, up to a mask or any other control token."""
        return vocabulary.spell(self.ids[:tokens])[self.typed_bytes :].decode(errors="ignore")
