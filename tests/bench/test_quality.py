from dataclasses import astuple, replace

import pytest

from midspan.bench import execution
from midspan.bench.quality import judge, summarise
from midspan.bench.tasks import Task
from midspan.core.completion import Completion, Cost
from midspan.core.estimates import mean_score, percentile, proportion

TEST = "def check(candidate):\n    assert candidate(2) == 4\n"
DOUBLE = Task("t", "def double(x):\n", "\n", "    return x * 2", "python", TEST, "double")


@pytest.mark.parametrize(
    ("answer", "passed", "exact"),
    [
        ("    return x * 2  \nnonsense(", True, True),
        ("    return x + x", True, False),
        ("return x * 2", False, False),
        ("    return x", False, False),
        ("", False, False),
        ("    raise SystemExit(0)", False, False),
        ("    return input()", False, False),
        ("    return len(b'x' * 2**31) and 4", False, False),
    ],
)
def test_judging(answer, passed, exact):
    outcome = judge(replace(DOUBLE, first_line_only=True), Completion(answer))
    assert (outcome.passed, outcome.exact) == (passed, exact)


@pytest.mark.parametrize(
    ("cap", "slow"),
    [("MAX_CPU_S", "while time.process_time() < 3: pass"), ("MAX_WALL_S", "time.sleep(10)")],
)
def test_a_program_that_would_pass_too_late_is_stopped(monkeypatch, cap, slow):
    assert execution.passes_test("import time", "check = print", "time")
    monkeypatch.setattr(execution, cap, 0.2)
    assert not execution.passes_test(f"import time\n{slow}", "check = print", "time")


def test_later_lines_count_in_a_multi_line_set():
    assert judge(DOUBLE, Completion("    y = x * 2\n    return y")).passed
    assert not judge(DOUBLE, Completion("    return x * 2\nx")).exact


def test_only_spaces_at_the_ends_of_the_line_are_forgiven():
    assert judge(Task("t", "{\n", "\n}", "\tgo();", "c"), Completion("  go();")).exact
    assert not judge(Task("t", "int", "\n", " x;", "c"), Completion("x;")).exact


def test_summary():
    task = Task("t", "", "", "abcd", "go")
    answers = [
        Completion("abcd", cost=Cost(100, 1, 10, 5)),
        Completion("abxy", cost=Cost(0, 3, 30, 1)),
    ]
    summary = summarise([judge(task, answer) for answer in answers])
    assert summary["pass_at_1"] is None
    assert (summary["exact_match"].value, summary["edit_similarity"].value) == (0.5, 0.75)
    assert (summary["passes_per_answer"], summary["rows_per_answer"]) == (2, 20)
    assert summary["tokens_per_pass"] == 1.5


def test_estimates_equal_textbook_values():
    close = {"abs": 1e-3}
    assert astuple(proportion([True] * 8 + [False] * 2)) == pytest.approx(
        (0.8, 0.490, 0.943), **close
    )
    assert astuple(proportion([False] * 10)) == pytest.approx((0, 0, 0.278), **close)
    assert astuple(mean_score([0.4, 0.6] * 50)) == pytest.approx((0.5, 0.480, 0.520), **close)
    assert (percentile(range(101), 95), percentile([7], 95)) == (95, 7)
