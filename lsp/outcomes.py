"""What became of each suggestion. Every such event arrives at `Outcomes.record`."""

from collections import Counter
from enum import StrEnum

from midspan.lsp.logs import log

MAX_TRACKED = 1024


class Outcome(StrEnum):
    OFFERED = "offered"
    SHOWN = "shown"
    PARTLY_ACCEPTED = "partlyAccepted"
    ACCEPTED = "accepted"


class Outcomes:
    def __init__(self) -> None:
        self._totals = Counter[Outcome]()
        self._seen: dict[str, set[Outcome]] = {}

    def record(self, outcome: Outcome, suggestion_id: object, accepted_length: int = 0) -> None:
        """Count each outcome once for a suggestion. An id that was never offered is dropped."""
        if not isinstance(suggestion_id, str):
            return
        if outcome is Outcome.OFFERED:
            self._seen.setdefault(suggestion_id, set())
            if len(self._seen) > MAX_TRACKED:
                del self._seen[next(iter(self._seen))]
        seen = self._seen.get(suggestion_id)
        if seen is None:
            return
        length = f" up to {accepted_length}" if accepted_length else ""
        log.debug("Suggestion %s: %s%s", suggestion_id, outcome, length)
        self._totals[outcome] += outcome not in seen
        seen.add(outcome)

    def totals(self) -> dict[str, int]:
        return {outcome.value: self._totals[outcome] for outcome in Outcome}
