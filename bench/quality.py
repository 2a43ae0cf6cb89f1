"""The scoring rig: a task is asked, its answer is judged, and the outcomes are summed up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from midspan.bench.estimates import Figures, mean_score, proportion
from midspan.bench.execution import passes_test
from midspan.bench.tasks import Task
from midspan.bench.timing import tokens_per_pass
from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.engine.decoding.chooser import visible_chars

DEADLINE_S = 120.0
"""Far above any real answer's time, so that quality does not depend on the machine's load."""


class Shown(NamedTuple):
    """An answer, or its start up to a cut point."""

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


def request_for(task: Task, trigger: Trigger = Trigger.INVOKED, eagerness: float = 1.0) -> Request:
    texts = task.prompt, task.suffix, task.language
    return Request(*texts, trigger, deadline_s=DEADLINE_S, eagerness=eagerness, path=task.path)


def judge(task: Task, completion: Completion) -> Outcome:
    text, expected = completion.text, task.canonical_solution
    answer = text.partition("\n")[0] if task.first_line_only else text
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


def summarise(outcomes: Sequence[Outcome]) -> Figures:
    tested = [outcome.passed for outcome in outcomes if outcome.passed is not None]
    costs = [outcome.cost for outcome in outcomes]
    return {
        "tasks": len(outcomes),
        "pass_at_1": proportion(tested) if tested else None,
        "exact_match": proportion([outcome.exact for outcome in outcomes]),
        "edit_similarity": mean_score([outcome.similarity for outcome in outcomes]),
        "answered": proportion([bool(outcome.answer.strip()) for outcome in outcomes]),
        "passes_per_answer": fmean(cost.passes for cost in costs),
        "rows_per_answer": fmean(cost.rows for cost in costs),
        "context_rows_per_answer": fmean(cost.context_rows for cost in costs),
        "tokens_per_pass": tokens_per_pass(costs),
        "median_ms": median(cost.elapsed_ms for cost in costs),
    }


def by_language(results: Sequence[tuple[str, Any]], sum_up: Callable[[Any], Figures]) -> Figures:
    """Each result comes with its language. The last entry, `all`, sums up all of them."""
    return {
        name: sum_up([one for language, one in results if name in (language, "all")])
        for name in [*sorted({language for language, _ in results}), "all"]
    }


def speculation(outcomes: Sequence[Outcome]) -> Figures | None:
    """None if no draft was verified."""
    costs = [outcome.cost for outcome in outcomes]
    cycles, accepted = sum(cost.cycles for cost in costs), sum(cost.accepted for cost in costs)
    drafted, tokens = sum(cost.drafted for cost in costs), sum(cost.tokens for cost in costs)
    if not cycles:
        return None
    written = max(tokens, accepted + cycles)  # Lines that lost the ranking were drafted too.
    return {
        "accepted_per_cycle": accepted / cycles,
        "acceptance": accepted / max(drafted, 1),
        "drafted_share": accepted / written,
    }


def _whole_lines(task: Task, filling: str) -> list[str]:
    """The hole's lines, without blank ones or trailing spaces. Only Python keeps indentation."""
    text = task.prompt.rpartition("\n")[2] + filling + task.suffix.partition("\n")[0]
    trim = str.rstrip if task.language == "python" else str.strip
    return [trim(line) for line in text.split("\n") if line.strip()]
