"""Judging a completer's answers, and summing them up."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from midspan.bench.estimates import Estimate, mean_score, proportion
from midspan.bench.execution import passes_test
from midspan.bench.tasks import Task
from midspan.core.completion import Completer, Completion, Cost, Request, Trigger
from midspan.engine.text.confidence import visible_chars

DEADLINE_S = 120.0
"""Far above any real answer's time, so that quality does not depend on the machine's load."""


class Shown(NamedTuple):
    """An answer, or a start of one."""

    visible_chars: int
    confidence: float
    is_right: bool
    """Whether the file goes on with exactly this."""


@dataclass(frozen=True)
class Outcome:
    task_id: str
    language: str
    expected: str
    answer: str
    reason: str
    confidence: float
    passed: bool | None
    """None where the task has no test."""
    exact: bool
    similarity: float
    cost: Cost
    whole: Shown | None
    """None if there was no answer."""
    stops: tuple[Shown, ...]


@dataclass(frozen=True)
class Summary:
    tasks: int
    pass_at_1: Estimate | None
    exact_match: Estimate
    edit_similarity: Estimate
    answered: Estimate
    passes_per_answer: float
    rows_per_answer: float
    context_rows_per_answer: float
    tokens_per_pass: float
    median_ms: float


@dataclass(frozen=True)
class Speculation:
    accepted_per_cycle: float
    acceptance: float
    """The share of drafted tokens that were accepted."""
    drafted_share: float
    """The share of all written tokens that came from a draft."""


def request_for(task: Task, trigger: Trigger = Trigger.INVOKED, eagerness: float = 1.0) -> Request:
    return Request(
        task.prompt,
        task.suffix,
        task.language,
        trigger,
        deadline_s=DEADLINE_S,
        eagerness=eagerness,
        path=task.path,
    )


def ask(
    completer: Completer, task: Task, trigger: Trigger = Trigger.INVOKED, eagerness: float = 1.0
) -> Completion:
    return completer.complete(request_for(task, trigger, eagerness))


def judge(task: Task, completion: Completion, first_line_only: bool) -> Outcome:
    text, expected = completion.text, task.canonical_solution
    answer = text.partition("\n")[0] if first_line_only else text
    program = task.prompt + answer + task.suffix

    def shown(part: str, confidence: float) -> Shown:
        return Shown(visible_chars(part), confidence, (expected + task.suffix).startswith(part))

    return Outcome(
        task_id=task.task_id,
        language=task.language,
        expected=expected,
        answer=answer,
        reason=completion.reason,
        confidence=completion.confidence,
        passed=passes_test(program, task.test, task.entry_point) if task.test else None,
        exact=_whole_lines(task, answer) == _whole_lines(task, expected),
        similarity=Levenshtein.normalized_similarity(answer.strip(), expected.strip()),
        cost=completion.cost,
        whole=shown(text, completion.confidence) if text else None,
        stops=tuple(shown(text[:chars], confidence) for chars, confidence in completion.stops),
    )


def summarise(outcomes: Sequence[Outcome]) -> Summary:
    tested = [outcome.passed for outcome in outcomes if outcome.passed is not None]
    costs = [outcome.cost for outcome in outcomes]
    return Summary(
        tasks=len(outcomes),
        pass_at_1=proportion(tested) if tested else None,
        exact_match=proportion([outcome.exact for outcome in outcomes]),
        edit_similarity=mean_score([outcome.similarity for outcome in outcomes]),
        answered=proportion([bool(outcome.answer.strip()) for outcome in outcomes]),
        passes_per_answer=fmean(cost.passes for cost in costs),
        rows_per_answer=fmean(cost.rows for cost in costs),
        context_rows_per_answer=fmean(cost.context_rows for cost in costs),
        tokens_per_pass=tokens_per_pass(costs),
        median_ms=median(cost.elapsed_ms for cost in costs),
    )


def summarise_by_language(outcomes: Sequence[Outcome]) -> dict[str, Summary]:
    return {
        language: summarise([outcome for outcome in outcomes if outcome.language == language])
        for language in sorted({outcome.language for outcome in outcomes})
    }


def speculation(outcomes: Sequence[Outcome]) -> Speculation | None:
    """None if no draft was verified."""
    costs = [outcome.cost for outcome in outcomes]
    cycles, accepted = sum(cost.cycles for cost in costs), sum(cost.accepted for cost in costs)
    drafted, tokens = sum(cost.drafted for cost in costs), sum(cost.tokens for cost in costs)
    if not cycles:
        return None
    written = max(tokens, accepted + cycles)  # Lines that lost the ranking were drafted too.
    return Speculation(accepted / cycles, accepted / max(drafted, 1), accepted / written)


def tokens_per_pass(costs: Sequence[Cost]) -> float:
    return sum(cost.tokens for cost in costs) / max(sum(cost.passes for cost in costs), 1)


def _whole_lines(task: Task, filling: str) -> list[str]:
    """The hole's lines, less blank ones and the spaces at their ends that mean nothing."""
    text = task.prompt.rpartition("\n")[2] + filling + task.suffix.partition("\n")[0]
    trim = str.rstrip if task.language == "python" else str.strip
    return [trim(line) for line in text.split("\n") if line.strip()]
