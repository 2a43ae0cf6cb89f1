"""How hard to look for a better line than the first, and how to judge the lines that are found."""

from typing import NamedTuple

from midspan.engine.decoding.lean import Lean
from midspan.engine.decoding.reranking import Weights


class Effort(NamedTuple):
    rivals: int = 0
    """Lines that are written beside the first, from its earliest near ties."""
    rival_odds: float = 1.0
    """Against the chosen token, for a near tie."""
    rounds: tuple[int, ...] = ()
    """Afterwards: how many of the likeliest forks of all lines are written in each."""
    least_odds: float = 1.0
    """Against the best line so far. The suffix seldom lifts a branch that is less likely."""
    suffix_stages: tuple[int, ...] = ()
    """How many of the suffix's tokens have been scored by the end of each stage."""
    stage_odds: float = 0.0
    """Against the best line, to go on to the next stage."""
    bridges: bool = False
    """Whether an answer on a blank line may go on, to lead to the code below."""


class Search(NamedTuple):
    automatic: Effort = Effort()
    invoked: Effort = Effort()
    weights: Weights = Weights()
    lean: Lean | None = None


WITHOUT_SUFFIX = Search(
    Effort(4, 0.15, (), 0.02, (3, 8, 16), 0.35),
    Effort(4, 0.1, (6, 4), 0.002, (3, 8, 16, 32), 0.1, bridges=True),
    Weights(suffix=0.6),
    Lean(),
)
WITH_SUFFIX = Search(
    Effort(),
    Effort(3, 0.2, (4,), 0.02, (16,), bridges=True),
    Weights(0.5, 0.7),
    Lean(foresees=False),
)
