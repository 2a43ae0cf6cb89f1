"""How decoders get passes: a decoder is a generator that yields steps and is sent their results.

So whoever drives it decides when a step runs, and which other requests' steps share its pass.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")


@dataclass
class Meter:
    """The work done for one request so far. `Cost` explains the fields."""

    context_rows: int = 0
    passes: int = 0
    rows: int = 0
    tokens: int = 0
    cycles: int = 0
    drafted: int = 0
    accepted: int = 0
    model_ms: float = 0.0


@dataclass(frozen=True, eq=False)
class Step:
    """One request's share of a pass. Each kind of runner has its own subclass."""

    runner: "Runner"
    meter: Meter


Steps = Generator[Step, Any, Result]


class Runner(Protocol):
    """A model and its cache. Call it from one thread at a time."""

    @property
    def chunk_rows(self) -> int:
        """How much of a prompt to prefill in one pass when nothing else is waiting."""
        ...

    @property
    def cache_bytes(self) -> int: ...

    def prefill_rows(self, step: Any) -> int:
        """How much of the step's prompt is not in the cache."""
        ...

    def run(self, steps: Sequence[Any], max_prefill_rows: int) -> list[Any | None]:
        """One pass: each step's result, or None if it must be given again.

        Steps are served in order, and the first always makes progress.
        """
        ...


def run_alone(steps: Steps[Result]) -> Result:
    """For checks and tools. Users' requests go through `Driver`, which cancels and recovers."""
    result = None
    while True:
        try:
            step = steps.send(result)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        result = None
        while result is None:
            [result] = step.runner.run([step], step.runner.chunk_rows)
