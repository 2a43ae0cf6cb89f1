"""The scoring rig: a task is asked, its answer is judged, and the outcomes are summed up."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from midspan.bench.execution import passes_test
from midspan.bench.tasks import Task
from midspan.bench.timing import tokens_per_pass
from midspan.core.completion import Completion, Cost
from midspan.core.estimates import Figures, mean_score, proportion, shares
from midspan.engine.decoding.chooser import visible_chars, worth_showing
from midspan.engine.text.syntax import count_errors

MIN_SHOWN_CHARS = 3
"""Not counting spaces. A shorter suggestion does not count as one."""
EAGERNESS_STEPS = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)
CONFIDENCE_BINS = 10
CONTROL_TOKEN = re.compile(r"<[|｜].{1,30}?[|｜]>|\[(?:MASK|SEP|CLS|PAD|UNK)\]|<fim_\w+>")
PHRASE_LOOP = re.compile(r"([^\W\d].{1,40}?)\1{5,}")
MAX_SAME_LINES = 3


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
        "pass_at_1": proportion(tested),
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


def showing_by_eagerness(outcomes: Sequence[Outcome], asked_at: float) -> Iterator[Figures]:
    """A lower eagerness shows a start of the same answer, so one run gives the rows for all."""
    for eagerness in sorted({asked_at, *(step for step in EAGERNESS_STEPS if step < asked_at)}):
        parts = [
            outcome.whole if eagerness == asked_at else _shown_at(outcome, eagerness)
            for outcome in outcomes
        ]
        shown = [part for part in parts if part]
        is_long = [bool(part and part.visible_chars >= MIN_SHOWN_CHARS) for part in parts]
        yield {
            "eagerness": eagerness,
            "shown": proportion(is_long),
            "right": proportion([part.is_right for part in shown]),
            "confidence": fmean([part.confidence for part in shown] or [0]),
            "visible_chars": fmean([part.visible_chars for part in shown] or [0]),
            "right_chars": fmean([part.visible_chars for part in shown if part.is_right] or [0]),
        }


def reliability(outcomes: Sequence[Outcome]) -> Figures | None:
    """The expected calibration error, and its bins. None if nothing was answered."""
    answers = [outcome.whole for outcome in outcomes if outcome.whole]
    by_bin = defaultdict(list)
    for answer in sorted(answers, key=lambda one: one.confidence):
        by_bin[min(int(answer.confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)].append(answer)
    bins = [
        {
            "answers": len(some),
            "confidence": fmean(one.confidence for one in some),
            "right": fmean(one.is_right for one in some),
        }
        for some in by_bin.values()
    ]
    error = sum(each["answers"] * abs(each["confidence"] - each["right"]) for each in bins)
    return {"calibration_error": error / len(answers), "bins": bins} if answers else None


def cut_points(outcomes: Sequence[Outcome]) -> list[list[tuple[float, bool]]]:
    """For each answer, the confidence of each of its starts, and whether that start is right."""
    answers = [outcome.stops or (outcome.whole,) for outcome in outcomes if outcome.whole]
    return [[(start.confidence, start.is_right) for start in starts] for starts in answers]


def _shown_at(outcome: Outcome, eagerness: float) -> Shown | None:
    parts = ((part.visible_chars, part.confidence) for part in outcome.stops)
    return next((outcome.stops[index] for index in worth_showing(parts, eagerness)), None)


def summarise_bodies(tasks: Sequence[Task], outcomes: Sequence[Outcome]) -> Figures:
    return shares([_form_of(task, one.answer) for task, one in zip(tasks, outcomes, strict=True)])


def _form_of(task: Task, answer: str) -> dict[str, bool]:
    """These checks are independent of the engine's own, and parse the whole file."""
    lines = [line.strip() for line in answer.split("\n") if line.strip()]
    repeats = Counter(line for line in lines if len(re.findall(r"\w+", line)) > 1)
    repeats_a_line = max(repeats.values(), default=0) > MAX_SAME_LINES
    errors, own_errors = (
        count_errors(task.prompt + body + task.suffix, task.language)
        for body in (answer, task.canonical_solution)
    )
    tokens = CONTROL_TOKEN.findall(answer)
    return {
        "several_lines": len(lines) > 1,
        "parse": errors <= own_errors,
        "control_token": any(token not in task.prompt + task.suffix for token in tokens),
        "loop": repeats_a_line or any(map(PHRASE_LOOP.search, lines)),
    }


def _whole_lines(task: Task, filling: str) -> list[str]:
    """The hole's lines, without blank ones or trailing spaces. Only Python keeps indentation."""
    text = task.prompt.rpartition("\n")[2] + filling + task.suffix.partition("\n")[0]
    trim = str.rstrip if task.language == "python" else str.strip
    return [trim(line) for line in text.split("\n") if line.strip()]
