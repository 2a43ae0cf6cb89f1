"""What a training run reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """How well drafts match the model's own continuations of held-out files."""

    loss: float
    accepted: list[float]
    """How often a block's first draft is accepted, how often its second is too, and so on."""


@dataclass(frozen=True)
class Report:
    """The state of a run. Counts include earlier attempts at the same run."""

    holes: int
    fraction_done: float
    before: Score
    latest: Score
