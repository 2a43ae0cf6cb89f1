"""Tokens that the cursor may have cut.

`import collec` ends in ` col`, `lec`, which the model has hardly ever seen continued. So the last
tokens are generated again, from among those that begin with what was typed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from midspan.engine.vocabulary import Vocabulary

MAX_CUT_TOKENS = 4


class Cut(NamedTuple):
    start: int
    """How many of the line's tokens are kept."""
    typed_bytes: int
    allowed: list[int] | None
    """The tokens that may come next; None allows all."""


def possible_cuts(vocabulary: Vocabulary, line: Sequence[int]) -> list[Cut]:
    """Each place from which one token could cover the rest of `line`, left to right.

    `line` begins with its line break. Its last token covers itself, so there is always a cut.
    """
    cuts = []
    for start in range(max(1, len(line) - MAX_CUT_TOKENS), len(line)):
        typed = vocabulary.spell(line[start:])
        if allowed := vocabulary.starting_with(typed):
            cuts.append(Cut(start, len(typed), allowed))
    return cuts or [Cut(len(line), 0, None)]
