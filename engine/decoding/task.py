"""What a decoder is given for one request, and what it returns."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from midspan.core.completion import Request
from midspan.engine.decoding.chooser import Candidate, Chooser
from midspan.engine.runner.steps import Meter, Steps
from midspan.engine.text.gap import Gap


class Deadline:
    """A request has `total_s` in all, and `decoding_s` from the end of its first pass.

    The first pass includes the prefill, whose length says nothing about a decoder that is stuck.
    """

    def __init__(self, total_s: float = math.inf, decoding_s: float = math.inf) -> None:
        self._ends_s, self._decoding_s = time.perf_counter() + total_s, decoding_s
        self.decoding_since_s: float | None = None

    def has_passed(self, passes: int) -> bool:
        now_s = time.perf_counter()
        if self.decoding_since_s is None and passes:
            self.decoding_since_s = now_s
            self._ends_s = min(self._ends_s, now_s + self._decoding_s)
        return now_s > self._ends_s


@dataclass(frozen=True)
class Task:
    request: Request
    gap: Gap
    chooser: Chooser
    """A decoder asks it after each pass whether more text could still be shown."""
    deadline: Deadline = field(default_factory=Deadline)
    meter: Meter = field(default_factory=Meter)

    @property
    def is_late(self) -> bool:
        """A decoder then returns the part that is done."""
        return self.deadline.has_passed(self.meter.passes)


class PassView(NamedTuple):
    """What one pass added to the likeliest line, for `midspan demo` to draw."""

    before: str
    accepted: str = ""
    """The drafts that the model agreed with."""
    chosen: str = ""
    refused: str = ""
    masks: int = 0


class Decoded(NamedTuple):
    candidates: Sequence[Candidate]
    """At least one, the best first."""
    prompt: str = ""
    """What the model read, if the request wants that. The same goes for `passes`."""
    passes: Iterable[PassView] = ()
    continuations: tuple[tuple[str, float], ...] = ()


class Decoder(Protocol):
    def prefill(self, task: Task) -> Steps[None]:
        """Gets the cache ready for requests at this cursor."""
        ...

    def decode(self, task: Task) -> Steps[Decoded]: ...
