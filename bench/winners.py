"""Where the winning answers came from, and what speculative decoding gained."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from midspan.bench.estimates import Estimate, proportion
from midspan.bench.quality import Outcome


@dataclass(frozen=True)
class Winners:
    by_source: dict[str, int]
    """The commonest first. An answer that several sources proposed has their names joined."""
    pass_at_1_without_causal: Estimate | None
    exact_match_without_causal: Estimate


@dataclass(frozen=True)
class Speculation:
    accepted_per_cycle: float
    acceptance: float
    """The share of drafted tokens that were accepted."""
    drafted_share: float
    """The share of all written tokens that came from a draft."""


def winners(outcomes: Sequence[Outcome]) -> Winners | None:
    """None if the completer names no sources."""
    counts = Counter(outcome.source for outcome in outcomes if outcome.source)
    passes = [outcome.passed_without_causal for outcome in outcomes]
    tested = [passed for passed in passes if passed is not None]
    exact = proportion([outcome.exact_without_causal for outcome in outcomes])
    by_source = dict(counts.most_common())
    return Winners(by_source, proportion(tested) if tested else None, exact) if counts else None


def speculation(outcomes: Sequence[Outcome]) -> Speculation | None:
    """None if nothing was checked."""
    costs = [outcome.cost for outcome in outcomes]
    cycles, accepted = sum(cost.cycles for cost in costs), sum(cost.accepted for cost in costs)
    drafted, tokens = sum(cost.drafted for cost in costs), sum(cost.tokens for cost in costs)
    if not cycles:
        return None
    written = max(tokens, accepted + cycles)  # Lines that lost the ranking were drafted too.
    return Speculation(accepted / cycles, accepted / max(drafted, 1), accepted / written)
