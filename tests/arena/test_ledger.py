from types import SimpleNamespace

import pytest

from midspan.arena.kept import kept_chars
from midspan.arena.ledger import Ledger, Spot
from tests.arena.test_contest import REQUEST, Says, contest_of

SPOT = Spot("file:///secret-path.py", 4, "x = ", "\ny = 2\n")


class Desk:
    """A ledger with a clock that the test moves, and one round of answers in the editor."""

    def __init__(self, mode, **arms):
        self.now_s, self.events = 0, []
        self.ledger = Ledger(SimpleNamespace(write=self.events.append), lambda: self.now_s)
        with contest_of(mode, **arms) as (contest, _):
            round_ = contest.complete(REQUEST)
        self.ids = [round_.text, *round_.alternatives]
        self.ledger.answered(round_, self.ids, SPOT)
        self.ledger.offered(self.ids)

    def wait(self, seconds, text=None):
        self.now_s += seconds
        self.ledger.tick(lambda document, offset: text)

    def story(self, arm="a"):
        return [(e.event, e.chars) for e in self.events if getattr(e, "arm", "") == arm]


def test_accepted_text_is_looked_for_after_30_s():
    desk = Desk("blind", a=Says("len(rows)"))
    for _ in range(2):
        desk.ledger.shown("len(rows)")
        desk.ledger.accepted("len(rows)")
    desk.wait(29, "")
    desk.wait(1, "x = len(cols)\ny = 2\n")
    desk.wait(60, "")
    assert desk.story() == [("answer", 9), ("shown", 0), ("accepted", 9), ("kept", 5)]


def test_a_closed_file_says_nothing_of_what_was_kept():
    desk = Desk("blind", a=Says("1"))
    desk.ledger.accepted("1")
    desk.wait(30, None)
    assert desk.story()[-1] == ("accepted", 1)


def test_the_next_request_may_overtake_the_acceptance():
    desk = Desk("blind", a=Says("1"))
    desk.ledger.offered([])
    desk.wait(1)
    desk.ledger.accepted("1")
    desk.wait(5)
    assert desk.story() == [("answer", 1), ("accepted", 1)]


def test_words_taken_one_by_one_are_one_partial_acceptance():
    desk = Desk("blind", a=Says("a + b + c"))
    desk.ledger.partly_accepted("a + b + c", chars_left=8)
    desk.ledger.offered(desk.ids)
    desk.ledger.partly_accepted("a + b + c", chars_left=4)
    desk.ledger.close()
    assert desk.story() == [("answer", 9), ("partly_accepted", 5)]


def test_an_alternative_is_the_same_offer():
    desk = Desk("blind", a=Says("1", ("22",)))
    desk.ledger.accepted("22")
    desk.ledger.close()
    assert desk.story() == [("answer", 1), ("accepted", 2)]


def test_an_answer_that_comes_back_is_a_cache_hit_of_its_own_arm():
    desk = Desk("blind", a=Says("1"), b=Says("2"))
    desk.ledger.offered([])
    desk.wait(5)
    desk.ledger.offered(desk.ids)
    desk.ledger.accepted(desk.ids[0])
    first, dismissed, again, accepted = desk.events
    assert (first.cache_hit, dismissed.event, again.cache_hit) == (False, "dismissed", True)
    assert first.id == dismissed.id != again.id == accepted.id
    assert len({event.arm for event in desk.events}) == 1


@pytest.mark.parametrize("logs_code", [False, True])
def test_a_pair_is_voted_on_once(logs_code):
    desk = Desk("pair", a=Says("a"), b=Says("b"))
    desk.ledger.logs_code = logs_code
    top, bottom = desk.ids
    assert desk.ledger.is_pair(desk.ids)
    assert not desk.ledger.is_pair([top])
    vote = desk.ledger.vote(bottom)
    assert (vote.top, vote.bottom, vote.slot) == (top, bottom, 1)
    assert (vote.prefix, vote.bottom_text) == (("x = ", bottom) if logs_code else (None, None))
    assert desk.ledger.vote(top) is None
    assert not desk.ledger.is_pair(desk.ids)
    assert "secret-path" not in repr(desk.events)


@pytest.mark.parametrize("is_private", [False, True])
def test_a_credential_or_a_file_that_became_private_is_not_logged(is_private):
    secret = "1" if is_private else 'connect(password="made-up-7Hq2")'
    desk = Desk("pair", a=Says(secret), b=Says("b"))
    desk.ledger.logs_code = True
    if is_private:
        desk.ledger.forget_code()
    vote = desk.ledger.vote("b")
    assert (vote.prefix, vote.suffix, vote.top_text, vote.bottom_text) == (None,) * 4


@pytest.mark.parametrize("other", ["1", ""])
def test_equal_or_empty_answers_make_no_vote(other):
    desk = Desk("pair", a=Says("1"), b=Says(other))
    desk.ledger.accepted("1")
    assert desk.ledger.vote("1") is None
    assert desk.story("a")[-1] == ("accepted", 1)
    assert (("accepted", 1) in desk.story("b")) == bool(other)


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        ("a = 1\ntotal = sum(rows) + tax\nprint(total)\n", 15),
        ("import os\r\n\r\na = 1\r\ntotal = sum(rows) + taxes\r\n", 15),
        ("a = 2\namount = sum(rows) + tax\nprint(amount)\n", 15),
        ("a = 1\ntotal = sum(rows)\nprint(total)\n", 9),
        ("a = 1\ntotal = \nprint(total)\n", 0),
        ("a = 1\ntotal = f(x, y) * 2\nprint(total)\n", 0),
        ("a = 1\ntotal = 0\nprint(total)\nother = sum(rows) + tax\n", 0),
        ("", 0),
    ],
)
def test_kept_characters(now, kept):
    assert kept_chars("a = 1\ntotal = ", "sum(rows) + tax", "\nprint(total)\n", now) == kept
