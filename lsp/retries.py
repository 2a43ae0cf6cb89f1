"""When to connect again to an engine that has gone away."""

import math
import time

# They grow until an answer comes, so an engine that dies at every request is not started in a loop.
DELAYS_S = (0, 1, 1, 2, 4, 8, 15)


class Retries:
    def __init__(self) -> None:
        self._failures = 0
        self._due_at = math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def schedule(self) -> None:
        self._due_at = time.monotonic() + DELAYS_S[min(self._failures, len(DELAYS_S) - 1)]
        self._failures += 1

    def call_off(self) -> None:
        self._due_at = math.inf

    def reset(self) -> None:
        self._failures, self._due_at = 0, math.inf
