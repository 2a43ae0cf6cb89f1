import contextlib
import random
from collections import Counter
from threading import Event

import pytest

from midspan.arena.contest import Arm, Contest
from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import BusyError

REQUEST = Request("x = ", language="python")


class Says:
    def __init__(self, text, alternatives=()):
        self.text, self.alternatives = text, alternatives
        self.may_answer, self.asked = Event(), Event()
        self.may_answer.set()

    def complete(self, request, cancel):
        self.asked.set()
        self.may_answer.wait()
        if isinstance(self.text, Exception):
            raise self.text
        return Completion(self.text, alternatives=self.alternatives)


@contextlib.contextmanager
def contest_of(mode, timeout_s=30, **completers):
    arms = [Arm(name, completer, timeout_s) for name, completer in completers.items()]
    contest = Contest(mode, arms, rng=random.Random(0))
    try:
        yield contest, arms
    finally:
        for completer in completers.values():
            completer.may_answer.set()
        contest.close()


def results(round_):
    return {answer.arm: answer.result for answer in round_.answers}


@pytest.mark.parametrize(("mode", "draws"), [("blind", 3), ("pair", 6)])
def test_each_draw_is_as_likely_as_the_log_says(mode, draws):
    with contest_of(mode, a=Says("a"), b=Says("b"), c=Says("c")) as (contest, _):
        rounds = [contest.complete(REQUEST) for _ in range(600)]
    seen = Counter(tuple(answer.arm for answer in each.answers) for each in rounds)
    assert list(seen.values()) == pytest.approx([600 / draws] * draws, rel=0.25)
    assert {answer.probability for each in rounds for answer in each.answers} == {1 / draws}
    for each in rounds:
        assert [each.text, *each.alternatives] == [answer.arm for answer in each.answers]


def test_equal_answers_are_one_suggestion_that_credits_both():
    with contest_of("pair", a=Says("1"), b=Says("1 ")) as (contest, _):
        round_ = contest.complete(REQUEST)
    assert round_.text and not round_.alternatives and not round_.is_pair
    assert [answer.equal for answer in round_.answers] == [True, True]


def test_one_arms_alternatives_are_not_a_pair():
    with contest_of("blind", a=Says("1", ("2",))) as (contest, _):
        round_ = contest.complete(REQUEST)
    assert (round_.text, round_.alternatives, round_.is_pair) == ("1", ("2",), False)


@pytest.mark.parametrize(
    ("other", "result"),
    [
        (" ", "empty"),
        (RuntimeError("canary"), "error"),
        (BusyError("slow down"), "rate_limited"),
    ],
)
def test_an_arm_without_an_answer_leaves_the_others(other, result):
    with contest_of("pair", a=Says("1", ("2",)), b=Says(other)) as (contest, _):
        round_ = contest.complete(REQUEST)
        assert ("arm b failed" in contest.warning) == (result != "empty")
        assert "canary" not in contest.warning
    assert (round_.text, round_.alternatives, round_.is_pair) == ("1", (), False)
    assert results(round_) == {"a": "text", "b": result}


def test_an_arm_that_hangs_is_waited_for_once_and_may_come_back():
    stuck = Says("2")
    stuck.may_answer.clear()
    with contest_of("pair", a=Says("1"), b=stuck) as (contest, [_, arm]):
        # The second time-out would outlast the test run, if the pair waited for it.
        for arm.timeout_s in (0.05, 3600):
            assert results(contest.complete(REQUEST)) == {"a": "text", "b": "timeout"}
        preparing = arm.ask(Request("", trigger=Trigger.PREPARE))
        stuck.may_answer.set()
        preparing.reply.result()
        assert contest.warning == ""
        assert contest.complete(REQUEST).is_pair


def test_cancelling_does_not_wait_for_an_arm_that_cannot_stop():
    stuck, cancel = Says("1"), Event()
    stuck.may_answer.clear()
    stuck.asked = cancel  # The request is cancelled once the arm is at work on it.
    with contest_of("blind", a=stuck) as (contest, _):
        assert results(contest.complete(REQUEST, cancel)) == {"a": "cancelled"}
        assert contest.warning == ""


def test_every_arm_prepares_and_that_is_no_round():
    a, b = Says("1"), Says("2")
    with contest_of("blind", a=a, b=b) as (contest, _):
        assert contest.complete(Request("", trigger=Trigger.PREPARE)) == Completion("")
        assert a.asked.is_set()
        assert b.asked.is_set()
