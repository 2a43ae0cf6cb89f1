from dataclasses import replace
from itertools import islice

import pytest

from midspan.bench.journal import evaluate, fingerprint
from midspan.bench.quality import judge
from midspan.bench.tasks import Task
from midspan.core.completion import Completion, Cost, CutPoint
from midspan.core.errors import MidspanError

TASKS = [Task(name, name, "", "x") for name in "abcd"]


class Fixed:
    def __init__(self, text="x", confidence=0.5):
        self.answer = Completion(
            text, confidence=confidence, cost=Cost(3), stops=(CutPoint(1, 0.4),)
        )
        self.asked = ""

    def score(self, task):
        self.asked += task.prompt
        return judge(task, self.answer)


@pytest.fixture
def run(tmp_path):
    def run(completer, tasks=TASKS, fresh=False):
        return evaluate(completer.score, tasks, tmp_path / "j", fresh)

    return run


def test_a_killed_run_resumes_after_one_check(run, tmp_path):
    list(islice(run(Fixed()), 3))
    (tmp_path / "j").write_bytes((tmp_path / "j").read_bytes()[:-20])
    second, third = Fixed(), Fixed()
    assert list(run(second)) == list(run(third)) == list(map(Fixed().score, TASKS))
    assert (second.asked, third.asked) == ("acd", "a")


@pytest.mark.parametrize("changed", [Fixed("y"), Fixed(confidence=0.6)])
def test_an_engine_that_answers_differently_starts_again(run, changed):
    list(run(Fixed()))
    list(run(changed, TASKS[:2]))
    answers = {(outcome.answer, outcome.confidence) for outcome in run(changed)}
    assert answers == {(changed.answer.text, changed.answer.confidence)}


def test_an_edited_task_is_asked_again(run):
    list(run(Fixed()))
    edited = [*TASKS[:3], replace(TASKS[3], canonical_solution="y")]
    assert [outcome.exact for outcome in run(Fixed(), edited)] == [True, True, True, False]


def test_fresh_asks_everything(run):
    list(run(Fixed()))
    list(run(again := Fixed(), fresh=True))
    assert again.asked == "abcd"


def test_two_runs_do_not_share_a_journal(run):
    next(first := run(Fixed()))
    with pytest.raises(MidspanError, match="already running"):
        next(run(Fixed()))
    first.close()


def test_the_fingerprint_follows_settings_and_the_files_they_name(tmp_path):
    settings = {"model": "small", "adapter": str(tmp_path), "cache": True}
    (tmp_path / "weights").write_text("1")
    before = fingerprint(settings)
    assert before == fingerprint(settings) != fingerprint(settings | {"cache": False})
    (tmp_path / "weights").write_text("22")
    assert fingerprint(settings) != before


def test_a_library_that_is_not_installed_does_not_stop_an_evaluation(monkeypatch):
    before = fingerprint({})
    monkeypatch.setattr("midspan.bench.journal.LIBRARIES_THAT_DECIDE", ["no-such-library"])
    assert fingerprint({}) != before
