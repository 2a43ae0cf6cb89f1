from types import SimpleNamespace

import pytest

from midspan.bench.keys_saved import TypedLine, savings, type_line
from midspan.bench.tasks import Task
from midspan.core.completion import Completion

TASK = Task("a.py:2", "def f(values):\n    ret", "\n", "urn sum(values)")


def suggesting(by_head):
    def complete(request):
        return Completion(by_head.get(request.prefix.rpartition("\n")[2].lstrip(), ""))

    return SimpleNamespace(complete=complete)


@pytest.mark.parametrize(
    ("by_head", "expected"),
    [
        ({}, (18, 0, 0)),
        ({"": "return sum(values)\n    pass"}, (1, 1, 0)),
        ({"r": "eturn", "return sum(": "values)"}, (8, 2, 0)),
        # It hides the right one until the keys part from it.
        ({"": "return 0", "r": "eturn sum(values)", "return s": "um(values)"}, (9, 1, 1)),
    ],
)
def test_keys_are_counted_as_a_typist_would_press_them(by_head, expected):
    assert type_line(suggesting(by_head), TASK, 0.5) == TypedLine(18, *expected)


def test_an_accept_costs_one_key():
    found = savings([TypedLine(20, 5, 2, 3), TypedLine(10, 10, 0, 1)])
    assert found["keys_saved"].value == pytest.approx(0.375)
    assert (found["accepts_per_line"], found["chars_per_accept"]) == (1, 8.5)
    assert found["wrong_per_line"] == 2
