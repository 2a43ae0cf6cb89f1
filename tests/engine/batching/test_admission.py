from threading import Event

import pytest

from midspan.core.completion import Request, Trigger
from midspan.core.edits.question import EditQuestion
from midspan.core.errors import BusyError
from midspan.engine.batching.admission import (
    CANCELLED,
    REMEMBERED_CLIENTS,
    TOO_LATE,
    Admission,
    Limits,
    Ticket,
)


def ticket(name, **fields):
    """A capital letter is a prefetch of the same client."""
    trigger = Trigger.PREPARE if name.isupper() else Trigger.AUTOMATIC
    return Ticket(Request(name, trigger=trigger), Event(), client=name.lower(), **fields)


def queue(names, **limits):
    admission = Admission(Limits(**limits))
    for name in names:
        admission.add(ticket(name))
    return admission


def one_by_one(admission):
    order = ""
    while admitted := admission.admit():
        order += admitted.request.prefix
        admission.release(admitted)
    return order


def test_clients_take_turns_and_prefetches_come_last():
    assert one_by_one(queue("DaaabbcA", running=1)) == "abcabaDA"


def test_a_next_edit_waits_for_completions():
    admission = queue("", running=1)
    admission.add(Ticket(Request("e", next_edit=EditQuestion((), ())), Event(), client="e"))
    admission.add(ticket("a"))
    assert one_by_one(admission) == "ae"


def test_a_client_keeps_its_place_when_a_keystroke_replaces_its_request():
    admission = queue("abc", running=1)
    replaced = admission.waiting[0]
    replaced.cancel.set()
    assert admission.drop_stale() == [(replaced, CANCELLED)]
    admission.add(ticket("a"))
    assert one_by_one(admission) == "abc"


def test_neither_one_client_nor_prefetches_can_take_every_place():
    admission = queue("aaaBC", running=8, running_per_client=2)
    assert [one.request.prefix for one in iter(admission.admit, None)] == ["a", "a", "B"]


@pytest.mark.parametrize(
    ("waiting", "newcomer", "left"),
    [
        ("abcd", "e", None),
        ("abcD", "E", None),
        ("aBcd", "e", "acde"),
        ("aaab", "c", "aabc"),
        ("aabc", "b", None),
        ("aaa", "a", None),
        ("aaA", "a", "aaa"),
        ("aaaB", "a", None),
    ],
)
def test_a_full_queue_refuses_unless_someone_has_less_claim(waiting, newcomer, left):
    admission = queue(waiting, waiting=4, waiting_per_client=3)
    if left:
        assert admission.add(ticket(newcomer)) not in [None, *admission.waiting]
    else:
        with pytest.raises(BusyError):
            admission.add(ticket(newcomer))
    assert "".join(one.request.prefix for one in admission.waiting) == (left or waiting)


def test_no_request_waits_for_ever():
    admission, old = queue("a"), ticket("B", max_wait_s=30)
    old.arrived_s -= 31
    admission.add(old)
    assert admission.drop_stale() == [(old, TOO_LATE)]


def test_the_memory_of_turns_is_bounded():
    admission = queue("")
    for client in range(REMEMBERED_CLIENTS + 1):
        admission.add(ticket(f"c{client}"))
        admission.release(admission.admit())
    assert len(admission.turns) == REMEMBERED_CLIENTS and "c0" not in admission.turns
