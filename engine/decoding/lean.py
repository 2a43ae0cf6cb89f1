"""Raising the odds of what the file itself suggests, and the model has not read."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from midspan.engine.runner.causal_runner import Tokens


class Option(NamedTuple):
    probability: float
    path: Tokens


class Lean(NamedTuple):
    doubling_chars: float = 5.0
    """The match that doubles the odds of what a lookup expects."""
    exponent: float = 1.5
    foresees: bool = True
    """Whether tokens are weighed by clues from the suffix."""

    def lookup_factor(self, matched_chars: int) -> float:
        return 1 + math.pow(matched_chars / self.doubling_chars, self.exponent)


def raised(options: Sequence[Option], paths: Collection[Tokens], factor: float) -> list[Option]:
    total = 1 + (factor - 1) * sum(one.probability for one in options if one.path in paths)
    return [
        Option(one.probability * (factor if one.path in paths else 1) / total, one.path)
        for one in options
    ]
